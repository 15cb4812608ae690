#include "daemon/groups/epoch.h"

#include <inttypes.h>
#include <utlist.h>

#include "daemon/cluster/ballot.h"
#include "daemon/cluster/ledger.h"
#include "daemon/cluster/proxy.h"
#include "daemon/groups/convoy.h"
#include "daemon/groups/value.h"
#include "daemon/operations/match.h"
#include "ipc/spin.h"

/* Unmatched sends, or unmatched receives, of one pair of ranks and tag. */
struct pair_queue {
    uint64_t key;
    struct request *requests;
    UT_hash_handle hh;
};

static sd_event *event_loop;

void epochs_use_event_loop(sd_event *event) {
    event_loop = event;
}

struct epoch *epoch_ref(struct epoch *epoch) {
    epoch->refs++;
    return epoch;
}

void epoch_unref(struct epoch *epoch) {
    if (--epoch->refs)
        return;
    DL_DELETE(epoch->group->epochs, epoch);
    sd_event_source_disable_unref(epoch->timer);
    group_unref(epoch->group);
    error_free(epoch->error);
    free(epoch->collectives);
    free(epoch);
}

/* Cancels the requests of one member, or of all. */
static void cancel_requests(struct epoch *epoch, const struct member *member,
                            const struct error *cause) {
    /* A cancelled match takes all its requests along, so only those that stay are safe to hold. */
    struct request *stays = NULL, *request;
    while ((request = stays ? stays->next : epoch->requests)) {
        bool chosen = !member || request->member == member;
        if (!chosen || (request->match && (request->match->busy || request->match->is_spared)))
            stays = request;
        if (chosen)
            request_cancel(request, cause);
    }
}

void epoch_fail(struct epoch *epoch, const struct error *cause) {
    if (epoch->error)
        return;
    struct error error = *cause;
    error.epoch = epoch->number;
    epoch->error = error_keep(&error);
    ballots_review_soon();
    cancel_requests(epoch_ref(epoch), NULL, epoch->error);
    epoch_unref(epoch);
}

void epoch_break(struct epoch *epoch, const struct error *cause) {
    if (epoch->error)
        return;
    epoch_fail(epoch_ref(epoch), cause);
    ledger_submit(json_pack("{ss so so}", "kind", "break", "group", json_uint(epoch->group->id),
                            "error", error_to_json(epoch->error)),
                  NULL);
    epoch_unref(epoch);
}

void epoch_note_node_of(struct epoch *epoch, const struct member *member) {
    bool is_first = !rank_set_has(&epoch->nodes, member_node(member));
    rank_set_add(&epoch->nodes, member_node(member));
    rank_set_add(&epoch->group->nodes, member_node(member));
    epoch->has_other_nodes |= member->is_remote;
    if (member->is_remote && epoch->requests)
        proxy_catch_up(member, is_first);
}

static void visit_queue(const struct request *request,
                        void (*visit)(const struct request *, void *), void *context) {
    for (; request && !request->member->is_remote; request = request->queue_next)
        visit(request, context);
}

void epoch_visit_unmatched(const struct epoch *epoch, void (*visit)(const struct request *, void *),
                           void *context) {
    for (const struct pair_queue *pair = epoch->pairs; pair; pair = pair->hh.next)
        visit_queue(pair->requests, visit, context);
    for (uint32_t rank = 0; rank < epoch->group->size; rank++) {
        const struct member *member = epoch->group->seats[rank].member;
        visit_queue(epoch->collectives[rank], visit, context);
        if (member && member->epoch == epoch)
            visit_queue(member->pending, visit, context);
    }
}

void epoch_cancel_member(struct epoch *epoch, const struct member *member,
                         const struct error *cause) {
    const struct request *request;
    DL_FOREACH(epoch->requests, request) {
        if (request->member == member && request_family(request) != FAMILY_VALUE) {
            epoch_break(epoch, cause);
            return;
        }
    }
    struct error own = *cause;
    own.kind = ERROR_ABORTED;
    cancel_requests(epoch, member, &own);
}

/* False if the request needs a rank that is lost, which breaks the epoch. */
static bool check_peers(struct epoch *epoch, const struct request *request) {
    const struct group *group = epoch->group;
    uint32_t peer = request->operation->root;
    enum family family = request_family(request);
    if (!epoch->has_lost_ranks || family == FAMILY_VALUE || request->member->is_remote ||
        (family == FAMILY_PAIR && !group_has_lost(group, peer, epoch->number)))
        return true;

    struct rank_set lost = {0};
    for (uint32_t rank = 0; rank < group->size; rank++)
        if ((family != FAMILY_PAIR || rank == peer) && group_has_lost(group, rank, epoch->number))
            rank_set_add(&lost, rank);
    struct error error;
    error_set(&error, ERROR_PEER_LOST,
              "%s of group \"%s\" left or moved past epoch %" PRIu64 ", and rank %u's %s needs %s",
              rank_set_describe(&lost).text, group->name, epoch->number, request->member->rank,
              methods[request->operation->method].name, rank_set_size(&lost) > 1 ? "them" : "it");
    error.ranks = lost;
    epoch_break(epoch, &error);
    return false;
}

bool epoch_review(struct epoch *epoch) {
    epoch->has_lost_ranks = false;
    for (uint32_t rank = 0; rank < epoch->group->size && !epoch->has_lost_ranks; rank++)
        epoch->has_lost_ranks = group_has_lost(epoch->group, rank, epoch->number);

    const struct request *request;
    DL_FOREACH(epoch->requests, request)
        if (request->state != REQUEST_MATCHED && !check_peers(epoch, request))
            return false;
    return true;
}

/* The timer only ever moves earlier, so a steady stream of operations never touches it. */
static void watch_deadline(struct epoch *epoch, uint64_t deadline_ns) {
    if (epoch->timer_ns && epoch->timer_ns <= deadline_ns)
        return;
    epoch->timer_ns = deadline_ns;
    sd_event_source_set_time(epoch->timer, deadline_ns / MICROSECOND + 1);
    sd_event_source_set_enabled(epoch->timer, SD_EVENT_ONESHOT);
}

static int on_timer(sd_event_source *source, uint64_t time, void *context) {
    struct epoch *epoch = epoch_ref(context);
    uint64_t now = now_ns();
    struct request *request, *next;
    struct error error;

    epoch->timer_ns = 0;
    DL_FOREACH_SAFE(epoch->requests, request, next) {
        if (request->state == REQUEST_PENDING || request->member->is_remote || epoch->error)
            continue;
        if (!request_has_expired(request, now, &error)) {
            watch_deadline(epoch, request->deadline_ns);
        } else if (request_family(request) == FAMILY_VALUE) {
            request_cancel(request, &error);
        } else {
            epoch_break(epoch, &error);
            break;
        }
    }
    epoch_unref(epoch);
    return 0;
}

static int compare_epochs(const struct epoch *a, const struct epoch *b) {
    return a->number < b->number ? -1 : 1;
}

struct epoch *epoch_find(const struct group *group, uint64_t number) {
    struct epoch *epoch = NULL;
    if (group)
        DL_SEARCH_SCALAR(group->epochs, epoch, number, number);
    return epoch;
}

struct epoch *epoch_get(struct group *group, uint64_t number, struct error *error) {
    struct epoch *epoch = epoch_find(group, number);
    if (epoch)
        return epoch_ref(epoch);

    epoch = malloc(sizeof(*epoch));
    if (!epoch) {
        error_no_memory(error);
        return NULL;
    }
    *epoch = (struct epoch){.refs = 1,
                            .group = group_ref(group),
                            .number = number,
                            .collectives = calloc(group->size, sizeof(struct request *))};
    DL_INSERT_INORDER(group->epochs, epoch, compare_epochs);
    if (!epoch->collectives ||
        sd_event_add_time(event_loop, &epoch->timer, CLOCK_MONOTONIC, UINT64_MAX,
                          MILLISECOND / MICROSECOND, on_timer, epoch) < 0) {
        epoch_unref(epoch);
        error_no_memory(error);
        return NULL;
    }
    epoch_review(epoch);
    return epoch;
}

static struct pair_queue *find_pair(struct epoch *epoch, const struct request *request) {
    uint64_t key = request_lane(request);
    struct pair_queue *pair;
    HASH_FIND(hh, epoch->pairs, &key, sizeof(key), pair);
    return pair;
}

void epoch_withdraw(struct epoch *epoch, struct request *request) {
    enum family family = request_family(request);
    if (family == FAMILY_VALUE) {
        fetch_stop_waiting(request);
    } else if (family == FAMILY_PAIR) {
        struct pair_queue *pair = find_pair(epoch, request);
        DL_DELETE2(pair->requests, request, queue_prev, queue_next);
        if (!pair->requests) {
            HASH_DEL(epoch->pairs, pair);
            spares_give(&spares, pair);
        }
    } else {
        struct request **queue = &epoch->collectives[request->member->rank];
        DL_DELETE2(*queue, request, queue_prev, queue_next);
        epoch->n_ranks_waiting -= !*queue;
        epoch->n_waiting_here -= !*queue && !request->member->is_remote;
    }
    request->state = REQUEST_ADMITTED;
}

static void admit_pair(struct epoch *epoch, struct request *request) {
    struct pair_queue *pair = find_pair(epoch, request);
    if (pair && pair->requests->operation->method != request->operation->method) {
        struct request *other = pair->requests;
        bool sends = request->operation->method == METHOD_SEND;
        match_start((struct request *[]){sends ? request : other, sends ? other : request}, 2);
        return;
    }
    if (!pair) {
        pair = spares_take(&spares, sizeof(*pair));
        if (!pair) {
            struct error error;
            error_no_memory(&error);
            epoch_break(epoch, &error);
            return;
        }
        *pair = (struct pair_queue){request_lane(request)};
        HASH_ADD(hh, epoch->pairs, key, sizeof(pair->key), pair);
    }
    request->state = REQUEST_WAITING;
    DL_APPEND2(pair->requests, request, queue_prev, queue_next);
    request_buffer(request);
    request_foretell(request, true);
}

static void encourage_last_rank(const struct epoch *epoch) {
    uint32_t rank = 0;
    while (epoch->collectives[rank])
        rank++;
    const struct member *member = epoch->group->seats[rank].member;
    if (member && member->pending)
        request_foretell(member->pending, false);
}

static void admit_collective(struct epoch *epoch, struct request *request) {
    struct request **queue = &epoch->collectives[request->member->rank];
    epoch->n_ranks_waiting += !*queue;
    epoch->n_waiting_here += !*queue && !request->member->is_remote;
    request->state = REQUEST_WAITING;
    DL_APPEND2(*queue, request, queue_prev, queue_next);

    uint32_t size = epoch_ref(epoch)->group->size;
    if (epoch->n_ranks_waiting == size - 1)
        encourage_last_rank(epoch);
    while (epoch->n_ranks_waiting == size && convoys_even_out(epoch->collectives, size))
        match_start(epoch->collectives, size);
    epoch_unref(epoch);
}

void epoch_expect(struct epoch *epoch, const struct request *request) {
    bool is_last = epoch->n_ranks_waiting == epoch->group->size - 1 &&
                   !epoch->collectives[request->member->rank];
    if (!is_last && request_family(request) != FAMILY_PAIR &&
        request_family(request) != FAMILY_VALUE)
        request_foretell(request, true);
}

void epoch_admit(struct epoch *epoch, struct request *request) {
    request->deadline_ns = request->admitted_ns + request->description->timeout_ms * MILLISECOND;
    watch_deadline(epoch, request->deadline_ns);
    if (!check_peers(epoch, request))
        return;
    if (request->operation->method == METHOD_FETCH)
        fetch_admit(request);
    else if (request_family(request) == FAMILY_VALUE)
        match_start(&request, 1);
    else if (request_family(request) == FAMILY_PAIR)
        admit_pair(epoch, request);
    else
        admit_collective(epoch, request);
}
