#include "daemon/groups/member.h"

#include <inttypes.h>
#include <stdio.h>
#include <utlist.h>

#include "daemon/groups/epoch.h"
#include "daemon/groups/request.h"

struct drain_waiter {
    struct drain_waiter *next;
    member_callback *callback;
    void *context;
};

static struct member *polled; /* each with a reference */

struct member *member_ref(struct member *member) {
    member->refs++;
    return member;
}

void member_unref(struct member *member) {
    if (!member || --member->refs)
        return;
    group_unref(member->group);
    free(member->job);
    free(member->worker);
    free(member);
}

static struct member *holder_chain(const struct holder *holder, const char *group) {
    struct member *first;
    HASH_FIND_STR(holder->members, group, first);
    return first;
}

static void holder_set_chain(struct holder *holder, struct member *old, struct member *new) {
    if (old)
        HASH_DEL(holder->members, old);
    if (new)
        HASH_ADD_KEYPTR(hh, holder->members, new->group->name, strlen(new->group->name), new);
}

static bool check_seat(const struct group *group, int rank, const char *worker,
                       struct error *error) {
    if (rank < 0)
        return error_set(error, ERROR_EXISTS, "every seat of group \"%s\" is taken", group->name);
    if ((uint32_t)rank >= group->size)
        return error_set(error, ERROR_INVALID, "\"rank\" is %d, but the group has ranks 0 to %u",
                         rank, group->size - 1);
    const struct member *other = group->seats[rank].member;
    if (other)
        error_set(error, ERROR_EXISTS, "rank %d of group \"%s\" is taken by process %d", rank,
                  group->name, other->holder->pid);
    else if (worker && (other = group_find_worker(group, worker)))
        error_set(error, ERROR_EXISTS, "the \"worker\" name \"%s\" is taken by rank %u", worker,
                  other->rank);
    if (other)
        rank_set_add(&error->ranks, other->rank);
    return !other;
}

static struct epoch *next_epoch(struct group *group, uint32_t rank, struct error *error) {
    return epoch_get(group, MAX(group->seats[rank].epoch, group->broken_epoch) + 1, error);
}

static void enter(struct member *member, struct epoch *epoch) {
    member->epoch = epoch;
    member->group->seats[member->rank] = (struct seat){member, epoch->number};
    member->group->latest_epoch = MAX(member->group->latest_epoch, epoch->number);
}

struct member *member_join(struct holder *holder, struct group *group, int rank,
                           struct member_labels labels, struct error *error) {
    for (uint32_t seat = 0; rank < 0 && seat < group->size; seat++)
        if (!group->seats[seat].member)
            rank = (int)seat;
    if (!check_seat(group, rank, labels.worker, error))
        return NULL;

    struct member *member = malloc(sizeof(*member)), *chain;
    struct epoch *epoch = NULL;
    if (member)
        *member = (struct member){.refs = 1,
                                  .group = group_ref(group),
                                  .rank = (uint32_t)rank,
                                  .holder = holder,
                                  .gpu = labels.gpu,
                                  .job = labels.job ? strdup(labels.job) : NULL,
                                  .worker = labels.worker ? strdup(labels.worker) : NULL};
    if (!member || !member->job != !labels.job || !member->worker != !labels.worker)
        error_no_memory(error);
    else
        epoch = next_epoch(group, member->rank, error);
    if (!epoch) {
        member_unref(member);
        return NULL;
    }

    /* Seats of a destroyed group give way to its successor. */
    while ((chain = holder_chain(holder, group->name)) && chain->group != group)
        member_leave(chain, "has left");
    member->sibling = chain;
    holder_set_chain(holder, chain, member);
    enter(member, epoch);
    group->n_members++;
    return member;
}

struct member *member_join_derived(const struct member *member, struct group *group,
                                   struct error *error) {
    return member_join(member->holder, group, group_rank_from_parent(group, member->rank),
                       (struct member_labels){member->gpu, member->job, member->worker}, error);
}

/* The member's seat no longer counts in this epoch, whose reference is given up. */
static void depart(struct member *member, struct epoch *epoch, const char *how) {
    struct error cause;
    error_set(&cause, ERROR_PEER_LOST, "rank %u of group \"%s\" %s with unfinished operations",
              member->rank, member->group->name, how);
    rank_set_add(&cause.ranks, member->rank);
    member->n_draining = member->n_unfinished;
    if (member->n_unfinished)
        epoch_cancel_member(epoch, member, &cause);
    epoch_unref(epoch);
    group_review(member->group);
}

void member_leave(struct member *member, const char *how) {
    struct group *group = member->group;
    struct member *chain = holder_chain(member->holder, group->name), *rest = chain;

    LL_DELETE2(rest, member, sibling);
    holder_set_chain(TAKE(member->holder), chain, rest);
    group->seats[member->rank].member = NULL;
    depart(member, TAKE(member->epoch), how);
    if (--group->n_members == 0 && group->disturbed) {
        group->broken_epoch = group->latest_epoch;
        group->disturbed = false;
    }
    member_unref(member);
}

bool member_recover(struct member *member, struct error *error) {
    struct group *group = member->group;
    if (group->destroyed)
        return error_set(error, ERROR_NOT_FOUND, "group \"%s\" has been destroyed", group->name);
    struct epoch *old = member->epoch, *new = next_epoch(group, member->rank, error);
    if (!new)
        return false;
    enter(member, new);
    group->disturbed = true;
    depart(member, old, "has recovered");
    return true;
}

bool member_when_drained(struct member *member, member_callback *callback, void *context,
                         struct error *error) {
    if (!member->n_draining) {
        callback(context, member);
        return true;
    }
    struct drain_waiter *waiter = malloc(sizeof(*waiter));
    if (!waiter)
        return error_no_memory(error);
    *waiter = (struct drain_waiter){member->drain_waiters, callback, context};
    member->drain_waiters = waiter;
    return true;
}

void member_enqueue(struct member *member, struct request *request, uint64_t armed_at) {
    struct request *later = NULL;

    while (armed_at != UINT64_MAX && later != member->pending) {
        struct request *last = (later ? later : member->pending)->queue_prev;
        if (last->is_replay || last->serial <= armed_at || request_is_ready(last))
            break;
        later = last;
    }
    DL_PREPEND_ELEM2(member->pending, later, request, queue_prev, queue_next);
    member->n_unfinished++;
    if (!member->is_polled) {
        member->is_polled = true;
        DL_APPEND2(polled, member, poll_prev, poll_next);
        member_ref(member);
    }
}

void member_forget(struct member *member, const struct request *request) {
    member->n_unfinished--;
    if (request->epoch == member->epoch || --member->n_draining)
        return;
    while (member->drain_waiters) {
        AUTO_FREE struct drain_waiter *waiter = member->drain_waiters;
        member->drain_waiters = waiter->next;
        waiter->callback(waiter->context, member);
    }
}

bool members_poll(void) {
    struct member *member, *next;
    bool progress = false;

    DL_FOREACH_SAFE2(polled, member, next, poll_next) {
        struct request *request;
        while ((request = member->pending) && request_is_ready(request) &&
               !footprint_collides(&member->footprint, request->extents)) {
            DL_DELETE2(member->pending, request, queue_prev, queue_next);
            footprint_add(&member->footprint, request->extents);
            epoch_admit(request->epoch, request);
            progress = true;
        }
        if (!member->pending) {
            member->is_polled = false;
            DL_DELETE2(polled, member, poll_prev, poll_next);
            member_unref(member);
        }
    }
    return progress;
}

bool members_are_waiting(void) {
    return polled;
}

json_t *member_seat_to_json(const struct member *member) {
    const struct group *group = member->group;
    const struct worker *gpu = member->gpu == NO_GPU ? NULL : &workers[member->gpu];
    json_t *json = json_pack("{ss so si si si so ss* ss*}", "group", group->name, "id",
                             json_uint(group->id), "rank", member->rank, "size", group->size,
                             "local_rank", member->rank, "epoch", json_uint(member->epoch->number),
                             "gpu", gpu ? gpu->name : NULL, "gpu_uuid", gpu ? gpu->uuid : NULL);
    group_describe_parent(group, json);
    return json;
}

void member_describe(const struct member *member, json_t *json) {
    json_object_update_new(json, json_pack("{si so si ss* ss* ss*}", "pid", member->holder->pid,
                                           "completed", json_uint(member->completed), "pending",
                                           member->n_unfinished, "gpu",
                                           member->gpu == NO_GPU ? NULL : workers[member->gpu].name,
                                           "job", member->job, "worker", member->worker));

    const struct request *oldest = member->n_unfinished ? member->epoch->requests : NULL;
    while (oldest && oldest->member != member)
        oldest = oldest->next;
    if (oldest) {
        struct rank_set awaited = {0};
        request_find_awaited(oldest, true, &awaited);
        json_object_set_new(json, "operation",
                            json_string(methods[oldest->operation->method].name));
        json_object_set_new(json, "waiting_for", rank_set_to_json(&awaited));
    }
}

struct member *holder_find(struct holder *holder, const char *group, int64_t rank,
                           struct error *error) {
    struct member *member = holder_chain(holder, group);
    if (!member) {
        if (group_find(group, holder->uid, error))
            error_set(error, ERROR_NOT_FOUND, "this connection has no seat in \"group\" \"%s\"",
                      group);
        return NULL;
    }
    if (rank < 0 && member->sibling) {
        error_set(error, ERROR_INVALID,
                  "\"rank\" is missing: this connection holds several seats of group \"%s\"",
                  group);
        return NULL;
    }
    while (member && rank >= 0 && member->rank != rank)
        member = member->sibling;
    if (!member)
        error_set(error, ERROR_NOT_FOUND,
                  "this connection does not hold \"rank\" %" PRId64 " of group \"%s\"", rank,
                  group);
    return member;
}

struct member *holder_find_named(struct holder *holder, const json_t *params) {
    const char *group = json_member_string(params, "group");
    json_t *rank = json_object_get(params, "rank");
    struct error ignored;

    if (!group || (rank && (!json_is_integer(rank) || json_integer_value(rank) < 0)))
        return NULL;
    return holder_find(holder, group, rank ? json_integer_value(rank) : -1, &ignored);
}

bool holder_is_in(const struct holder *holder, const char *group) {
    return holder_chain(holder, group);
}

gpu_set holder_gpus(const struct holder *holder) {
    gpu_set gpus = 0;
    for (const struct member *chain = holder->members; chain; chain = chain->hh.next)
        for (const struct member *member = chain; member; member = member->sibling)
            gpus |= member->gpu == NO_GPU ? 0 : GPU_BIT(member->gpu);
    return gpus;
}

void holder_leave_all(struct holder *holder, const char *how) {
    while (holder->members)
        member_leave(holder->members, how);
}

void holder_refuse(struct holder *holder, struct member *member, struct error *error) {
    if (!member) {
        for (struct member *chain = holder->members; chain; chain = chain->hh.next) {
            for (member = chain; member; member = member->sibling) {
                struct error own = *error;
                holder_refuse(holder, member, &own);
            }
        }
    } else if (member->epoch) {
        rank_set_add(&error->ranks, member->rank);
        error->epoch = member->epoch->number;
        struct error cause = *error;
        cause.code = cause.kind == ERROR_INVALID ? RPC_INVALID_PARAMS : RPC_SERVER_ERROR;
        error_prefix(&cause, "a request of rank %u was refused: ", member->rank);
        epoch_break(member->epoch, &cause);
    }
}
