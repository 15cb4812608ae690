/* Ctrl-C for the library calls that wait for other ranks without a time limit. Only an abort ends
 * them, so a thread aborts the group if SIGINT finds the main thread stuck in one. */
#pragma once

#include "module.h"

/* For the main thread, while Python's default handler is in place. A handler that the application
 * sets later replaces this too, as it should: that one may not want to stop. */
PyObject *interrupt_watch(PyObject *module, PyObject *unused);

/* Around such a call, without the GIL. They do nothing on other threads. */
void interrupt_allow(coll_group *group);
void interrupt_forbid(void);

#define INTERRUPTIBLY(group, statement) \
    WITHOUT_GIL(interrupt_allow(group); statement; interrupt_forbid())
