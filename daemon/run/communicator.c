#include "daemon/run/communicator.h"

#include <inttypes.h>
#include <utlist.h>

#include "daemon/cluster/joint.h"
#include "daemon/log.h"

struct communicator_waiter {
    struct communicator_waiter *next;
    communicator_callback *callback;
    void *context;
};

static struct communicator *cache[MAX_COMMUNICATORS];
static uint64_t n_created, use_clock;

struct communicator *communicator_ref(struct communicator *communicator) {
    communicator->refs++;
    return communicator;
}

static void drop_if_retired(struct communicator *communicator) {
    struct error error;
    if (!communicator->is_retired || communicator->refs > 1 || communicator->error)
        return;
    error_set(&error, ERROR_UNAVAILABLE, "another node no longer has the communicator");
    if (communicator->joint)
        communicator->joint->is_quiet = true;
    communicator_drop(communicator, &error);
}

void communicator_unref(struct communicator *communicator) {
    if (!communicator)
        return;
    if (--communicator->refs) {
        drop_if_retired(communicator);
        return;
    }
    joint_free(communicator->joint);
    error_free(communicator->error);
    free(communicator);
}

void communicator_retire(struct communicator *communicator) {
    communicator->is_retired = true;
    drop_if_retired(communicator);
}

struct communicator *communicator_at(uint32_t slot) {
    return cache[slot];
}

struct communicator *communicator_use(struct communicator *communicator) {
    communicator->last_use = ++use_clock;
    return communicator_ref(communicator);
}

static void tell_waiters(struct communicator *communicator) {
    while (communicator->waiters) {
        AUTO_FREE struct communicator_waiter *waiter = communicator->waiters;
        communicator->waiters = waiter->next;
        waiter->callback(waiter->context, communicator->error);
    }
}

static void drop(struct communicator *communicator, const struct error *error, bool is_evicted) {
    if (communicator->error)
        return;
    log_line(LOG_INFO, "dropping communicator %" PRIu64 ": %s", communicator->id, error->message);
    communicator->error = error_keep(error);
    communicator->ready = false;
    cache[communicator->slot] = NULL;
    FOR_EACH_GPU(gpu, communicator->gpus)
        worker_doom_communicator(&workers[gpu], communicator->slot, communicator->id);
    if (communicator->joint)
        joint_note_drop(communicator, is_evicted);
    tell_waiters(communicator);
    communicator_unref(communicator);
}

void communicator_drop(struct communicator *communicator, const struct error *error) {
    drop(communicator, error, false);
}

static void on_created(void *context, json_t *result, const struct error *error) {
    struct communicator *communicator = context;
    if (error) {
        communicator_drop(communicator, error);
    } else if (--communicator->n_starting == 0 && !communicator->error) {
        communicator->ready = true;
        tell_waiters(communicator);
    }
    communicator_unref(communicator);
}

static void call(struct communicator *communicator, int gpu, const char *method, json_t *params,
                 worker_callback *callback) {
    struct error error;
    if (!worker_call(&workers[gpu], method, params, NULL, callback, communicator_ref(communicator),
                     &error))
        callback(communicator, NULL, &error);
}

void communicator_ask_for_id(struct communicator *communicator, worker_callback *callback) {
    call(communicator, gpu_set_next(communicator->gpus, 0), "communicator.unique_id", json_object(),
         callback);
}

void communicator_create(struct communicator *communicator, json_t *unique_id, uint32_t size,
                         uint32_t first_position) {
    FOR_EACH_GPU(gpu, communicator->gpus) {
        if (communicator->error)
            break;
        call(communicator, gpu, "communicator.create",
             json_pack("{sO so si si si}", "unique_id", unique_id, "id",
                       json_uint(communicator->id), "slot", communicator->slot, "size", size,
                       "position", (int)first_position + gpu_set_position(communicator->gpus, gpu)),
             on_created);
    }
}

static void on_unique_id(void *context, json_t *unique_id, const struct error *error) {
    struct communicator *communicator = context;
    if (error)
        communicator_drop(communicator, error);
    communicator_create(communicator, unique_id, (uint32_t)gpu_set_size(communicator->gpus), 0);
    communicator_unref(communicator);
}

static struct communicator *find(gpu_set gpus, bool exact) {
    struct communicator *best = NULL;
    for (size_t slot = 0; slot < MAX_COMMUNICATORS; slot++) {
        struct communicator *candidate = cache[slot];
        if (candidate && !candidate->joint &&
            (exact ? candidate->gpus : candidate->gpus & gpus) == gpus &&
            (!best || gpu_set_size(candidate->gpus) < gpu_set_size(best->gpus)))
            best = candidate;
    }
    return best;
}

static bool make_room(uint32_t *free_slot, struct error *error) {
    struct communicator *oldest = NULL;
    for (uint32_t slot = 0; slot < MAX_COMMUNICATORS; slot++) {
        struct communicator *candidate = cache[slot];
        if (!candidate) {
            *free_slot = slot;
            return true;
        }
        bool idle =
            candidate->refs == 1 && (candidate->joint || gpu_set_size(candidate->gpus) < n_workers);
        if (idle && (!oldest || candidate->last_use < oldest->last_use))
            oldest = candidate;
    }
    error_set(error, ERROR_LIMIT, "there are %d communicators already", MAX_COMMUNICATORS);
    if (!oldest)
        return false;
    *free_slot = oldest->slot;
    drop(oldest, error, true);
    return true;
}

struct communicator *communicator_new(gpu_set gpus) {
    struct communicator *communicator = malloc(sizeof(*communicator));
    gpu_set down = gpus & workers_in_state(WORKER_DOWN);
    struct error error;

    if (!communicator)
        return NULL;
    *communicator =
        (struct communicator){.refs = 1, .gpus = gpus, .n_starting = gpu_set_size(gpus)};
    if (down)
        worker_lost_error(&workers[gpu_set_next(down, 0)], &error);
    if (down || !make_room(&communicator->slot, &error)) {
        communicator->error = error_keep(&error);
        return communicator;
    }
    communicator->id = ++n_created;
    cache[communicator->slot] = communicator_use(communicator);
    return communicator;
}

struct communicator *communicator_get(gpu_set gpus, bool exact, struct error *error) {
    struct communicator *communicator = find(gpus, exact);
    if (communicator)
        return communicator_use(communicator);
    if (!(communicator = communicator_new(gpus)))
        error_no_memory(error);
    else if (!communicator->error)
        communicator_ask_for_id(communicator, on_unique_id);
    return communicator;
}

void communicator_warm(gpu_set gpus, communicator_callback *callback, void *context) {
    struct communicator *communicator = NULL;
    gpu_set down = gpus & workers_in_state(WORKER_DOWN);
    struct error error;
    const struct error *outcome = NULL;

    if (down) {
        worker_lost_error(&workers[gpu_set_next(down, 0)], &error);
        outcome = &error;
    } else if (gpu_set_size(gpus) > 1) {
        communicator = communicator_get(gpus, true, &error);
        outcome = communicator ? communicator->error : &error;
    }
    if (callback && communicator && !communicator->ready && !outcome) {
        struct communicator_waiter *waiter = malloc(sizeof(*waiter));
        if (waiter) {
            *waiter = (struct communicator_waiter){communicator->waiters, TAKE(callback), context};
            communicator->waiters = waiter;
        } else {
            error_no_memory(&error);
            outcome = &error;
        }
    }
    if (callback)
        callback(context, outcome);
    communicator_unref(communicator);
}

void communicators_check(const struct worker *worker, bool is_stuck) {
    struct error error;
    for (size_t slot = 0; slot < MAX_COMMUNICATORS; slot++) {
        struct communicator *communicator = cache[slot];
        bool has_failed =
            communicator && atomic_load(&worker->mailbox->failed[slot]) == communicator->id;
        if (!has_failed && !(is_stuck && communicator && communicator->joint &&
                             communicator->gpus & GPU_BIT(worker->gpu)))
            continue;
        error_set(&error, ERROR_UNAVAILABLE, "NCCL %s on GPU \"%s\"",
                  has_failed ? "has failed" : "makes no progress", worker->name);
        communicator_drop(communicator, &error);
    }
}

void communicators_drop_with(const struct worker *lost) {
    struct error error;
    worker_lost_error(lost, &error);
    for (size_t slot = 0; slot < MAX_COMMUNICATORS; slot++)
        if (cache[slot] && cache[slot]->gpus & GPU_BIT(lost->gpu))
            communicator_drop(cache[slot], &error);
}

json_t *communicators_to_json(void) {
    json_t *list = json_array();
    for (size_t slot = 0; slot < MAX_COMMUNICATORS; slot++) {
        const struct communicator *communicator = cache[slot];
        if (!communicator)
            continue;
        json_t *gpus = communicator->joint ? joint_gpus_to_json(communicator->joint) : json_array();
        FOR_EACH_GPU(gpu, communicator->joint ? 0 : communicator->gpus)
            json_array_append_new(gpus, json_string(workers[gpu].name));
        json_array_append_new(list,
                              json_pack("{so ss so so}", "id", json_uint(communicator->id), "state",
                                        communicator->ready ? "ready" : "starting", "gpus", gpus,
                                        "exchanges", json_uint(communicator->exchanges)));
    }
    return list;
}

uint64_t communicators_created(void) {
    return n_created;
}
