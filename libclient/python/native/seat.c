#include "seat.h"

#include "call.h"
#include "interrupt.h"

PyTypeObject *seat_type;

PyObject *seat_new(struct connection *connection, coll_group *group) {
    PyObject *calls = PyList_New(0);
    struct seat *seat = calls ? object_new(seat_type) : NULL;

    if (!seat) {
        Py_XDECREF(calls);
        WITHOUT_GIL(coll_group_leave(group));
        return NULL;
    }
    seat->connection = (struct connection *)Py_NewRef(&connection->ob_base);
    seat->group = group;
    seat->calls = calls;
    return &seat->ob_base;
}

bool seat_check(const struct seat *seat) {
    return seat->group || raise_invalid("the group has been left");
}

bool seat_claim(struct seat *seat) {
    while (seat->is_claimed)
        if (!take_turns())
            return false;
    if (!seat_check(seat))
        return false;
    seat->is_claimed = true;
    seat->n_users++;
    return true;
}

void seat_unclaim(struct seat *seat) {
    seat->is_claimed = false;
    seat->n_users--;
}

/* A call that stays goes to the back, so that a slow one does not shield the others. */
void seat_tidy(struct seat *seat) {
    for (int n_kept = 0; n_kept < 2 && n_kept < PyList_Size(seat->calls);) {
        PyObject *oldest = Py_NewRef(PyList_GetItem(seat->calls, 0));
        PyList_SetSlice(seat->calls, 0, 1, NULL);
        call_poll((struct call *)oldest);
        if (call_needs_attention((struct call *)oldest)) {
            n_kept++;
            if (PyList_Append(seat->calls, oldest) != 0) {
                PyErr_Clear(); /* better to leak it than to free memory that is in use */
                return;
            }
        }
        Py_DECREF(oldest);
    }
}

/* After the library has ended the seat's operations. */
static void forget_calls(struct seat *seat) {
    for (Py_ssize_t i = 0; i < PyList_Size(seat->calls); i++) {
        PyObject *call = Py_NewRef(PyList_GetItem(seat->calls, i));
        call_poll((struct call *)call);
        Py_DECREF(call);
    }
    PyList_SetSlice(seat->calls, 0, PY_SSIZE_T_MAX, NULL);
}

static PyObject *seat_calls(PyObject *self, PyObject *unused) {
    PyObject *calls = ((struct seat *)self)->calls, *open = PyList_New(0);
    for (Py_ssize_t i = 0; open && i < PyList_Size(calls); i++) {
        struct call *call = (struct call *)PyList_GetItem(calls, i);
        if (call->state != CALL_PREPARED && call_needs_attention(call) &&
            PyList_Append(open, &call->ob_base) != 0)
            Py_CLEAR(open);
    }
    return open;
}

static PyObject *use(struct seat *seat, coll_status (*function)(coll_group *)) {
    coll_group *group = seat->group;
    coll_status status;

    if (!seat_check(seat))
        return NULL;
    seat->n_users++;
    INTERRUPTIBLY(group, status = function(group));
    seat->n_users--;
    return none_or_raise(status);
}

static PyObject *seat_wait(PyObject *self, PyObject *unused) {
    return use((struct seat *)self, coll_group_wait);
}

static PyObject *seat_abort(PyObject *self, PyObject *unused) {
    return use((struct seat *)self, coll_group_abort);
}

static PyObject *seat_recover(PyObject *self, PyObject *unused) {
    struct seat *seat = (struct seat *)self;
    coll_status status;

    if (!seat_claim(seat))
        return NULL;
    WITHOUT_GIL(status = coll_group_recover(seat->group));
    if (status == COLL_OK)
        forget_calls(seat);
    seat_unclaim(seat);
    return none_or_raise(status);
}

/* The seat is given up whatever the library says, so there is nothing to report. */
static void leave(struct seat *seat) {
    coll_group *group = seat->group;
    if (!group)
        return;
    seat->group = NULL;
    WITHOUT_GIL(coll_group_leave(group));
    forget_calls(seat);
    Py_CLEAR(seat->connection);
}

static PyObject *seat_leave(PyObject *self, PyObject *unused) {
    struct seat *seat = (struct seat *)self;

    /* Other threads must be out of the library before the handle is freed. */
    while (seat->group && seat->n_users) {
        Py_XDECREF(seat_abort(self, NULL));
        PyErr_Clear();
        if (!take_turns())
            return NULL;
    }
    leave(seat);
    Py_RETURN_NONE;
}

static void seat_free(struct seat *seat) {
    leave(seat);
    Py_DECREF(seat->calls);
    object_free(seat);
}

static PyObject *finish_child(struct seat *seat, coll_status status, coll_group *child) {
    PyObject *made = status == COLL_OK && child ? seat_new(seat->connection, child) : NULL;
    seat_unclaim(seat);
    return child ? made : none_or_raise(status);
}

/* The ranks are the bytes of an array of ints. */
static PyObject *seat_derive(PyObject *self, PyObject *args) {
    struct seat *seat = (struct seat *)self;
    coll_group *child = NULL;
    coll_status status;
    const char *name;
    const int *ranks;
    Py_ssize_t size;
    int excludes;

    if (!PyArg_ParseTuple(args, "sy#p", &name, &ranks, &size, &excludes) || !seat_claim(seat))
        return NULL;
    WITHOUT_GIL(status = (excludes ? coll_group_shrink : coll_group_subgroup)(
                    seat->group, name, ranks, (size_t)size / sizeof(int), &child));
    return finish_child(seat, status, child);
}

static PyObject *seat_split(PyObject *self, PyObject *args) {
    struct seat *seat = (struct seat *)self;
    coll_group *child = NULL;
    coll_status status;
    const char *name;
    int color, key;

    if (!PyArg_ParseTuple(args, "sii", &name, &color, &key) || !seat_claim(seat))
        return NULL;
    INTERRUPTIBLY(seat->group, status = coll_group_split(seat->group, name, color, key, &child));
    return finish_child(seat, status, child);
}

static PyObject *seat_register(PyObject *self, PyObject *args) {
    struct seat *seat = (struct seat *)self;
    struct view *view;
    coll_status status;

    if (!PyArg_ParseTuple(args, "O!", view_type, &view) || !seat_claim(seat))
        return NULL;
    WITHOUT_GIL(status = coll_register(seat->group, view->address, (size_t)view->bytes));
    seat_unclaim(seat);
    return none_or_raise(status);
}

static PyObject *seat_set_timeout(PyObject *self, PyObject *args) {
    struct seat *seat = (struct seat *)self;
    Py_ssize_t timeout_ms;

    if (!PyArg_ParseTuple(args, "n", &timeout_ms) || !seat_check(seat))
        return NULL;
    coll_group_set_timeout(seat->group, (uint64_t)timeout_ms);
    Py_RETURN_NONE;
}

static PyObject *seat_identity(PyObject *self, PyObject *unused) {
    const coll_group *group = ((struct seat *)self)->group;
    if (!seat_check((struct seat *)self))
        return NULL;
    int size = coll_group_size(group);
    return Py_BuildValue("siiy#", coll_group_name(group), coll_group_rank(group), size,
                         (const char *)coll_group_parent_ranks(group),
                         (Py_ssize_t)(size * sizeof(int)));
}

static PyObject *seat_progress(PyObject *self, PyObject *unused) {
    const coll_group *group = ((struct seat *)self)->group;
    if (!seat_check((struct seat *)self))
        return NULL;
    return Py_BuildValue("KK", (unsigned long long)coll_group_epoch(group),
                         (unsigned long long)coll_group_completed(group));
}

static PyMethodDef methods[] = {{"prepare", call_prepare, METH_VARARGS},
                                {"calls", seat_calls, METH_NOARGS},
                                {"wait", seat_wait, METH_NOARGS},
                                {"abort", seat_abort, METH_NOARGS},
                                {"recover", seat_recover, METH_NOARGS},
                                {"leave", seat_leave, METH_NOARGS},
                                {"derive", seat_derive, METH_VARARGS},
                                {"split", seat_split, METH_VARARGS},
                                {"register", seat_register, METH_VARARGS},
                                {"set_timeout", seat_set_timeout, METH_VARARGS},
                                {"identity", seat_identity, METH_NOARGS},
                                {"progress", seat_progress, METH_NOARGS},
                                {NULL}};

PyType_Spec seat_spec = {
    "collclient._native.Seat", sizeof(struct seat), 0, TYPE_FLAGS,
    (PyType_Slot[]){{Py_tp_dealloc, seat_free}, {Py_tp_methods, methods}, {0}}};
