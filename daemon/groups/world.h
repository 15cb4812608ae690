/* The built-in group: a seat for each GPU of the cluster, by node and then by GPU, and one for each
 * node without any. It outlasts the cluster, until one of another composition forms.
 *
 * Each user has their own, so that nobody can take or disturb another's seats. One that has never
 * been joined is the same on every node, so it is made wherever it is first needed. */
#pragma once

#include "daemon/groups/group.h"

#define WORLD_NAME "world"

static inline bool world_is_named(const char *name) {
    return strcmp(name, WORLD_NAME) == 0;
}

void world_renew(void);
struct group *world_of(uid_t uid, struct error *error);
const char *world_node_of(uint32_t rank);

/* Narrows a join on this node to its own seats, from *first on. rank and gpu may be -1. */
bool world_choose_seats(int rank, int gpu, uint32_t *first, uint32_t *n, struct error *error);
