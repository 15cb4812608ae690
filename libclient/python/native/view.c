#include "view.h"

#include <structmember.h>

#include "exchange.h"

#define NO_DTYPE (-1)

PyTypeObject *view_type;
static PyObject *describe_slowly;

/* For each type met so far: its exchange capsule, True to ask for a buffer, or False. */
static PyObject *ways;

bool views_init(PyObject *describe) {
    describe_slowly = describe;
    return describe && (ways = PyDict_New());
}

static int dtype_of(enum exchange_kind kind, Py_ssize_t bits) {
    static const struct {
        enum exchange_kind kind;
        int bits;
    } types[] = {
        [COLL_INT8] = {EXCHANGE_SIGNED, 8},        [COLL_UINT8] = {EXCHANGE_UNSIGNED, 8},
        [COLL_INT32] = {EXCHANGE_SIGNED, 32},      [COLL_UINT32] = {EXCHANGE_UNSIGNED, 32},
        [COLL_INT64] = {EXCHANGE_SIGNED, 64},      [COLL_UINT64] = {EXCHANGE_UNSIGNED, 64},
        [COLL_FLOAT16] = {EXCHANGE_FLOAT, 16},     [COLL_BFLOAT16] = {EXCHANGE_BFLOAT, 16},
        [COLL_FLOAT32] = {EXCHANGE_FLOAT, 32},     [COLL_FLOAT64] = {EXCHANGE_FLOAT, 64},
        [COLL_FLOAT8_E4M3] = {EXCHANGE_E4M3FN, 8}, [COLL_FLOAT8_E5M2] = {EXCHANGE_E5M2, 8}};

    for (size_t dtype = 0; dtype < sizeof(types) / sizeof(*types); dtype++)
        if (types[dtype].kind == kind && types[dtype].bits == bits)
            return (int)dtype;
    return NO_DTYPE;
}

/* The two quick ways give up on anything unusual, and leave the explanation to the slow one. */

static bool read_exchange(struct view *view, const struct exchange *exchange) {
    struct exchange_tensor tensor;
    bool is_contiguous = true;

    while (exchange && exchange->major != EXCHANGE_MAJOR_VERSION)
        exchange = exchange->older;
    if (!exchange || !exchange->describe || exchange->describe(view->owner, &tensor) != 0)
        return false;
    view->count = view->width = 1;
    for (int32_t axis = tensor.n_axes; axis--;) {
        is_contiguous &=
            !tensor.strides || tensor.shape[axis] == 1 || tensor.strides[axis] == view->count;
        view->width = view->count;
        view->count *= tensor.shape[axis];
    }
    view->address = tensor.base + tensor.offset;
    view->dtype = dtype_of(tensor.kind, tensor.bits);
    view->is_on_gpu = tensor.device == EXCHANGE_CUDA || tensor.device == EXCHANGE_CUDA_MANAGED;
    if (view->dtype == NO_DTYPE || tensor.lanes != 1 || (view->count && !is_contiguous))
        return false;
    if (view->is_on_gpu)
        return exchange->current_stream(EXCHANGE_CUDA, tensor.ordinal, &view->stream) == 0;
    return tensor.device == EXCHANGE_CPU || tensor.device == EXCHANGE_CUDA_PINNED;
}

static int dtype_of_buffer(const Py_buffer *buffer) {
    const char *format = buffer->format ? buffer->format : "B";
    format += *format == '@' || *format == '=' || *format == (PY_LITTLE_ENDIAN ? '<' : '>');
    if (!format[0] || format[1] || !strchr("bilqBILQefd", *format))
        return NO_DTYPE;
    return dtype_of(strchr("efd", *format)    ? EXCHANGE_FLOAT
                    : strchr("bilq", *format) ? EXCHANGE_SIGNED
                                              : EXCHANGE_UNSIGNED,
                    8 * buffer->itemsize);
}

static bool read_buffer(struct view *view) {
    Py_buffer *buffer = &view->buffer;

    if (PyObject_GetBuffer(view->owner, buffer, PyBUF_RECORDS_RO) != 0)
        return false;
    view->dtype = dtype_of_buffer(buffer);
    if (view->dtype == NO_DTYPE || !PyBuffer_IsContiguous(buffer, 'C'))
        return false;
    view->address = buffer->buf;
    view->count = buffer->len / buffer->itemsize;
    view->is_read_only = buffer->readonly;
    view->width = 1;
    for (int axis = 1; axis < buffer->ndim; axis++)
        view->width *= buffer->shape[axis];
    return true;
}

static bool read_slowly(struct view *view) {
    unsigned long long address, stream;
    int is_read_only, is_on_gpu;

    PyErr_Clear();
    PyObject *facts = PyObject_CallFunctionObjArgs(describe_slowly, view->owner, NULL);
    bool succeeded =
        facts && PyArg_ParseTuple(facts, "KnnippK", &address, &view->count, &view->width,
                                  &view->dtype, &is_read_only, &is_on_gpu, &stream);
    Py_XDECREF(facts);
    if (!succeeded)
        return false;
    view->address = (char *)(uintptr_t)address;
    view->stream = (coll_stream)(uintptr_t)stream;
    view->is_read_only = is_read_only;
    view->is_on_gpu = is_on_gpu;
    return true;
}

/* Borrowed. */
static PyObject *way_for(PyObject *array) {
    PyObject *type = (PyObject *)Py_TYPE(array), *way = PyDict_GetItem(ways, type);
    if (way)
        return way;

    way = PyObject_GetAttrString(type, EXCHANGE_ATTRIBUTE);
    PyErr_Clear();
    if (!PyCapsule_IsValid(way, EXCHANGE_CAPSULE)) {
        Py_XDECREF(way);
        way = PyBool_FromLong(PyObject_CheckBuffer(array) &&
                              !PyObject_HasAttrString(type, "__cuda_array_interface__"));
    }
    int failed = PyDict_SetItem(ways, type, way);
    Py_DECREF(way);
    return failed ? NULL : way;
}

PyObject *view_source(PyObject *module, PyObject *array) {
    PyObject *way = way_for(array);
    struct view *view = way ? object_new(view_type) : NULL;
    if (!view)
        return NULL;

    view->owner = Py_NewRef(array);
    bool is_read =
        way == Py_True
            ? read_buffer(view)
            : way != Py_False && read_exchange(view, PyCapsule_GetPointer(way, EXCHANGE_CAPSULE));
    if (!is_read && !read_slowly(view)) {
        Py_DECREF(&view->ob_base);
        return NULL;
    }
    view->bytes = view->count * (Py_ssize_t)coll_dtype_size((coll_dtype)view->dtype);
    return &view->ob_base;
}

PyObject *view_target(PyObject *module, PyObject *array) {
    PyObject *view = view_source(module, array);
    if (!view || !((struct view *)view)->is_read_only)
        return view;
    Py_DECREF(view);
    return raise_invalid("the output array is read-only");
}

static void view_free(struct view *view) {
    PyBuffer_Release(&view->buffer);
    Py_DECREF(view->owner);
    object_free(view);
}

static PyMemberDef members[] = {{"count", T_PYSSIZET, offsetof(struct view, count), READONLY},
                                {"bytes", T_PYSSIZET, offsetof(struct view, bytes), READONLY},
                                {"width", T_PYSSIZET, offsetof(struct view, width), READONLY},
                                {"dtype", T_INT, offsetof(struct view, dtype), READONLY},
                                {NULL}};

PyType_Spec view_spec = {
    "collclient._native.View", sizeof(struct view), 0, TYPE_FLAGS,
    (PyType_Slot[]){{Py_tp_dealloc, view_free}, {Py_tp_members, members}, {0}}};
