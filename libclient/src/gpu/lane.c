#include "libclient/src/gpu/lane.h"

#include <string.h>
#include <uthash.h>
#include <utlist.h>

#include "libclient/src/gpu/export.h"
#include "libclient/src/group.h"
#include "libclient/src/messages.h"
#include "libclient/src/wait.h"

/* What is left must serve the largest bundle. */
#define MOST_REPLAY_LANES ((RING_CELLS - MAX_BUNDLE_OPS) / CELLS_PER_REPLAY)

#define NO_STREAM ULLONG_MAX

const char *lane_worker_for(const coll_group *group, const struct device *device) {
    return group->gpu && strcmp(group->gpu_uuid, device->uuid.text) == 0 ? group->gpu
                                                                         : device->uuid.text;
}

/* The stream's own lane, or else an idle one. */
static struct lane *find_lane(const struct device *device, const char *worker,
                              unsigned long long stream_id) {
    struct lane *lane, *idle = NULL;
    LL_FOREACH(device->client->gpu->lanes, lane) {
        if (lane->is_busy || lane->owner || lane->script.error || lane->device != device ||
            strcmp(lane->worker, worker) != 0)
            continue;
        if (lane->stream_id == stream_id && stream_id != NO_STREAM)
            return lane;
        if (!lane->script.n_flights)
            idle = lane;
    }
    return idle;
}

static struct lane *lane_new(struct device *device, const char *worker, struct error *error) {
    struct lane *lane = malloc(sizeof(*lane));
    if (!lane) {
        error_no_memory(error);
        return NULL;
    }
    *lane = (struct lane){.device = device, .is_busy = true};
    memcpy(lane->worker, worker, strlen(worker) + 1);
    HASH_VALUE(worker, strlen(worker), lane->worker_hash);
    for (enum lane_event event = 0; event < N_EVENTS; event++) {
        if (!cuda_check(cuda.cuEventCreate(&lane->events[event], CU_EVENT_DISABLE_TIMING),
                        "create an event", error)) {
            lane_free(lane, false);
            return NULL;
        }
    }
    HOLD(&device->client->lock);
    LL_PREPEND(device->client->gpu->lanes, lane);
    return lane;
}

static struct lane *take(struct device *device, const char *worker, unsigned long long stream_id,
                         struct error *error) {
    coll_client *client = device->client;

    pthread_mutex_lock(&client->lock);
    struct lane *lane = find_lane(device, worker, stream_id);
    if (!lane) {
        flights_poll_all(client);
        lane = find_lane(device, worker, stream_id);
    }
    if (lane)
        lane->is_busy = true;
    pthread_mutex_unlock(&client->lock);
    if (lane || (lane = lane_new(device, worker, error)))
        lane->stream_id = stream_id;
    return lane;
}

struct lane *lane_take(struct device *device, const char *worker, CUstream stream,
                       struct error *error) {
    unsigned long long id;
    return cuda_check(cuda.cuStreamGetId(stream, &id), "use the \"stream\"", error)
               ? take(device, worker, id, error)
               : NULL;
}

void lane_return(struct lane *lane) {
    HOLD(&lane->device->client->lock);
    lane->script.n_steps = 0;
    lane->script.is_incomplete = lane->script.may_spin = false;
    lane->is_busy = false;
}

static bool has_cells_for_replays(void *context) {
    coll_client *client = context;
    flights_poll_all(client);
    return cells_available(&client->flights) >= CELLS_PER_REPLAY;
}

struct lane *lane_for_replays(coll_group *group, struct device *device, struct error *error) {
    coll_client *client = group->client;
    struct lane *lane = group->replay_lane;

    if (lane && lane->device != device) {
        error_set(error, ERROR_INVALID, "the graphs of a seat must all be on one GPU");
        return NULL;
    }
    if (lane || !(lane = take(device, lane_worker_for(group, device), NO_STREAM, error)))
        return lane;

    HOLD(&client->lock);
    client_wait(client, has_cells_for_replays, client, NO_DEADLINE);
    lane->is_busy = false;
    if (client->gpu->n_replay_lanes == MOST_REPLAY_LANES) {
        error_set(error, ERROR_LIMIT, "%d seats of this client have graphs already",
                  MOST_REPLAY_LANES);
        return NULL;
    }
    client->gpu->n_replay_lanes++;
    for (size_t i = 0; i < CELLS_PER_REPLAY; i++) {
        lane->cells[i] = cell_take(client);
        hold_arm(group, lane->cells[i]);
    }
    lane->owner = group_ref(group);
    lane->capture_id = 0;
    group->replay_lane = lane;
    return lane;
}

void lanes_reclaim(coll_client *client) {
    struct lane *lane;
    LL_FOREACH(client->gpu->lanes, lane) {
        if (!lane->owner || lane->owner->refs > 1)
            continue;
        for (size_t i = 0; i < CELLS_PER_REPLAY; i++) {
            hold_forget(client, lane->cells[i]);
            cell_return(client, lane->cells[i]);
        }
        client->gpu->n_replay_lanes--;
        group_unref(TAKE(lane->owner));
    }
}

struct region *lane_slot(struct lane *lane, uint64_t size, struct error *error) {
    struct slot *slot = &lane->slots[size > SMALL_SLOT_BYTES];
    CUdeviceptr address;

    if (slot->on_gpu.base)
        return &slot->on_gpu;
    size = size > SMALL_SLOT_BYTES ? LARGE_SLOT_BYTES : SMALL_SLOT_BYTES;
    IN_CONTEXT(lane->device->context);
    if ((!slot->on_host.base && !region_create(lane->device->client, &slot->on_host, "colld-slot",
                                               size, lane->worker, error)) ||
        !device_pin(slot->on_host.base, size, &address, &(bool){false}, error))
        return NULL;
    slot->on_gpu = (struct region){(char *)address, size, slot->on_host.buffer};
    return &slot->on_gpu;
}

struct region *lane_staging(struct lane *lane, struct error *error) {
    struct region *staging = &lane->staging;
    CUdeviceptr address;

    if (staging->buffer)
        return staging;
    IN_CONTEXT(lane->device->context);
    if (!staging->base) {
        if (!cuda_check(cuda.cuMemAlloc(&address, GPU_STAGING_BYTES), "allocate staging memory",
                        error))
            return NULL;
        *staging = (struct region){(char *)address, GPU_STAGING_BYTES};
    }
    return export_own(lane, staging, error) ? staging : NULL;
}

void lane_fail(struct lane *lane, const struct error *error) {
    coll_client *client = lane->device->client;
    struct flight *flight;

    HOLD(&client->lock);
    if (!lane->script.error)
        lane->script.error = error_keep(error);
    DL_FOREACH(client->flights.all, flight) {
        struct error own = *error;
        if (flight->script == &lane->script && !flight->is_settled)
            group_refuse(flight->group, &own);
    }
}

static void free_memory(struct lane *lane) {
    if (lane->staging.buffer)
        region_release_now(lane->device->client, &lane->staging);
    if (device_is_alive(lane->device)) {
        IN_CONTEXT(lane->device->context);
        if (lane->staging.base)
            cuda.cuMemFree((uintptr_t)lane->staging.base);
        if (lane->verdict)
            cuda.cuMemFree(lane->verdict);
        for (size_t i = 0; i < ARRAY_LENGTH(lane->slots); i++)
            if (lane->slots[i].on_gpu.base)
                cuda.cuMemHostUnregister(lane->slots[i].on_host.base);
        for (enum lane_event event = 0; event < N_EVENTS && lane->events[event]; event++)
            cuda.cuEventDestroy(lane->events[event]);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(lane->slots); i++)
        region_unmap(&lane->slots[i].on_host);
}

void lane_free(struct lane *lane, bool keeps_memory) {
    if (!keeps_memory)
        free_memory(lane);
    if (lane->owner)
        group_unref(lane->owner);
    error_free(lane->script.error);
    free(lane->script.steps);
    free(lane);
}
