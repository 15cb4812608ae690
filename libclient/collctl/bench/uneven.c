/* Operations with a count for each rank. Rank r's share of the size is in proportion to r + 1. */
#include "operation.h"

static size_t share_offset(const struct trial *trial, int rank) {
    size_t ranks = trial->ranks;
    return trial->total * rank * (rank + 1) / (ranks * (ranks + 1));
}

static size_t share(const struct trial *trial, int rank) {
    return share_offset(trial, rank + 1) - share_offset(trial, rank);
}

static void divide_unevenly(struct trial *trial) {
    for (int rank = 0; rank < trial->ranks; rank++)
        trial->counts[rank] = share(trial, rank);
}

static size_t own_count(const struct trial *trial) {
    return trial->counts[trial->rank];
}

static void expect_own_share(struct trial *trial, int source) {
    trial_expect(trial,
                 (struct span){0, own_count(trial), source, share_offset(trial, trial->rank)});
}

static bool gathers(const struct trial *trial) {
    return trial->rank == trial->root || !trial->operation->has_root;
}

static void plan_gather_v(struct trial *trial) {
    divide_unevenly(trial);
    trial_send(trial, own_count(trial));
    for (int rank = 0; gathers(trial) && rank < trial->ranks; rank++)
        trial_expect(trial, (struct span){share_offset(trial, rank), trial->counts[rank], rank, 0});
}

static size_t count_wrong_gathered(struct trial *trial, size_t slot, const char *output) {
    if (!gathers(trial))
        return 0;
    return trial_count_wrong(trial, slot, output) + trial_count_wrong_counts(trial);
}

static coll_status submit_all_gather_v(struct trial *trial, const struct slot *slot) {
    return coll_all_gather_v(trial->group, slot->input, own_count(trial), slot->output,
                             trial->total, trial->reported_counts, trial->dtype, trial->stream,
                             NULL);
}

const struct operation all_gather_v = {
    "all_gather_v",
    plan_gather_v,
    submit_all_gather_v,
    TRAFFIC_SHARES,
    .count_wrong = count_wrong_gathered,
};

static coll_status submit_gather_v(struct trial *trial, const struct slot *slot) {
    return coll_gather_v(trial->group, slot->input, own_count(trial), slot->output, trial->total,
                         trial->reported_counts, trial->dtype, trial->root, trial->stream, NULL);
}

const struct operation gather_v = {
    "gather_v",     plan_gather_v,    submit_gather_v,
    TRAFFIC_SHARES, .has_root = true, .count_wrong = count_wrong_gathered,
};

static void plan_scatter_v(struct trial *trial) {
    divide_unevenly(trial);
    trial_send(trial, trial->rank == trial->root ? trial->total : 0);
    expect_own_share(trial, trial->root);
}

static coll_status submit_scatter_v(struct trial *trial, const struct slot *slot) {
    return coll_scatter_v(trial->group, slot->input, trial->counts, slot->output, own_count(trial),
                          trial->dtype, trial->root, trial->stream, NULL);
}

const struct operation scatter_v = {
    "scatter_v", plan_scatter_v, submit_scatter_v, TRAFFIC_SHARES, .has_root = true,
};

static void plan_reduce_scatter_v(struct trial *trial) {
    divide_unevenly(trial);
    trial_send(trial, trial->total);
    expect_own_share(trial, PATTERN_REDUCED);
}

static coll_status submit_reduce_scatter_v(struct trial *trial, const struct slot *slot) {
    return coll_reduce_scatter_v(trial->group, slot->input, slot->output, trial->counts,
                                 trial->dtype, trial->op, trial->stream, NULL);
}

const struct operation reduce_scatter_v = {
    "reduce_scatter_v", plan_reduce_scatter_v, submit_reduce_scatter_v,
    TRAFFIC_SHARES,     OPERATOR_CHOSEN,
};

/* The same in both directions, and every rank's add up to the size. */
static size_t count_between(const struct trial *trial, int a, int b) {
    return share(trial, (a + b) % trial->ranks);
}

static void plan_all_to_all_v(struct trial *trial) {
    size_t offset = 0;

    trial_send(trial, trial->total);
    for (int peer = 0; peer < trial->ranks; peer++) {
        size_t from = 0;
        for (int earlier = 0; earlier < trial->rank; earlier++)
            from += count_between(trial, peer, earlier);
        trial->counts[peer] = count_between(trial, peer, trial->rank);
        trial_expect(trial, (struct span){offset, trial->counts[peer], peer, from});
        offset += trial->counts[peer];
    }
}

static coll_status submit_all_to_all_v(struct trial *trial, const struct slot *slot) {
    return coll_all_to_all_v(trial->group, slot->input, trial->counts, slot->output, trial->counts,
                             trial->dtype, trial->stream, NULL);
}

const struct operation all_to_all_v = {
    "all_to_all_v",
    plan_all_to_all_v,
    submit_all_to_all_v,
    TRAFFIC_SHARES,
};
