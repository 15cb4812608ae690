#include "module.h"

#include <unistd.h>

#include "call.h"
#include "interrupt.h"
#include "submit.h"

#define TURN_US 100

static PyObject *make_error;

void *object_new(PyTypeObject *type) {
    return PyType_GenericAlloc(type, 0);
}

void object_free(void *object) {
    PyTypeObject *type = Py_TYPE((PyObject *)object);
    PyObject_Free(object);
    Py_DECREF((PyObject *)type);
}

PyObject *failure_take(void) {
    const coll_failure *failure = coll_last_failure();
    return Py_BuildValue("syy#KiK", coll_status_name(failure->status), failure->message,
                         failure->n_ranks ? (const char *)failure->ranks : "",
                         (Py_ssize_t)(failure->n_ranks * sizeof(int)),
                         (unsigned long long)failure->epoch, (int)failure->written,
                         (unsigned long long)failure->needed);
}

PyObject *failure_raise(PyObject *failure) {
    /* If Ctrl-C caused the failure, it is the better thing to raise. */
    PyObject *error = PyErr_CheckSignals() ? NULL : PyObject_CallObject(make_error, failure);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

static PyObject *raise_once(PyObject *failure) {
    if (failure)
        failure_raise(failure);
    Py_XDECREF(failure);
    return NULL;
}

PyObject *raise_invalid(const char *message) {
    return raise_once(Py_BuildValue("sy", "invalid", message));
}

PyObject *none_or_raise(coll_status status) {
    return status == COLL_OK ? Py_NewRef(Py_None) : raise_once(failure_take());
}

bool take_turns(void) {
    WITHOUT_GIL(usleep(TURN_US));
    return !PyErr_CheckSignals();
}

static PyObject *import_from(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *found = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return found;
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type) {
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

static bool add_methods(PyObject *module) {
#define ADD_METHOD(NAME) PyModule_AddIntConstant(module, #NAME, CALL_##NAME) == 0 &&
    return FOR_EACH_CALL(ADD_METHOD) true;
#undef ADD_METHOD
}

static PyMethodDef functions[] = {{"connect", connection_open, METH_VARARGS},
                                  {"source", view_source, METH_O},
                                  {"target", view_target, METH_O},
                                  {"submit_bundle", submit_bundle, METH_O},
                                  {"watch_interrupts", interrupt_watch, METH_NOARGS},
                                  {NULL}};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "collclient._native",
                                     .m_size = -1, .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);

    if (module && (make_error = import_from("collclient.errors", "_from_failure")) &&
        views_init(import_from("collclient._arrays", "describe")) &&
        add_type(module, &view_spec, &view_type) && add_type(module, &block_spec, &block_type) &&
        add_type(module, &connection_spec, &connection_type) &&
        add_type(module, &seat_spec, &seat_type) && add_type(module, &call_spec, &call_type) &&
        add_methods(module) && PyModule_AddStringConstant(module, "VERSION", coll_version()) == 0)
        return module;
    Py_XDECREF(module);
    return NULL;
}
