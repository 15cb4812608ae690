/* CUDA announces neither freed memory nor faults, so a thread looks for them. */
#include <utlist.h>

#include "libclient/src/gpu/export.h"
#include "libclient/src/gpu/replay.h"
#include "libclient/src/wait.h"

#define SWEEP_PERIOD_NS (250 * MILLISECOND)

static bool check_health(const struct device *device, struct error *error) {
    if (!device_is_alive(device))
        return error_set(error, ERROR_UNAVAILABLE, "the application has reset its GPU");
    IN_CONTEXT(device->context);
    return cuda_check(cuda.cuEventQuery(device->probe), "go on after a fault on the GPU", error);
}

static void sweep(coll_client *client) {
    struct error error;
    struct lane *lane;

    flights_poll_all(client);
    replays_sweep(client, false);
    lanes_reclaim(client);
    LL_FOREACH(client->gpu->lanes, lane) {
        if (!lane->script.n_flights || lane->script.error)
            continue;
        pthread_mutex_unlock(&client->lock);
        if (!check_health(lane->device, &error))
            lane_fail(lane, &error);
        pthread_mutex_lock(&client->lock);
    }
    pthread_mutex_unlock(&client->lock);
    pthread_mutex_lock(&client->setup);
    exports_sweep(client);
    pthread_mutex_unlock(&client->setup);
    pthread_mutex_lock(&client->lock);
}

static void *run(void *context) {
    coll_client *client = context;

    BESIDE_CAPTURES;
    HOLD(&client->lock);
    while (!client->gpu->is_closing) {
        struct timespec time = timespec_from_ns(now_ns() + SWEEP_PERIOD_NS);
        if (pthread_cond_clockwait(&client->gpu->closing, &client->lock, CLOCK_MONOTONIC, &time))
            sweep(client);
    }
    return NULL;
}

bool sweeper_start(coll_client *client, struct gpu_state *state, struct error *error) {
    pthread_cond_init(&state->closing, NULL);
    return thread_start(&state->sweeper, run, client, error);
}

static void device_free(struct device *device, bool keeps_memory) {
    if (!keeps_memory && device_is_alive(device)) {
        IN_CONTEXT(device->context);
        cuda.cuEventDestroy(device->probe);
        device_unpin_cells(device);
    }
    if (device->retains_primary_context)
        cuda.cuDevicePrimaryCtxRelease(device->ordinal);
    free(device);
}

void gpu_close(coll_client *client, bool streams_are_done) {
    struct gpu_state *state = client->gpu;
    struct device *device, *next_device;
    struct lane *lane, *next_lane;

    if (!state)
        return;
    pthread_mutex_lock(&client->lock);
    state->is_closing = true;
    pthread_cond_signal(&state->closing);
    pthread_mutex_unlock(&client->lock);
    pthread_join(state->sweeper, NULL);

    pthread_mutex_lock(&client->lock);
    bool keeps_memory = !replays_sweep(client, true) || !streams_are_done;
    client->gpu = NULL;
    pthread_mutex_unlock(&client->lock);
    if (keeps_memory) {
        ring_abandon(&client->ring);
        client->ring.region.base = NULL;
    }

    BESIDE_CAPTURES;
    LL_FOREACH_SAFE(state->lanes, lane, next_lane)
        lane_free(lane, keeps_memory);
    LL_FOREACH_SAFE(state->devices, device, next_device)
        device_free(device, keeps_memory);
    exports_free(state);
    pthread_cond_destroy(&state->closing);
    free(state);
}
