/* Operations in which every rank has the same count. Sizes and counts are those of nccl-tests. */
#include <string.h>

#include "libclient/collctl/method/device.h"
#include "operation.h"

#define BUNDLE_TENSORS 1000
#define TENSOR_ALIGNMENT 256

static bool is_root(const struct trial *trial) {
    return trial->rank == trial->root;
}

/* Rounds the size to equal shares, which are empty only if it is 0. */
static void divide_into(struct trial *trial, size_t shares) {
    trial->count = MAX(trial->total / shares, trial->total > 0);
    trial->total = trial->count * shares;
}

static void expect_whole(struct trial *trial, int source) {
    trial_expect(trial, (struct span){0, trial->count, source, 0});
}

static void expect_own_share(struct trial *trial, int source) {
    trial_expect(trial, (struct span){0, trial->count, source, trial->rank * trial->count});
}

static void expect_share_of_each(struct trial *trial, size_t from) {
    for (int rank = 0; rank < trial->ranks; rank++)
        trial_expect(trial, (struct span){rank * trial->count, trial->count, rank, from});
}

static void plan_all_reduce(struct trial *trial) {
    trial_send(trial, trial->count);
    expect_whole(trial, PATTERN_REDUCED);
}

static coll_status reduce_all_with(struct trial *trial, const struct slot *slot, coll_op op) {
    return coll_all_reduce(trial->group, slot->input, slot->output, trial->count, trial->dtype, op,
                           trial->stream, NULL);
}

static coll_status submit_all_reduce(struct trial *trial, const struct slot *slot) {
    return reduce_all_with(trial, slot, trial->op);
}

const struct operation all_reduce = {
    "all_reduce", plan_all_reduce, submit_all_reduce, TRAFFIC_SHARES_TWICE, OPERATOR_CHOSEN,
};

const struct operation startup = {
    "startup",       plan_all_reduce,          submit_all_reduce, TRAFFIC_SHARES_TWICE,
    OPERATOR_CHOSEN, .timing = TIMING_STARTUP,
};

const struct operation replacement = {
    "replacement",        plan_all_reduce, submit_all_reduce,
    TRAFFIC_SHARES_TWICE, OPERATOR_CHOSEN, .timing = TIMING_REPLACEMENT,
};

const struct operation submission = {
    "submit",          plan_all_reduce,
    submit_all_reduce, TRAFFIC_SHARES_TWICE,
    OPERATOR_CHOSEN,   .timing = TIMING_SUBMISSION,
};

/* The yardstick for bandwidth: the root copies its own memory, without colld. */
static void plan_copy(struct trial *trial) {
    if (!is_root(trial))
        return;
    trial_send(trial, trial->count);
    expect_whole(trial, trial->root);
}

static coll_status submit_copy(struct trial *trial, const struct slot *slot) {
    if (trial->input_bytes > 0 && trial->stream)
        device_queue_copy(slot->output, slot->input, trial->input_bytes);
    else
        memcpy(slot->output, slot->input, trial->input_bytes);
    return COLL_OK;
}

const struct operation local_copy = {"copy", plan_copy, submit_copy, TRAFFIC_WHOLE,
                                     .has_root = true};

static void plan_reduce(struct trial *trial) {
    trial_send(trial, trial->count);
    if (is_root(trial))
        expect_whole(trial, PATTERN_REDUCED);
}

static coll_status submit_reduce(struct trial *trial, const struct slot *slot) {
    return coll_reduce(trial->group, slot->input, slot->output, trial->count, trial->dtype,
                       trial->op, trial->root, trial->stream, NULL);
}

const struct operation reduce = {
    "reduce", plan_reduce, submit_reduce, TRAFFIC_WHOLE, OPERATOR_CHOSEN, .has_root = true,
};

static void plan_reduce_scatter(struct trial *trial) {
    divide_into(trial, trial->ranks);
    trial_send(trial, trial->total);
    expect_own_share(trial, PATTERN_REDUCED);
}

static coll_status submit_reduce_scatter(struct trial *trial, const struct slot *slot) {
    return coll_reduce_scatter(trial->group, slot->input, slot->output, trial->count, trial->dtype,
                               trial->op, trial->stream, NULL);
}

const struct operation reduce_scatter = {
    "reduce_scatter", plan_reduce_scatter, submit_reduce_scatter, TRAFFIC_SHARES, OPERATOR_CHOSEN,
};

static void plan_broadcast(struct trial *trial) {
    trial_send(trial, is_root(trial) ? trial->count : 0);
    expect_whole(trial, trial->root);
}

static coll_status submit_broadcast(struct trial *trial, const struct slot *slot) {
    return coll_broadcast(trial->group, slot->input, slot->output, trial->count, trial->dtype,
                          trial->root, trial->stream, NULL);
}

const struct operation broadcast = {
    "broadcast", plan_broadcast, submit_broadcast, TRAFFIC_WHOLE, .has_root = true,
};

static void plan_gather(struct trial *trial) {
    divide_into(trial, trial->ranks);
    trial_send(trial, trial->count);
    if (is_root(trial) || !trial->operation->has_root)
        expect_share_of_each(trial, 0);
}

static coll_status submit_all_gather(struct trial *trial, const struct slot *slot) {
    return coll_all_gather(trial->group, slot->input, slot->output, trial->count, trial->dtype,
                           trial->stream, NULL);
}

const struct operation all_gather = {"all_gather", plan_gather, submit_all_gather, TRAFFIC_SHARES};

static coll_status submit_gather(struct trial *trial, const struct slot *slot) {
    return coll_gather(trial->group, slot->input, slot->output, trial->count, trial->dtype,
                       trial->root, trial->stream, NULL);
}

const struct operation gather = {
    "gather", plan_gather, submit_gather, TRAFFIC_SHARES, .has_root = true,
};

static void plan_scatter(struct trial *trial) {
    divide_into(trial, trial->ranks);
    trial_send(trial, is_root(trial) ? trial->total : 0);
    expect_own_share(trial, trial->root);
}

static coll_status submit_scatter(struct trial *trial, const struct slot *slot) {
    return coll_scatter(trial->group, slot->input, slot->output, trial->count, trial->dtype,
                        trial->root, trial->stream, NULL);
}

const struct operation scatter = {
    "scatter", plan_scatter, submit_scatter, TRAFFIC_SHARES, .has_root = true,
};

static void plan_all_to_all(struct trial *trial) {
    divide_into(trial, trial->ranks);
    trial_send(trial, trial->total);
    expect_share_of_each(trial, trial->rank * trial->count);
}

static coll_status submit_all_to_all(struct trial *trial, const struct slot *slot) {
    return coll_all_to_all(trial->group, slot->input, slot->output, trial->count, trial->dtype,
                           trial->stream, NULL);
}

const struct operation all_to_all = {
    "all_to_all",
    plan_all_to_all,
    submit_all_to_all,
    TRAFFIC_SHARES,
};

static void plan_send_recv(struct trial *trial) {
    trial_send(trial, trial->count);
    expect_whole(trial, trial_previous_rank(trial));
}

static coll_status submit_send_recv(struct trial *trial, const struct slot *slot) {
    require_ok(coll_bundle_begin(trial->client));
    require_ok(coll_send(trial->group, slot->input, trial->count, trial->dtype,
                         trial_next_rank(trial), 0, trial->stream, NULL));
    require_ok(coll_recv(trial->group, slot->output, trial->count, trial->dtype,
                         trial_previous_rank(trial), 0, trial->stream, NULL));
    return coll_bundle_end(trial->client, NULL);
}

const struct operation send_recv = {"send_recv", plan_send_recv, submit_send_recv, TRAFFIC_WHOLE};

static coll_status reduce_all_and_free(struct trial *trial, const struct slot *slot, coll_op op) {
    coll_status status = reduce_all_with(trial, slot, op);
    coll_op_free(trial->client, op);
    return status;
}

static coll_status submit_scaled_sum(struct trial *trial, const struct slot *slot) {
    coll_op op;
    require_ok(coll_op_scaled_sum(trial->client, pattern_scale(trial->rank), &op));
    return reduce_all_and_free(trial, slot, op);
}

const struct operation scaled_sum = {
    "scaled_sum", plan_all_reduce, submit_scaled_sum, TRAFFIC_SHARES_TWICE, OPERATOR_SCALED_SUM,
};

/* The scale follows the input, and so lies in the same kind of memory. */
static void plan_scaled_sum_at(struct trial *trial) {
    trial_send(trial, trial->count + 1);
    expect_whole(trial, PATTERN_REDUCED);
}

static void fill_with_scale(struct trial *trial, size_t slot, char *input) {
    trial_fill(trial, slot, input);
    pattern_encode(trial->dtype, pattern_scale(trial->rank),
                   input + trial->count * trial->element_size);
}

static coll_status submit_scaled_sum_at(struct trial *trial, const struct slot *slot) {
    const char *scale = slot->input + trial->count * trial->element_size;
    coll_op op;
    require_ok(coll_op_scaled_sum_at(trial->client, scale, &op));
    return reduce_all_and_free(trial, slot, op);
}

const struct operation scaled_sum_at = {
    "scaled_sum_at",      plan_scaled_sum_at,  submit_scaled_sum_at,
    TRAFFIC_SHARES_TWICE, OPERATOR_SCALED_SUM, .fill = fill_with_scale,
};

/* A gap after each tensor keeps the bundle from passing for one large operation. */
static void plan_bundle(struct trial *trial) {
    divide_into(trial, BUNDLE_TENSORS);
    size_t stride = align_up(trial->count + 1, TENSOR_ALIGNMENT / trial->element_size);
    trial_send(trial, BUNDLE_TENSORS * stride);
    for (size_t i = 0; i < BUNDLE_TENSORS; i++)
        trial_expect(trial, (struct span){i * stride, trial->count, PATTERN_REDUCED, i * stride});
}

static coll_status submit_bundle(struct trial *trial, const struct slot *slot) {
    require_ok(coll_bundle_begin(trial->client));
    for (size_t i = 0; i < trial->n_spans; i++) {
        struct slot tensor = trial_tensor(trial, slot, i);
        require_ok(submit_all_reduce(trial, &tensor));
    }
    return coll_bundle_end(trial->client, NULL);
}

const struct operation bundle = {
    "bundle", plan_bundle, submit_bundle, TRAFFIC_SHARES_TWICE, OPERATOR_CHOSEN,
};
