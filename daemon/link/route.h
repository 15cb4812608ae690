/* Which bytes of a lane's stripe go from which node to which. Nodes are positions in the batch, and
 * every node works out the same answers from its own list of exchanges.
 *
 * In the first stage a node collects its share of every input. Where little is moved, or between
 * two nodes, that is all of what it needs. Otherwise the collectives, laid end to end, are cut into
 * one slice for each node, whose owner hands out the result in the second stage. */
#pragma once

#include "daemon/link/stripe.h"

enum stage {
    STAGE_COLLECT,
    STAGE_HAND_OUT,
    N_STAGES
};

/* Bytes of one exchange. */
struct span {
    uint64_t begin, size;
};

struct leg {
    const struct exchange *exchange;
    uint64_t start; /* of a collective, among all of them laid end to end */
};

struct route {
    uint32_t n_nodes, position;
    uint64_t slice_bytes; /* 0 if there is no second stage */
    /* The collectives come first, which gives any two nodes one order for what passes between. */
    uint32_t n_legs;
    struct leg legs[MAX_STEPS];
};

/* The route points into the stripe. */
void route_init(struct route *route, const struct link_batch *batch, const struct stripe *stripe);

/* What a node collects. */
struct span route_share(const struct route *route, const struct leg *leg, uint32_t node);

/* What one node sends another. One of the two is the route's own position. */
struct span route_span(const struct route *route, const struct leg *leg, enum stage stage,
                       uint32_t from, uint32_t to);

static inline bool leg_reduces(const struct leg *leg) {
    return leg->exchange->kind == EXCHANGE_ALL_REDUCE || leg->exchange->kind == EXCHANGE_REDUCE;
}
