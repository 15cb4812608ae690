/* A group: a name, an owner and one seat per rank. It lasts until it is destroyed.
 *
 * Every node of a cluster has every group. Its seats, epoch numbers and home change only as the
 * ledger is applied, so that all nodes have the same. */
#pragma once

#include <sys/types.h>

#include "daemon/cluster/cluster.h"
#include "daemon/plan/plan.h"
#include "daemon/user.h"

#define MAX_GROUP_ID (UINT64_C(1) << 53) /* which every JSON reader keeps exact */

#define NOT_SHARED ((gid_t)-1)

struct ownership {
    uid_t uid;
    gid_t share; /* the Unix group whose members may use it as the owner does */
};

/* Who a client is, according to the kernel of its node. */
struct identity {
    uid_t uid;
    json_t *gids;
};

bool identity_is_in(struct identity identity, gid_t gid);

/* Root or colld's own user. The latter differs between nodes, so the ledger must not ask. */
bool identity_is_operator(struct identity identity);
bool identity_may_see(struct identity identity, struct ownership owner);

struct seat {
    struct member *member; /* NULL while it is free */
    uint64_t epoch;        /* the last one that it entered, or 0 */
    uint64_t tenure;       /* how often it has been taken */
    bool is_elsewhere;     /* its last member was on another node */
};

struct group {
    unsigned refs;
    uint64_t id;
    char *name;
    struct ownership owner;
    struct charge charges[2];
    uint32_t size, n_members;
    struct seat *seats;
    gpu_set gpus; /* whose communicator it keeps warm */
    bool destroyed;
    bool is_built_in;
    bool is_transient; /* it goes with its last member */

    char home[MAX_NAME_BYTES + 1]; /* the node that grants its seats while the nodes are apart */
    node_set nodes;                /* that have a member or a value, or had one last */
    node_set keepers;              /* that had it when the cluster formed */
    struct group *namesake;        /* the next that took its name while the nodes were apart */
    bool has_evicted;

    struct epoch *epochs; /* those that have members or unfinished operations, by number */
    uint64_t latest_epoch;
    uint64_t broken_epoch; /* the latest; no seat enters it or an earlier one */
    bool disturbed;        /* by a break or a recovery since it was last empty */
    const struct error *last_error;

    uint64_t parent_id;
    char *parent_name;
    uint32_t *parent_ranks;

    struct activity *activity; /* NULL before its first operation */
    struct value_store *values;
    bool knows_all_values; /* of the other nodes */
    unsigned n_inquiries;
    UT_hash_handle hh, by_name;
};

extern struct group *groups; /* by id */

uint64_t group_draw_id(void);

/* The table of groups keeps the reference. Only the first refuses a name that is taken. */
struct group *group_create(const char *name, uint64_t id, uint64_t size, struct ownership owner,
                           uint32_t home, struct error *error);
struct group *group_new(const char *name, uint64_t id, uint64_t size, struct ownership owner,
                        uint32_t home, struct error *error);

struct group *group_by_id(uint64_t id);
struct group *group_namesakes(const char *name); /* the first of them */

/* The group that the name stands for on that node. */
struct group *group_lookup(const char *name, uint32_t node);

/* Like group_lookup, for a user who may be refused. */
struct group *group_find(const char *name, uint32_t node, struct identity identity,
                         struct error *error);
bool group_admits(const struct group *group, struct identity identity);

/* Like group_find on this node, for a client that only looks. */
struct group *group_find_visible(const char *name, struct identity identity, struct error *error);

/* Asked where a command comes from, since nodes may differ in their limits. */
bool groups_have_room(uid_t owner, uint32_t n_groups, uint64_t n_seats, struct error *error);
bool group_clashes(const struct group *group);

void group_destroy(struct group *group, const struct error *cause);
struct group *group_ref(struct group *group);
void group_unref(struct group *group);

/* The group whose rank i is the parent's ranks[i]; it is created unless it exists already. */
struct group *group_derive(struct group *parent, const char *name, const uint32_t *ranks,
                           uint32_t n, uint64_t id, uint32_t node, struct error *error);
bool group_set_parent(struct group *group, uint64_t id, const char *name, const uint32_t *ranks);

/* A parent's rank as a rank of the group, or -1. */
int group_rank_from_parent(const struct group *group, uint32_t parent_rank);

struct member *group_find_worker(const struct group *group, const char *worker);

/* Whether a rank has left the epoch, or can no longer enter it. */
bool group_has_lost(const struct group *group, uint32_t rank, uint64_t epoch);

/* Breaks every epoch in which an operation waits for such a rank. */
void group_review(struct group *group);
void group_break_all(struct group *group, const struct error *cause);

/* Breaks the epoch that the error names. */
void group_note_break(struct group *group, const struct error *error);

/* Moves the home to a node with a member, so that a group on one node never needs another. */
void group_settle_home(struct group *group);
void group_forget_nodes(struct group *group);

/* Adds `parent` and `parent_ranks`, if it has them. */
void group_describe_parent(const struct group *group, json_t *json);
json_t *group_to_json(const struct group *group, bool in_full);
