/* What collctl bench was asked to measure. */
#pragma once

#include "libclient/collctl/method/sizes.h"
#include "operation.h"

enum memory {
    MEMORY_GPU,
    MEMORY_HOST,
    MEMORY_MALLOC,
    MEMORY_DEFAULT,
};

struct bench_options {
    size_t ranks;
    size_t n_sockets; /* 0 for the one that every command uses */
    const char *sockets[TEAM_MAX_RANKS];
    uint64_t operations; /* a bit for each entry of bench_operations */
    struct sizes sizes;
    coll_dtype dtype;
    coll_op op;
    size_t root;
    size_t height;
    size_t width;
    size_t iterations; /* 0 for as many as fit the budget */
    size_t budget_ms;
    size_t timeout_ms;
    enum memory memory;
    const char *gpus; /* separated by commas, or NULL for all */
    coll_route route;
};

/* Filled in by bench_argp. */
extern struct bench_options bench_options;

/* NULL outside the enumeration. */
const char *memory_name(int memory);
const char *route_name(int route);
