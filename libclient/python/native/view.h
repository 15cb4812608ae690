/* Where a contiguous array's elements are. A view keeps its array alive. */
#pragma once

#include "module.h"

struct view {
    PyObject ob_base;
    PyObject *owner;
    Py_buffer buffer; /* if the array lent one */
    char *address;
    Py_ssize_t count, bytes;
    Py_ssize_t width; /* the elements in each entry of the first axis */
    int dtype;
    bool is_on_gpu, is_read_only;
    coll_stream stream; /* its framework's current one */
};

extern PyType_Spec view_spec;
extern PyTypeObject *view_type;

/* Takes over the Python function that describes or refuses what the quick ways cannot. */
bool views_init(PyObject *describe);

PyObject *view_source(PyObject *module, PyObject *array);
PyObject *view_target(PyObject *module, PyObject *array);
