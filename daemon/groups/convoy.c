#include "daemon/groups/convoy.h"

#include <utlist.h>

#include "daemon/groups/epoch.h"
#include "daemon/service/call.h"

#define GROWTH 4

/* Shared by the requests that it has been split into. */
struct convoy {
    unsigned refs;
    uint32_t capacity;
    /* Unless it is tangled, each rider lies outside the spans of the operations before it. */
    bool is_tangled;
    struct {
        uint64_t start, end;
    } spans[2];
    struct rider riders[]; /* followed by their extents, which are filled in only when needed */
};

static struct extent *extent_of(const struct request *request, uint32_t index, enum role role) {
    struct convoy *convoy = request->convoy;
    struct extent(*extents)[2] = (void *)(convoy->riders + convoy->capacity);
    return &extents[request->riders + index - convoy->riders][role_is_output(role)];
}

/* An input within the rider's own output adds nothing to its footprint. */
static struct extent extent_for(const struct rider *rider, enum role role) {
    const uint64_t *bytes = rider->description->bytes;
    uint64_t send = rider->arrays[0].start, recv = rider->arrays[1].start;

    if (role == ROLE_RECV)
        return (struct extent){recv, recv + bytes[ROLE_RECV]};
    bool is_within = recv <= send && send + bytes[ROLE_SEND] <= recv + bytes[ROLE_RECV];
    return is_within ? (struct extent){0} : (struct extent){send, send + bytes[ROLE_SEND]};
}

/* Nobody enters an epoch whose seats are all taken, so other nodes never hear of riders. */
bool convoy_suits(const struct request *request, const struct description *description) {
    const struct epoch *epoch = request->epoch;

    if (epoch->has_other_nodes || epoch->n_members_here < epoch->group->size)
        return false;
    if (request->n_riders && description == convoy_description(request, request->n_riders))
        return true;
    FOR_SEND_AND_RECV(role)
        if (description->operands[role].window)
            return false;
    return description->member == request->member &&
           description->timeout_ms == request->description->timeout_ms &&
           operations_are_alike(request->operation, &description->operation);
}

static void widen(struct convoy *convoy, enum role role, struct extent extent) {
    __auto_type span = &convoy->spans[role_is_output(role)];
    if (extent.start == extent.end)
        return;
    span->start = span->end ? MIN(span->start, extent.start) : extent.start;
    span->end = MAX(span->end, extent.end);
}

static bool is_within_span(const struct convoy *convoy, enum role role, struct extent extent) {
    return extent.start < convoy->spans[role_is_output(role)].end &&
           convoy->spans[role_is_output(role)].start < extent.end;
}

static bool grow(struct request *request) {
    const struct call *call = request->call;
    uint32_t n = request->n_riders,
             capacity = MIN(GROWTH * MAX(n, 1), n + call->n_ops - call->n_added);
    struct convoy *convoy =
        malloc(sizeof(*convoy) + capacity * (sizeof(struct rider) + 2 * sizeof(struct extent)));

    if (!convoy)
        return false;
    if (request->convoy) {
        memcpy(convoy, request->convoy, sizeof(*convoy) + n * sizeof(struct rider));
    } else {
        *convoy = (struct convoy){.refs = 1};
        FOR_SEND_AND_RECV(role)
            widen(convoy, role, request->extents[role]);
    }
    convoy->capacity = capacity;
    free(request->convoy);
    request->convoy = convoy;
    request->riders = convoy->riders;
    return true;
}

bool convoy_add(struct request *request, const struct rider *rider) {
    bool is_full = !request->convoy || request->n_riders == request->convoy->capacity;
    struct error ignored;

    FOR_SEND_AND_RECV(role) {
        const struct buffer *own = rider->arrays[role_is_output(role)].buffer;
        const struct buffer *first = request->ports[role].buffer;
        if (own && (own->gpu != first->gpu || own->origin != first->origin))
            return false;
    }
    if (!user_has_room(request->charge.user, RESOURCE_OPERATIONS, 1, &ignored) ||
        (is_full && !grow(request)))
        return false;

    struct convoy *convoy = request->convoy;
    struct extent read = extent_for(rider, ROLE_SEND), written = extent_for(rider, ROLE_RECV);
    convoy->is_tangled |= is_within_span(convoy, ROLE_RECV, read) ||
                          is_within_span(convoy, ROLE_SEND, written) ||
                          is_within_span(convoy, ROLE_RECV, written);
    widen(convoy, ROLE_SEND, read);
    widen(convoy, ROLE_RECV, written);

    description_ref(rider->description);
    for (size_t i = 0; i < ARRAY_LENGTH(rider->arrays); i++)
        buffer_ref(rider->arrays[i].buffer);
    request->riders[request->n_riders++] = *rider;
    request->charge.amount += charge_force(request->charge.user, RESOURCE_OPERATIONS, 1).amount;
    request->member->n_unfinished++;
    return true;
}

void convoy_release(struct request *request) {
    for (uint32_t i = 0; i < request->n_riders; i++) {
        const struct rider *rider = &request->riders[i];
        FOR_SEND_AND_RECV(role)
            buffer_unref(rider->arrays[role_is_output(role)].buffer);
        description_unref(rider->description);
    }
    if (request->convoy && --request->convoy->refs == 0)
        free(request->convoy);
}

static void list_rider(const struct request *request, uint32_t index) {
    FOR_SEND_AND_RECV(role) {
        struct extent *extent = extent_of(request, index, role);
        *extent = extent_for(&request->riders[index], role);
        footprint_add_array(&request->member->footprint, role, extent);
    }
}

static void unlist_rider(const struct request *request, uint32_t index) {
    FOR_SEND_AND_RECV(role)
        footprint_remove_array(&request->member->footprint, role, extent_of(request, index, role));
}

void convoy_complete_footprint(struct member *member) {
    const struct request *request = TAKE(member->with_unlisted_riders);
    for (uint32_t i = 0; request && i < request->n_riders; i++)
        list_rider(request, i);
}

void convoy_vacate(struct request *request) {
    struct member *member = request->member;

    if (--member->n_occupants == 0) {
        member->footprint = (struct footprint){0};
        member->with_unlisted_riders = NULL;
        return;
    }
    footprint_remove(&member->footprint, request->extents);
    for (uint32_t i = 0; i < request->n_riders; i++)
        unlist_rider(request, i);
}

/* The rider at that index becomes the next request, with those after it. It waits like the request
 * or, if that is only being admitted, stays pending. */
static bool split(struct request *request, uint32_t index) {
    struct request *rest = spares_take(&spares, sizeof(*rest));
    const struct rider *first = &request->riders[index];
    struct member *member = request->member;
    struct epoch *epoch = request->epoch;

    if (!rest)
        return false;
    *rest = *request;
    rest->description = first->description;
    rest->operation = &first->description->operation;
    FOR_SEND_AND_RECV(role) {
        rest->ports[role].buffer = first->arrays[role_is_output(role)].buffer;
        rest->ports[role].offset = first->arrays[role_is_output(role)].offset;
        rest->extents[role] = extent_for(first, role);
    }
    rest->index += index + 1;
    rest->riders += index + 1;
    rest->n_riders -= index + 1;
    rest->charge.amount -= index + 1;
    rest->convoy->refs++;
    epoch_ref(epoch);

    DL_APPEND_ELEM(epoch->requests, request, rest);
    DL_APPEND_ELEM2(request->call->requests, request, rest, call_prev, call_next);
    if (request->state == REQUEST_ADMITTED) {
        rest->state = REQUEST_PENDING;
        DL_PREPEND2(member->pending, rest, queue_prev, queue_next);
    } else {
        DL_APPEND_ELEM2(epoch->collectives[member->rank], request, rest, queue_prev, queue_next);
        convoy_complete_footprint(member);
        unlist_rider(request, index);
        footprint_add(&member->footprint, rest->extents);
        member->n_occupants++;
    }
    request->n_riders = index;
    request->charge.amount = index + 1;
    return true;
}

static bool break_for_lack_of_memory(struct epoch *epoch) {
    struct error error;
    error_no_memory(&error);
    epoch_break(epoch, &error);
    return false;
}

static bool rider_collides(const struct request *request, uint32_t index) {
    FOR_SEND_AND_RECV(role) {
        struct extent extent = extent_for(&request->riders[index], role);
        if (footprint_collides_with_array(&request->member->footprint, role, &extent))
            return true;
    }
    return false;
}

bool convoy_occupy(struct request *request) {
    struct member *member = request->member;
    bool is_alone = member->n_occupants++ == 0;
    uint32_t n = 0;

    footprint_add(&member->footprint, request->extents);
    if (request->n_riders && is_alone && !request->convoy->is_tangled) {
        member->with_unlisted_riders = request;
        return true;
    }
    while (n < request->n_riders && !rider_collides(request, n))
        list_rider(request, n++);
    if (n == request->n_riders || split(request, n))
        return true;
    while (n < request->n_riders) /* as failing expects */
        list_rider(request, n++);
    return break_for_lack_of_memory(request->epoch);
}

static uint32_t count_like_riders(const struct request *a, const struct request *b, uint32_t most) {
    uint32_t n = 0;
    while (n < most &&
           a->riders[n].description->operation.count == b->riders[n].description->operation.count)
        n++;
    return n;
}

bool convoys_even_out(struct request *const *requests, uint32_t n) {
    uint32_t n_common = requests[0]->n_riders;

    /* First, so that nothing is compared twice while one rank's operations come singly. */
    for (uint32_t i = 1; n_common && i < n; i++)
        n_common = MIN(n_common, requests[i]->n_riders);
    for (uint32_t i = 1; n_common && i < n; i++)
        n_common = count_like_riders(requests[0], requests[i], n_common);
    for (uint32_t i = 0; i < n; i++)
        if (requests[i]->n_riders > n_common && !split(requests[i], n_common))
            return break_for_lack_of_memory(requests[i]->epoch);
    return true;
}
