/* A group handle, and the calls on it that have yet to finish or to report a failure. */
#pragma once

#include "connection.h"

struct seat {
    PyObject ob_base;
    struct connection *connection; /* both NULL once it has been left */
    coll_group *group;
    PyObject *calls; /* a list */

    /* Threads that are in the library with the handle. One of them may submit or recover. */
    unsigned n_users;
    bool is_claimed;
};

extern PyType_Spec seat_spec;
extern PyTypeObject *seat_type;

/* Takes over the handle. */
PyObject *seat_new(struct connection *connection, coll_group *group);

/* Raises if it has been left. */
bool seat_check(const struct seat *seat);

/* Waits for the right to submit, and gives it back. */
bool seat_claim(struct seat *seat);
void seat_unclaim(struct seat *seat);

/* Lets go of calls that need no more attention, so that dropped handles do not pile up. */
void seat_tidy(struct seat *seat);
