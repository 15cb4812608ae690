/* Runs jobs in turns. Each turn is a batch: a bounded amount of one family's work. */
#pragma once

#include "daemon/run/job.h"

/* Takes over the job. Its callback comes from a later poll, when nothing touches its memory. */
void scheduler_add(struct job *job);

/* For a job with other nodes, whose turn they have agreed on. False while there is no room. */
bool scheduler_run_turn(struct job *job);

bool scheduler_poll(void); /* true if anything moved */
bool scheduler_is_busy(void);
void scheduler_lose_worker(const struct worker *worker);
