/* A stage begins only when the one before has sent and received everything, so a batch's data can
 * be both input and output. */
#include "daemon/link/batch.h"

#include <assert.h>

#include "daemon/combine/host.h"
#include "daemon/link/link.h"
#include "daemon/link/round.h"
#include "daemon/link/route.h"

struct run {
    struct link_batch *batch; /* NULL unless it is running */
    enum stage stage;
    bool has_spoilt_input;
    struct round round;

    /* What other nodes contribute to this node's share of the reductions: a row for each. */
    char *inbox;
    size_t inbox_bytes, row_bytes;

    const uint16_t *first_tags; /* by position */
    struct stripe stripe;
    struct route route;
};

static struct run runs[LINK_BATCHES];

static char *data_of(const struct run *run, const struct leg *leg, struct span span) {
    return run->batch->data + (uintptr_t)leg->exchange->recv + span.begin;
}

static struct span folded_here(const struct route *route, const struct leg *leg) {
    return leg_reduces(leg) ? route_share(route, leg, route->position) : (struct span){0};
}

static void prepare_inbox(struct run *run) {
    const struct route *route = &run->route;

    run->row_bytes = 0;
    for (const struct leg *leg = route->legs; leg < route->legs + route->n_legs; leg++)
        run->row_bytes += align_up(folded_here(route, leg).size, CACHE_LINE);
    size_t bytes = run->row_bytes * route->n_nodes;
    if (bytes > run->inbox_bytes) {
        free(run->inbox);
        run->inbox = link_require(aligned_alloc(CACHE_LINE, bytes));
        run->inbox_bytes = bytes;
    }
}

/* Where the stage's bytes from one position to another lie on this node. */
static size_t list_pieces(const struct run *run, uint32_t from, uint32_t to, struct piece *pieces) {
    const struct route *route = &run->route;
    bool is_collected = run->stage == STAGE_COLLECT && to == route->position;
    size_t n = 0, in_inbox = from * run->row_bytes;

    for (const struct leg *leg = route->legs; leg < route->legs + route->n_legs; leg++) {
        struct span span = route_span(route, leg, run->stage, from, to);
        if (span.size && is_collected && leg_reduces(leg)) {
            pieces[n++] = (struct piece){run->inbox + in_inbox, span.size};
            in_inbox += align_up(span.size, CACHE_LINE);
        } else if (span.size) {
            pieces[n++] = (struct piece){data_of(run, leg, span), span.size};
        }
    }
    return n;
}

static bool is_spoilt(const struct run *run) {
    return run->batch->is_spoilt || run->has_spoilt_input;
}

/* Each node begins with its successor, so that they do not all send to one node first. */
static void start_stage(struct run *run, enum stage stage) {
    static struct piece pieces[MAX_STEPS];
    uint32_t n_nodes = run->route.n_nodes, own = run->route.position;

    run->stage = stage;
    for (uint32_t step = 1; step < n_nodes; step++) {
        uint32_t peer = (own + step) % n_nodes;
        round_receive(&run->round, run->batch->nodes[peer], run->first_tags[peer] + stage, pieces,
                      list_pieces(run, peer, own, pieces));
    }
    for (uint32_t step = 1; step < n_nodes; step++) {
        uint32_t peer = (own + step) % n_nodes;
        round_send(&run->round, run->batch->nodes[peer], run->first_tags[peer] + stage, pieces,
                   list_pieces(run, own, peer, pieces), is_spoilt(run));
    }
}

/* In the order of positions, so that all nodes that fold the same bytes get the same bits. */
static void fold(const struct run *run) {
    static void *sources[MAX_NODES];
    const struct route *route = &run->route;
    size_t in_row = 0;

    for (const struct leg *leg = route->legs; leg < route->legs + route->n_legs; leg++) {
        const struct exchange *exchange = leg->exchange;
        struct span span = folded_here(route, leg);
        if (!span.size)
            continue;
        for (uint32_t node = 0; node < route->n_nodes; node++)
            sources[node] = run->inbox + node * run->row_bytes + in_row;
        sources[route->position] = data_of(run, leg, span);
        struct combine combine = {.dtype = exchange->dtype,
                                  .op = exchange->op == OP_AVG ? OP_SUM : exchange->op,
                                  .divisor = exchange->op == OP_AVG ? route->n_nodes : 1,
                                  .n_sources = route->n_nodes,
                                  .n_targets = 1,
                                  .count = span.size / dtype_size(exchange->dtype),
                                  .sources = sources,
                                  .targets = &sources[route->position]};
        host_combine(instruction_set_at(0), &combine, 0, span.size, false);
        in_row += align_up(span.size, CACHE_LINE);
    }
}

static void launch(uint32_t index) {
    assert(index < LINK_BATCHES && !runs[index].batch);
    struct link_batch *batch = &this_link.board->batches[index];
    struct run *run = &runs[index];

    run->batch = batch;
    run->has_spoilt_input = false;
    run->first_tags = this_link.lanes->deals[index].first_tags;
    stripe_cut(&run->stripe, batch, (uint32_t)this_link.lane, (uint32_t)this_link.n_lanes);
    if (this_link.lane == 0)
        lanes_deal(index, run->stripe.n_lanes);
    route_init(&run->route, batch, &run->stripe);
    prepare_inbox(run);
    start_stage(run, STAGE_COLLECT);
}

static bool advance(struct run *run) {
    if (!run->batch || !round_finish(&run->round, &run->has_spoilt_input))
        return false;
    if (run->stage == STAGE_COLLECT && !is_spoilt(run))
        fold(run);
    if (run->stage == STAGE_COLLECT && run->route.slice_bytes) {
        start_stage(run, STAGE_HAND_OUT);
    } else {
        run->batch = NULL;
        lane_finish((uint32_t)(run - runs), run->has_spoilt_input);
    }
    return true;
}

bool batches_are_running(void) {
    for (const struct run *run = runs; run < runs + LINK_BATCHES; run++)
        if (run->batch)
            return true;
    return false;
}

bool batches_poll(void) {
    bool progress = false;

    for (; lane_has_next(); progress = true)
        launch(lane_take_next());
    for (struct run *run = runs; run < runs + LINK_BATCHES; run++)
        progress |= advance(run);
    return progress;
}
