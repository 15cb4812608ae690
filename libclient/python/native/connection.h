/* A client, and blocks of its shared memory. Disconnecting frees every seat, request and block, so
 * each of those holds a reference and the last reference disconnects. */
#pragma once

#include "module.h"

struct connection {
    PyObject ob_base;
    coll_client *client;
};

extern PyType_Spec connection_spec, block_spec;
extern PyTypeObject *connection_type, *block_type;

PyObject *connection_open(PyObject *module, PyObject *args);
