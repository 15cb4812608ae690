/* Runs jobs in turns. Each turn is a batch: a bounded amount of one family's work, which passes
 * through the host's threads, the GPUs and the host's threads again. All GPUs of a batch get it at
 * the same moment, so they see one order. */
#pragma once

#include "daemon/run/job.h"

/* Takes over the job. Its callback comes from a later poll, when nothing touches its memory. */
void scheduler_add(struct job *job);

bool scheduler_poll(void); /* true if anything moved */
bool scheduler_is_busy(void);
void scheduler_lose_worker(const struct worker *worker);
json_t *scheduler_to_json(void);
