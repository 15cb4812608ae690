#include "daemon/groups/member.h"

#include <inttypes.h>
#include <stdio.h>
#include <utlist.h>

#include "daemon/cluster/ledger.h"
#include "daemon/cluster/proxy.h"
#include "daemon/events.h"
#include "daemon/groups/convoy.h"
#include "daemon/groups/epoch.h"
#include "daemon/groups/request.h"
#include "daemon/groups/value.h"
#include "daemon/service/call.h"
#include "ipc/spin.h"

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

static bool check_seat(const struct group *group, int rank, const char *worker,
                       struct error *error) {
    if (cluster.state == CLUSTER_ALONE && !group->is_built_in &&
        strcmp(group->home, node_name(0)) != 0)
        return error_set(
            error, ERROR_UNAVAILABLE,
            "only node \"%s\" grants the seats of group \"%s\", and it cannot be reached",
            group->home, group->name);
    if (rank < 0)
        return error_set(error, ERROR_EXISTS, "every seat of group \"%s\" is taken", group->name);
    if ((uint32_t)rank >= group->size)
        return error_set(error, ERROR_INVALID, "\"rank\" is %d, but the group has ranks 0 to %u",
                         rank, group->size - 1);
    const struct member *other = group->seats[rank].member;
    if (other)
        error_set(error, ERROR_EXISTS,
                  "rank %d of group \"%s\" is taken by process %d on node \"%s\"", rank,
                  group->name, other->pid, node_name(member_node(other)));
    else if (worker && (other = group_find_worker(group, worker)))
        error_set(error, ERROR_EXISTS, "the \"worker\" name \"%s\" is taken by rank %u", worker,
                  other->rank);
    if (other)
        rank_set_add(&error->ranks, other->rank);
    return !other;
}

static uint64_t next_epoch(const struct group *group, uint32_t rank) {
    return MAX(group->seats[rank].epoch, group->broken_epoch) + 1;
}

static void enter(struct member *member, struct epoch *epoch) {
    struct group *group = member->group;
    member->epoch = epoch;
    group->seats[member->rank] =
        (struct seat){member, epoch->number, member->tenure, member->is_remote};
    group->latest_epoch = MAX(group->latest_epoch, epoch->number);
    epoch->n_members_here += !member->is_remote;
    epoch_note_node_of(epoch, member);
}

struct member_labels member_labels_of(const struct member *member) {
    return (struct member_labels){member_node(member), member->pid,    member->gpu,
                                  member->job,         member->worker, member->uid};
}

json_t *member_to_entry(int rank, struct member_labels labels) {
    return json_pack("{si si si ss* ss* so}", "rank", rank, "pid", labels.pid, "gpu", labels.gpu,
                     "job", labels.job, "worker", labels.worker, "uid", json_uint(labels.uid));
}

struct member_labels member_labels_from_entry(const json_t *entry, uint32_t node) {
    return (struct member_labels){node,
                                  (pid_t)json_member_uint(entry, "pid"),
                                  (int)json_integer_value(json_object_get(entry, "gpu")),
                                  json_member_string(entry, "job"),
                                  json_member_string(entry, "worker"),
                                  (uid_t)json_member_uint(entry, "uid")};
}

json_t *member_identify(const struct member *member, const char *kind) {
    return json_pack("{ss so si so}", "kind", kind, "group", json_uint(member->group->id), "rank",
                     member->rank, "tenure", json_uint(member->tenure));
}

struct member *member_identified(const json_t *entry, uint32_t origin) {
    const struct group *group = group_by_id(json_member_uint(entry, "group"));
    struct member *member = group ? group->seats[json_member_uint(entry, "rank")].member : NULL;
    return member && member_node(member) == origin &&
                   member->tenure == json_member_uint(entry, "tenure")
               ? member
               : NULL;
}

static struct member *seat(struct group *group, uint32_t rank, struct member_labels labels,
                           uint64_t tenure, uint64_t epoch_number, struct error *error) {
    struct member *member = malloc(sizeof(*member));
    struct epoch *epoch = NULL;

    if (member)
        *member = (struct member){.refs = 1,
                                  .group = group_ref(group),
                                  .rank = rank,
                                  .tenure = tenure,
                                  .is_remote = labels.node != cluster.self,
                                  .node = labels.node,
                                  .pid = labels.pid,
                                  .uid = labels.uid,
                                  .gpu = labels.gpu,
                                  .job = labels.job ? strdup(labels.job) : NULL,
                                  .worker = labels.worker ? strdup(labels.worker) : NULL};
    if (!member || !member->job != !labels.job || !member->worker != !labels.worker)
        error_no_memory(error);
    else
        epoch = epoch_get(group, epoch_number, error);
    if (!epoch) {
        member_unref(member);
        return NULL;
    }
    enter(member, epoch);
    group->n_members++;
    event_of_member(member, "join", "has joined");
    return member;
}

struct member *member_join(struct holder *holder, struct group *group, int rank,
                           struct member_labels labels, struct error *error) {
    if (!check_seat(group, rank, labels.worker, error))
        return NULL;
    struct member *member = seat(group, (uint32_t)rank, labels, group->seats[rank].tenure + 1,
                                 next_epoch(group, (uint32_t)rank), error);
    if (!member)
        return NULL;
    group_settle_home(group);
    if (holder)
        holder_add(holder, member);
    else if (!member->is_remote)
        ledger_submit(member_identify(member, "leave"), NULL);
    return member;
}

struct member *member_join_derived(const struct member *member, struct group *group,
                                   struct error *error) {
    return member_join(member->holder, group, group_rank_from_parent(group, member->rank),
                       member_labels_of(member), error);
}

bool member_reinstate(struct group *group, uint32_t rank, struct member_labels labels,
                      uint64_t epoch) {
    struct member *own = group->seats[rank].member;
    struct error error;

    if (!own)
        return seat(group, rank, labels, group->seats[rank].tenure, epoch, &error);
    group->seats[rank].epoch = epoch;
    epoch_note_node_of(own->epoch, own);
    return true;
}

void member_give_up(struct member *member, const char *how) {
    struct error cause;
    if (!member->epoch || !member->n_unfinished)
        return;
    error_set(&cause, ERROR_PEER_LOST, "rank %u of group \"%s\" %s with unfinished operations",
              member->rank, member->group->name, how);
    rank_set_add(&cause.ranks, member->rank);
    epoch_cancel_member(member->epoch, member, &cause);
}

/* The member's seat no longer counts in this epoch, whose reference is given up. */
static void depart(struct member *member, struct epoch *epoch) {
    member->n_draining = member->n_unfinished;
    epoch->n_members_here -= !member->is_remote;
    epoch_unref(epoch);
    group_review(member->group);
}

static void unseat(struct member *member) {
    if (member->how_lost)
        event_of_member(member, "lost", member->how_lost);
    else
        event_of_member(member, "leave", "has left");
    member->group->seats[member->rank].member = NULL;
    member->group->n_members--;
    depart(member, TAKE(member->epoch));
}

void member_vacate(struct member *member) {
    struct group *group = member->group;

    unseat(member);
    if (group->n_members == 0 && group->disturbed) {
        group->broken_epoch = group->latest_epoch;
        group->disturbed = false;
    }
    member_unref(member);
}

void member_leave(struct member *member, const char *how) {
    holder_remove(member_ref(member));
    member_give_up(member, how);
    if (member->epoch && member->group->destroyed)
        member_vacate(member);
    else if (member->epoch)
        ledger_submit(member_identify(member, "leave"), NULL);
    member_unref(member);
}

static bool explain_eviction(const struct member *member, struct error *error) {
    error_set(error, ERROR_ABORTED,
              "rank %u of group \"%s\" was given to another process while the nodes were apart",
              member->rank, member->group->name);
    rank_set_add(&error->ranks, member->rank);
    return false;
}

static void drop_if_own(const struct value *value, void *context) {
    const struct member *member = context;
    if (value->rank == member->rank)
        value_drop(member->group, value);
}

void member_evict(struct member *member) {
    struct error cause;
    explain_eviction(member, &cause);
    epoch_fail(member->epoch, &cause);
    values_visit(member->group, drop_if_own, member);
    unseat(member);
    member_unref(member);
}

bool member_is_seated(const struct member *member, struct error *error) {
    if (!member->holder)
        return error_set(error, ERROR_NOT_FOUND, "rank %u has left group \"%s\"", member->rank,
                         member->group->name);
    return member->epoch || explain_eviction(member, error);
}

bool member_recover(struct member *member, struct error *error) {
    struct group *group = member->group;
    struct epoch *old = member->epoch,
                 *new = epoch_get(group, next_epoch(group, member->rank), error);
    if (!new)
        return false;
    enter(member, new);
    event_of_member(member, "recover", "has recovered");
    group->disturbed = true;
    depart(member, old);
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
    if (!member->is_polled && !member->is_remote) {
        member->is_polled = true;
        DL_APPEND2(polled, member, poll_prev, poll_next);
        member_ref(member);
    }
}

void member_admit(struct member *member, struct request *request, uint64_t now) {
    DL_DELETE2(member->pending, request, queue_prev, queue_next);
    request->state = REQUEST_ADMITTED;
    request->admitted_ns = now;
    if (convoy_occupy(request))
        epoch_admit(request->epoch, request);
}

void member_forget(struct member *member, const struct request *request) {
    member->n_unfinished -= request_n_ops(request);
    if (request->epoch == member->epoch || (member->n_draining -= request_n_ops(request)))
        return;
    while (member->drain_waiters) {
        AUTO_FREE struct drain_waiter *waiter = member->drain_waiters;
        member->drain_waiters = waiter->next;
        waiter->callback(waiter->context, member);
    }
}

/* A bundle that comes through the ring waits until it is whole, so that it shares its launches. */
static bool may_be_admitted(struct member *member, const struct request *request) {
    if (!request_is_ready(request) || request->call->n_added < request->call->n_ops)
        return false;
    convoy_complete_footprint(member);
    return !footprint_collides(&member->footprint, request->extents);
}

bool members_poll(void) {
    struct member *member, *next;
    bool progress = false;

    DL_FOREACH_SAFE2(polled, member, next, poll_next) {
        struct request *request;
        uint32_t parts = 0;
        uint64_t now = 0;
        while (parts < MAX_BUNDLE_OPS && (request = member->pending) &&
               may_be_admitted(member, request)) {
            if (!parts)
                now = now_ns();
            prefetch(request->queue_next, sizeof(*request));
            parts += description_parts(request->description) + request->n_riders;
            proxy_announce(request, true);
            member_admit(member, request, now);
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

static uint32_t local_rank_of(const struct member *member) {
    uint32_t local_rank = 0;
    for (uint32_t rank = 0; rank < member->rank; rank++)
        local_rank += !member->group->seats[rank].is_elsewhere;
    return local_rank;
}

json_t *member_seat_to_json(const struct member *member) {
    const struct group *group = member->group;
    const struct worker *gpu = member->gpu == NO_GPU ? NULL : &workers[member->gpu];
    json_t *json =
        json_pack("{ss so si si si so ss* ss*}", "group", group->name, "id", json_uint(group->id),
                  "rank", member->rank, "size", group->size, "local_rank", local_rank_of(member),
                  "epoch", json_uint(member->epoch->number), "gpu", gpu ? gpu->name : NULL,
                  "gpu_uuid", gpu ? gpu->uuid : NULL);
    if (member->lost_send_epoch == member->epoch->number && member->epoch->error)
        json_object_set_new(json, "buffered_error", error_to_json(member->epoch->error));
    if (member->n_buffered)
        json_object_set_new(json, "buffered", json_uint(member->n_buffered));
    group_describe_parent(group, json);
    return json;
}

void member_describe(const struct member *member, json_t *json) {
    uint32_t node = member_node(member);
    json_object_update_new(json, json_pack("{ss si ss* ss* ss*}", "node", node_name(node), "pid",
                                           member->pid, "gpu", node_gpu_name(node, member->gpu),
                                           "job", member->job, "worker", member->worker));
    json_object_set_new(json, "user", json_uint(member->uid));
    if (!member->is_remote)
        json_object_update_new(json, json_pack("{so si}", "completed", json_uint(member->completed),
                                               "pending", member->n_unfinished));

    const struct request *oldest = member->n_unfinished ? member->epoch->requests : NULL;
    while (oldest && oldest->member != member)
        oldest = oldest->next;
    if (oldest) {
        struct rank_set awaited = {0};
        request_find_awaited(oldest, true, &awaited);
        json_object_set_new(json, "operation",
                            json_string(methods[oldest->operation->method].name));
        json_object_set_new(json, "waiting_for", rank_set_to_json(&awaited));
        if (oldest->state != REQUEST_PENDING)
            json_object_set_new(json, "pending_ns", json_uint(now_ns() - oldest->admitted_ns));
    }
}
