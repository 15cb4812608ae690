#include "daemon/plan/plan.h"

#include <assert.h>

/* Pieces and temporary arrays start at multiples of this, which keeps vector accesses aligned. */
#define ALIGNMENT 256

/* The endpoints at one end of a flow, and which of their blocks it covers. */
struct end {
    const struct endpoint *endpoints;
    uint32_t n;
    uint32_t block;
    uint64_t origin; /* the position of the block's first element */
};

/* The part of a flow that is being planned. */
struct piece {
    struct plan *plan;
    const struct transfer *transfer;
    struct end from, to;
    gpu_set places; /* empty if it runs on the host */
    uint64_t position, count;
    uint64_t bytes;
};

uint64_t endpoint_extent(const struct transfer *transfer, const struct endpoint *endpoint) {
    return transfer->packs ? layout_total(&endpoint->layout) : layout_longest(&endpoint->layout);
}

uint64_t transfer_extent(const struct transfer *transfer) {
    if (transfer->packs)
        return endpoint_extent(transfer, &transfer->targets[0]);
    uint64_t extent = 0;
    for (uint32_t i = 0; i < (transfer->gathers ? transfer->n_sources : 1); i++)
        extent = MAX(extent, endpoint_extent(transfer, &transfer->sources[i]));
    return extent;
}

bool transfer_is_collective(const struct transfer *transfer) {
    return (!transfer->gathers && transfer->n_sources > 1) ||
           (!transfer->scatters && transfer->n_targets > 1);
}

static char *piece_address(const struct piece *piece, const struct end *end, uint32_t i) {
    const struct endpoint *endpoint = &end->endpoints[i];
    uint64_t index = layout_start(&endpoint->layout, end->block) + piece->position - end->origin;
    if (endpoint->window)
        index = (piece->transfer->packs ? 0 : end->block * endpoint->window) +
                piece->position % endpoint->window;
    return endpoint->address + index * dtype_size(piece->transfer->dtype);
}

static bool is_reduction(const struct piece *piece) {
    return piece->from.n > 1 || piece->transfer->scaled;
}

static uint32_t piece_divisor(const struct piece *piece) {
    return piece->transfer->op == OP_AVG ? piece->from.n : 1;
}

/* NCCL reduces only whole elements at their natural alignment. */
static bool suits_nccl(const struct piece *piece, const struct endpoint *endpoint) {
    return !endpoint->on_host &&
           (!is_reduction(piece) ||
            (uintptr_t)endpoint->address % dtype_size(piece->transfer->dtype) == 0);
}

static uint64_t take(uint64_t *used, uint64_t bytes) {
    uint64_t offset = *used;
    *used += align_up(bytes, ALIGNMENT);
    return offset;
}

static void **one_pointer(struct steps *steps, void *pointer) {
    void **list = steps_take_words(steps, 1);
    *list = pointer;
    return list;
}

static struct combine copy_of(const struct piece *piece, void *const *source) {
    return (struct combine){.dtype = DTYPE_UINT8,
                            .divisor = 1,
                            .n_sources = 1,
                            .count = piece->bytes,
                            .sources = source};
}

static bool is_at(const struct piece *piece, const struct endpoint *endpoint, int place) {
    return gpu_set_size(piece->places) <= 1 || endpoint->gpu == place;
}

static uint32_t count_at(const struct piece *piece, const struct end *end, int place) {
    uint32_t n = 0;
    for (uint32_t i = 0; i < end->n; i++)
        n += is_at(piece, &end->endpoints[i], place);
    return n;
}

/* The first endpoint of a place that NCCL can use directly, or NULL. */
static char *find_direct(const struct piece *piece, const struct end *end, int place) {
    for (uint32_t i = 0; i < end->n; i++)
        if (end->endpoints[i].gpu == place && suits_nccl(piece, &end->endpoints[i]))
            return piece_address(piece, end, i);
    return NULL;
}

static struct steps *steps_at(const struct piece *piece, int place) {
    return place == NO_GPU ? piece->plan->host : piece->plan->gpus[place];
}

static void *bridge_source(const struct piece *piece, void *source, int gpu) {
    struct plan *plan = piece->plan;
    uint64_t offset = take(&plan->bridge_used, piece->bytes);
    struct combine copy = copy_of(piece, one_pointer(plan->host, source));

    copy.n_targets = 1;
    copy.targets = one_pointer(plan->host, plan->workspace->bridge + offset);
    steps_add_combine(plan->host, PHASE_FOLD, copy);
    return plan->workspace->gpus[gpu].bridge + offset;
}

/* The fold of a place's sources, still without targets. */
static struct combine fold_sources(const struct piece *piece, int place, uint32_t divisor) {
    const struct transfer *transfer = piece->transfer;
    struct steps *steps = steps_at(piece, place);
    uint32_t n = count_at(piece, &piece->from, place);
    void **sources = steps_take_words(steps, n);
    union scale *scales = transfer->scaled ? steps_take_words(steps, n) : NULL;

    for (uint32_t i = 0, filled = 0; i < piece->from.n; i++) {
        const struct endpoint *endpoint = &piece->from.endpoints[i];
        if (!is_at(piece, endpoint, place))
            continue;
        void *address = piece_address(piece, &piece->from, i);
        if (scales)
            scales[filled] = endpoint->scale;
        bool crosses = endpoint->on_host && place != NO_GPU;
        sources[filled++] = crosses ? bridge_source(piece, address, place) : address;
    }
    if (!is_reduction(piece))
        return copy_of(piece, sources);
    return (struct combine){.dtype = transfer->dtype,
                            .op = transfer->op == OP_AVG ? OP_SUM : transfer->op,
                            .divisor = divisor,
                            .n_sources = n,
                            .count = piece->count,
                            .sources = sources,
                            .scales = scales};
}

/* Adds the combine with all of a place's targets. Those on the host share one bridge array. */
static void fan_out(const struct piece *piece, int place, enum phase phase,
                    struct combine combine) {
    struct plan *plan = piece->plan;
    struct steps *steps = steps_at(piece, place);
    uint32_t n = count_at(piece, &piece->to, place), n_bridged = 0;
    void **targets = steps_take_words(steps, n), **bridged = NULL;
    bool only_copies = combine.n_sources == 1 && combine.divisor == 1 && !combine.scales;

    for (uint32_t i = 0; i < piece->to.n; i++) {
        const struct endpoint *endpoint = &piece->to.endpoints[i];
        if (!is_at(piece, endpoint, place))
            continue;
        void *address = piece_address(piece, &piece->to, i);
        if (endpoint->on_host && place != NO_GPU) {
            bridged = bridged ? bridged : steps_take_words(plan->host, n);
            bridged[n_bridged++] = address;
        } else if (!only_copies || address != combine.sources[0]) {
            targets[combine.n_targets++] = address;
        }
    }
    if (n_bridged) {
        uint64_t offset = take(&plan->bridge_used, piece->bytes);
        struct combine copy =
            copy_of(piece, one_pointer(plan->host, plan->workspace->bridge + offset));
        copy.n_targets = n_bridged;
        copy.targets = bridged;
        steps_add_combine(plan->host, PHASE_FAN_OUT, copy);
        targets[combine.n_targets++] = plan->workspace->gpus[place].bridge + offset;
    }
    combine.targets = targets;
    if (combine.n_targets)
        steps_add_combine(steps, phase, combine);
}

static bool folds_first(const struct piece *piece, int gpu) {
    uint32_t n = count_at(piece, &piece->from, gpu);
    bool divides_first = piece_divisor(piece) > 1 && dtype_is_float(piece->transfer->dtype) &&
                         (int)piece->from.n > gpu_set_size(piece->places);
    return n > 1 || (n == 1 && (piece->transfer->scaled || divides_first ||
                                !find_direct(piece, &piece->from, gpu)));
}

static bool needs_scratch(const struct piece *piece, int gpu) {
    return !find_direct(piece, &piece->to, gpu) &&
           (folds_first(piece, gpu) || count_at(piece, &piece->to, gpu));
}

static struct exchange exchange_at(const struct piece *piece, int gpu) {
    gpu_set communicator = piece->plan->communicator;
    int sender = gpu_set_position(communicator, piece->from.endpoints[0].gpu);
    int receiver = gpu_set_position(communicator, piece->to.endpoints[0].gpu);

    if (piece->from.n > 1)
        return (struct exchange){piece->to.n > 1 ? EXCHANGE_ALL_REDUCE : EXCHANGE_REDUCE,
                                 piece->transfer->dtype, piece->transfer->op, receiver,
                                 piece->count};
    if (piece->to.n > 1)
        return (struct exchange){EXCHANGE_BROADCAST, DTYPE_UINT8, OP_SUM, sender, piece->bytes};
    if (gpu == piece->from.endpoints[0].gpu)
        return (struct exchange){EXCHANGE_SEND, DTYPE_UINT8, OP_SUM, receiver, piece->bytes};
    return (struct exchange){EXCHANGE_RECV, DTYPE_UINT8, OP_SUM, sender, piece->bytes};
}

/* One GPU's part in a flow that spans several. It folds into the array that it then receives in. */
static void plan_exchange(const struct piece *piece, int gpu, uint64_t scratch_offset) {
    struct steps *steps = steps_at(piece, gpu);
    struct exchange exchange = exchange_at(piece, gpu);
    uint32_t before = 1, after = 1;

    /* NCCL would divide by the number of GPUs. Floats divide first, to stay in range. */
    if (exchange.op == OP_AVG && (int)piece->from.n > gpu_set_size(piece->places)) {
        exchange.op = OP_SUM;
        *(dtype_is_float(exchange.dtype) ? &before : &after) = piece->from.n;
    }
    exchange.send = find_direct(piece, &piece->from, gpu);
    exchange.recv = needs_scratch(piece, gpu)
                        ? piece->plan->workspace->gpus[gpu].scratch + scratch_offset
                        : find_direct(piece, &piece->to, gpu);
    if (folds_first(piece, gpu)) {
        struct combine fold = fold_sources(piece, gpu, before);
        fold.n_targets = 1;
        fold.targets = one_pointer(steps, exchange.recv);
        steps_add_combine(steps, PHASE_FOLD, fold);
        exchange.send = exchange.recv;
    }
    steps_add_exchange(steps, exchange);

    struct combine spread = copy_of(piece, one_pointer(steps, exchange.recv));
    if (after > 1) {
        spread.dtype = exchange.dtype;
        spread.count = piece->count;
        spread.divisor = after;
    }
    fan_out(piece, gpu, PHASE_FAN_OUT, spread);
}

/* Adds the GPUs that hold an end's memory to the set, and returns how much of it is on the host. */
static uint32_t survey(const struct end *end, gpu_set *gpus) {
    uint32_t n_on_host = 0;
    for (uint32_t i = 0; i < end->n; i++) {
        if (end->endpoints[i].on_host)
            n_on_host++;
        else
            *gpus |= GPU_BIT(end->endpoints[i].gpu);
    }
    return n_on_host;
}

/* Shortens the piece to what the remaining room holds n_arrays times. */
static void fit(struct piece *piece, uint64_t room, uint32_t n_arrays) {
    if (n_arrays == 0)
        return;
    piece->bytes = MIN(piece->bytes, room / n_arrays / ALIGNMENT * ALIGNMENT);
    piece->count = piece->bytes / dtype_size(piece->transfer->dtype);
}

/* Plans as much of the piece as there is room for, and leaves that in its count. */
static void plan_piece(struct piece *piece) {
    struct plan *plan = piece->plan;
    uint32_t n_ends = piece->from.n + piece->to.n;
    uint32_t host_sources = survey(&piece->from, &piece->places);
    uint32_t host_targets = survey(&piece->to, &piece->places);
    bool uses_scratch = false;

    if (n_ends > 2)
        piece->places = piece->transfer->gpus;
    uint32_t n_places = (uint32_t)gpu_set_size(piece->places);
    if (n_places > 1)
        FOR_EACH_GPU(gpu, piece->places)
            uses_scratch |= needs_scratch(piece, gpu);

    uint32_t n_bridged = n_places ? host_sources + MIN(host_targets, n_places) : 0;
    uint32_t steps_bound = plan->steps_bound + n_bridged + 1;
    uint32_t words_bound = plan->words_bound + 2 * (n_ends + n_bridged + 1);
    bool full = steps_bound > MAX_STEPS || words_bound > MAX_STEP_WORDS;
    piece->bytes = piece->count * dtype_size(piece->transfer->dtype);
    fit(piece, full ? 0 : plan->traffic_left, n_ends);
    fit(piece, SCRATCH_BYTES - plan->scratch_used, uses_scratch);
    fit(piece, BRIDGE_BYTES - plan->bridge_used, n_bridged);
    if (!piece->count)
        return;
    plan->steps_bound = steps_bound;
    plan->words_bound = words_bound;
    plan->traffic_left -= piece->bytes * n_ends;

    if (n_places <= 1) {
        int place = gpu_set_next(piece->places, 0);
        fan_out(piece, place, PHASE_FOLD, fold_sources(piece, place, piece_divisor(piece)));
        return;
    }
    uint64_t scratch_offset = take(&plan->scratch_used, uses_scratch ? piece->bytes : 0);
    FOR_EACH_GPU(gpu, piece->places)
        plan_exchange(piece, gpu, scratch_offset);
}

static bool is_plain(const struct transfer *transfer, const struct endpoint *endpoint, int gpu) {
    return !endpoint->on_host && endpoint->gpu == gpu && !endpoint->window &&
           !endpoint->layout.starts &&
           (uintptr_t)endpoint->address % dtype_size(transfer->dtype) == 0;
}

/* With one rank on each GPU, in the communicator's order, NCCL has one call for all the flows of an
 * all-gather or a reduce-scatter. */
static bool plan_single_call(struct plan *plan, const struct transfer *transfer) {
    uint32_t n = (uint32_t)gpu_set_size(transfer->gpus), rank = 0;
    if (n < 2 || transfer->n_sources != n || transfer->n_targets != n || transfer->scaled ||
        transfer->gathers == transfer->scatters || plan->steps_bound == MAX_STEPS)
        return false;
    FOR_EACH_GPU(gpu, transfer->gpus) {
        if (!is_plain(transfer, &transfer->sources[rank], gpu) ||
            !is_plain(transfer, &transfer->targets[rank], gpu))
            return false;
        rank++;
    }

    uint64_t count = transfer->sources[0].layout.count, bytes = count * dtype_size(transfer->dtype);
    struct exchange call = {EXCHANGE_REDUCE_SCATTER, transfer->dtype, transfer->op, 0, count};
    if (transfer->gathers)
        call = (struct exchange){EXCHANGE_ALL_GATHER, DTYPE_UINT8, OP_SUM, 0, bytes};
    for (rank = 0; rank < n; rank++) {
        call.send = transfer->sources[rank].address;
        call.recv = transfer->targets[rank].address;
        steps_add_exchange(plan->gpus[transfer->sources[rank].gpu], call);
    }
    plan->steps_bound++;
    plan->traffic_left -= MIN(plan->traffic_left, bytes * n * (n + 1));
    return true;
}

bool plan_add(struct plan *plan, const struct transfer *transfer, struct cursor *cursor) {
    uint32_t rows = transfer->gathers ? transfer->n_sources : 1;
    uint32_t columns = transfer->scatters ? transfer->n_targets : 1;

    assert(cursor->low < cursor->high);
    if (!cursor->flow && !cursor->position && plan_single_call(plan, transfer))
        return true;

    for (; cursor->flow < (uint64_t)rows * columns; cursor->flow++, cursor->position = 0) {
        uint32_t i = (uint32_t)(cursor->flow / columns), j = (uint32_t)(cursor->flow % columns);
        uint64_t origin = transfer->packs ? layout_start(&transfer->targets[0].layout, i) : 0;
        uint64_t end = MIN(cursor->high, origin + layout_length(&transfer->sources[i].layout, j));
        struct piece piece = {
            .plan = plan,
            .transfer = transfer,
            .from = {&transfer->sources[i], transfer->gathers ? 1 : transfer->n_sources, j, origin},
            .to = {&transfer->targets[j], transfer->scatters ? 1 : transfer->n_targets, i, origin},
            .position = MAX(MAX(cursor->low, origin), cursor->position)};
        if (piece.position >= end)
            continue;
        piece.count = end - piece.position;
        plan_piece(&piece);
        if (piece.position + piece.count < end) {
            cursor->position = piece.position + piece.count;
            return false;
        }
    }
    return true;
}
