/* The operations that collctl bench knows, and what they work with. */
#pragma once

#include "libclient/collctl/method/measure.h"
#include "libclient/collctl/method/pattern.h"

/* A stretch of the output, and where in which pattern it must have come from. In elements. */
struct span {
    size_t offset;
    size_t count;
    int source;
    size_t from;
};

/* One rank's part in one row of the table. */
struct trial {
    const struct operation *operation;
    struct team *team;
    coll_client *client; /* with the group, NULL in a peer */
    coll_group *group;
    coll_stream stream;
    int rank;
    int ranks;
    int root;
    coll_dtype dtype;
    coll_op op;
    size_t element_size;
    size_t height;
    size_t width;
    struct pattern *pattern;

    /* Set by the operation's plan: */
    size_t total; /* the elements that the row's size stands for; at first, those asked for */
    size_t count; /* the count of the call */
    size_t input_bytes;
    size_t output_bytes;
    struct span *spans;
    size_t n_spans;
    size_t counts[TEAM_MAX_RANKS]; /* of an uneven operation */

    /* Set as it runs: */
    size_t reported_counts[TEAM_MAX_RANKS];
    coll_sparse received[MAX_SLOTS];
    size_t misreported; /* what the library reported, other than data, that was wrong */
    size_t n_values;    /* published, and so to be dropped */
};

enum operator_use {
    OPERATOR_NONE,
    OPERATOR_CHOSEN,
    OPERATOR_SUM,
    OPERATOR_SCALED_SUM,
};

/* How much of the size crosses a link, as nccl-tests defines it for n ranks. */
enum traffic {
    TRAFFIC_WHOLE,
    TRAFFIC_SHARES,       /* (n - 1) / n */
    TRAFFIC_SHARES_TWICE, /* 2 (n - 1) / n */
    TRAFFIC_EACH_PEER,    /* n - 1 */
};

/* All but the first are ways to time an all-reduce. */
enum timing {
    TIMING_REPEATED,
    TIMING_SUBMISSION,
    TIMING_STARTUP,     /* has one row, which comes first */
    TIMING_REPLACEMENT, /* has one row */
};

struct operation {
    const char *name;
    /* Lays out the buffers. NULL for an operation without data, which has one row. */
    void (*plan)(struct trial *trial);
    coll_status (*submit)(struct trial *trial, const struct slot *slot);
    enum traffic traffic;
    enum operator_use operator_use;
    bool has_root;
    bool waits_for_each;
    enum timing timing;

    /* Optional. By default the input is the rank's pattern and the output is its spans. */
    void (*fill)(struct trial *trial, size_t slot, char *input);
    size_t (*count_wrong)(struct trial *trial, size_t slot, const char *output);
    coll_status (*prepare)(struct trial *trial, const struct slot *slot);
    void (*finish)(struct trial *trial);
};

/* In the order in which they run. Ends with NULL. */
extern const struct operation *const bench_operations[];

/* Fails the team with the library's message. */
void require_ok(coll_status status);

/* The defaults. Each slot starts one element further into the patterns than the one before. */
void trial_fill(struct trial *trial, size_t slot, char *input);
size_t trial_count_wrong(struct trial *trial, size_t slot, const char *output);

/* For plans. Both are in elements; the output grows to hold each span. */
void trial_send(struct trial *trial, size_t count);
void trial_expect(struct trial *trial, struct span span);

/* The neighbours in a ring of all ranks. */
int trial_next_rank(const struct trial *trial);
int trial_previous_rank(const struct trial *trial);

/* Where a span's input and output lie in the slot, for a bundle. */
struct slot trial_tensor(const struct trial *trial, const struct slot *slot, size_t index);

/* Compares counts with reported_counts. */
size_t trial_count_wrong_counts(const struct trial *trial);

/* even.c */
extern const struct operation startup, all_reduce, reduce, reduce_scatter, broadcast, all_gather,
    gather, scatter, all_to_all, send_recv, scaled_sum, scaled_sum_at, bundle, submission,
    replacement, local_copy;
/* uneven.c */
extern const struct operation all_gather_v, gather_v, scatter_v, reduce_scatter_v, all_to_all_v;
/* control.c */
extern const struct operation barrier, split;
#define SPLIT_COLORS 2
/* sparse.c */
extern const struct operation sparse_all_gather, sparse_all_reduce;
/* values.c */
extern const struct operation publish, publish_sparse, fetch;
