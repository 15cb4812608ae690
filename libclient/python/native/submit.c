#include "submit.h"

#include <dlfcn.h>

#include "call.h"
#include "interrupt.h"

static coll_status start(struct call *call, coll_op op, coll_request **request) {
    coll_group *group = call->seat->group;
    void *send = call_address(call, CALL_INPUT), *recv = call_address(call, CALL_OUTPUT);
    size_t count = (size_t)call->count, capacity = call_length(call, CALL_OUTPUT);
    size_t *send_counts = call->send_counts, *recv_counts = call->recv_counts;
    coll_sparse *rows_in = &call->sparse_input, *rows_out = &call->sparse_output;
    coll_dtype dtype = call->dtype;
    int peer = call->peer;

#define START(name, ...) coll_##name(group, __VA_ARGS__, call->stream, request)
    switch ((enum call_method)call->method) {
    case CALL_ALL_REDUCE:
        return START(all_reduce, send, recv, count, dtype, op);
    case CALL_REDUCE:
        return START(reduce, send, recv, count, dtype, op, peer);
    case CALL_REDUCE_SCATTER:
        return START(reduce_scatter, send, recv, count, dtype, op);
    case CALL_BROADCAST:
        return START(broadcast, send, recv, count, dtype, peer);
    case CALL_ALL_GATHER:
        return START(all_gather, send, recv, count, dtype);
    case CALL_GATHER:
        return START(gather, send, recv, count, dtype, peer);
    case CALL_SCATTER:
        return START(scatter, send, recv, count, dtype, peer);
    case CALL_ALL_TO_ALL:
        return START(all_to_all, send, recv, count, dtype);
    case CALL_SEND:
        return START(send, send, count, dtype, peer, call->tag);
    case CALL_RECV:
        return START(recv, recv, count, dtype, peer, call->tag);
    case CALL_ALL_GATHER_V:
        return START(all_gather_v, send, count, recv, capacity, recv_counts, dtype);
    case CALL_GATHER_V:
        return START(gather_v, send, count, recv, capacity, recv_counts, dtype, peer);
    case CALL_SCATTER_V:
        return START(scatter_v, send, send_counts, recv, count, dtype, peer);
    case CALL_REDUCE_SCATTER_V:
        return START(reduce_scatter_v, send, recv, send_counts, dtype, op);
    case CALL_ALL_TO_ALL_V:
        return START(all_to_all_v, send, send_counts, recv, recv_counts, dtype);
    case CALL_SPARSE_ALL_GATHER:
        return START(sparse_all_gather, rows_in, rows_out, recv_counts, dtype);
    case CALL_SPARSE_ALL_REDUCE:
        return START(sparse_all_reduce, rows_in, rows_out, dtype);
    case CALL_PUBLISH:
        return START(publish, call->name, send, count, dtype, &call->version);
    case CALL_PUBLISH_SPARSE:
        return START(publish_sparse, call->name, rows_in, dtype, &call->version);
    case CALL_FETCH:
        return START(fetch, call->values, call->n_values, recv, count);
    case CALL_BARRIER:
        break;
    }
#undef START
    return coll_barrier(group, request);
}

static coll_status start_scaled(struct call *call, coll_request **request) {
    coll_client *client = call->seat->connection->client;
    coll_op op = (coll_op)call->op;

    if (!call->has_scale && !call->arrays[CALL_SCALE])
        return start(call, op, request);
    /* Without its operator the call is refused, and so breaks the epoch as it must. */
    if ((call->has_scale
             ? coll_op_scaled_sum(client, call->scale, &op)
             : coll_op_scaled_sum_at(client, call_address(call, CALL_SCALE), &op)) != COLL_OK)
        return start(call, COLL_OP_LAST, request);
    coll_status status = start(call, op, request);
    coll_op_free(client, op);
    return status;
}

static coll_status start_all(struct call **calls, size_t n, coll_request **request) {
    if (n == 1)
        return start_scaled(calls[0], request);

    coll_client *client = calls[0]->seat->connection->client;
    coll_status status = coll_bundle_begin(client);
    if (status != COLL_OK)
        return status;
    for (size_t i = 0; i < n; i++)
        start_scaled(calls[i], NULL);
    return coll_bundle_end(client, request);
}

/* The default stream cannot be captured, and whoever has another has loaded the driver. */
static bool is_capturing(coll_stream stream) {
    static int (*ask)(coll_stream, int *);
    int status = 0;

    if (stream && !ask) {
        void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
        ask = driver ? dlsym(driver, "cuStreamIsCapturing") : NULL;
    }
    return stream && ask && ask(stream, &status) == 0 && status;
}

static bool has_result(const struct call *call) {
    return call->method == CALL_ALL_GATHER_V || call->method == CALL_GATHER_V ||
           call->method >= CALL_SPARSE_ALL_GATHER;
}

/* All seats at once, so that two threads cannot each hold one that the other needs. */
static bool claim_seats(struct call **calls, size_t n) {
    for (size_t i = 0; i < n;) {
        if (calls[i]->state != CALL_PREPARED)
            return raise_invalid("the operation has been submitted before");
        if (!seat_check(calls[i]->seat))
            return false;
        if (!calls[i++]->seat->is_claimed)
            continue;
        if (!take_turns())
            return false;
        i = 0;
    }
    for (size_t i = 0; i < n; i++) {
        calls[i]->seat->is_claimed = true;
        calls[i]->seat->n_users++;
    }
    return true;
}

static bool enlist(struct call **calls, size_t n) {
    struct call *leader = calls[0];

    if (n > 1 && !(leader->followers = PyTuple_New((Py_ssize_t)n - 1)))
        return false;
    for (size_t i = 1; i < n; i++) {
        PyTuple_SetItem(leader->followers, (Py_ssize_t)i - 1, Py_NewRef(&calls[i]->ob_base));
        calls[i]->leader = (struct call *)Py_NewRef(&leader->ob_base);
        calls[i]->is_reported = true; /* the leader speaks for it */
    }
    for (size_t i = 0; i < n; i++) {
        seat_tidy(calls[i]->seat);
        if (PyList_Append(calls[i]->seat->calls, &calls[i]->ob_base) != 0)
            return false;
    }
    return true;
}

static PyObject *submit(struct call **calls, size_t n) {
    struct call *leader = calls[0];
    bool is_captured = false, reports = false;
    coll_request *request = NULL;
    coll_status status = COLL_OK;

    for (size_t i = 0; i < n; i++) {
        is_captured = is_captured || is_capturing(calls[i]->stream);
        reports |= has_result(calls[i]);
    }
    if (!claim_seats(calls, n))
        return NULL;
    /* Replays would report into freed memory. Asking for a request has the library refuse them. */
    bool wants_request = !is_captured || reports, is_enlisted = enlist(calls, n);
    if (is_enlisted)
        INTERRUPTIBLY(leader->seat->group,
                      status = start_all(calls, n, wants_request ? &request : NULL));
    PyObject *failure = status == COLL_OK ? NULL : failure_take();

    if (request) {
        leader->request = request;
        leader->connection = (struct connection *)Py_NewRef(&leader->seat->connection->ob_base);
    }
    for (size_t i = 0; i < n; i++) {
        calls[i]->state = CALL_SUBMITTED;
        seat_unclaim(calls[i]->seat);
    }
    if (request)
        Py_RETURN_NONE;
    leader->is_reported = true;
    call_finish(leader, failure);
    if (failure)
        return failure_raise(failure);
    return is_enlisted && status == COLL_OK ? Py_NewRef(Py_None) : NULL;
}

PyObject *submit_call(PyObject *call, PyObject *unused) {
    return submit(&(struct call *){(struct call *)call}, 1);
}

PyObject *submit_bundle(PyObject *module, PyObject *tuple) {
    Py_ssize_t n = PyTuple_Size(tuple), i = 0;
    if (n <= 0)
        return n ? NULL : Py_NewRef(Py_None);
    struct call **calls = calloc((size_t)n, sizeof(*calls));
    if (!calls)
        return PyErr_NoMemory();

    for (; i < n && Py_TYPE(PyTuple_GetItem(tuple, i)) == call_type; i++)
        calls[i] = (struct call *)PyTuple_GetItem(tuple, i);
    PyObject *result = i == n ? submit(calls, (size_t)n) : raise_invalid("a call was expected");
    free(calls);
    return result;
}
