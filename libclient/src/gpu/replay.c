#include "libclient/src/gpu/replay.h"

#include <uthash.h>
#include <utlist.h>

#include "libclient/src/group.h"
#include "libclient/src/messages.h"
#include "libclient/src/wait.h"

struct replay {
    uint32_t id;
    _Atomic unsigned refs; /* the client and the graph, which may go in either order */
    coll_group *group;
    struct flight *flights[CELLS_PER_REPLAY];
    size_t n_flights;
    struct replay *next; /* in the journey */
    UT_hash_handle hh;
};

static void CUDA_CB replay_unref(void *context) {
    struct replay *replay = context;
    if (--replay->refs == 0)
        free(replay);
}

static bool add_flight(struct journey *journey, struct flight *flight, struct error *error) {
    coll_group *group = flight->group;
    struct replay *replay;

    if (!lane_for_replays(group, journey_leg_of(journey, flight->script)->lane->device, error))
        return false;
    LL_SEARCH_SCALAR(journey->replays, replay, group, group);
    if (!replay) {
        if (!(replay = malloc(sizeof(*replay))))
            return error_no_memory(error);
        *replay = (struct replay){.refs = 1, .group = group, .next = journey->replays};
        journey->replays = replay;
    }
    flight->is_replayed = true;
    flight->cell_index = group->replay_lane->cells[replay->n_flights];
    flight->cell = &group->client->ring.memory->cells[flight->cell_index];
    replay->flights[replay->n_flights++] = flight;
    return true;
}

static bool arm(struct replay *replay, const struct task *tasks, struct error *error) {
    coll_client *client = replay->group->client;
    json_t *list = json_array();

    for (const struct task *task = tasks; task; task = task->next) {
        if (task->group != replay->group)
            continue;
        json_t *entry = task_to_json(task);
        json_object_set_new(json_object_get(entry, "params"), "cell",
                            json_uint(task->flight->cell_index));
        json_array_append_new(list, entry);
    }
    pthread_mutex_lock(&client->lock);
    uint32_t id = ++client->gpu->last_replay;
    bool is_usable = group_is_usable(replay->group, error);
    pthread_mutex_unlock(&client->lock);

    json_auto_t *params = json_pack("{so si so}", "replay", json_uint(id), "trigger",
                                    replay->flights[0]->cell_index, "ops", list);
    if (is_usable && client_request(client, "replay.arm", TAKE(params), error))
        replay->id = id;
    return replay->id;
}

bool replays_arm(struct journey *journey, struct error *error) {
    struct flight *flight;
    struct replay *replay;

    LL_FOREACH2(journey->submission->flights, flight, sibling)
        if (!add_flight(journey, flight, error))
            return false;
    LL_FOREACH(journey->replays, replay)
        if (!arm(replay, journey->submission->tasks, error))
            return false;
    return true;
}

void replays_write_triggers(struct journey *journey, struct leg *leg) {
    struct replay *replay;
    LL_FOREACH(journey->replays, replay)
        if (replay->flights[0]->script == &leg->lane->script)
            script_write(&leg->lane->script, &replay->flights[0]->cell->replay, replay->id);
}

static void disarm(coll_client *client, const struct replay *replay) {
    if (replay->id)
        client_tell(client, "replay.disarm", json_pack("{so}", "replay", json_uint(replay->id)));
    client_flush(client);
}

bool replays_keep(struct journey *journey, struct error *error) {
    struct submission *submission = journey->submission;
    coll_client *client = submission->client;
    struct replay *replay;

    LL_FOREACH(journey->replays, replay) {
        const struct leg *leg = journey_leg_of(journey, replay->flights[0]->script);
        CUuserObject object;
        IN_CONTEXT(leg->lane->device->context);
        if (!cuda_check(cuda.cuUserObjectCreate(&object, replay, replay_unref, 1,
                                                CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
                        "watch the graph", error))
            return false;
        replay->refs++;
        CUresult result = cuda.cuGraphRetainUserObject(leg->graph, object, 1, 0);
        cuda.cuUserObjectRelease(object, 1);
        if (!cuda_check(result, "watch the graph", error))
            return false;
    }

    HOLD(&client->lock);
    LL_FOREACH(journey->replays, replay) {
        HASH_ADD(hh, client->gpu->replays, id, sizeof(replay->id), replay);
        if (!replay->hh.tbl)
            return error_no_memory(error);
    }
    LL_FOREACH(journey->replays, replay)
        replay->group->n_replays++;
    submission->flights = NULL;
    submission->is_launched = true;
    return true;
}

void replays_cancel(struct journey *journey) {
    struct replay *replay, *next;
    HOLD(&journey->submission->client->lock);
    LL_FOREACH_SAFE(journey->replays, replay, next) {
        if (replay->hh.tbl)
            HASH_DEL(journey->submission->client->gpu->replays, replay);
        disarm(journey->submission->client, replay);
        replay_unref(replay);
    }
}

bool replays_sweep(coll_client *client, bool all) {
    struct replay *replay, *next;
    bool has_graphs = false;

    HASH_ITER(hh, client->gpu->replays, replay, next) {
        has_graphs |= replay->refs > 1;
        /* What colld has said about a replay may be read after its graph has gone. */
        if (!all && (replay->refs > 1 || !ring_is_current(&client->ring)))
            continue;
        HASH_DEL(client->gpu->replays, replay);
        disarm(client, replay);
        replay->group->n_replays--;
        for (size_t i = 0; i < replay->n_flights; i++)
            flight_free(replay->flights[i]);
        replay_unref(replay);
    }
    return !has_graphs;
}

struct flight *gpu_find_replayed(coll_client *client, uint64_t number, uint64_t cell) {
    struct replay *replay = NULL;
    uint32_t id = (uint32_t)number;

    if (client->gpu)
        HASH_FIND(hh, client->gpu->replays, &id, sizeof(id), replay);
    for (size_t i = 0; replay && i < replay->n_flights; i++)
        if (replay->flights[i]->cell_index == cell)
            return replay->flights[i];
    return NULL;
}

static bool wait_for(const struct leg *leg, CUevent event, unsigned flags, struct error *error) {
    return cuda_check(cuda.cuStreamWaitEvent(leg->stream, event, flags), "order a replay", error);
}

static bool record(const struct leg *leg, CUevent event, unsigned flags, struct error *error) {
    return cuda_check(cuda.cuEventRecordWithFlags(event, leg->stream, flags), "order a replay",
                      error);
}

static bool is_ordered(const coll_group *group, const struct leg *leg) {
    return leg->graph || (group->n_replays && group->replay_lane->device == leg->lane->device);
}

bool replays_order_before(const coll_group *group, const struct leg *leg, struct error *error) {
    if (!is_ordered(group, leg))
        return true;
    const struct lane *lane = group->replay_lane;
    if (!leg->graph)
        return wait_for(leg, lane->events[EVENT_REPLAYED], 0, error);
    if (lane->capture_id == leg->capture_id)
        return wait_for(leg, lane->events[EVENT_CAPTURED], 0, error);
    return wait_for(leg, lane->events[EVENT_REPLAYED], CU_EVENT_WAIT_EXTERNAL, error) &&
           wait_for(leg, lane->events[EVENT_SUBMITTED], CU_EVENT_WAIT_EXTERNAL, error);
}

bool replays_order_after(const coll_group *group, const struct leg *leg, struct error *error) {
    if (!is_ordered(group, leg))
        return true;
    struct lane *lane = group->replay_lane;
    if (!leg->graph)
        return record(leg, lane->events[EVENT_SUBMITTED], 0, error);
    lane->capture_id = leg->capture_id;
    return record(leg, lane->events[EVENT_REPLAYED], CU_EVENT_RECORD_EXTERNAL, error) &&
           record(leg, lane->events[EVENT_CAPTURED], 0, error);
}

static CUresult query_replays(const coll_group *group) {
    const struct lane *lane = group->replay_lane;
    BESIDE_CAPTURES;
    IN_CONTEXT(lane->device->context);
    return cuda.cuEventQuery(lane->events[EVENT_REPLAYED]);
}

bool gpu_replays_are_over(coll_group *group) {
    return query_replays(group) != CUDA_ERROR_NOT_READY;
}

static bool has_read_everything(void *context) {
    const coll_client *client = context;
    return ring_is_current(&client->ring) || client->error;
}

bool gpu_await_replays(coll_group *group, struct error *error) {
    CUresult state;

    for (uint64_t start = now_ns(); (state = query_replays(group)) == CUDA_ERROR_NOT_READY;) {
        if (holds_keep_stream(group))
            return true;
        uint64_t waited = now_ns() - start;
        struct timespec pause = timespec_from_ns(poll_interval_ns(waited));
        if (waited < SPIN_NS)
            spin_relax(waited);
        else
            nanosleep(&pause, NULL);
    }
    HOLD(&group->client->lock);
    client_wait(group->client, has_read_everything, group->client, NO_DEADLINE);
    return cuda_check(state, "wait for a graph", error);
}
