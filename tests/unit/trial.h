/* A random transfer on the pretend node, and what it should leave in memory. */
#pragma once

#include "tests/unit/pretend_node.h"

/* As the operations build them. */
struct shape {
    enum side senders, receivers;
    bool uneven;
    bool from_storage, to_storage; /* that end is colld's own memory */
    bool packs;
};

/* Where the planner sees a window, the array lies elsewhere. */
struct array {
    int place;
    uint64_t offset, bytes; /* in the place's region */
    uint64_t *starts;
};

struct trial {
    uint64_t seed;
    struct shape shape;
    struct transfer transfer;
    struct array *arrays; /* of the sources, then the targets */
    struct region {
        uint64_t arrays_used, windows_used;
        char *initial, *expected;
    } regions[1 + N_PRETEND_GPUS];
};

struct trial *trial_new(struct shape shape, uint32_t n_ranks, uint64_t max_count, uint64_t seed);
void trial_free(struct trial *trial);

/* The client's part around a range of positions. Opening returns where the range ends. */
uint64_t trial_open_windows(const struct trial *trial, uint64_t low);
void trial_close_windows(const struct trial *trial, uint64_t low, uint64_t high);

/* The targets hold the result, and no other byte has changed. */
void trial_check(const struct trial *trial);
