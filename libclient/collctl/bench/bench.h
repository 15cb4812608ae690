/* One run of collctl bench. The parent sets it up and cleans up after it; the ranks measure. */
#pragma once

#include "libclient/collctl/collctl.h"
#include "series.h"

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
    size_t n_rows; /* if it runs to the end */
    bool is_quiet;
};

void bench_run_rank(struct team *team, void *context);

/* Prints nothing but errors. Returns the exit status, and on success the last row. */
int bench_run_quietly(const struct invocation *invocation, const struct bench_options *options,
                      struct row *last);

/* On a terminal, a line on standard error for the row that is being measured. */
void report_progress(const struct bench *bench, const struct operation *operation, size_t size);
void report_clear_progress(const struct bench *bench);

void report_heading(const struct bench *bench);
void report_row(const struct bench *bench, const struct row *row);

/* Returns whether all rows were measured and right. */
bool report_end(const struct bench *bench, bool finished);
