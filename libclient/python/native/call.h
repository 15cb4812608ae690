/* One operation, from its arguments to its outcome. It holds its arrays and the memory that it
 * reports into, and its seat holds it, until the library has finished with them. */
#pragma once

#include "seat.h"
#include "view.h"

/* clang-format off */
#define FOR_EACH_CALL(X)                                                                     \
    X(ALL_REDUCE) X(REDUCE) X(REDUCE_SCATTER) X(BROADCAST) X(ALL_GATHER) X(GATHER)           \
    X(SCATTER) X(ALL_TO_ALL) X(SEND) X(RECV) X(BARRIER) X(ALL_GATHER_V) X(GATHER_V)          \
    X(SCATTER_V) X(REDUCE_SCATTER_V) X(ALL_TO_ALL_V) X(SPARSE_ALL_GATHER)                    \
    X(SPARSE_ALL_REDUCE) X(PUBLISH) X(PUBLISH_SPARSE) X(FETCH)
/* clang-format on */

enum call_method {
#define DECLARE(NAME) CALL_##NAME,
    FOR_EACH_CALL(DECLARE)
#undef DECLARE
};

enum call_array {
    CALL_INPUT,
    CALL_OUTPUT,
    CALL_INPUT_ROWS,
    CALL_OUTPUT_ROWS,
    CALL_SCALE,
    N_CALL_ARRAYS
};

enum call_state {
    CALL_PREPARED,
    CALL_SUBMITTED,
    CALL_FINISHED
};

struct call {
    PyObject ob_base;
    enum call_state state;
    struct seat *seat; /* NULL once it has finished, as are the arrays */
    struct view *arrays[N_CALL_ARRAYS];

    int method, op, peer, tag; /* peer is also the root */
    Py_ssize_t count;
    coll_dtype dtype;
    coll_stream stream;
    bool has_scale;
    double scale;
    PyObject *details; /* owns the strings below */
    const char *name;
    int n_ranks;
    size_t *send_counts, *recv_counts; /* one allocation */
    coll_sparse sparse_input, sparse_output;
    coll_value *values;
    size_t n_values;
    char *fetched;
    uint64_t version;

    /* The first call of a bundle has the request of all. */
    struct call *leader;
    PyObject *followers; /* a tuple */
    struct connection *connection;
    coll_request *request;
    bool is_polled; /* by a thread, right now */

    PyObject *failure;
    bool is_reported;
};

extern PyType_Spec call_spec;
extern PyTypeObject *call_type;

/* A method of seats. */
PyObject *call_prepare(PyObject *seat, PyObject *args);

/* Ends a call and its followers. Takes over the failure, which may be NULL. */
void call_finish(struct call *call, PyObject *failure);

/* Ends the call if the library has; never waits. */
void call_poll(struct call *call);

static inline bool call_needs_attention(const struct call *call) {
    return call->state != CALL_FINISHED || (call->failure && !call->is_reported);
}

static inline char *call_address(const struct call *call, enum call_array array) {
    return call->arrays[array] ? call->arrays[array]->address : NULL;
}

static inline size_t call_length(const struct call *call, enum call_array array) {
    return call->arrays[array] ? (size_t)call->arrays[array]->count : 0;
}
