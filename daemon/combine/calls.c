#include "daemon/combine/calls.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <utlist.h>

#include "daemon/combine/thread.h"

/* Enough that a short call seldom finds all of them in long ones. */
#define N_CALL_THREADS 4

struct calls {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct call *queue;
    bool stopping;
    unsigned n_threads;
    pthread_t threads[N_CALL_THREADS];
};

/* NULL when it is time to stop. */
static struct call *wait_for_call(struct calls *calls) {
    pthread_mutex_lock(&calls->lock);
    while (!calls->queue && !calls->stopping)
        pthread_cond_wait(&calls->changed, &calls->lock);
    struct call *call = calls->queue;
    if (call)
        DL_DELETE(calls->queue, call);
    pthread_mutex_unlock(&calls->lock);
    return call;
}

static void *serve_calls(void *calls) {
    for (struct call *call; (call = wait_for_call(calls));) {
        call->function(call->argument);
        atomic_store_explicit(&call->returned, true, memory_order_release);
    }
    return NULL;
}

struct calls *calls_new(void) {
    struct calls *calls = malloc(sizeof *calls);
    if (!calls)
        return NULL;
    *calls = (struct calls){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    for (; calls->n_threads < N_CALL_THREADS; calls->n_threads++) {
        int error = thread_start(&calls->threads[calls->n_threads], "call", serve_calls, calls);
        if (error) {
            calls_free(calls);
            errno = error;
            return NULL;
        }
    }
    return calls;
}

void calls_free(struct calls *calls) {
    if (!calls)
        return;
    pthread_mutex_lock(&calls->lock);
    calls->stopping = true;
    pthread_mutex_unlock(&calls->lock);
    pthread_cond_broadcast(&calls->changed);
    for (unsigned i = 0; i < calls->n_threads; i++)
        pthread_join(calls->threads[i], NULL);
    pthread_cond_destroy(&calls->changed);
    pthread_mutex_destroy(&calls->lock);
    free(calls);
}

void calls_start(struct calls *calls, struct call *call) {
    pthread_mutex_lock(&calls->lock);
    DL_APPEND(calls->queue, call);
    pthread_mutex_unlock(&calls->lock);
    pthread_cond_signal(&calls->changed);
}
