/* A call after its submission: waiting for it, and what it reports. */
#include "call.h"

#include <fcntl.h>
#include <time.h>

#include "submit.h"

/* How long a wait goes without looking for signals. */
#define SLICE_MS 20

PyTypeObject *call_type;

static void release_arguments(struct call *call) {
    for (enum call_array array = 0; array < N_CALL_ARRAYS; array++)
        Py_CLEAR(call->arrays[array]);
    Py_CLEAR(call->seat);
    Py_CLEAR(call->leader);
}

static void release_request(struct call *call) {
    coll_request_free(call->request);
    call->request = NULL;
    Py_CLEAR(call->connection);
}

/* Releasing an array can run any code, so all of them are marked before that. */
void call_finish(struct call *call, PyObject *failure) {
    PyObject *followers = call->followers;
    Py_ssize_t n = followers ? PyTuple_Size(followers) : 0;

    Py_INCREF(&call->ob_base);
    call->followers = NULL;
    call->state = CALL_FINISHED;
    call->failure = failure;
    for (Py_ssize_t i = 0; i < n; i++) {
        struct call *follower = (struct call *)PyTuple_GetItem(followers, i);
        follower->state = CALL_FINISHED;
        follower->failure = Py_XNewRef(failure);
    }
    release_request(call);
    release_arguments(call);
    for (Py_ssize_t i = 0; i < n; i++)
        release_arguments((struct call *)PyTuple_GetItem(followers, i));
    Py_XDECREF(followers);
    Py_DECREF(&call->ob_base);
}

static struct call *leader_of(struct call *call) {
    return call->leader ? call->leader : call;
}

static void take_status(struct call *leader, coll_status status) {
    if (status == COLL_PENDING)
        return;
    PyObject *failure = status == COLL_OK ? NULL : failure_take();
    if (status != COLL_OK && !failure)
        PyErr_Clear(); /* the next look asks again */
    else
        call_finish(leader, failure);
}

void call_poll(struct call *call) {
    struct call *leader = leader_of(call);
    if (call->state == CALL_SUBMITTED && !leader->is_polled)
        take_status(leader, coll_request_test(leader->request));
}

static bool check_submitted(const struct call *call) {
    return call->state != CALL_PREPARED ||
           raise_invalid(
               "the operation's bundle has not been submitted; inside one, use group.start");
}

static int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* False if a signal handler raised. */
static bool wait_a_slice(struct call *call, int64_t timeout_ms) {
    struct call *leader = leader_of(call);
    coll_status status;

    if (leader->is_polled)
        return take_turns();
    leader->is_polled = true;
    WITHOUT_GIL(status = coll_request_wait(leader->request, timeout_ms));
    leader->is_polled = false;
    take_status(leader, status);
    return status != COLL_PENDING || !PyErr_CheckSignals();
}

/* Says whether it has finished, in a time in milliseconds that is unlimited if negative. */
static PyObject *call_await(PyObject *self, PyObject *timeout) {
    struct call *call = (struct call *)self;
    int64_t left_ms = PyLong_AsLongLong(timeout);

    if (PyErr_Occurred() || !check_submitted(call))
        return NULL;
    bool is_timed = left_ms >= 0;
    for (int64_t start_ms = is_timed ? now_ms() : 0, spent_ms = 0; call->state != CALL_FINISHED;) {
        if (!wait_a_slice(call, is_timed ? Py_MIN(left_ms - spent_ms, SLICE_MS) : SLICE_MS))
            return NULL;
        if (is_timed && (spent_ms = now_ms() - start_ms) >= left_ms)
            break;
    }
    return PyBool_FromLong(call->state == CALL_FINISHED);
}

static PyObject *list_of(const struct call *call, size_t n,
                         PyObject *(*entry)(const struct call *, size_t)) {
    PyObject *list = PyList_New((Py_ssize_t)n);
    for (size_t i = 0; list && i < n; i++) {
        PyObject *item = entry(call, i);
        if (item)
            PyList_SetItem(list, (Py_ssize_t)i, item);
        else
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *count_at(const struct call *call, size_t rank) {
    return PyLong_FromSize_t(call->recv_counts[rank]);
}

static PyObject *value_at(const struct call *call, size_t i) {
    const coll_value *value = &call->values[i];
    const coll_sparse *sparse = &value->sparse;
    return Py_BuildValue("KsnnKnn", (unsigned long long)value->version,
                         coll_dtype_name(value->dtype), (Py_ssize_t)value->count,
                         value->data ? (char *)value->data - call->fetched : 0,
                         (unsigned long long)sparse->height, (Py_ssize_t)sparse->width,
                         sparse->rows ? (char *)sparse->rows - call->fetched : 0);
}

static PyObject *call_result(PyObject *self, PyObject *unused) {
    struct call *call = (struct call *)self;

    if (!check_submitted(call))
        return NULL;
    while (call->state != CALL_FINISHED)
        if (!wait_a_slice(call, SLICE_MS))
            return NULL;
    call->is_reported = true;
    if (call->failure)
        return failure_raise(call->failure);
    switch (call->method) {
    case CALL_ALL_GATHER_V:
    case CALL_GATHER_V:
    case CALL_SPARSE_ALL_GATHER:
        return list_of(call, (size_t)call->n_ranks, count_at);
    case CALL_SPARSE_ALL_REDUCE:
        return PyLong_FromSize_t(call->sparse_output.n_rows);
    case CALL_PUBLISH:
    case CALL_PUBLISH_SPARSE:
        return PyLong_FromUnsignedLongLong(call->version);
    case CALL_FETCH:
        return list_of(call, call->n_values, value_at);
    default:
        Py_RETURN_NONE;
    }
}

static bool await_turn(struct call *call) {
    while (leader_of(call)->is_polled)
        if (!take_turns())
            return false;
    return check_submitted(call);
}

static PyObject *call_arrived(PyObject *self, PyObject *unused) {
    struct call *call = (struct call *)self;
    coll_status status;
    bool arrived = true;

    if (!await_turn(call))
        return NULL;
    if (call->state == CALL_FINISHED)
        Py_RETURN_TRUE;
    struct call *leader = leader_of(call);
    leader->is_polled = true;
    WITHOUT_GIL(status = coll_request_arrived(leader->request, &arrived));
    leader->is_polled = false;
    return status == COLL_OK ? PyBool_FromLong(arrived) : none_or_raise(status);
}

/* A duplicate for the caller to close, or -1 if the call has finished. */
static PyObject *call_descriptor(PyObject *self, PyObject *unused) {
    struct call *call = (struct call *)self;
    int fd = -1;

    if (!await_turn(call))
        return NULL;
    if (call->state == CALL_FINISHED)
        return PyLong_FromLong(fd);
    coll_status status = coll_request_fd(leader_of(call)->request, &fd);
    if (status != COLL_OK)
        return none_or_raise(status);
    fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return fd < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(fd);
}

static void call_free(struct call *call) {
    release_request(call);
    release_arguments(call);
    Py_XDECREF(call->details);
    Py_XDECREF(call->failure);
    free(call->send_counts);
    free(call->values);
    object_free(call);
}

static PyMethodDef methods[] = {
    {"submit", submit_call, METH_NOARGS},         {"finishes_in", call_await, METH_O},
    {"result", call_result, METH_NOARGS},         {"arrived", call_arrived, METH_NOARGS},
    {"descriptor", call_descriptor, METH_NOARGS}, {NULL}};

PyType_Spec call_spec = {
    "collclient._native.Call", sizeof(struct call), 0, TYPE_FLAGS,
    (PyType_Slot[]){{Py_tp_dealloc, call_free}, {Py_tp_methods, methods}, {0}}};
