/* What the chaos program and its clients share. A client may be killed between any two stores, so
 * nothing here is locked. */
#pragma once

#include "tests/support/crew.h"
#include "tests/support/gpu.h"

enum {
    MAX_CLIENTS = 12,
    MAX_GROUPS = MAX_CLIENTS
};

/* What a client does wrong of its own accord. */
enum mischief {
    MISCHIEF_MISMATCH,
    MISCHIEF_ABORT,
    MISCHIEF_DEADLINE,
    MISCHIEF_RECOVER,
    MISCHIEF_REJOIN,
    N_MISCHIEFS
};

/* Stands for whatever state an application restores after a failure. */
struct checkpoint {
    _Alignas(8) uint32_t epoch;
    uint32_t first_round;
};

struct stage_group {
    int size;
    int clients[MAX_RANKS];
    _Atomic uint32_t latest_round; /* that any rank has begun */
    _Atomic struct checkpoint checkpoint;

    /* The latest kill of a member, and the epoch that it was in. */
    _Atomic int64_t killed_us;
    _Atomic uint32_t killed_epoch;
};

/* It outlives the client's processes. */
struct stage_client {
    _Atomic uint32_t round;
    _Atomic uint32_t epochs[MAX_GROUPS]; /* 0 without a seat */
    _Atomic int64_t connecting_us;       /* when its process began to; 0 before */
    _Atomic int64_t resumed_us;          /* from its latest stop */
};

struct stage {
    uint64_t seed;
    bool on_gpu;
    int n_clients; /* and as many groups */
    struct stage_group groups[MAX_GROUPS];
    struct stage_client clients[MAX_CLIENTS];
    struct rank_board boards[MAX_CLIENTS];

    _Atomic int64_t n_operations; /* that have succeeded, each counted once */
    _Atomic int64_t n_results;    /* the same, counted for each rank */
    _Atomic int64_t n_mischiefs[N_MISCHIEFS];
    _Atomic int64_t n_failures[COLL_PENDING];
    _Atomic int64_t worst_news_us; /* from a kill to a survivor's error */
};

/* Takes the seats of client `self.index`, and works until it is killed. */
_Noreturn void client_run(struct stage *shared);
