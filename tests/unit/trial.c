#include "tests/unit/trial.h"

#include <string.h>

#include "tests/combine/reference.h"
#include "tests/support/random.h"
#include "tests/unit/unit.h"

#define WINDOWS_START (REGION_BYTES / 2)
#define GAP_BYTES 16
#define MOST_GPUS 4

/* Every float type holds the sums of so many ones, and the products of so many twos. */
#define MOST_EXACT_RANKS 8

/* What all ranks of a trial share. A rarity of n is one in n, and 0 is never. */
struct habits {
    uint64_t on_host, windowed, unaligned, in_place;
    uint64_t count;
    uint32_t n_ranks, root, peer;
    int gpus[MAX_RANKS];
};

static bool happens(struct trial *trial, uint64_t rarity) {
    return rarity && one_in(&trial->seed, rarity);
}

static uint32_t n_endpoints(const struct trial *trial) {
    return trial->transfer.n_sources + trial->transfer.n_targets;
}

static struct region *region_at(struct trial *trial, int place) {
    return &trial->regions[place - NO_GPU];
}

static void choose_habits(struct trial *trial, struct habits *habits) {
    uint64_t *seed = &trial->seed;
    int n_gpus = (int)random_below(seed, MOST_GPUS + 1);
    bool in_order = one_in(seed, 3); /* and plain, which NCCL has single calls for */
    gpu_set set = 0;

    habits->on_host = in_order ? 0 : random_below(seed, 4);
    habits->windowed = in_order ? 0 : random_below(seed, 3);
    habits->unaligned = random_below(seed, in_order ? 2 : 4) * (in_order ? 8 : 1);
    habits->in_place = random_below(seed, 3);
    habits->root = random_below(seed, habits->n_ranks);
    habits->peer = random_below(seed, habits->n_ranks);
    while (gpu_set_size(set) < n_gpus)
        set |= GPU_BIT(random_below(seed, N_PRETEND_GPUS));
    for (uint32_t rank = 0; rank < habits->n_ranks; rank++) {
        int gpu = gpu_set_next(set, 0);
        for (uint64_t i = set ? (in_order ? rank : random_next(seed)) % n_gpus : 0; i; i--)
            gpu = gpu_set_next(set, gpu + 1);
        habits->gpus[rank] = happens(trial, 2 * habits->on_host) ? NO_GPU : gpu;
    }
}

static void choose_arithmetic(struct trial *trial, uint32_t n_ranks) {
    struct transfer *transfer = &trial->transfer;
    do
        transfer->dtype = trial->shape.packs ? DTYPE_UINT8 : random_below(&trial->seed, N_DTYPES);
    while (dtype_is_float(transfer->dtype) && n_ranks > MOST_EXACT_RANKS);
    if (trial->shape.senders == SIDE_ALL)
        transfer->op = random_below(&trial->seed, N_OPS);
    transfer->scaled =
        trial->shape.senders == SIDE_ALL && transfer->op == OP_SUM && one_in(&trial->seed, 2);
}

/* Of the block that a source has for a target. */
static uint64_t share_length(const struct trial *trial, const struct habits *habits, uint64_t key,
                             uint32_t source, uint32_t target) {
    uint64_t seed = derive_seed(derive_seed(key, trial->transfer.gathers ? source : 0),
                                trial->transfer.scatters ? target : 0);
    if (!trial->shape.uneven)
        return habits->count;
    return one_in(&seed, 4) ? 0 : random_size(&seed, habits->count);
}

static void lay_out(struct trial *trial, const struct habits *habits, uint64_t key, uint32_t i) {
    const struct transfer *transfer = &trial->transfer;
    bool is_source = i < transfer->n_sources;
    uint32_t own = is_source ? i : i - transfer->n_sources;
    bool has_blocks = is_source ? transfer->scatters : transfer->gathers;
    uint32_t n = !has_blocks ? 1 : is_source ? transfer->n_targets : transfer->n_sources;
    uint64_t *starts = trial->arrays[i].starts = calloc(n + 1, sizeof(*starts));

    for (uint32_t block = 0; block < n; block++) {
        starts[block + 1] =
            starts[block] +
            share_length(trial, habits, key, is_source ? own : block, is_source ? block : own);
        if (transfer->packs && has_blocks && block + 1 < n)
            starts[block + 1] = align_up(starts[block + 1], 1 << random_below(&trial->seed, 4));
    }
    transfer->sources[i].layout = has_blocks && trial->shape.uneven ? (struct layout){n, 0, starts}
                                                                    : (struct layout){n, starts[1]};
    trial->arrays[i].bytes = starts[n] * dtype_size(transfer->dtype);
}

static uint32_t rank_of(const struct trial *trial, const struct habits *habits, uint32_t i) {
    const struct shape *shape = &trial->shape;
    if (i < trial->transfer.n_sources)
        return shape->senders == SIDE_ROOT ? habits->root : i;
    if (shape->receivers == SIDE_ROOT)
        return shape->senders == SIDE_ROOT || shape->packs ? habits->peer : habits->root;
    return i - trial->transfer.n_sources;
}

static bool is_storage(const struct trial *trial, uint32_t i) {
    return i < trial->transfer.n_sources ? trial->shape.from_storage : trial->shape.to_storage;
}

/* As job_set_source does. */
static void choose_place(struct trial *trial, const struct habits *habits, uint32_t i) {
    struct endpoint *endpoint = &trial->transfer.sources[i];
    struct array *array = &trial->arrays[i];

    endpoint->gpu = habits->gpus[rank_of(trial, habits, i)];
    endpoint->on_host = endpoint->gpu == NO_GPU || !array->bytes || happens(trial, habits->on_host);
    array->place = endpoint->on_host ? NO_GPU : endpoint->gpu;
    if (is_storage(trial, i))
        endpoint->gpu = array->place;
    else if (array->bytes && happens(trial, habits->windowed))
        endpoint->window = habits->count / 8 + random_size(&trial->seed, habits->count);
    if (endpoint->gpu != NO_GPU)
        trial->transfer.gpus |= GPU_BIT(endpoint->gpu);
}

static uint64_t allocate(struct trial *trial, const struct habits *habits, uint64_t *used,
                         uint64_t bytes) {
    uint64_t offset = *used + GAP_BYTES;
    if (happens(trial, habits->unaligned))
        offset += random_below(&trial->seed, GAP_BYTES);
    *used = align_up(offset + bytes, GAP_BYTES) + GAP_BYTES;
    assert_true(*used <= WINDOWS_START);
    return offset;
}

static void choose_address(struct trial *trial, const struct habits *habits, uint32_t i) {
    struct endpoint *endpoint = &trial->transfer.sources[i];
    struct array *array = &trial->arrays[i];
    struct region *region = region_at(trial, array->place);
    uint64_t window_bytes = endpoint->window * dtype_size(trial->transfer.dtype) *
                            (trial->transfer.packs ? 1 : endpoint->layout.n_blocks);

    array->offset = allocate(trial, habits, &region->arrays_used, array->bytes);
    uint64_t offset =
        window_bytes ? WINDOWS_START + allocate(trial, habits, &region->windows_used, window_bytes)
                     : array->offset;
    endpoint->address = array->bytes ? pretend_region(array->place) + offset : NULL;
}

/* Moves the array of one block onto the rank's own share of the other, if that is a legal form. */
static void put_in_place(struct trial *trial, uint32_t rank, uint32_t source, uint32_t target) {
    const struct transfer *transfer = &trial->transfer;
    uint32_t inner = transfer->scatters ? target : source, outer = source + target - inner;
    struct endpoint *moved = &transfer->sources[inner], *kept = &transfer->sources[outer];

    if ((transfer->gathers && transfer->scatters) || moved->window || kept->window ||
        !moved->address || trial->arrays[inner].place != trial->arrays[outer].place)
        return;
    uint64_t share = layout_start(&kept->layout, kept->layout.n_blocks > 1 ? rank : 0) *
                     dtype_size(transfer->dtype);
    trial->arrays[inner].offset = trial->arrays[outer].offset + share;
    moved->address = kept->address + share;
}

static void choose_in_place(struct trial *trial, const struct habits *habits) {
    const struct transfer *transfer = &trial->transfer;
    if (trial->shape.from_storage || trial->shape.to_storage)
        return;
    for (uint32_t rank = 0; rank < habits->n_ranks; rank++) {
        uint32_t source = transfer->n_sources > 1 ? rank : 0;
        uint32_t target = transfer->n_sources + (transfer->n_targets > 1 ? rank : 0);
        if (rank_of(trial, habits, source) == rank && rank_of(trial, habits, target) == rank &&
            happens(trial, habits->in_place))
            put_in_place(trial, rank, source, target);
    }
}

/* Between GPUs, floats are folded in no fixed order; these values give one result in any. */
static double exact_value(struct trial *trial) {
    double value = (double)random_below(&trial->seed, 3) - 1;
    if (trial->transfer.op == OP_PROD)
        return value == 0 ? 2 : value;
    return trial->transfer.op == OP_AVG ? value * trial->transfer.n_sources : value;
}

static void fill_source(struct trial *trial, uint32_t i) {
    const struct transfer *transfer = &trial->transfer;
    const struct array *array = &trial->arrays[i];
    union scale *scale = &transfer->sources[i].scale;
    size_t size = dtype_size(transfer->dtype);

    scale->integer = random_next(&trial->seed);
    if (!dtype_is_float(transfer->dtype) || trial->shape.senders != SIDE_ALL)
        return;
    bool exact = gpu_set_size(transfer->gpus) > 1;
    double factor = exact ? exact_value(trial) : (double)random_below(&trial->seed, 99) / 37;
    *scale = size == 8 ? (union scale){.float64 = factor} : (union scale){.float32 = (float)factor};
    for (uint64_t at = 0; at < array->bytes; at += size) {
        double value =
            exact ? exact_value(trial) : (double)random_below(&trial->seed, 999) / 91 - 5;
        uint64_t bits = reference_encode(transfer->dtype, value);
        memcpy(pretend_region(array->place) + array->offset + at, &bits, size);
    }
}

static void fill(struct trial *trial) {
    for (int place = NO_GPU; place < N_PRETEND_GPUS; place++) {
        uint64_t *words = (uint64_t *)pretend_region(place);
        for (uint64_t i = 0; i < region_at(trial, place)->arrays_used / sizeof(*words); i++)
            words[i] = random_next(&trial->seed);
    }
    for (uint32_t i = 0; i < trial->transfer.n_sources; i++)
        fill_source(trial, i);
    for (int place = NO_GPU; place < N_PRETEND_GPUS; place++) {
        struct region *region = region_at(trial, place);
        size_t size = region->arrays_used;
        region->initial = memcpy(malloc(size + 1), pretend_region(place), size);
        region->expected = memcpy(malloc(size + 1), pretend_region(place), size);
    }
}

static uint64_t block_offset(const struct trial *trial, uint32_t i, uint32_t block) {
    return trial->arrays[i].offset +
           trial->arrays[i].starts[block] * dtype_size(trial->transfer.dtype);
}

/* A block of a target: that source's share for it, or the fold of every source's. */
static void expect_block(struct trial *trial, uint32_t target, uint32_t block) {
    static void *sources[MAX_RANKS];
    static union scale scales[MAX_RANKS];
    const struct transfer *transfer = &trial->transfer;
    uint32_t n = transfer->gathers ? 1 : transfer->n_sources;
    uint32_t share = transfer->scatters ? target : 0, own = transfer->n_sources + target;
    const uint64_t *starts = trial->arrays[block].starts;
    bool averages = transfer->op == OP_AVG;

    for (uint32_t i = 0; i < n; i++) {
        sources[i] = region_at(trial, trial->arrays[block + i].place)->initial +
                     block_offset(trial, block + i, share);
        scales[i] = transfer->sources[block + i].scale;
    }
    void *result =
        region_at(trial, trial->arrays[own].place)->expected + block_offset(trial, own, block);
    reference_combine(&(struct combine){transfer->dtype, averages ? OP_SUM : transfer->op,
                                        averages ? n : 1, n, 1, starts[share + 1] - starts[share],
                                        sources, &result, transfer->scaled ? scales : NULL});
}

struct trial *trial_new(struct shape shape, uint32_t n_ranks, uint64_t max_count, uint64_t seed) {
    struct trial *trial = malloc(sizeof(*trial));
    struct transfer *transfer = &trial->transfer;
    struct habits habits = {.n_ranks = n_ranks, .count = random_size(&seed, max_count)};
    uint64_t key = random_next(&seed);

    *trial = (struct trial){seed, shape,
                            .transfer = {.gathers = shape.senders == SIDE_EACH,
                                         .scatters = shape.receivers == SIDE_EACH,
                                         .packs = shape.packs,
                                         .n_sources = shape.senders == SIDE_ROOT ? 1 : n_ranks,
                                         .n_targets = shape.receivers == SIDE_ROOT ? 1 : n_ranks}};
    transfer->sources = calloc(n_endpoints(trial), sizeof(struct endpoint));
    transfer->targets = transfer->sources + transfer->n_sources;
    trial->arrays = calloc(n_endpoints(trial), sizeof(struct array));
    choose_habits(trial, &habits);
    choose_arithmetic(trial, n_ranks);
    for (uint32_t i = 0; i < n_endpoints(trial); i++) {
        lay_out(trial, &habits, key, i);
        choose_place(trial, &habits, i);
        choose_address(trial, &habits, i);
    }
    for (uint32_t i = 0; i < n_endpoints(trial); i++)
        if (transfer->sources[i].gpu == NO_GPU)
            transfer->sources[i].gpu = gpu_set_next(transfer->gpus, 0);
    choose_in_place(trial, &habits);

    fill(trial);
    for (uint32_t target = 0; target < transfer->n_targets; target++)
        for (uint32_t block = 0; block < transfer->targets[target].layout.n_blocks; block++)
            expect_block(trial, target, block);
    return trial;
}

void trial_free(struct trial *trial) {
    for (size_t i = 0; i < ARRAY_LENGTH(trial->regions); i++) {
        free(trial->regions[i].initial);
        free(trial->regions[i].expected);
    }
    for (uint32_t i = 0; i < n_endpoints(trial); i++)
        free(trial->arrays[i].starts);
    free(trial->arrays);
    free(trial->transfer.sources);
    free(trial);
}

static void copy_window(const struct trial *trial, uint32_t i, uint64_t low, uint64_t high,
                        bool outward) {
    const struct endpoint *endpoint = &trial->transfer.sources[i];
    const struct array *array = &trial->arrays[i];
    uint32_t n_blocks = endpoint->layout.n_blocks;
    size_t size = dtype_size(trial->transfer.dtype);
    bool packs = trial->transfer.packs;

    for (uint32_t block = 0; endpoint->window && block < (packs ? 1 : n_blocks); block++) {
        uint64_t end =
            MIN(high, array->starts[packs ? n_blocks : block + 1] - array->starts[block]);
        if (low >= end)
            continue;
        char *shown =
            endpoint->address + (block * endpoint->window + low % endpoint->window) * size;
        char *kept = pretend_region(array->place) + block_offset(trial, i, block) + low * size;
        memcpy(outward ? kept : shown, outward ? shown : kept, (end - low) * size);
    }
}

uint64_t trial_open_windows(const struct trial *trial, uint64_t low) {
    const struct transfer *transfer = &trial->transfer;
    uint64_t high = transfer_extent(transfer);

    for (uint32_t i = 0; i < n_endpoints(trial); i++) {
        uint64_t window = transfer->sources[i].window;
        if (window && low < endpoint_extent(transfer, &transfer->sources[i]))
            high = MIN(high, (low / window + 1) * window);
    }
    /* Targets too, so that whatever the plan leaves alone comes back unchanged. */
    for (uint32_t i = 0; i < n_endpoints(trial); i++)
        copy_window(trial, i, low, high, false);
    return high;
}

void trial_close_windows(const struct trial *trial, uint64_t low, uint64_t high) {
    for (uint32_t i = 0; i < n_endpoints(trial); i++)
        copy_window(trial, i, low, high, true);
}

void trial_check(const struct trial *trial) {
    for (int place = NO_GPU; place < N_PRETEND_GPUS; place++) {
        const struct region *region = &trial->regions[place - NO_GPU];
        if (memcmp(pretend_region(place), region->expected, region->arrays_used) != 0)
            fail_msg("the memory of place %d is wrong", place);
    }
}
