/* A seat in a group, and what the library knows of its epoch. */
#pragma once

#include "libclient/src/messages.h"

struct coll_group {
    _Atomic unsigned refs; /* the handle, operations and graphs */
    coll_client *client;
    uint64_t id;          /* of the handle */
    uint64_t incarnation; /* colld's id, which tells groups of one name apart */
    json_t *seat;         /* holds the strings */
    const char *name, *gpu, *gpu_uuid;
    uint32_t rank, size;
    int *parent_ranks;

    _Atomic uint64_t timeout_ms;
    coll_route route;
    uint64_t staging_bytes;
    uint64_t flags;

    _Atomic uint64_t epoch, completed;
    bool is_seated;                /* false once it has left, or been replaced */
    const struct error *error;     /* what has broken its epoch */
    const struct error *unclaimed; /* another failure, which the next wait reports */
    struct flight *flights;        /* that are not settled */
    _Atomic unsigned n_flights;
    _Atomic uint64_t n_launched;
    struct flight *held_back;
    struct footprint footprint; /* of its pumped flights */

    bool has_held_cells;
    bool lets_streams_go; /* it has aborted, is recovering or has left */
    _Atomic bool has_buffered;
    _Atomic uint32_t hints; /* as of its last collective, for which all ranks have come */

    _Atomic unsigned n_replays;       /* captured submissions whose graphs are alive */
    struct lane *_Atomic replay_lane; /* from its first capture on */

    struct question farewell; /* its group.leave */

    struct household *household; /* NULL once it has begun to leave */
    coll_group *house_prev, *house_next;
    _Atomic pthread_t thread;        /* the last to join or submit */
    const void *_Atomic device;      /* the context that it last used */
    _Atomic uint64_t submission;     /* the serial of its latest on a stream */
    uint64_t arrival;                /* its place among the joins of the process */
    _Atomic unsigned n_stream_waits; /* its operations that hold a stream */
    _Atomic uint64_t waiting_since;  /* the latest arrival before those */
    coll_group *prev, *next;         /* in the client */
};

bool group_check(const coll_group *group, struct error *error);

static inline coll_group *group_ref(coll_group *group) {
    group->refs++;
    return group;
}

void group_unref(coll_group *group);

/* {"group": ..., "rank": ...} with `more`, which it takes over; NULL if that is. */
json_t *group_params(const coll_group *group, json_t *more);

/* Like client_ask, but a handle that has been replaced does not act for its successor. */
json_t *group_ask(coll_group *group, const char *method, json_t *params, struct error *error);

/* A handle for a seat that colld has granted, with the options of `like`. Takes over the seat. */
coll_group *group_adopt(coll_client *client, json_t *seat, const coll_group *like,
                        struct error *error);

/* The part of coll_group_leave that does not wait. */
void group_begin_leaving(coll_group *group);

/* Waits a little for its operations. */
void group_pace(coll_group *group);

/* The rest is locked. */

/* Fails with what would fail an operation that was submitted now. */
bool group_is_usable(const coll_group *group, struct error *error);

void group_note_break(coll_group *group, const struct error *error);
void group_note_unclaimed_failure(coll_group *group, const struct error *error);

/* Breaks the epoch over an operation that the library will not submit, and adds the rank and the
 * epoch to the error. */
void group_refuse(coll_group *group, struct error *error);
