#include "daemon/plan/plan.h"

#include <assert.h>

/* Pieces and temporary arrays start at multiples of this, which keeps vector accesses aligned. */
#define ALIGNMENT 256

#define ELSEWHERE (-2) /* a place on another node */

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
    gpu_set gpus;      /* this node's places; empty if that is the host */
    uint32_t n_places; /* on all nodes */
    uint64_t position, count;
    uint64_t bytes;
};

uint64_t endpoint_extent(const struct transfer *transfer, const struct endpoint *endpoint) {
    return transfer->packs ? layout_total(&endpoint->layout) : layout_longest(&endpoint->layout);
}

uint64_t transfer_stride(const struct transfer *transfer) {
    uint64_t n_flows = (uint64_t)(transfer->gathers ? transfer->n_sources : 1) *
                       (transfer->scatters ? transfer->n_targets : 1);
    uint64_t bytes = MAX(LINK_SCRATCH_BYTES / MAX(n_flows, 1) / ALIGNMENT * ALIGNMENT, 64 * KiB);
    bool has_several_senders = transfer->gathers ? transfer->n_targets > 1 : transfer->scatters;
    return transfer->by_link && has_several_senders ? bytes / dtype_size(transfer->dtype)
                                                    : MAX_BYTES * MAX_RANKS;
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
    return !endpoint->on_host && !piece->transfer->by_link &&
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

static int place_of(const struct piece *piece, const struct endpoint *endpoint) {
    if (endpoint->is_remote)
        return ELSEWHERE;
    return piece->transfer->by_link ? NO_GPU : endpoint->gpu;
}

static int memory_of(const struct endpoint *endpoint) {
    return endpoint->on_host ? NO_GPU : endpoint->gpu;
}

static bool crosses_bridge(const struct endpoint *endpoint, int place) {
    return endpoint->on_host != (place == NO_GPU);
}

static bool is_at(const struct piece *piece, const struct endpoint *endpoint, int place) {
    return piece->n_places <= 1 || place_of(piece, endpoint) == place;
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
        if (place_of(piece, &end->endpoints[i]) == place && suits_nccl(piece, &end->endpoints[i]))
            return piece_address(piece, end, i);
    return NULL;
}

static struct steps *steps_at(const struct piece *piece, int place) {
    return place == NO_GPU ? piece->plan->host : piece->plan->gpus[place];
}

static char *bridge_at(const struct piece *piece, int place) {
    const struct workspace *workspace = piece->plan->workspace;
    return place == NO_GPU ? workspace->bridge : workspace->gpus[place].bridge;
}

static void add_copy(const struct piece *piece, int place, enum phase phase, void *from, void *to) {
    struct steps *steps = steps_at(piece, place);
    struct combine copy = copy_of(piece, one_pointer(steps, from));
    copy.n_targets = 1;
    copy.targets = one_pointer(steps, to);
    steps_add_combine(steps, phase, copy);
}

static void *bridge_source(const struct piece *piece, void *source, int from, int to) {
    uint64_t offset = take(&piece->plan->bridge_used, piece->bytes);
    add_copy(piece, from, PHASE_FOLD, source, bridge_at(piece, from) + offset);
    return bridge_at(piece, to) + offset;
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
        sources[filled++] = crosses_bridge(endpoint, place)
                                ? bridge_source(piece, address, memory_of(endpoint), place)
                                : address;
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

/* Adds the combine with all of a place's targets. Those beyond the bridge share one array of it. */
static void fan_out(const struct piece *piece, int place, enum phase phase,
                    struct combine combine) {
    struct plan *plan = piece->plan;
    struct steps *steps = steps_at(piece, place);
    uint32_t n = count_at(piece, &piece->to, place), n_crossing = 0;
    void **targets = steps_take_words(steps, n), **on_host = NULL;
    bool only_copies = combine.n_sources == 1 && combine.divisor == 1 && !combine.scales;
    uint64_t offset = plan->bridge_used;

    for (uint32_t i = 0; i < piece->to.n; i++) {
        const struct endpoint *endpoint = &piece->to.endpoints[i];
        if (!is_at(piece, endpoint, place))
            continue;
        void *address = piece_address(piece, &piece->to, i);
        if (!crosses_bridge(endpoint, place)) {
            if (!only_copies || address != combine.sources[0])
                targets[combine.n_targets++] = address;
        } else if (endpoint->on_host) {
            on_host = on_host ? on_host : steps_take_words(plan->host, n);
            on_host[n_crossing++] = address;
        } else {
            add_copy(piece, endpoint->gpu, PHASE_FAN_OUT, bridge_at(piece, endpoint->gpu) + offset,
                     address);
            n_crossing++;
        }
    }
    if (on_host) {
        struct combine copy =
            copy_of(piece, one_pointer(plan->host, bridge_at(piece, NO_GPU) + offset));
        copy.n_targets = n_crossing;
        copy.targets = on_host;
        steps_add_combine(plan->host, PHASE_FAN_OUT, copy);
    }
    if (n_crossing)
        targets[combine.n_targets++] =
            bridge_at(piece, place) + take(&plan->bridge_used, piece->bytes);
    combine.targets = targets;
    if (combine.n_targets)
        steps_add_combine(steps, phase, combine);
}

static bool folds_first(const struct piece *piece, int place) {
    uint32_t n = count_at(piece, &piece->from, place);
    bool divides_first = piece_divisor(piece) > 1 && dtype_is_float(piece->transfer->dtype) &&
                         piece->from.n > piece->n_places;
    return n > 1 || (n == 1 && (piece->transfer->scaled || divides_first ||
                                !find_direct(piece, &piece->from, place)));
}

static bool needs_scratch(const struct piece *piece, int place) {
    return !find_direct(piece, &piece->to, place) &&
           (folds_first(piece, place) || piece->to.n > 1 || count_at(piece, &piece->to, place));
}

static int position_of(const struct plan *plan, const struct transfer *transfer,
                       const struct endpoint *endpoint) {
    return transfer->n_nodes ? (int)endpoint->position
                             : gpu_set_position(plan->communicator, endpoint->gpu);
}

static struct exchange exchange_at(const struct piece *piece, int place) {
    int sender = position_of(piece->plan, piece->transfer, &piece->from.endpoints[0]);
    int receiver = position_of(piece->plan, piece->transfer, &piece->to.endpoints[0]);

    if (piece->from.n > 1)
        return (struct exchange){piece->to.n > 1 ? EXCHANGE_ALL_REDUCE : EXCHANGE_REDUCE,
                                 piece->transfer->dtype, piece->transfer->op, receiver,
                                 piece->count};
    if (piece->to.n > 1)
        return (struct exchange){EXCHANGE_BROADCAST, DTYPE_UINT8, OP_SUM, sender, piece->bytes};
    if (place == place_of(piece, &piece->from.endpoints[0]))
        return (struct exchange){EXCHANGE_SEND, DTYPE_UINT8, OP_SUM, receiver, piece->bytes};
    return (struct exchange){EXCHANGE_RECV, DTYPE_UINT8, OP_SUM, sender, piece->bytes};
}

/* One place's part in a flow that spans several. It folds into the array that it then receives in.
 */
static void plan_exchange(const struct piece *piece, int place, uint64_t scratch_offset) {
    struct steps *steps = steps_at(piece, place);
    struct exchange exchange = exchange_at(piece, place);
    uint32_t before = 1, after = 1;

    /* NCCL would divide by the number of GPUs. Floats divide first, to stay in range. */
    if (exchange.op == OP_AVG && piece->from.n > piece->n_places) {
        exchange.op = OP_SUM;
        *(dtype_is_float(exchange.dtype) ? &before : &after) = piece->from.n;
    }
    exchange.send = find_direct(piece, &piece->from, place);
    char *scratch =
        place == NO_GPU ? piece->plan->link_scratch : piece->plan->workspace->gpus[place].scratch;
    exchange.recv = needs_scratch(piece, place) ? scratch + scratch_offset
                                                : find_direct(piece, &piece->to, place);
    if (folds_first(piece, place)) {
        struct combine fold = fold_sources(piece, place, before);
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
    fan_out(piece, place, PHASE_FAN_OUT, spread);
}

/* Adds the local GPUs that hold an end's memory to the set, and counts its endpoints on the host.
 */
static uint32_t survey(const struct end *end, bool by_place, gpu_set *gpus) {
    uint32_t n_on_host = 0;
    for (const struct endpoint *endpoint = end->endpoints; endpoint < end->endpoints + end->n;
         endpoint++) {
        n_on_host += endpoint->on_host;
        if (!endpoint->is_remote && (by_place || !endpoint->on_host))
            *gpus |= GPU_BIT(endpoint->gpu);
    }
    return n_on_host;
}

/* What a piece can need at most. Among several nodes it follows only from what all of them know. */
struct needs {
    uint32_t n_bridged; /* arrays */
    uint32_t n_copies;  /* steps of one place and phase, for those */
    bool uses_scratch;
};

static struct needs find_places(struct piece *piece) {
    const struct transfer *transfer = piece->transfer;
    bool is_pair = piece->from.n + piece->to.n == 2;
    bool leaves_place = transfer->n_nodes && !transfer->by_link &&
                        piece->from.endpoints->position != piece->to.endpoints->position;
    uint32_t host_sources = survey(&piece->from, leaves_place, &piece->gpus);
    uint32_t host_targets = survey(&piece->to, leaves_place, &piece->gpus);
    struct needs needs = {0};

    if (!is_pair)
        piece->gpus = transfer->gpus;
    piece->n_places = (uint32_t)gpu_set_size(piece->gpus);
    if (transfer->n_nodes)
        piece->n_places = !is_pair ? transfer->n_places
                          : piece->from.endpoints->position != piece->to.endpoints->position ? 2
                                                                                             : 1;
    if (transfer->by_link) {
        uint32_t gpu_sources = piece->from.n - host_sources,
                 gpu_targets = piece->to.n - host_targets;
        piece->gpus = 0;
        return (struct needs){gpu_sources + MIN(gpu_targets, 1), MAX(gpu_sources, gpu_targets),
                              piece->n_places > 1};
    }
    if (piece->n_places)
        needs.n_bridged = needs.n_copies = host_sources + MIN(host_targets, piece->n_places);
    if (piece->n_places > 1) {
        needs.uses_scratch = transfer->n_nodes;
        FOR_EACH_GPU(gpu, piece->gpus)
            needs.uses_scratch |= needs_scratch(piece, gpu);
    }
    return needs;
}

/* Shortens the piece to what the remaining room holds n_arrays times. */
static void fit(struct piece *piece, uint64_t room, uint32_t n_arrays) {
    if (n_arrays == 0)
        return;
    piece->bytes = MIN(piece->bytes, room / n_arrays / ALIGNMENT * ALIGNMENT);
    piece->count = piece->bytes / dtype_size(piece->transfer->dtype);
}

static void add_steps(const struct piece *piece, uint64_t scratch_offset) {
    bool is_here = piece->from.n + piece->to.n > 2 || !piece->from.endpoints->is_remote ||
                   !piece->to.endpoints->is_remote;
    int place = gpu_set_next(piece->gpus, 0);

    if (!is_here)
        return;
    if (piece->n_places <= 1)
        fan_out(piece, place, PHASE_FOLD, fold_sources(piece, place, piece_divisor(piece)));
    else if (piece->transfer->by_link)
        plan_exchange(piece, NO_GPU, scratch_offset);
    else
        FOR_EACH_GPU(gpu, piece->gpus)
            plan_exchange(piece, gpu, scratch_offset);
}

/* Plans as much of the piece as there is room for, and leaves that in its count. */
static void plan_piece(struct piece *piece) {
    const struct transfer *transfer = piece->transfer;
    struct plan *plan = piece->plan;
    struct needs needs = find_places(piece);
    uint32_t n_ends = piece->from.n + piece->to.n;
    uint32_t ends_per_node = (uint32_t)divide_up(n_ends, MAX(transfer->n_nodes, 1));
    uint32_t steps_bound = plan->steps_bound + needs.n_copies + 1;
    uint32_t words_bound = plan->words_bound + 2 * (n_ends + needs.n_bridged + 1) +
                           (transfer->by_link ? 2 * piece->to.n : 0);
    bool full = steps_bound > MAX_STEPS || words_bound > MAX_STEP_WORDS;
    uint64_t scratch_bytes = transfer->by_link ? LINK_SCRATCH_BYTES : SCRATCH_BYTES;

    piece->bytes = piece->count * dtype_size(transfer->dtype);
    fit(piece, full ? 0 : plan->traffic_left, ends_per_node);
    fit(piece, scratch_bytes - plan->scratch_used, needs.uses_scratch);
    fit(piece, BRIDGE_BYTES - plan->bridge_used, needs.n_bridged);
    if (!piece->count)
        return;
    uint64_t bridge_bound = plan->bridge_used + needs.n_bridged * align_up(piece->bytes, ALIGNMENT);
    plan->steps_bound = steps_bound;
    plan->words_bound = words_bound;
    plan->traffic_left -= piece->bytes * ends_per_node;
    add_steps(piece, take(&plan->scratch_used, needs.uses_scratch ? piece->bytes : 0));
    plan->bridge_used = bridge_bound;
}

static bool is_plain(const struct plan *plan, const struct transfer *transfer,
                     const struct endpoint *endpoint, uint32_t position) {
    return !endpoint->on_host && !endpoint->window && !endpoint->layout.starts &&
           (uintptr_t)endpoint->address % dtype_size(transfer->dtype) == 0 &&
           position_of(plan, transfer, endpoint) == (int)position;
}

/* With one rank on each GPU, in the communicator's order, NCCL has one call for all the flows of an
 * all-gather or a reduce-scatter. */
static bool plan_single_call(struct plan *plan, const struct transfer *transfer) {
    uint32_t n = transfer->n_nodes ? transfer->n_places : (uint32_t)gpu_set_size(transfer->gpus);
    if (n < 2 || transfer->n_sources != n || transfer->n_targets != n || transfer->scaled ||
        transfer->by_link || transfer->gathers == transfer->scatters ||
        plan->steps_bound == MAX_STEPS)
        return false;
    for (uint32_t rank = 0; rank < n; rank++)
        if (!is_plain(plan, transfer, &transfer->sources[rank], rank) ||
            !is_plain(plan, transfer, &transfer->targets[rank], rank))
            return false;

    uint64_t count = transfer->sources[0].layout.count, bytes = count * dtype_size(transfer->dtype);
    struct exchange call = {EXCHANGE_REDUCE_SCATTER, transfer->dtype, transfer->op, 0, count};
    if (transfer->gathers)
        call = (struct exchange){EXCHANGE_ALL_GATHER, DTYPE_UINT8, OP_SUM, 0, bytes};
    for (uint32_t rank = 0; rank < n; rank++) {
        if (transfer->sources[rank].is_remote)
            continue;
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
