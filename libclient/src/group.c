#include "libclient/src/group.h"

#include <string.h>
#include <utlist.h>

#include "ipc/peer.h"
#include "libclient/src/gpu/gpu.h"
#include "libclient/src/hold.h"
#include "libclient/src/household.h"
#include "libclient/src/messages.h"
#include "libclient/src/wait.h"

#define ALL_FLAGS \
    (COLL_TRANSIENT | COLL_HOLD_STREAMS | COLL_BUFFER_SENDS | COLL_COPY_OVERLAPS | COLL_PACE)

/* Beyond that many, the seat is waiting for something else than its turns on the GPU. */
#define PACE_NS (10 * MILLISECOND)
#define MOST_PACED_FLIGHTS 8

bool group_check(const coll_group *group, struct error *error) {
    return check_given(group, "group", error) && client_check(group->client, error);
}

void group_unref(coll_group *group) {
    if (--group->refs)
        return;
    json_decref(group->seat);
    error_free(group->error);
    error_free(group->unclaimed);
    free(group->parent_ranks);
    free(group);
}

json_t *group_params(const coll_group *group, json_t *more) {
    json_object_update_new(more, json_pack("{ss si}", "group", group->name, "rank", group->rank));
    return more;
}

bool group_is_usable(const coll_group *group, struct error *error) {
    return check_kept(group->error, error) && check_kept(group->client->error, error) &&
           (group->is_seated ||
            error_set(error, ERROR_ABORTED, "rank %u no longer has its seat in group \"%s\"",
                      group->rank, group->name));
}

void group_note_break(coll_group *group, const struct error *error) {
    struct error cause = *error;
    cause.epoch = error->epoch ? error->epoch : group->epoch;
    if (group->error && group->error->epoch == cause.epoch) {
        if (group->error->written || !cause.written)
            return;
        cause = *group->error;
        cause.written = true;
    }
    if (cause.epoch >= group->epoch && (!group->error || cause.epoch >= group->error->epoch)) {
        error_free(group->error);
        group->error = error_keep(&cause);
    }
}

void group_note_unclaimed_failure(coll_group *group, const struct error *error) {
    if (!error->epoch && !group->unclaimed)
        group->unclaimed = error_keep(error);
}

void group_refuse(coll_group *group, struct error *error) {
    if (group->error || !group->is_seated || group->client->error)
        return;
    json_auto_t *described = error_to_json(error);
    client_tell(
        group->client, "group.abort",
        group_params(group, json_pack("{sO ss}", "reason", json_object_get(described, "message"),
                                      "kind", error_kind_names[error->kind])));
    client_flush(group->client);
    error->ranks = (struct rank_set){0};
    rank_set_add(&error->ranks, group->rank);
    error->epoch = group->epoch;
    group_note_break(group, error);
}

static bool read_seat(coll_group *group) {
    json_t *parent_ranks = json_object_get(group->seat, "parent_ranks"), *rank;
    size_t i;

    group->name = json_member_string(group->seat, "group");
    group->incarnation = json_member_uint(group->seat, "id");
    group->gpu = json_member_string(group->seat, "gpu");
    group->gpu_uuid = json_member_string(group->seat, "gpu_uuid");
    group->rank = (uint32_t)json_member_uint(group->seat, "rank");
    group->size = (uint32_t)json_member_uint(group->seat, "size");
    group->epoch = json_member_uint(group->seat, "epoch");
    if (parent_ranks && !(group->parent_ranks = calloc(group->size, sizeof(int))))
        return false;
    json_array_foreach(parent_ranks, i, rank)
        group->parent_ranks[i] = (int)json_integer_value(rank);
    return true;
}

coll_group *group_adopt(coll_client *client, json_t *seat, const coll_group *like,
                        struct error *error) {
    static _Atomic uint64_t last_id;
    coll_group *group = malloc(sizeof(*group));

    if (group)
        *group = (coll_group){.refs = 1,
                              .client = client,
                              .id = ++last_id,
                              .seat = json_incref(seat),
                              .timeout_ms = like->timeout_ms,
                              .route = like->route,
                              .staging_bytes = like->staging_bytes,
                              .flags = like->flags,
                              .is_seated = true,
                              .thread = pthread_self()};
    json_auto_t *granted = seat;
    HOLD(&client->lock);
    if (group && read_seat(group) && household_enter(group)) {
        DL_APPEND(client->groups, group);
        return group;
    }
    client_tell(client, "group.leave",
                json_pack("{sO sO}", "group", json_object_get(granted, "group"), "rank",
                          json_object_get(granted, "rank")));
    client_flush(client);
    if (group)
        group_unref(group);
    error_no_memory(error);
    return NULL;
}

static bool read_options(coll_join_options *options, const coll_join_options *given,
                         struct error *error) {
    *options = (coll_join_options){0};
    if (!given)
        return true;
    if (given->size < sizeof(given->size))
        return error_set(error, ERROR_INVALID, "the \"size\" of the options must be their sizeof");
    memcpy(options, given, MIN(given->size, sizeof(*options)));
    if (options->flags & ~(uint64_t)ALL_FLAGS)
        return error_set(error, ERROR_INVALID, "the \"flags\" have a bit that is no flag");
    return (unsigned)options->route <= COLL_ROUTE_STAGED ||
           error_set(error, ERROR_INVALID, "%d is no \"route\"", (int)options->route);
}

static json_t *join_params(const char *name, int rank, int size, const coll_join_options *options,
                           gid_t share) {
    const char *labels[][2] = {
        {"gpu", options->gpu}, {"job", options->job}, {"worker", options->worker}};
    json_t *params = json_pack("{ss so* so* so*}", "group", name, "rank",
                               rank == COLL_ANY_RANK ? NULL : json_integer(rank), "size",
                               size ? json_integer(size) : NULL, "transient",
                               options->flags & COLL_TRANSIENT ? json_true() : NULL);

    if (options->share)
        json_object_set_new(params, "share", json_uint(share));
    for (size_t i = 0; i < ARRAY_LENGTH(labels); i++)
        if (labels[i][1] && json_object_set_new(params, labels[i][0], json_string(labels[i][1])))
            json_decref(TAKE(params));
    return params;
}

coll_status coll_group_join(coll_client *client, const char *name, int rank, int size,
                            const coll_join_options *options, coll_group **group) {
    coll_join_options chosen;
    gid_t share = 0;
    struct error error;
    json_t *seat;

    if (!client_check(client, &error) || !check_given(group, "group", &error) ||
        !read_options(&chosen, options, &error) ||
        (chosen.share && !unix_group_find(chosen.share, &share, &error)) ||
        !ring_open(client, &error) ||
        !(seat = client_ask(client, "group.join", join_params(name, rank, size, &chosen, share),
                            &error)))
        return failure_report(&error);
    coll_group like = {
        .route = chosen.route, .staging_bytes = chosen.staging_bytes, .flags = chosen.flags};
    coll_group_set_timeout(&like, chosen.timeout_ms);
    coll_group *joined = group_adopt(client, seat, &like, &error);
    if (joined)
        *group = joined;
    return status_of(joined, &error);
}

struct backlog {
    coll_group *group;
    uint64_t last; /* the number of a flight */
};

static bool is_settled(void *context) {
    const struct backlog *backlog = context;
    for (struct flight *oldest;
         (oldest = backlog->group->flights) && oldest->number <= backlog->last;)
        if (!flight_poll(oldest))
            return false;
    return true;
}

static void await_flights(coll_group *group, uint64_t last) {
    client_wait(group->client, is_settled, &(struct backlog){group, last}, NO_DEADLINE);
}

void group_pace(coll_group *group) {
    struct backlog backlog = {group, group->n_launched};

    HOLD(&group->client->lock);
    if (!is_settled(&backlog) && group->n_flights <= MOST_PACED_FLIGHTS)
        client_wait(group->client, is_settled, &backlog, now_ns() + PACE_NS);
}

json_t *group_ask(coll_group *group, const char *method, json_t *params, struct error *error) {
    pthread_mutex_lock(&group->client->lock);
    bool is_seated = group->is_seated;
    pthread_mutex_unlock(&group->client->lock);
    if (is_seated)
        return client_ask(group->client, method, params, error);
    json_decref(params);
    error_set(error, ERROR_NOT_FOUND, "group \"%s\" has been destroyed", group->name);
    return NULL;
}

void group_begin_leaving(coll_group *group) {
    /* Out first, or a thread that takes the seat again would find this handle still in it. */
    household_leave(group);
    holds_release(group);
    HOLD(&group->client->lock);
    if (group->is_seated)
        question_post(&group->farewell, group->client, "group.leave",
                      group_params(group, json_object()), NULL, 0);
}

coll_status coll_group_leave(coll_group *group) {
    struct error error;
    if (!group)
        return COLL_OK;
    if (!group_check(group, &error))
        return failure_report(&error);

    coll_client *client = group->client;
    if (group->household)
        group_begin_leaving(group);
    HOLD(&client->lock);
    json_auto_t *result = group->is_seated ? question_await(&group->farewell, &error) : NULL;
    bool succeeded = result || !group->is_seated;
    group->is_seated = false;
    await_flights(group, group->n_launched);
    DL_DELETE(client->groups, group);
    group_unref(group);
    return status_of(succeeded, &error);
}

coll_status coll_group_wait(coll_group *group) {
    struct error error;
    if (!group_check(group, &error))
        return failure_report(&error);
    uint64_t last = group->n_launched;
    if (group->n_replays && !gpu_await_replays(group, &error))
        return failure_report(&error);

    HOLD(&group->client->lock);
    await_flights(group, last);
    bool succeeded = group_is_usable(group, &error) && check_kept(group->unclaimed, &error);
    error_free(TAKE(group->unclaimed));
    return status_of(succeeded, &error);
}

coll_status coll_group_check(coll_group *group, bool *is_holding) {
    struct error error;
    if (!group_check(group, &error))
        return failure_report(&error);
    if (is_holding)
        *is_holding = holds_keep_stream(group);
    HOLD(&group->client->lock);
    return status_of(group_is_usable(group, &error), &error);
}

coll_status coll_group_flush(coll_group *group, uint64_t timeout_ms) {
    struct error error;
    if (!group_check(group, &error))
        return failure_report(&error);

    for (uint64_t start = now_ns(); group->has_buffered;) {
        json_auto_t *seat =
            group_ask(group, "group.seat", group_params(group, json_object()), &error);
        if (json_object_get(seat, "buffered_error")) {
            error_from_json(&error, json_object_get(seat, "buffered_error"));
            HOLD(&group->client->lock);
            group_note_break(group, &error);
            return failure_report(&error);
        }
        if (!json_member_uint(seat, "buffered"))
            return status_of(seat, &error);
        uint64_t waited = now_ns() - start;
        if (waited / MILLISECOND >= timeout_ms)
            return COLL_PENDING;
        struct timespec pause = timespec_from_ns(poll_interval_ns(waited));
        nanosleep(&pause, NULL);
    }
    return COLL_OK;
}

coll_status coll_group_recover(coll_group *group) {
    struct error error;
    if (!group_check(group, &error))
        return failure_report(&error);
    holds_release(group);
    /* A replay that has been launched belongs to the old epoch, wherever the GPU has got to. */
    if (group->n_replays && !gpu_replays_are_over(group) &&
        (coll_group_abort(group) != COLL_OK || !gpu_await_replays(group, &error)))
        return coll_group_wait(group);
    json_auto_t *result =
        group_ask(group, "group.recover", group_params(group, json_object()), &error);
    if (!result)
        return failure_report(&error);

    HOLD(&group->client->lock);
    await_flights(group, group->n_launched);
    group->lets_streams_go = false;
    group->epoch = json_member_uint(result, "epoch");
    group->completed = json_member_uint(result, "completed");
    if (group->error && group->error->epoch < group->epoch)
        error_free(TAKE(group->error));
    error_free(TAKE(group->unclaimed));
    return COLL_OK;
}

coll_status coll_group_abort(coll_group *group) {
    struct error error;
    if (!group_check(group, &error))
        return failure_report(&error);
    uint64_t epoch = group->epoch;
    holds_release(group);
    json_auto_t *result =
        group_ask(group, "group.abort", group_params(group, json_object()), &error);
    if (!result)
        return failure_report(&error);

    /* colld tells only those seats that have unfinished operations. */
    error_set(&error, ERROR_ABORTED, "rank %u aborted group \"%s\"", group->rank, group->name);
    rank_set_add(&error.ranks, group->rank);
    error.epoch = epoch;
    HOLD(&group->client->lock);
    group_note_break(group, &error);
    return COLL_OK;
}

const char *coll_group_name(const coll_group *group) {
    return group->name;
}

int coll_group_rank(const coll_group *group) {
    return (int)group->rank;
}

int coll_group_size(const coll_group *group) {
    return (int)group->size;
}

uint64_t coll_group_epoch(const coll_group *group) {
    return group->epoch;
}

uint64_t coll_group_completed(const coll_group *group) {
    return group->completed;
}

const int *coll_group_parent_ranks(const coll_group *group) {
    return group->parent_ranks;
}

void coll_group_set_timeout(coll_group *group, uint64_t timeout_ms) {
    group->timeout_ms = MIN(timeout_ms, MAX_TIMEOUT_MS);
}
