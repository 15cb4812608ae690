/* The memory that a seat's running operations read and write. An operation that collides with one
 * of them has to wait, which makes a seat's operations take effect in order. */
#pragma once

#include "protocol/operation.h"

/* A node of an interval treap, so that a bundle of n operations costs n log n. */
struct extent {
    uint64_t start, end;
    uint64_t subtree_end;
    struct extent *children[2];
};

struct footprint {
    struct extent *reads, *writes;
};

/* Each takes an operation's arrays by role. Empty extents are ignored. */
bool footprint_collides(const struct footprint *footprint, const struct extent extents[N_ROLES]);
void footprint_add(struct footprint *footprint, struct extent extents[N_ROLES]);
void footprint_remove(struct footprint *footprint, struct extent extents[N_ROLES]);
