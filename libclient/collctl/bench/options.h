/* What collctl bench was asked to measure. */
#pragma once

#include "libclient/collctl/method/sizes.h"
#include "operation.h"

enum memory {
    MEMORY_GPU,
    MEMORY_HOST,
    MEMORY_MALLOC,
    MEMORY_MIXED, /* rank 0 on a GPU, and the others as MEMORY_HOST */
    MEMORY_DEFAULT,
};

#define MAX_LISTED_ROWS 1024

/* What may differ from row to row. */
struct row_spec {
    const struct operation *operation;
    size_t size;
    coll_dtype dtype;
    size_t offset;
    size_t depth;
    bool is_busy;
};

struct bench_options {
    size_t ranks;
    size_t n_sockets; /* 0 for the one that every command uses */
    const char *sockets[TEAM_MAX_RANKS];
    uint64_t operations; /* a bit for each entry of bench_operations */
    struct sizes sizes;
    struct row_spec common; /* the options that a listed row may override */
    size_t n_listed;        /* if any, they take the place of operations and sizes */
    struct row_spec listed[MAX_LISTED_ROWS];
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
    bool holds_on_failure;
};

/* Filled in by bench_argp. */
extern struct bench_options bench_options;

/* The rows in the order in which they run. Past the last, the result has no operation. */
struct row_spec bench_row_at(const struct bench_options *options, size_t index);
size_t bench_count_rows(const struct bench_options *options);

/* The index of the first row with this timing, or the number of rows. */
size_t bench_find_row(const struct bench_options *options, enum timing timing);

struct team_plan bench_plan_team(const struct bench_options *options);

/* NULL outside the enumeration. */
const char *memory_name(int memory);
const char *route_name(int route);
