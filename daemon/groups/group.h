/* A group: a name, an owner and one seat per rank. It lasts until it is destroyed. */
#pragma once

#include <sys/types.h>
#include <uthash.h>

#include "daemon/plan/plan.h"

struct seat {
    struct member *member; /* NULL while it is free */
    uint64_t epoch;        /* the last one that it entered, or 0 */
};

struct group {
    unsigned refs;
    uint64_t id;
    char *name;
    uid_t owner;
    uint32_t size, n_members;
    struct seat *seats;
    gpu_set gpus; /* whose communicator it keeps warm */
    bool destroyed;

    struct epoch *epochs; /* those that have members or unfinished operations, by number */
    uint64_t latest_epoch;
    uint64_t broken_epoch; /* the latest; no seat enters it or an earlier one */
    bool disturbed;        /* by a break or a recovery since it was last empty */
    const struct error *last_error;

    uint64_t parent_id;
    char *parent_name;
    uint32_t *parent_ranks;

    struct value_store *values;
    UT_hash_handle hh;
};

extern struct group *groups; /* by name */

/* The table of groups keeps the reference. */
struct group *group_create(const char *name, uint64_t size, uid_t owner, struct error *error);
struct group *group_lookup(const char *name);

/* Like group_lookup, for a user who may be refused. */
struct group *group_find(const char *name, uid_t uid, struct error *error);
bool group_admits(const struct group *group, uid_t uid);

void group_destroy(struct group *group, const struct error *cause);
struct group *group_ref(struct group *group);
void group_unref(struct group *group);

/* The group whose rank i is the parent's ranks[i]; it is created unless it exists already. */
struct group *group_derive(struct group *parent, const char *name, const uint32_t *ranks,
                           uint32_t n, struct error *error);

/* A parent's rank as a rank of the group, or -1. */
int group_rank_from_parent(const struct group *group, uint32_t parent_rank);

struct member *group_find_worker(const struct group *group, const char *worker);

/* Whether a rank has left the epoch, or can no longer enter it. */
bool group_has_lost(const struct group *group, uint32_t rank, uint64_t epoch);

/* Breaks every epoch in which an operation waits for such a rank. */
void group_review(struct group *group);
void group_break_all(struct group *group, const struct error *cause);

/* Records that the epoch which the error names is broken. */
void group_note_break(struct group *group, const struct error *error);

/* Adds `parent` and `parent_ranks`, if it has them. */
void group_describe_parent(const struct group *group, json_t *json);
json_t *group_to_json(const struct group *group, bool in_full);
