/* collclient._native owns libcollclient's handles, and keeps alive whatever they point to. The
 * GIL guards every field of its objects, and is released around each call that can block. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>
#include <string.h>

#include "collclient.h"

#define WITHOUT_GIL(statement)                    \
    do {                                          \
        PyThreadState *own = PyEval_SaveThread(); \
        statement;                                \
        PyEval_RestoreThread(own);                \
    } while (0)

#define TYPE_FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION)

/* A zeroed instance, and the end of one whose fields have been released. */
void *object_new(PyTypeObject *type);
void object_free(void *object);

/* The thread's latest failure as a tuple. Unlike an exception, it can be kept without keeping a
 * traceback's arrays. */
PyObject *failure_take(void);

/* These three raise and return NULL, except that the last returns None for COLL_OK. */
PyObject *failure_raise(PyObject *failure);
PyObject *raise_invalid(const char *message);
PyObject *none_or_raise(coll_status status);

/* Lets another thread go on with a handle that this one needs. False if a signal handler raised. */
bool take_turns(void);
