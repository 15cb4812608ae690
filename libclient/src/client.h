/* A connection to colld and everything that belongs to it.
 *
 * `lock` guards all of it. It is never held over a CUDA call or a blocking system call, so that the
 * watcher can always release a stream. `setup` comes before it, and lets one thread at a time
 * register memory or prepare a GPU. Functions marked "locked" expect `lock` to be held. */
#pragma once

#include <pthread.h>

#include "ipc/channel.h"
#include "libclient/src/failure.h"
#include "libclient/src/flight.h"
#include "libclient/src/ring.h"
#include "libclient/src/staging.h"
#include "protocol/spares.h"

struct coll_client {
    pthread_mutex_t lock, setup;
    pthread_cond_t input_came;
    unsigned n_sleepers;

    struct channel channel;
    struct question *questions; /* requests that await their replies */
    uint64_t last_question;
    const struct error *error;   /* once colld is gone */
    const struct error *refusal; /* why colld has turned the connection away */
    bool is_inherited;           /* by a forked child */

    pthread_t watcher;
    int kick_fd;
    int lifeline_fd;
    bool is_closing;

    struct spares spares;
    struct ring ring;
    struct flights flights;
    struct host_staging staging;
    void *allocations; /* a search tree of regions */
    struct scale_table *scales;
    coll_group *groups;
    coll_request *requests;
    coll_request *watched_requests; /* unfinished ones with a descriptor */
    struct gpu_state *gpu;

    coll_client *prev, *next; /* in the process */
    bool is_disconnecting;    /* guarded like those */
};

/* Not locked. For client->spares to take back. */
void *client_allocate(coll_client *client, size_t size);

bool client_check(const coll_client *client, struct error *error);

static inline void mutex_release(pthread_mutex_t **mutex) {
    pthread_mutex_unlock(*mutex);
}

/* Holds the mutex until the end of the block. */
#define HOLD(mutex)        \
    CLEANUP(mutex_release) \
    pthread_mutex_t *held_ __attribute__((unused)) = (pthread_mutex_lock(mutex), (mutex))
