/* The built-in group: a seat for each GPU of the cluster, by node and then by GPU, and one for each
 * node without any. It outlasts the cluster, until one of another composition forms. */
#pragma once

#include "daemon/groups/group.h"

#define WORLD_NAME "world"

bool world_renew(struct error *error);

/* Narrows a join on this node to its own seats, from *first on. rank and *gpu may be -1. */
bool world_choose_seats(int rank, int gpu, uint32_t *first, uint32_t *n, struct error *error);
