#include "daemon/link/route.h"

#include <assert.h>

#define SLICE_ALIGNMENT 256

/* Sending this many further bytes takes about as long as a further hop. */
#define HOP_BYTES (64 * KiB)

void route_init(struct route *route, const struct link_batch *batch, const struct stripe *stripe) {
    const struct exchange *end = stripe->exchanges + stripe->n_exchanges;
    uint64_t total = 0;

    route->n_nodes = batch->n_nodes;
    route->position = batch->position;
    route->n_legs = 0;
    for (const struct exchange *exchange = stripe->exchanges; exchange < end; exchange++) {
        assert(exchange->kind != EXCHANGE_ALL_GATHER && exchange->kind != EXCHANGE_REDUCE_SCATTER);
        assert((uintptr_t)exchange->recv + exchange_bytes(exchange) <= LINK_BATCH_BYTES);
        if (exchange_is_collective(exchange)) {
            route->legs[route->n_legs++] = (struct leg){exchange, total};
            total += align_up(exchange_bytes(exchange), SLICE_ALIGNMENT);
        }
    }
    for (const struct exchange *exchange = stripe->exchanges; exchange < end; exchange++)
        if (!exchange_is_collective(exchange))
            route->legs[route->n_legs++] = (struct leg){exchange};

    bool is_sliced = route->n_nodes > 2 && total * (route->n_nodes - 2) > HOP_BYTES;
    route->slice_bytes =
        is_sliced ? align_up(divide_up(total, route->n_nodes), SLICE_ALIGNMENT) : 0;
}

static bool has_input(const struct route *route, const struct exchange *exchange, uint32_t node) {
    switch (exchange->kind) {
    case EXCHANGE_BROADCAST:
    case EXCHANGE_RECV:
        return node == (uint32_t)exchange->peer;
    case EXCHANGE_SEND:
        return node == route->position;
    default:
        return true;
    }
}

static bool has_output(const struct route *route, const struct exchange *exchange, uint32_t node) {
    switch (exchange->kind) {
    case EXCHANGE_REDUCE:
    case EXCHANGE_SEND:
        return node == (uint32_t)exchange->peer;
    case EXCHANGE_BROADCAST:
        return node != (uint32_t)exchange->peer;
    case EXCHANGE_RECV:
        return node == route->position;
    default:
        return true;
    }
}

static bool is_sliced(const struct route *route, const struct leg *leg) {
    return route->slice_bytes && exchange_is_collective(leg->exchange);
}

struct span route_share(const struct route *route, const struct leg *leg, uint32_t node) {
    uint64_t bytes = exchange_bytes(leg->exchange);

    if (!is_sliced(route, leg))
        return (struct span){0, has_output(route, leg->exchange, node) ? bytes : 0};
    uint64_t begin = MAX(node * route->slice_bytes, leg->start);
    uint64_t end = MIN((node + 1) * route->slice_bytes, leg->start + bytes);
    return begin < end ? (struct span){begin - leg->start, end - begin} : (struct span){0};
}

struct span route_span(const struct route *route, const struct leg *leg, enum stage stage,
                       uint32_t from, uint32_t to) {
    if (stage == STAGE_COLLECT && has_input(route, leg->exchange, from))
        return route_share(route, leg, to);
    if (stage == STAGE_HAND_OUT && is_sliced(route, leg) && has_output(route, leg->exchange, to))
        return route_share(route, leg, from);
    return (struct span){0};
}
