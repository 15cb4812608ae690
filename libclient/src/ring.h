/* The client's side of the memory in ipc/ring.h. Every operation starts through it, after being
 * described once in JSON. Functions that take a client, but ring_open, are locked. */
#pragma once

#include "ipc/ring.h"
#include "libclient/src/task.h"

struct ring {
    struct ring_memory *memory;
    struct region region;
    int fd; /* until it is registered */
    bool is_open;
    uint32_t produced;
    uint32_t consumed;         /* as last seen */
    uint32_t notices;          /* read */
    struct prepared *prepared; /* the oldest first */
};

bool ring_init(struct ring *ring, struct error *error);
void ring_clear(struct ring *ring);

/* Hands it to colld, unless that has been done. */
bool ring_open(coll_client *client, struct error *error);

bool ring_has_room(struct ring *ring, uint32_t n_entries);
void ring_start(coll_client *client, const struct task *task, bool is_ready);

/* After starts or a `ready`: sends the descriptions, and wakes colld. */
void ring_announce(coll_client *client);

/* Releases every stream that waits on a cell, now or later, held or not. */
void ring_abandon(struct ring *ring);

/* Whether every notification that colld has sent has been read. */
static inline bool ring_is_current(const struct ring *ring) {
    return (int32_t)(atomic_load(&ring->memory->notices) - ring->notices) <= 0;
}
