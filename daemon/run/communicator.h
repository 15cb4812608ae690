/* NCCL communicators, cached by their exact set of GPUs and shared by all groups. One lasts until a
 * worker in it is lost, or until it is the longest unused and the cache is full. */
#pragma once

#include "daemon/run/worker.h"

struct communicator {
    unsigned refs; /* the cache holds one */
    uint64_t id;
    uint32_t slot;
    gpu_set gpus;        /* of this node */
    struct joint *joint; /* NULL unless it has GPUs of others */
    bool is_retired;     /* it is dropped once it is unused */
    bool ready;
    const struct error *error; /* set once it has failed or been dropped */
    int n_starting;            /* workers that have not answered */
    struct communicator_waiter *waiters;
    uint64_t exchanges;
    uint64_t last_use;
};

typedef void communicator_callback(void *context, const struct error *error);

/* A reference to the communicator over these ready GPUs, which is started if there is none. Unless
 * `exact`, a larger one will do: sends need no communicator for every pair. */
struct communicator *communicator_get(gpu_set gpus, bool exact, struct error *error);
struct communicator *communicator_ref(struct communicator *communicator);
void communicator_unref(struct communicator *communicator); /* accepts NULL */

/* Starts the communicator over these GPUs, and calls back, perhaps at once, when it is ready or has
 * failed. Fewer than two GPUs need none. The callback may be NULL. */
void communicator_warm(gpu_set gpus, communicator_callback *callback, void *context);

/* For joint.c: the steps of communicator_get. */
struct communicator *communicator_at(uint32_t slot); /* NULL if that is free */
struct communicator *communicator_use(struct communicator *communicator);
struct communicator *communicator_new(gpu_set gpus); /* which may have failed already */

/* The callback's context is the communicator, with a reference. */
void communicator_ask_for_id(struct communicator *communicator, worker_callback *callback);
void communicator_create(struct communicator *communicator, json_t *unique_id, uint32_t size,
                         uint32_t first_position);
void communicator_drop(struct communicator *communicator, const struct error *error);
void communicator_retire(struct communicator *communicator);

/* Drops those that the worker reports as failed and, if it is stuck, those with other nodes. */
void communicators_check(const struct worker *worker, bool is_stuck);
void communicators_drop_with(const struct worker *lost);
json_t *communicators_to_json(void);
uint64_t communicators_created(void);
