#include "connection.h"

#include "seat.h"

struct block {
    PyObject ob_base;
    struct connection *connection;
    void *memory;
    Py_ssize_t size;
};

PyTypeObject *connection_type, *block_type;

PyObject *connection_open(PyObject *module, PyObject *args) {
    struct connection *connection;
    const char *path;
    coll_status status;

    if (!PyArg_ParseTuple(args, "z", &path) || !(connection = object_new(connection_type)))
        return NULL;
    WITHOUT_GIL(status = coll_connect(path, &connection->client));
    if (status == COLL_OK)
        return &connection->ob_base;
    Py_DECREF(&connection->ob_base);
    return none_or_raise(status);
}

static void connection_free(struct connection *connection) {
    WITHOUT_GIL(coll_disconnect(connection->client));
    object_free(connection);
}

static PyObject *connection_call(PyObject *self, PyObject *args) {
    const char *method, *params;
    coll_status status;
    char *text;

    if (!PyArg_ParseTuple(args, "ss", &method, &params))
        return NULL;
    WITHOUT_GIL(status = coll_call(((struct connection *)self)->client, method, params, &text));
    if (status != COLL_OK)
        return none_or_raise(status);
    PyObject *result = PyUnicode_FromString(text);
    free(text);
    return result;
}

static PyObject *connection_join(PyObject *self, PyObject *args) {
    struct connection *connection = (struct connection *)self;
    coll_join_options options = {.size = sizeof(options)};
    Py_ssize_t timeout_ms, staging_bytes;
    int rank, size, route;
    coll_status status;
    coll_group *group;
    const char *name;

    if (!PyArg_ParseTuple(args, "siizzznin", &name, &rank, &size, &options.gpu, &options.job,
                          &options.worker, &timeout_ms, &route, &staging_bytes))
        return NULL;
    options.timeout_ms = (uint64_t)timeout_ms;
    options.route = (coll_route)route;
    options.staging_bytes = (size_t)staging_bytes;
    WITHOUT_GIL(status = coll_group_join(connection->client, name, rank, size, &options, &group));
    return status == COLL_OK ? seat_new(connection, group) : none_or_raise(status);
}

static PyObject *connection_alloc(PyObject *self, PyObject *args) {
    struct block *block;
    coll_status status;
    Py_ssize_t size;

    if (!PyArg_ParseTuple(args, "n", &size))
        return NULL;
    if (size < 0)
        return raise_invalid("the size is negative");
    if (!(block = object_new(block_type)))
        return NULL;
    block->connection = (struct connection *)Py_NewRef(self);
    block->size = size;
    WITHOUT_GIL(status = coll_alloc(block->connection->client, (size_t)size, &block->memory));
    if (status == COLL_OK)
        return &block->ob_base;
    none_or_raise(status);
    Py_DECREF(&block->ob_base);
    return NULL;
}

static int block_lend(struct block *block, Py_buffer *buffer, int flags) {
    return PyBuffer_FillInfo(buffer, &block->ob_base, block->memory, block->size, 0, flags);
}

/* Memory that a graph still uses is refused here, and goes with the connection. */
static void block_free(struct block *block) {
    WITHOUT_GIL(coll_free(block->connection->client, block->memory));
    Py_DECREF(&block->connection->ob_base);
    object_free(block);
}

static PyMethodDef methods[] = {{"call", connection_call, METH_VARARGS},
                                {"join", connection_join, METH_VARARGS},
                                {"alloc", connection_alloc, METH_VARARGS},
                                {NULL}};

PyType_Spec connection_spec = {
    "collclient._native.Connection", sizeof(struct connection), 0, TYPE_FLAGS,
    (PyType_Slot[]){{Py_tp_dealloc, connection_free}, {Py_tp_methods, methods}, {0}}};

PyType_Spec block_spec = {
    "collclient._native.Block", sizeof(struct block), 0, TYPE_FLAGS,
    (PyType_Slot[]){{Py_tp_dealloc, block_free}, {Py_bf_getbuffer, block_lend}, {0}}};
