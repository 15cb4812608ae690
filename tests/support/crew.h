/* The rank processes, seen from their parent. They are forked as needed and kept from one job to
 * the next. The parent never calls CUDA, so it can fork at any time. */
#pragma once

#include <stdatomic.h>

#include "tests/support/placement.h"

struct job {
    const struct scenario *scenario;
    const struct placement *placement;
    char places[MAX_RANKS + 1];
    uint64_t seed;
    int n_nodes;
    struct daemon nodes[MAX_TEST_NODES];
};

enum verdict {
    VERDICT_PASSED,
    VERDICT_WRONG,   /* all ranks came to the end, but one has complained */
    VERDICT_STOPPED, /* a rank gave up or crashed */
    VERDICT_HUNG     /* no rank made progress for $COLLD_TEST_PATIENCE_MS, by default 10 s */
};

bool crew_finds_gpu(void);

/* Unless the job passes, says where each rank was. Ranks that are stuck stay so until killed, so
 * that the caller can look at the daemon first. */
enum verdict crew_run(const struct job *job, struct cluster *cluster);
void crew_kill(void);

/* False unless every process exits with 0. */
bool crew_dismiss(void);

/* ---- Between parent and ranks ---- */

/* What a rank tells the others through shared memory. */
struct rank_board {
    char notes[3][480]; /* the latest few, since a rank may be ahead of the one that fails */
    atomic_uint n_notes;
    _Atomic(const char *) step; /* a literal, and so as valid in the parent */
    atomic_uint n_meetings;
    atomic_uint n_complaints;
    atomic_bool means_to_die;
    atomic_bool is_dead;
    atomic_bool awaits_repair;
    _Atomic uint64_t shown;
};

/* The last step and notes, on stderr. */
void rank_print_whereabouts(int index, const struct rank_board *board);

/* The first steps of a rank process, for one that is not of the crew. It sets `self` in between. */
void rank_begin(int index, struct rank_board *boards);
void rank_connect(void);

/* Runs the jobs that arrive on the socket, and answers each with one byte. */
_Noreturn void rank_serve(int index, int socket, struct rank_board *boards);
