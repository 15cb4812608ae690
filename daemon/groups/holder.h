/* A client, as far as groups know it, and the seats that it holds. */
#pragma once

#include "daemon/groups/group.h"

struct holder {
    struct identity identity;
    struct user *user;
    pid_t pid;
    struct member *members; /* by group name, in chains of `sibling` */
};

/* Seats that it had in a destroyed group of that name, or was evicted from, give way. */
void holder_add(struct holder *holder, struct member *member);
void holder_remove(struct member *member);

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
