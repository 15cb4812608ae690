/* Turns a call into the library's function or the protocol's request. */
#include "tests/support/call.h"

struct shares {
    size_t sent[MAX_RANKS];
    size_t received[MAX_RANKS];
    size_t own_count; /* the `count` argument */
    int next;
    int previous;
};

static struct shares shares_of(const struct call *call) {
    const struct operation *operation = &call->operation;
    const int rank = call->seat->rank, size = operation->size;
    struct shares shares = {.own_count = operation->count,
                            .next = (rank + operation->distance) % size,
                            .previous = (rank + size - operation->distance) % size};
    for (int peer = 0; peer < size; peer++) {
        shares.sent[peer] = operation_share(operation, rank, peer);
        shares.received[peer] = operation_share(operation, peer, rank);
    }
    if (operation_has(operation, BY_SENDER))
        shares.own_count = operation_send_count(operation, rank);
    else if (operation_has(operation, BY_RECEIVER))
        shares.own_count = operation_recv_count(operation, rank);
    return shares;
}

static coll_status call_library(struct call *call, const struct shares *shares, coll_op op) {
    const struct operation *operation = &call->operation;
    coll_group *group = call->seat->group;
    coll_stream stream = call->seat->stream;
    coll_request **request = call->request;
    const coll_dtype dtype = operation->dtype;
    const size_t count = shares->own_count;
    const int root = operation->root;
    void *send = call->send, *recv = call->recv;

    switch (operation->method) {
    case ALL_REDUCE:
        return coll_all_reduce(group, send, recv, count, dtype, op, stream, request);
    case REDUCE:
        return coll_reduce(group, send, recv, count, dtype, op, root, stream, request);
    case REDUCE_SCATTER:
        return coll_reduce_scatter(group, send, recv, count, dtype, op, stream, request);
    case BROADCAST:
        return coll_broadcast(group, send, recv, count, dtype, root, stream, request);
    case ALL_GATHER:
        return coll_all_gather(group, send, recv, count, dtype, stream, request);
    case GATHER:
        return coll_gather(group, send, recv, count, dtype, root, stream, request);
    case SCATTER:
        return coll_scatter(group, send, recv, count, dtype, root, stream, request);
    case ALL_TO_ALL:
        return coll_all_to_all(group, send, recv, count, dtype, stream, request);
    case SEND_RECV:
        seat_submitted(call->seat, coll_send(group, send, count, dtype, shares->next,
                                             operation->tag, stream, NULL));
        return coll_recv(group, recv, count, dtype, shares->previous, operation->tag, stream, NULL);
    case ALL_GATHER_V:
        return coll_all_gather_v(group, send, count, recv, call->capacity, call->counts, dtype,
                                 stream, request);
    case GATHER_V:
        return coll_gather_v(group, send, count, recv, call->capacity, recv ? call->counts : NULL,
                             dtype, root, stream, request);
    case SCATTER_V:
        return coll_scatter_v(group, send, send ? shares->sent : NULL, recv, count, dtype, root,
                              stream, request);
    case REDUCE_SCATTER_V:
        return coll_reduce_scatter_v(group, send, recv, shares->sent, dtype, op, stream, request);
    case ALL_TO_ALL_V:
        return coll_all_to_all_v(group, send, shares->sent, recv, shares->received, dtype, stream,
                                 request);
    default:
        abort();
    }
}

static void submit_to_library(struct call *call, const struct shares *shares) {
    const struct operation *operation = &call->operation;
    enum scale_form form = operation_scale_form(operation, call->seat->rank);
    coll_op op = operation->op;
    if (form == SCALE_NUMBER)
        require_ok(
            coll_op_scaled_sum(self.client, operation_scale(operation, call->seat->rank), &op));
    if (form == SCALE_IN_MEMORY)
        require_ok(coll_op_scaled_sum_at(self.client, call->scale_buffer->data, &op));
    STEP("submitting");
    seat_submitted(call->seat, call_library(call, shares, op));
    if (form != SCALE_NONE)
        coll_op_free(self.client, op);
}

static json_t *count_list(const size_t *counts, int n_counts) {
    json_t *list = json_array();
    for (int i = 0; i < n_counts; i++)
        json_array_append_new(list, json_integer((json_int_t)counts[i]));
    return list;
}

/* Leaves the parameter out if value is NULL. */
static void set(json_t *params, const char *name, json_t *value) {
    if (value)
        json_object_set_new(params, name, value);
}

static json_t *scale_param(const struct call *call) {
    double scale = operation_scale(&call->operation, call->seat->rank);
    switch (operation_scale_form(&call->operation, call->seat->rank)) {
    case SCALE_NUMBER:
        return type_is_float(call->operation.dtype) ? json_real(scale)
                                                    : json_integer((json_int_t)scale);
    case SCALE_IN_MEMORY:
        return buffer_reference(call->scale_buffer, call->scale_buffer->data);
    default:
        return NULL;
    }
}

static json_t *collective_params(const struct call *call, const struct shares *shares) {
    const struct operation *operation = &call->operation;
    json_t *params = json_pack("{s:s}", "dtype", type_name(operation->dtype));
    set(params, "send", buffer_reference(call->send_buffer, call->send));
    set(params, "recv", buffer_reference(call->recv_buffer, call->recv));
    if (operation_has(operation, FOLDS)) {
        set(params, "op", json_string(operator_name(operation->op)));
        set(params, "scale", scale_param(call));
    }
    if (operation_has(operation, FROM_ROOT | TO_ROOT))
        set(params, "root", json_integer(operation->root));
    if (operation->method == ALL_TO_ALL_V) {
        set(params, "send_counts", count_list(shares->sent, operation->size));
        set(params, "recv_counts", count_list(shares->received, operation->size));
        return params;
    }
    if (operation->method != REDUCE_SCATTER_V)
        set(params, "count", json_integer((json_int_t)shares->own_count));
    if (operation_has(operation, BY_RECEIVER) && call->send)
        set(params, "counts", count_list(shares->sent, operation->size));
    if (operation_has(operation, BY_SENDER) && call->recv)
        set(params, "capacity", json_integer((json_int_t)call->capacity));
    return params;
}

/* A send's buffer parameter is called "send", and a receive's "recv". */
static void request_transfer(const struct call *call, const char *method, json_t *buffer,
                             int peer) {
    const struct operation *operation = &call->operation;
    seat_request(call->seat, method,
                 json_pack("{s:o, s:I, s:s, s:i, s:i}", method, buffer, "count",
                           (json_int_t)operation->count, "dtype", type_name(operation->dtype),
                           "peer", peer, "tag", operation->tag));
}

static void submit_to_socket(struct call *call, const struct shares *shares) {
    if (call->operation.method == SEND_RECV) {
        request_transfer(call, "send", buffer_reference(call->send_buffer, call->send),
                         shares->next);
        request_transfer(call, "recv", buffer_reference(call->recv_buffer, call->recv),
                         shares->previous);
        return;
    }
    call->result_index = seat_request(call->seat, method_name(call->operation.method),
                                      collective_params(call, shares));
}

void call_submit(struct call *call) {
    struct shares shares = shares_of(call);
    /* Outside a bundle each rank's send would hold its stream, and its receive never come. */
    bool bundled = call->operation.method == SEND_RECV;
    note("%s", call->description);
    if (bundled)
        seat_begin_bundle(call->seat);
    if (call->seat->group)
        submit_to_library(call, &shares);
    else
        submit_to_socket(call, &shares);
    if (bundled)
        seat_end_bundle(call->seat);
}
