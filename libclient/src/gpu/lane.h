/* Staging memory and a script for one stream at a time. The stream's order is what lets one
 * operation after another use the same memory. */
#pragma once

#include "libclient/src/gpu/device.h"
#include "libclient/src/script.h"

/* A slot holds an input and an output. The small one is quicker to pin. */
#define SMALL_SLOT_BYTES (132 * KiB)
#define LARGE_SLOT_BYTES (2052 * KiB)
#define GPU_STAGING_BYTES (64 * MiB)

/* For each seat, a capture has at most one flight each of windows, publishes, fetches and the rest.
 */
#define CELLS_PER_REPLAY 4

enum lane_event {
    EVENT_JOIN,      /* ties the other streams of a bundle to the lane's */
    EVENT_REPLAYED,  /* the rest order a seat's replays: the latest that has been launched, */
    EVENT_SUBMITTED, /* the latest operation outside a graph, */
    EVENT_CAPTURED,  /* and the latest in the current capture */
    N_EVENTS
};

struct lane {
    struct script script;
    struct lane *next;
    struct device *device;
    char worker[MAX_NAME_BYTES + 1];
    unsigned worker_hash;
    bool is_busy;
    unsigned long long stream_id;

    /* Made when they are first needed: */
    struct slot {
        struct region on_host, on_gpu;
    } slots[2];
    struct region staging;
    CUdeviceptr verdict; /* a copy of a `done` word */
    CUevent events[N_EVENTS];

    /* A seat's graphs share one lane, since they run one after another. */
    coll_group *owner;
    uint32_t cells[CELLS_PER_REPLAY];
    cuuint64_t capture_id;
};

/* The name under which colld is to import the seat's memory on that device. */
const char *lane_worker_for(const coll_group *group, const struct device *device);

/* A lane that is the caller's until lane_return. The device's context must be current. */
struct lane *lane_take(struct device *device, const char *worker, CUstream stream,
                       struct error *error);
void lane_return(struct lane *lane);

/* The seat's replay_lane, which stays its own until it has left and its graphs are gone. */
struct lane *lane_for_replays(coll_group *group, struct device *device, struct error *error);

/* NULL with an error if it cannot be made. */
struct region *lane_slot(struct lane *lane, uint64_t size, struct error *error);
struct region *lane_staging(struct lane *lane, struct error *error);

/* Hands the script to the stream, and empties it. */
bool lane_run(struct lane *lane, CUstream stream, struct error *error);

/* Its streams cannot go on: breaks the epochs of its flights, and retires the lane. */
void lane_fail(struct lane *lane, const struct error *error);

/* Locked. Takes lanes back from seats that are gone. */
void lanes_reclaim(coll_client *client);
void lane_free(struct lane *lane, bool keeps_memory);
