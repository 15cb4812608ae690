#include "daemon/link/stripe.h"

#include <string.h>

/* Moving less takes about as long as waking a lane for it. */
#define LEAST_STRIPE_BYTES (128 * KiB)

#define CUT_ALIGNMENT 256

struct stream {
    uint64_t bytes, laid;
};

static struct stream streams[1 + 2 * MAX_NODES];

static struct stream *stream_of(const struct exchange *exchange) {
    if (exchange_is_collective(exchange))
        return &streams[0];
    return &streams[1 + 2 * exchange->peer + (exchange->kind == EXCHANGE_RECV)];
}

void stripe_cut(struct stripe *stripe, const struct link_batch *batch, uint32_t lane,
                uint32_t n_lanes) {
    const struct exchange *end = batch->exchanges + batch->n_exchanges;

    memset(streams, 0, (1 + 2 * (size_t)batch->n_nodes) * sizeof(*streams));
    for (const struct exchange *exchange = batch->exchanges; exchange < end; exchange++)
        stream_of(exchange)->bytes += align_up(exchange_bytes(exchange), CUT_ALIGNMENT);

    stripe->n_lanes = 1;
    stripe->n_exchanges = 0;
    for (const struct exchange *exchange = batch->exchanges; exchange < end; exchange++) {
        struct stream *stream = stream_of(exchange);
        uint32_t n_parts = (uint32_t)MIN(MAX(stream->bytes / LEAST_STRIPE_BYTES, 1), n_lanes);
        uint64_t part_bytes = align_up(divide_up(stream->bytes, n_parts), CUT_ALIGNMENT);
        uint64_t start = stream->laid, bytes = exchange_bytes(exchange);
        uint64_t low = MAX(lane * part_bytes, start);
        uint64_t high = MIN((lane + 1) * part_bytes, start + bytes);

        stream->laid += align_up(bytes, CUT_ALIGNMENT);
        stripe->n_lanes = MAX(stripe->n_lanes, n_parts);
        if (low >= high)
            continue;
        struct exchange *part = &stripe->exchanges[stripe->n_exchanges++];
        *part = *exchange;
        part->count = (high - low) / dtype_size(exchange->dtype);
        part->send = part->recv = (char *)exchange->recv + (low - start);
    }
}
