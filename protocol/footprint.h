/* The memory that a seat's running operations read and write. An operation that collides with one
 * of them has to wait, which makes a seat's operations take effect in order. */
#pragma once

#include "protocol/operation.h"

/* A node of an interval treap, so that a bundle of n operations costs n log n; or of a list. */
struct extent {
    uint64_t start, end;
    uint64_t subtree_end; /* 0 in a list */
    struct extent *children[2];
};

/* Extents are only listed until one is asked about that lies between them. Arrays that come in the
 * order of their addresses therefore need no tree. */
struct extent_set {
    struct extent *tree, *list;
    uint64_t list_start, list_end;
};

struct footprint {
    struct extent_set reads, writes;
};

/* Each takes an operation's arrays by role. Empty extents are ignored. */
bool footprint_collides(struct footprint *footprint, const struct extent extents[N_ROLES]);
void footprint_add(struct footprint *footprint, struct extent extents[N_ROLES]);
void footprint_remove(struct footprint *footprint, struct extent extents[N_ROLES]);

/* The same for one array. */
bool footprint_collides_with_array(struct footprint *footprint, enum role role,
                                   const struct extent *extent);
void footprint_add_array(struct footprint *footprint, enum role role, struct extent *node);
void footprint_remove_array(struct footprint *footprint, enum role role, struct extent *node);
