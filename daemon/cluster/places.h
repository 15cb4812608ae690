/* GPUs, or nodes' host memory, in their order in the cluster. */
#pragma once

#include "daemon/cluster/cluster.h"
#include "daemon/plan/plan.h"

/* With NO_GPU, it comes before every GPU of the node. */
typedef uint32_t place;

static inline place place_at(uint32_t node, int gpu) {
    return node << 8 | (uint32_t)(gpu + 1);
}

static inline uint32_t place_node(place where) {
    return where >> 8;
}

static inline int place_gpu(place where) {
    return (int)(where & 0xff) - 1;
}

struct places {
    uint32_t n;
    place *list; /* ascending, once sorted */
};

/* Also drops repeats. */
void places_sort(struct places *places);

/* The position of the first that does not come before it. */
uint32_t places_find(const struct places *places, place where);
bool places_include(const struct places *all, const struct places *some);

void places_add_nodes(const struct places *places, node_set *nodes);
gpu_set places_here(const struct places *places);

/* Below 2^63, and the same on every node. */
uint64_t places_hash(const struct places *places);
