/* The chaos program's client processes, seen from their parent, which never calls CUDA. Each has an
 * understudy that has opened the GPU already, so a kill does not hold the work up for that long. */
#pragma once

#include "tests/faults/stage.h"

/* Zeroed memory that forked processes share. */
void *shared_memory(size_t size);

/* A child that dies with this process. Returns 0 in the child. */
pid_t fork_child(void);

/* while_waiting is called over and over until a killed process has gone. */
void troupe_prepare(struct stage *shared, const struct cluster *cluster,
                    void (*while_waiting)(void));

void troupe_start_all(void);
void troupe_kill_all(void);
void troupe_replace(int client);

void troupe_stop(int client);
void troupe_resume(int client);

/* False once a process has complained, or ended other than by the calls above. */
bool troupe_is_well(void);
void troupe_print_whereabouts(void);
