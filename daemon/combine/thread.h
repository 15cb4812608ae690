/* What the pool's threads need from the system. */
#pragma once

#include <pthread.h>

/* The thread blocks all signals. Returns 0 or an errno value. */
int thread_start(pthread_t *thread, const char *name, void *(*function)(void *), void *argument);

/* The cores that the affinity mask and a container's CPU quota allow; at least 1. */
unsigned usable_cores(void);
