/* One run of collctl bench. The parent sets it up and cleans up after it; the ranks measure. */
#pragma once

#include "libclient/collctl/collctl.h"
#include "options.h"

struct row {
    const struct operation *operation;
    size_t size;
    size_t count;
    struct measurement measurement;
};

/* Shared memory that rank 0 appends to, so the rows outlive a run that fails. */
struct rows {
    size_t n;
    struct row at[];
};

/* A daemon, and the neighbouring ranks that use it. */
struct node {
    struct invocation invocation;
    json_t *status;
    size_t first_rank, n_ranks;
};

struct bench {
    const struct invocation *invocation;
    const struct bench_options *options;
    enum memory memory;
    char group[64];
    size_t n_nodes;
    struct node nodes[TEAM_MAX_RANKS];
    const struct node *node_of[TEAM_MAX_RANKS];
    const json_t *gpus[TEAM_MAX_RANKS]; /* each rank's entry in its node's status, or NULL */
    struct rows *rows;
};

void bench_run_rank(struct team *team, void *context);

void report_heading(const struct bench *bench);
void report_row(const struct bench *bench, const struct row *row);

/* Returns whether all rows were measured and right. */
bool report_end(const struct bench *bench, bool finished);
