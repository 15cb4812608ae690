#include "daemon/groups/request.h"

#include <inttypes.h>
#include <utlist.h>

#include "daemon/cluster/proxy.h"
#include "daemon/groups/activity.h"
#include "daemon/groups/convoy.h"
#include "daemon/groups/epoch.h"
#include "daemon/groups/value.h"
#include "daemon/operations/match.h"
#include "daemon/service/call.h"
#include "ipc/spin.h"

#define LANE_COLLECTIVE UINT64_MAX
#define LANE_VALUES (UINT64_MAX - 1)

static uint64_t last_serial;

uint64_t requests_so_far(void) {
    return last_serial;
}

void request_free(struct request *request) {
    if (!request)
        return;
    for (enum role role = 0; role < N_ROLES; role++)
        buffer_unref(request->ports[role].buffer);
    convoy_release(request);
    charge_refund(&request->charge);
    description_unref(request->description);
    spares_give(&spares, request);
}

void request_submit(struct request *request, uint64_t armed_at) {
    struct member *member = request->member;

    request->epoch = epoch_ref(member->epoch);
    if (!member->is_remote)
        request->serial = ++last_serial;
    request->is_replay = armed_at != UINT64_MAX;
    member->n_publishing += request->operation->method == METHOD_PUBLISH;
    DL_APPEND(request->epoch->requests, request);
    member_enqueue(member, request, armed_at);
    if (request->epoch->error) {
        request_cancel(request, request->epoch->error);
    } else if (!request_is_ready(request)) {
        epoch_expect(request->epoch, request);
        proxy_announce(request, false);
    }
}

void request_finish(struct request *request, const struct error *error, bool written) {
    struct member *member = request->member;
    struct epoch *epoch = request->epoch;

    if (request->state == REQUEST_WAITING)
        epoch_withdraw(epoch, request);
    if (request->state == REQUEST_PENDING)
        DL_DELETE2(member->pending, request, queue_prev, queue_next);
    else
        convoy_vacate(request);
    DL_DELETE(epoch->requests, request);
    member->n_buffered -= request->is_buffered;
    if (request->is_buffered && error)
        member->lost_send_epoch = MAX(member->lost_send_epoch, epoch->number);
    if (request->operation->method == METHOD_PUBLISH) {
        member->n_publishing--;
        fetches_reconsider(member->group);
    }

    bool has_output = request->ports[ROLE_RECV].buffer || request->ports[ROLE_RECV_ROWS].buffer;
    if (request->call)
        call_finish_request(request->call, request, error, written && has_output);
    member_forget(member, request);
    request_free(request);
    epoch_unref(epoch);
}

void request_buffer(struct request *request) {
    struct member *member = request->member;
    struct port *port = &request->ports[ROLE_SEND];
    uint64_t bytes = request->description->bytes[ROLE_SEND];
    struct error ignored;

    if (!request->operation->may_be_buffered || !request->call || request->gpu != NO_GPU ||
        port->window || bytes > MAX_BUFFERED_BYTES || member->n_buffered == MAX_BUFFERED_SENDS)
        return;
    if (port->buffer) {
        struct buffer *copy = buffer_allocate(request->charge.user, NO_GPU, bytes, &ignored);
        if (!copy)
            return;
        memcpy(copy->address, port->buffer->address + port->offset, bytes);
        buffer_unref(port->buffer);
        *port = port_of(copy);
    }
    footprint_remove(&member->footprint, request->extents);
    request->extents[ROLE_SEND] = (struct extent){0};
    request->rounds = (struct rounds){0};
    request->is_buffered = true;
    member->n_buffered++;
    call_finish_request(TAKE(request->call), request, NULL, false);
}

void request_cancel(struct request *request, const struct error *cause) {
    if (request->match) {
        match_cancel(request->match, cause);
    } else {
        activity_note_unmatched(request, cause);
        request_finish(request, cause, false);
    }
}

uint64_t request_lane(const struct request *request) {
    const struct operation *operation = request->operation;
    if (request_family(request) != FAMILY_PAIR)
        return request_family(request) == FAMILY_VALUE ? LANE_VALUES : LANE_COLLECTIVE;
    bool sends = operation->method == METHOD_SEND;
    uint64_t sender = sends ? operation->rank : operation->root;
    uint64_t receiver = sends ? operation->root : operation->rank;
    return sender << 48 | receiver << 32 | operation->tag;
}

/* The side of a lane that a request is on. */
static uint32_t lane_side(const struct request *request) {
    return request_family(request) == FAMILY_PAIR ? request->operation->method == METHOD_RECV
                                                  : request->operation->rank;
}

void request_find_awaited(const struct request *request, bool data, struct rank_set *awaited) {
    const struct operation *operation = request->operation;

    if (request->match) {
        for (uint32_t i = 0; data && i < request->match->n; i++)
            if (rounds_are_awaited(&request->match->requests[i]->rounds))
                rank_set_add(awaited, request->match->requests[i]->operation->rank);
        return;
    }
    if (request_family(request) == FAMILY_VALUE) {
        fetch_find_awaited(request, awaited, NULL);
        return;
    }

    /* The k-th unmatched request of a lane needs a k-th on each other side. */
    uint32_t n_unmatched[MAX_RANKS], own_side = lane_side(request), needed = 0, n_own = 0;
    bool is_pair = request_family(request) == FAMILY_PAIR;
    uint32_t n_sides = is_pair ? 2 : operation->size;
    const struct request *other;
    memset(n_unmatched, 0, n_sides * sizeof(*n_unmatched));
    DL_FOREACH(request->epoch->requests, other) {
        if (other->match || request_lane(other) != request_lane(request))
            continue;
        if (other == request)
            needed = n_own + (data ? 1 : request_n_ops(other));
        if (lane_side(other) == own_side)
            n_own += request_n_ops(other);
        if (!data || other->state != REQUEST_PENDING)
            n_unmatched[lane_side(other)] += request_n_ops(other);
    }
    for (uint32_t side = 0; side < n_sides; side++)
        if (side != own_side && n_unmatched[side] < needed)
            rank_set_add(awaited, is_pair ? operation->root : side);
}

/* What an awaited rank is doing instead, which tells a deadlock from a slow rank. */
static void explain_absence(const struct request *request, const struct rank_set *awaited,
                            char *text, size_t size) {
    const struct group *group = request->epoch->group;
    const struct request *other;
    uint32_t rank = 0;

    while (!rank_set_has(awaited, rank))
        rank++;
    DL_FOREACH(request->epoch->requests, other)
        if (other->operation->rank == rank)
            break;
    if (!group->seats[rank].member)
        snprintf(text, size, "nobody is in seat %u", rank);
    else if (group->seats[rank].epoch != request->epoch->number)
        snprintf(text, size, "rank %u is still in epoch %" PRIu64, rank, group->seats[rank].epoch);
    else if (!other)
        snprintf(text, size, "rank %u has not made the call", rank);
    else if (other->state != REQUEST_WAITING)
        snprintf(text, size, "rank %u's data is not ready", rank);
    else if (request_family(other) != FAMILY_PAIR)
        snprintf(text, size, "rank %u is itself waiting in %s", rank,
                 methods[other->operation->method].name);
    else
        snprintf(
            text, size, "rank %u is itself waiting in %s with peer %u and tag %u%s", rank,
            methods[other->operation->method].name, other->operation->root, other->operation->tag,
            other->operation->method == METHOD_SEND && request->operation->method == METHOD_SEND &&
                    other->operation->root == request->operation->rank
                ? ", so both send first"
                : "");
}

bool request_has_expired(struct request *request, uint64_t now, struct error *error) {
    uint64_t timeout_ms = request->description->timeout_ms;
    struct rank_set awaited = {0};
    char reason[768];

    if (request->deadline_ns > now)
        return false;
    if (request->match) {
        uint64_t since = now;
        for (uint32_t i = 0; i < request->match->n; i++)
            if (rounds_are_awaited(&request->match->requests[i]->rounds))
                since = MIN(since, request->match->requests[i]->rounds.wanted_ns);
        request->deadline_ns = since + timeout_ms * MILLISECOND;
        if (request->deadline_ns > now)
            return false;
    }

    if (request->operation->method == METHOD_FETCH && !request->match) {
        fetch_find_awaited(request, &awaited, &reason);
    } else {
        request_find_awaited(request, true, &awaited);
        if (!rank_set_size(&awaited)) { /* a window came this very moment */
            request->deadline_ns = now + MILLISECOND;
            return false;
        }
        int length = snprintf(reason, sizeof(reason), "%s: ", rank_set_describe(&awaited).text);
        explain_absence(request, &awaited, reason + length, sizeof(reason) - (size_t)length);
    }
    error_set(error, ERROR_TIMEOUT, "rank %u's %s in group \"%s\" waited %" PRIu64 " ms for %s",
              request->operation->rank, methods[request->operation->method].name,
              request->epoch->group->name, timeout_ms, reason);
    error->ranks = awaited;
    return true;
}
