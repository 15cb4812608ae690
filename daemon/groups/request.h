/* One rank's side of one operation, from submission until it has finished. It holds its buffers,
 * and finishes only when nothing can touch them any more. */
#pragma once

#include "daemon/groups/member.h"
#include "daemon/operations/description.h"
#include "daemon/run/job.h"

enum request_state {
    REQUEST_PENDING,  /* in its member's queue */
    REQUEST_ADMITTED, /* in no queue */
    REQUEST_WAITING,  /* for other ranks, or for values */
    REQUEST_MATCHED
};

struct request {
    struct description *description;
    const struct operation *operation;
    struct member *member;
    struct epoch *epoch;
    struct call *call; /* NULL for a proxy */
    uint32_t index;    /* in the call */

    enum request_state state;
    uint64_t serial; /* on its own node */
    bool is_announced;
    struct charge charge;
    bool is_replay;
    bool came_ready;
    bool is_buffered; /* its call has finished, and it sends a copy */
    uint64_t admitted_ns, deadline_ns;
    struct match *match;
    uint32_t n_values_found;

    int gpu; /* of its GPU buffers, or NO_GPU */
    struct port ports[N_ROLES];
    struct extent extents[N_ROLES];
    struct rounds rounds;

    struct convoy *convoy; /* holds the riders: further operations, which follow its own */
    struct rider *riders;
    uint32_t n_riders;

    struct request *prev, *next; /* in the epoch */
    struct request *queue_prev, *queue_next;
    struct request *call_prev, *call_next;
};

/* The serial of the latest request. */
uint64_t requests_so_far(void);

/* Takes over a request with its description, call, ports and extents; armed_at is as for
 * member_enqueue. In a broken epoch it finishes at once. */
void request_submit(struct request *request, uint64_t armed_at);

/* For one that was never submitted. Accepts NULL. */
void request_free(struct request *request);

void request_finish(struct request *request, const struct error *error, bool written);

/* For a send that has to wait: finishes its call if it allows that and its data can be kept. */
void request_buffer(struct request *request);

/* Fails it now or, if it is running, once it has stopped; and with it those it was matched with. */
void request_cancel(struct request *request, const struct error *cause);

static inline enum family request_family(const struct request *request) {
    return methods[request->operation->method].family;
}

static inline uint32_t request_n_ops(const struct request *request) {
    return 1 + request->n_riders;
}

static inline bool request_is_ready(const struct request *request) {
    return !request->rounds.cell || request->came_ready ||
           atomic_load(&request->rounds.cell->ready);
}

static inline void request_foretell(const struct request *request, bool takes_long) {
    if (request->rounds.cell && !request->came_ready)
        atomic_store_explicit(&request->rounds.cell->takes_long, takes_long, memory_order_relaxed);
}

/* Requests match only within a lane: one for all collectives, and one for each pair and tag. */
uint64_t request_lane(const struct request *request);

/* Adds the ranks that have not submitted their side of all its operations or, if `data`, have not
 * got the data ready for its first. */
void request_find_awaited(const struct request *request, bool data, struct rank_set *awaited);

/* If not, its deadline lies ahead: time spent running does not count. */
bool request_has_expired(struct request *request, uint64_t now_ns, struct error *error);
