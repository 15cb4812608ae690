/* Handing prepared calls to the library. */
#pragma once

#include "module.h"

/* A method of calls. */
PyObject *submit_call(PyObject *call, PyObject *unused);

/* Takes a tuple of calls of one connection. */
PyObject *submit_bundle(PyObject *module, PyObject *tuple);
