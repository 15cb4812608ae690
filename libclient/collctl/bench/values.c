/* Operations on published values. Each slot has a value of its own, so that colld's copies rotate
 * as the buffers do. */
#include <stdio.h>

#include "sparse.h"

struct value_name {
    char text[32];
};

static struct value_name name_of(size_t slot) {
    struct value_name name;
    snprintf(name.text, sizeof(name.text), "slot-%zu", slot);
    return name;
}

static struct value_name claim_name(struct trial *trial, const struct slot *slot) {
    trial->n_values = MAX(trial->n_values, slot->index + 1);
    return name_of(slot->index);
}

static void drop_values(struct trial *trial) {
    for (size_t slot = 0; slot < trial->n_values; slot++)
        require_ok(coll_drop(trial->group, name_of(slot).text));
}

static coll_value fetch_and_wait(struct trial *trial, int rank, size_t slot, void *recv,
                                 size_t capacity) {
    struct value_name name = name_of(slot);
    coll_value value = {.rank = rank, .name = name.text};

    require_ok(coll_fetch(trial->group, &value, 1, recv, capacity, trial->stream, NULL));
    require_ok(coll_group_wait(trial->group));
    trial->misreported += value.count != trial->total || value.dtype != trial->dtype;
    value.name = NULL;
    return value;
}

static void plan_publish(struct trial *trial) {
    trial_send(trial, trial->count);
}

static coll_status submit_publish(struct trial *trial, const struct slot *slot) {
    return coll_publish(trial->group, claim_name(trial, slot).text, slot->input, trial->count,
                        trial->dtype, NULL, trial->stream, NULL);
}

static size_t count_wrong_published(struct trial *trial, size_t slot, const char *output) {
    AUTO_FREE void *copy = team_allocate(1, trial->input_bytes);

    fetch_and_wait(trial, trial->rank, slot, copy, trial->input_bytes);
    return pattern_count_wrong(trial->pattern, trial->rank, slot, copy, trial->count);
}

const struct operation publish = {
    "publish",
    plan_publish,
    submit_publish,
    TRAFFIC_WHOLE,
    .count_wrong = count_wrong_published,
    .finish = drop_values,
};

static coll_status submit_publish_sparse(struct trial *trial, const struct slot *slot) {
    coll_sparse send = sparse_input(trial, slot);
    return coll_publish_sparse(trial->group, claim_name(trial, slot).text, &send, trial->dtype,
                               NULL, trial->stream, NULL);
}

static size_t count_wrong_published_sparse(struct trial *trial, size_t slot, const char *output) {
    AUTO_FREE void *copy = team_allocate(1, trial->input_bytes);
    coll_sparse value = fetch_and_wait(trial, trial->rank, slot, copy, trial->input_bytes).sparse;

    if (value.n_rows != trial->count)
        return MAX(trial->total, 1);
    return sparse_count_wrong_copy(trial, trial->rank, slot, value.rows, value.values);
}

const struct operation publish_sparse = {
    "publish_sparse",      sparse_plan_input,   submit_publish_sparse,
    TRAFFIC_WHOLE,         .fill = sparse_fill, .count_wrong = count_wrong_published_sparse,
    .finish = drop_values,
};

static void plan_fetch(struct trial *trial) {
    trial_send(trial, trial->count);
    trial_expect(trial, (struct span){0, trial->count, trial_next_rank(trial), 0});
}

static coll_status publish_and_wait(struct trial *trial, const struct slot *slot) {
    require_ok(submit_publish(trial, slot));
    return coll_group_wait(trial->group);
}

static coll_status submit_fetch(struct trial *trial, const struct slot *slot) {
    fetch_and_wait(trial, trial_next_rank(trial), slot->index, slot->output, trial->output_bytes);
    return COLL_OK;
}

const struct operation fetch = {
    "fetch",
    plan_fetch,
    submit_fetch,
    TRAFFIC_WHOLE,
    .waits_for_each = true,
    .prepare = publish_and_wait,
    .finish = drop_values,
};
