/* Whoever sits in a seat, from joining to leaving. A member admits its requests to matching in
 * their order, each when its data is ready and no earlier one still uses the same memory. */
#pragma once

#include "daemon/groups/group.h"
#include "protocol/footprint.h"

/* A client, as far as groups know it. */
struct holder {
    uid_t uid;
    pid_t pid;
    struct member *members; /* by group name, in chains of `sibling` */
};

struct member_labels {
    int gpu;
    const char *job, *worker; /* may be NULL */
};

typedef void member_callback(void *context, const struct member *member);

struct member {
    unsigned refs;
    struct group *group;
    uint32_t rank;
    struct holder *holder; /* NULL once it has left, like... */
    struct epoch *epoch;
    int gpu;
    char *job, *worker;
    uint64_t completed;

    struct request *pending; /* not yet admitted */
    struct footprint footprint;
    uint32_t n_unfinished;
    uint32_t n_publishing;
    uint32_t n_draining; /* unfinished requests of epochs that it has left */
    struct drain_waiter *drain_waiters;

    bool is_polled;
    struct member *poll_prev, *poll_next;
    struct member *sibling;
    UT_hash_handle hh;
};

/* rank -1 is the first free seat. The holder keeps the reference. */
struct member *member_join(struct holder *holder, struct group *group, int rank,
                           struct member_labels labels, struct error *error);

/* Seats the same client, with the same labels, in a group derived from the member's. */
struct member *member_join_derived(const struct member *member, struct group *group,
                                   struct error *error);

/* `how` completes "rank 3 ...". */
void member_leave(struct member *member, const char *how);
bool member_recover(struct member *member, struct error *error);

/* Calls back, perhaps at once, when no request of an epoch that it has left is unfinished. */
bool member_when_drained(struct member *member, member_callback *callback, void *context,
                         struct error *error);

struct member *member_ref(struct member *member);
void member_unref(struct member *member); /* accepts NULL */

/* A replayed request goes before the last ones that are not ready and were submitted after
 * `armed_at`, which are behind it on the GPU. For other requests that is UINT64_MAX. */
void member_enqueue(struct member *member, struct request *request, uint64_t armed_at);
void member_forget(struct member *member, const struct request *request);

bool members_poll(void); /* true if a request was admitted */
bool members_are_waiting(void);

json_t *member_seat_to_json(const struct member *member);
void member_describe(const struct member *member, json_t *json);

/* The seat that a request's `group` and `rank` name. rank may be -1. */
struct member *holder_find(struct holder *holder, const char *group, int64_t rank,
                           struct error *error);

/* The same for parameters that may be wrong in any way; NULL if they name no seat. */
struct member *holder_find_named(struct holder *holder, const json_t *params);

bool holder_is_in(const struct holder *holder, const char *group);
gpu_set holder_gpus(const struct holder *holder);
void holder_leave_all(struct holder *holder, const char *how);

/* Breaks the epoch of the member, or without one of all the holder's, since a request of theirs was
 * refused. Adds the rank and the epoch to the error if there is only one. */
void holder_refuse(struct holder *holder, struct member *member, struct error *error);
