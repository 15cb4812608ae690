/* From the arguments of each public operation to a draft. */
#include "libclient/src/group.h"
#include "libclient/src/scale.h"
#include "libclient/src/submission.h"

/* Those that a method does not take stay zero. */
struct arguments {
    const void *send;
    void *recv;
    size_t count, capacity;
    coll_dtype dtype;
    coll_op op;
    int root, tag;
    const size_t *send_counts, *recv_counts;
    const coll_sparse *sparse;
    const char *name;
    struct report report;
};

static bool take_counts(const size_t *counts, const char *name, uint32_t n, const uint64_t **out,
                        struct error *error) {
    if (!counts)
        return check_given(counts, name, error);
    uint64_t *starts = calloc(n + 1, sizeof(*starts));
    if (!starts)
        return error_no_memory(error);
    *out = starts;
    for (uint32_t i = 0; i < n; i++) {
        if (counts[i] > MAX_BYTES)
            return error_set(error, ERROR_INVALID, "entry %u of \"%s\" is too large", i, name);
        starts[i + 1] = starts[i] + counts[i];
    }
    return true;
}

static bool take_shares(struct operation *operation, const struct arguments *arguments,
                        struct error *error) {
    if (operation->method == METHOD_ALL_TO_ALL_V)
        return take_counts(arguments->send_counts, "send_counts", operation->size,
                           &operation->send_starts, error) &&
               take_counts(arguments->recv_counts, "recv_counts", operation->size,
                           &operation->recv_starts, error);
    bool is_root = operation->rank == operation->root;
    if (operation->method == METHOD_GATHER_V && !is_root)
        operation->capacity = 0;
    if (operation->method != METHOD_REDUCE_SCATTER_V &&
        (operation->method != METHOD_SCATTER_V || !is_root))
        return true;
    if (!take_counts(arguments->send_counts, "counts", operation->size, &operation->send_starts,
                     error))
        return false;
    if (operation->method == METHOD_REDUCE_SCATTER_V)
        operation->count =
            operation->send_starts[operation->rank + 1] - operation->send_starts[operation->rank];
    return true;
}

static bool take_rows(struct task *task, const coll_sparse *send, const coll_sparse *recv,
                      struct error *error) {
    if (!send->width || send->width > MAX_BYTES || send->height > INT64_MAX)
        return error_set(error, ERROR_INVALID,
                         "\"width\" must be from 1 to 2^48, and \"height\" below 2^63");
    task->operation.count = send->n_rows;
    task->operation.height = send->height;
    task->operation.width = send->width;
    task->arrays[ROLE_SEND_ROWS].address = (char *)send->rows;
    task->arrays[ROLE_SEND].address = send->values;
    if (recv) {
        task->operation.capacity = recv->n_rows;
        task->arrays[ROLE_RECV_ROWS].address = (char *)recv->rows;
        task->arrays[ROLE_RECV].address = recv->values;
    }
    return true;
}

static bool take_arguments(struct task *task, const struct arguments *arguments,
                           struct error *error) {
    struct operation *operation = &task->operation;

    if ((unsigned)arguments->dtype >= N_DTYPES)
        return error_set(error, ERROR_INVALID, "%d is no \"dtype\"", (int)arguments->dtype);
    if (arguments->tag < 0)
        return error_set(error, ERROR_INVALID, "\"tag\" is negative");
    operation->dtype = (enum dtype)arguments->dtype;
    operation->count = arguments->count;
    operation->capacity = arguments->capacity;
    operation->root = (uint32_t)arguments->root;
    operation->tag = (uint32_t)arguments->tag;
    if (operation->method == METHOD_SEND && task->group->flags & COLL_BUFFER_SENDS)
        task->group->has_buffered = operation->may_be_buffered = true;
    task->arrays[ROLE_SEND].address = (char *)arguments->send;
    task->arrays[ROLE_RECV].address = arguments->recv;
    task->report = arguments->report;
    return scale_resolve(task->group->client, arguments->op, task, error) &&
           take_shares(operation, arguments, error) &&
           (!arguments->sparse ||
            take_rows(task, arguments->sparse, arguments->report.sparse, error));
}

static bool draft_fill(struct draft *draft, coll_group *group, enum method method,
                       coll_stream stream, const struct arguments *arguments) {
    if (draft_open(draft, group, method, stream))
        draft->is_sound = take_arguments(draft->task, arguments, &draft->error);
    if (draft->is_sound && method == METHOD_PUBLISH)
        draft_name(draft, arguments->name);
    return draft->is_sound;
}

static coll_status submit(coll_group *group, enum method method, coll_stream stream,
                          coll_request **request, const struct arguments *arguments) {
    struct draft draft;
    draft_fill(&draft, group, method, stream, arguments);
    return draft_submit(&draft, request);
}

#define SUBMIT(METHOD, ...)                         \
    submit(group, METHOD_##METHOD, stream, request, \
           &(struct arguments){.dtype = dtype, __VA_ARGS__})

coll_status coll_all_reduce(coll_group *group, const void *send, void *recv, size_t count,
                            coll_dtype dtype, coll_op op, coll_stream stream,
                            coll_request **request) {
    return SUBMIT(ALL_REDUCE, .send = send, .recv = recv, .count = count, .op = op);
}

coll_status coll_reduce(coll_group *group, const void *send, void *recv, size_t count,
                        coll_dtype dtype, coll_op op, int root, coll_stream stream,
                        coll_request **request) {
    return SUBMIT(REDUCE, .send = send, .recv = recv, .count = count, .op = op, .root = root);
}

coll_status coll_reduce_scatter(coll_group *group, const void *send, void *recv, size_t count,
                                coll_dtype dtype, coll_op op, coll_stream stream,
                                coll_request **request) {
    return SUBMIT(REDUCE_SCATTER, .send = send, .recv = recv, .count = count, .op = op);
}

coll_status coll_broadcast(coll_group *group, const void *send, void *recv, size_t count,
                           coll_dtype dtype, int root, coll_stream stream, coll_request **request) {
    return SUBMIT(BROADCAST, .send = send, .recv = recv, .count = count, .root = root);
}

coll_status coll_all_gather(coll_group *group, const void *send, void *recv, size_t count,
                            coll_dtype dtype, coll_stream stream, coll_request **request) {
    return SUBMIT(ALL_GATHER, .send = send, .recv = recv, .count = count);
}

coll_status coll_gather(coll_group *group, const void *send, void *recv, size_t count,
                        coll_dtype dtype, int root, coll_stream stream, coll_request **request) {
    return SUBMIT(GATHER, .send = send, .recv = recv, .count = count, .root = root);
}

coll_status coll_scatter(coll_group *group, const void *send, void *recv, size_t count,
                         coll_dtype dtype, int root, coll_stream stream, coll_request **request) {
    return SUBMIT(SCATTER, .send = send, .recv = recv, .count = count, .root = root);
}

coll_status coll_all_to_all(coll_group *group, const void *send, void *recv, size_t count,
                            coll_dtype dtype, coll_stream stream, coll_request **request) {
    return SUBMIT(ALL_TO_ALL, .send = send, .recv = recv, .count = count);
}

coll_status coll_send(coll_group *group, const void *send, size_t count, coll_dtype dtype, int peer,
                      int tag, coll_stream stream, coll_request **request) {
    return SUBMIT(SEND, .send = send, .count = count, .root = peer, .tag = tag);
}

coll_status coll_recv(coll_group *group, void *recv, size_t count, coll_dtype dtype, int peer,
                      int tag, coll_stream stream, coll_request **request) {
    return SUBMIT(RECV, .recv = recv, .count = count, .root = peer, .tag = tag);
}

coll_status coll_barrier(coll_group *group, coll_request **request) {
    return submit(group, METHOD_BARRIER, NULL, request, &(struct arguments){0});
}

coll_status coll_all_gather_v(coll_group *group, const void *send, size_t count, void *recv,
                              size_t capacity, size_t *counts, coll_dtype dtype, coll_stream stream,
                              coll_request **request) {
    return SUBMIT(ALL_GATHER_V, .send = send, .recv = recv, .count = count, .capacity = capacity,
                  .report.counts = counts);
}

coll_status coll_gather_v(coll_group *group, const void *send, size_t count, void *recv,
                          size_t capacity, size_t *counts, coll_dtype dtype, int root,
                          coll_stream stream, coll_request **request) {
    return SUBMIT(GATHER_V, .send = send, .recv = recv, .count = count, .capacity = capacity,
                  .root = root, .report.counts = counts);
}

coll_status coll_scatter_v(coll_group *group, const void *send, const size_t *counts, void *recv,
                           size_t count, coll_dtype dtype, int root, coll_stream stream,
                           coll_request **request) {
    return SUBMIT(SCATTER_V, .send = send, .recv = recv, .count = count, .root = root,
                  .send_counts = counts);
}

coll_status coll_reduce_scatter_v(coll_group *group, const void *send, void *recv,
                                  const size_t *counts, coll_dtype dtype, coll_op op,
                                  coll_stream stream, coll_request **request) {
    return SUBMIT(REDUCE_SCATTER_V, .send = send, .recv = recv, .op = op, .send_counts = counts);
}

coll_status coll_all_to_all_v(coll_group *group, const void *send, const size_t *send_counts,
                              void *recv, const size_t *recv_counts, coll_dtype dtype,
                              coll_stream stream, coll_request **request) {
    return SUBMIT(ALL_TO_ALL_V, .send = send, .recv = recv, .send_counts = send_counts,
                  .recv_counts = recv_counts);
}

static coll_status submit_sparse(coll_group *group, enum method method, coll_stream stream,
                                 coll_request **request, const struct arguments *arguments) {
    struct draft draft;
    if (draft_fill(&draft, group, method, stream, arguments) &&
        draft_require(&draft, arguments->sparse, "send") && method != METHOD_PUBLISH)
        draft_require(&draft, arguments->report.sparse, "recv");
    return draft_submit(&draft, request);
}

coll_status coll_sparse_all_gather(coll_group *group, const coll_sparse *send, coll_sparse *recv,
                                   size_t *counts, coll_dtype dtype, coll_stream stream,
                                   coll_request **request) {
    return submit_sparse(
        group, METHOD_SPARSE_ALL_GATHER, stream, request,
        &(struct arguments){.dtype = dtype, .sparse = send, .report = {counts, recv}});
}

coll_status coll_sparse_all_reduce(coll_group *group, const coll_sparse *send, coll_sparse *recv,
                                   coll_dtype dtype, coll_stream stream, coll_request **request) {
    return submit_sparse(
        group, METHOD_SPARSE_ALL_REDUCE, stream, request,
        &(struct arguments){.dtype = dtype, .sparse = send, .report.sparse = recv});
}

coll_status coll_publish(coll_group *group, const char *name, const void *send, size_t count,
                         coll_dtype dtype, uint64_t *version, coll_stream stream,
                         coll_request **request) {
    return SUBMIT(PUBLISH, .name = name, .send = send, .count = count, .report.version = version);
}

coll_status coll_publish_sparse(coll_group *group, const char *name, const coll_sparse *send,
                                coll_dtype dtype, uint64_t *version, coll_stream stream,
                                coll_request **request) {
    return submit_sparse(
        group, METHOD_PUBLISH, stream, request,
        &(struct arguments){
            .dtype = dtype, .name = name, .sparse = send, .report.version = version});
}

static bool take_wanted(struct task *task, const coll_value *values, size_t n,
                        struct error *error) {
    if (n > MAX_FETCH_VALUES)
        return error_set(error, ERROR_LIMIT, "a fetch takes at most %d values", MAX_FETCH_VALUES);
    if (n && !check_given(values, "values", error))
        return false;
    json_t *list = json_array();
    task->extra = json_pack("{so}", "values", list);
    if (!task->extra)
        return error_no_memory(error);

    for (const coll_value *value = values; value < values + n; value++) {
        json_t *publisher = value->worker ? json_string(value->worker) : json_integer(value->rank);
        json_t *entry =
            json_pack("{ss so so}", "name", value->name, value->worker ? "worker" : "rank",
                      publisher, "min_version", json_uint(MIN(value->min_version, INT64_MAX)));
        if (json_array_append_new(list, entry) < 0)
            return error_set(error, ERROR_INVALID,
                             "entry %zu of \"values\" has a name that is NULL or not UTF-8",
                             (size_t)(value - values));
    }
    return json_dumpb(list, NULL, 0, JSON_COMPACT) < MAX_LINE_BYTES - 4 * KiB ||
           error_set(error, ERROR_LIMIT, "the names in \"values\" are too long for one request");
}

coll_status coll_fetch(coll_group *group, coll_value *values, size_t n_values, void *recv,
                       size_t capacity, coll_stream stream, coll_request **request) {
    struct arguments arguments = {.dtype = COLL_UINT8,
                                  .recv = recv,
                                  .capacity = capacity,
                                  .report = {.values = values, .fetched = recv}};
    struct draft draft;
    if (draft_fill(&draft, group, METHOD_FETCH, stream, &arguments))
        draft.is_sound = take_wanted(draft.task, values, n_values, &draft.error);
    return draft_submit(&draft, request);
}
