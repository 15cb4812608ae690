/* The host's threads, and slow work that the event loop hands to them. */
#pragma once

#include "daemon/combine/pool.h"

extern struct pool *host_pool;

/* Runs `work` on another thread, and later `done` from chores_poll. False if memory ran out. */
bool chore_start(void (*work)(void *), void (*done)(void *), void *context);

bool chores_poll(void); /* true if any finished */
bool chores_are_running(void);
