/* Slow functions, on threads of their own so that they never hold up a combine. */
#pragma once

#include <stdatomic.h>

struct calls;

struct call {
    void (*function)(void *);
    void *argument;
    atomic_bool returned; /* the last that a thread touches */
    struct call *prev, *next;
};

struct calls *calls_new(void);        /* NULL, with errno, on failure */
void calls_free(struct calls *calls); /* accepts NULL */
void calls_start(struct calls *calls, struct call *call);
