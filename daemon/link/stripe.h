/* The part of a batch that one lane moves.
 *
 * Nodes' batches differ, so the cuts follow from what both ends of a message know. The collectives
 * are laid end to end, and so are the sends of each node to each other. Every such stream is cut
 * into equal parts for the first few lanes: the longer it is, the more. */
#pragma once

#include "daemon/link/board.h"

struct stripe {
    uint32_t n_lanes; /* that have a part of this node's batch; at least the first */
    uint32_t n_exchanges;
    struct exchange exchanges[MAX_STEPS];
};

void stripe_cut(struct stripe *stripe, const struct link_batch *batch, uint32_t lane,
                uint32_t n_lanes);

static inline bool exchange_is_collective(const struct exchange *exchange) {
    return exchange->kind != EXCHANGE_SEND && exchange->kind != EXCHANGE_RECV;
}

static inline uint64_t exchange_bytes(const struct exchange *exchange) {
    return exchange->count * dtype_size(exchange->dtype);
}
