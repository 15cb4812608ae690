/* From Python's arguments to a call. The caller has checked the arrays' lengths and types. */
#include "call.h"

static bool take_array(struct call *call, enum call_array array, PyObject *view) {
    if (view == Py_None)
        return true;
    if (Py_TYPE(view) != view_type)
        return raise_invalid("an array was expected");
    call->arrays[array] = (struct view *)Py_NewRef(view);
    return true;
}

static bool take_scale(struct call *call, PyObject *scale) {
    if (scale == Py_None || Py_TYPE(scale) == view_type)
        return take_array(call, CALL_SCALE, scale);
    call->has_scale = true;
    call->scale = PyFloat_AsDouble(scale);
    return !PyErr_Occurred();
}

static bool take_stream(struct call *call, PyObject *stream) {
    bool is_chosen = false;

    if (stream != Py_None) {
        call->stream = PyLong_AsVoidPtr(stream);
        return !PyErr_Occurred();
    }
    for (enum call_array array = 0; array < N_CALL_ARRAYS; array++) {
        const struct view *view = call->arrays[array];
        if (!view || !view->is_on_gpu)
            continue;
        if (is_chosen && view->stream != call->stream)
            return raise_invalid("the arrays have different current streams; pass one as stream");
        call->stream = view->stream;
        is_chosen = true;
    }
    return true;
}

static bool make_counts(struct call *call) {
    if (!(call->send_counts = calloc(2 * (size_t)call->n_ranks, sizeof(size_t))))
        return PyErr_NoMemory();
    call->recv_counts = call->send_counts + call->n_ranks;
    return true;
}

/* Each is the bytes of an array of size_t, or empty. */
static bool take_counts(struct call *call) {
    Py_ssize_t sizes[2], size = (Py_ssize_t)(call->n_ranks * sizeof(size_t));
    const char *counts[2];

    if (!PyArg_ParseTuple(call->details, "y#y#", &counts[0], &sizes[0], &counts[1], &sizes[1]) ||
        !make_counts(call))
        return false;
    memcpy(call->send_counts, counts[0], (size_t)Py_MIN(sizes[0], size));
    memcpy(call->recv_counts, counts[1], (size_t)Py_MIN(sizes[1], size));
    return true;
}

static bool take_sparse(struct call *call) {
    PyObject *input_rows, *output_rows;
    Py_ssize_t height, width;

    if (!PyArg_ParseTuple(call->details, "OOnnz", &input_rows, &output_rows, &height, &width,
                          &call->name) ||
        !take_array(call, CALL_INPUT_ROWS, input_rows) ||
        !take_array(call, CALL_OUTPUT_ROWS, output_rows))
        return false;
    call->sparse_input = (coll_sparse){
        (uint64_t)height, (size_t)width, call_length(call, CALL_INPUT_ROWS),
        (int64_t *)call_address(call, CALL_INPUT_ROWS), call_address(call, CALL_INPUT)};
    call->sparse_output = (coll_sparse){.n_rows = call_length(call, CALL_OUTPUT_ROWS),
                                        .rows = (int64_t *)call_address(call, CALL_OUTPUT_ROWS),
                                        .values = call_address(call, CALL_OUTPUT)};
    return make_counts(call);
}

static bool take_wanted(struct call *call) {
    call->n_values = (size_t)PyTuple_Size(call->details);
    call->fetched = call_address(call, CALL_OUTPUT);
    if (!(call->values = calloc(call->n_values + 1, sizeof(coll_value))))
        return PyErr_NoMemory();
    for (size_t i = 0; i < call->n_values; i++) {
        coll_value *value = &call->values[i];
        Py_ssize_t min_version;
        if (!PyArg_ParseTuple(PyTuple_GetItem(call->details, (Py_ssize_t)i), "sizn", &value->name,
                              &value->rank, &value->worker, &min_version))
            return false;
        value->min_version = (uint64_t)Py_MAX(min_version, 0);
    }
    return true;
}

static bool take_details(struct call *call) {
    if (!call->details)
        return call->method <= CALL_BARRIER || raise_invalid("the operation lacks its details");
    switch (call->method) {
    case CALL_SPARSE_ALL_GATHER:
    case CALL_SPARSE_ALL_REDUCE:
    case CALL_PUBLISH_SPARSE:
        return take_sparse(call);
    case CALL_PUBLISH:
        return PyArg_ParseTuple(call->details, "s", &call->name);
    case CALL_FETCH:
        return take_wanted(call);
    default:
        return take_counts(call);
    }
}

PyObject *call_prepare(PyObject *seat, PyObject *args) {
    PyObject *input, *output, *stream, *scale = Py_None, *details = NULL;
    struct call *call = object_new(call_type);
    if (!call)
        return NULL;

    call->seat = (struct seat *)Py_NewRef(seat);
    if (PyArg_ParseTuple(args, "iOOnO|iiiOO!", &call->method, &input, &output, &call->count,
                         &stream, &call->peer, &call->tag, &call->op, &scale, &PyTuple_Type,
                         &details) &&
        seat_check(call->seat) && take_array(call, CALL_INPUT, input) &&
        take_array(call, CALL_OUTPUT, output)) {
        const struct view *typed = call->arrays[input == Py_None ? CALL_OUTPUT : CALL_INPUT];
        call->dtype = typed ? (coll_dtype)typed->dtype : COLL_UINT8;
        call->n_ranks = coll_group_size(call->seat->group);
        call->details = Py_XNewRef(details);
        if (take_scale(call, scale) && take_details(call) && take_stream(call, stream))
            return &call->ob_base;
    }
    Py_DECREF(&call->ob_base);
    return NULL;
}
