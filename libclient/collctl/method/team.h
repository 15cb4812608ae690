/* The processes of one benchmark. They agree on numbers through memory of their own, so what is
 * being measured never takes part in measuring it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "protocol/util.h"

#define TEAM_MAX_RANKS 256

struct team {
    int rank;
    int size;
    /* Waits for all ranks, and gives each the values of all. */
    void (*all_gather)(struct team *team, double own, double *values);
    bool is_spare; /* and has not yet taken the last rank's place */
};

struct team_plan {
    int size;
    bool has_spare; /* one more process, which starts with the last rank's number */
    /* After a failure every process stays until the caller is asked to stop, and a line
     * {"held": true} on standard output says so. Under MPS, the end of a process with work on the
     * GPU would harm the server's other clients. */
    bool holds_on_failure;
};

/* Forks the ranks, so the caller must have neither threads nor a CUDA context. Returns once all are
 * gone: 0, the exit status of the first that failed, or 1 if one was killed or the caller was asked
 * to stop. The first failure kills the other ranks, and so does the caller's death. */
int team_run(struct team_plan plan, void (*rank_main)(struct team *team, void *context),
             void *context);

/* All processes call this when they are set up. The ranks return once the spare has called it, and
 * the spare once the last rank has retired. */
void team_assemble(struct team *team);

/* Gives the last rank's place to the spare. The process idles until the others are done, because
 * its exit would disturb them. */
void team_retire(void) __attribute__((noreturn));

/* Zeroed memory that ranks forked later share with the caller. It is never freed. */
void *team_share(size_t bytes);

void team_barrier(struct team *team);
double team_max(struct team *team, double own);
double team_sum(struct team *team, double own);

/* Ends the process without exit handlers, which could wait for a stream that is held. Only the
 * first rank to fail is heard. */
void team_fail(int status, const char *format, ...) PRINTF(2, 3) __attribute__((noreturn));

/* calloc that fails the team instead of returning NULL. */
void *team_allocate(size_t count, size_t size);
