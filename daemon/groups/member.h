/* Whoever sits in a seat, from joining to leaving. A member admits its requests to matching in
 * their order, each when its data is ready and no earlier one still uses the same memory. */
#pragma once

#include "daemon/groups/group.h"
#include "daemon/groups/holder.h"
#include "protocol/footprint.h"

struct member_labels {
    uint32_t node;
    pid_t pid;
    int gpu;                  /* of that node */
    const char *job, *worker; /* may be NULL */
    uid_t uid;
};

typedef void member_callback(void *context, const struct member *member);

struct member {
    unsigned refs;
    struct group *group;
    uint32_t rank;
    struct holder *holder; /* NULL on other nodes, and once it has asked to leave */
    struct epoch *epoch;   /* NULL once its seat is no longer its own */
    uint64_t tenure;
    bool is_remote;
    uint32_t node; /* if it is remote */
    pid_t pid;
    uid_t uid;
    int gpu;
    char *job, *worker;
    const char *how_lost; /* if its connection has ended while it had the seat */
    uint64_t completed;

    struct request *pending; /* not yet admitted */
    struct footprint footprint;
    uint32_t n_occupants;                 /* requests in the footprint */
    struct request *with_unlisted_riders; /* not in the footprint until another request comes */
    uint32_t n_unfinished;
    uint32_t n_publishing;
    uint32_t n_buffered;
    uint64_t lost_send_epoch; /* the latest in which a buffered send has failed */
    uint32_t n_draining;      /* unfinished requests of epochs that it has left */
    struct drain_waiter *drain_waiters;

    bool is_polled;
    struct member *poll_prev, *poll_next;
    struct member *sibling;
    UT_hash_handle hh;
};

static inline uint32_t member_node(const struct member *member) {
    return member->is_remote ? member->node : cluster.self;
}

struct member_labels member_labels_of(const struct member *member);
json_t *member_to_entry(int rank, struct member_labels labels);
struct member_labels member_labels_from_entry(const json_t *entry, uint32_t node);

/* For a ledger entry about the member, and the other way round. */
json_t *member_identify(const struct member *member, const char *kind);
struct member *member_identified(const json_t *entry, uint32_t origin);

/* What the ledger does on every node. Seat and holder each keep a reference. A member of this node
 * whose client has gone, so that there is no holder, leaves again at once. */
struct member *member_join(struct holder *holder, struct group *group, int rank,
                           struct member_labels labels, struct error *error);
bool member_recover(struct member *member, struct error *error);
void member_vacate(struct member *member);

/* Seats the same client, with the same labels, in a group derived from the member's. */
struct member *member_join_derived(const struct member *member, struct group *group,
                                   struct error *error);

/* What its own node does beforehand: fails its requests. `how` completes "rank 3 ...". */
void member_give_up(struct member *member, const char *how);

/* Gives up, parts from the holder, and asks the ledger to free the seat. */
void member_leave(struct member *member, const char *how);

/* When a cluster forms: confirms a member of this node or seats another's; or takes a seat away. */
bool member_reinstate(struct group *group, uint32_t rank, struct member_labels labels,
                      uint64_t epoch);
void member_evict(struct member *member);

/* False, with the reason, if it can submit nothing any more. */
bool member_is_seated(const struct member *member, struct error *error);

/* Calls back, perhaps at once, when no request of an epoch that it has left is unfinished. */
bool member_when_drained(struct member *member, member_callback *callback, void *context,
                         struct error *error);

struct member *member_ref(struct member *member);
void member_unref(struct member *member); /* accepts NULL */

/* A replayed request goes before the last ones that are not ready and were submitted after
 * `armed_at`, which are behind it on the GPU. For other requests that is UINT64_MAX. */
void member_enqueue(struct member *member, struct request *request, uint64_t armed_at);
void member_admit(struct member *member, struct request *request, uint64_t now);
void member_forget(struct member *member, const struct request *request);

bool members_poll(void); /* true if a request was admitted */
bool members_are_waiting(void);

json_t *member_seat_to_json(const struct member *member);
void member_describe(const struct member *member, json_t *json);
