#include "tests/combine/batch.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "tests/combine/reference.h"

#define ROUND_ADDRESS 256
#define GUARD_BYTES 16
#define GUARD_VALUE 0xa5

static uint64_t random_state;

void random_seed(uint64_t seed) {
    random_state = seed;
}

static uint64_t random_bits(void) {
    uint64_t mixed = random_state += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
    return mixed ^ mixed >> 32;
}

uint64_t random_below(uint64_t bound) {
    return random_bits() % bound;
}

static uint64_t special_element(enum dtype dtype) {
    uint64_t sign = UINT64_C(1) << (8 * dtype_size(dtype) - 1);
    uint64_t huge = dtype_is_float(dtype) ? reference_encode(dtype, INFINITY) : sign - 2;
    uint64_t values[] = {0, 0, 1, 3, huge - 1, huge, huge + 1, sign - 1};
    return values[random_below(ARRAY_LENGTH(values))] | (random_bits() & sign);
}

void random_elements(enum dtype dtype, void *elements, size_t count, uint64_t rarity) {
    size_t size = dtype_size(dtype);
    uint64_t one = 0, spread = UINT64_MAX;
    if (dtype_is_float(dtype)) { /* 1/4 to 4, so that sums round and products stay finite */
        one = reference_encode(dtype, 0.25);
        spread = (reference_encode(dtype, 4) - one - 1) | UINT64_C(1) << (8 * size - 1);
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = random_bits(), kind = random_below(2 * rarity);
        bits = kind == 0 ? special_element(dtype) : kind == 1 ? bits : one + (bits & spread);
        memcpy((char *)elements + i * size, &bits, size);
    }
}

struct shape random_shape(uint64_t max_count) {
    struct shape shape = {0};
    shape.dtype = random_below(N_DTYPES);
    shape.op = random_below(2) ? OP_SUM : random_below(OP_AVG);
    shape.n_sources = 1 + random_below(5);
    shape.n_targets = 1 + random_below(4);
    shape.count = random_below(max_count + 1);
    shape.divisor = random_below(3) ? 0 : random_below(10);
    shape.layout = random_below(N_LAYOUTS);
    shape.scaled = shape.op == OP_SUM && random_below(3) == 0;
    shape.in_place = random_below(3) == 0;
    return shape;
}

static size_t room_for_buffer(const struct shape *shape) {
    return align_up(shape->count * dtype_size(shape->dtype) + GUARD_BYTES, ROUND_ADDRESS) +
           ROUND_ADDRESS;
}

static union scale *random_scales(const struct shape *shape) {
    union scale *scales = calloc(shape->n_sources + 1, sizeof *scales);
    for (uint32_t i = 0; i < shape->n_sources; i++) {
        double value = ((double)random_below(2001) - 1000) / 333;
        if (!dtype_is_float(shape->dtype))
            scales[i].integer = random_bits();
        else if (shape->dtype == DTYPE_FLOAT64)
            scales[i].float64 = value;
        else
            scales[i].float32 = (float)value;
    }
    return scales;
}

/* Sources and targets share one array. */
static struct combine lay_out(const struct shape *shape, unsigned char **free_space) {
    size_t size = dtype_size(shape->dtype), n_buffers = shape->n_sources + shape->n_targets;
    size_t unit = shape->layout == ANY_BYTE ? 1 : size, skew = 0;
    void **buffers = calloc(n_buffers, sizeof *buffers);
    for (size_t i = 0; i < n_buffers; i++) {
        if (shape->layout > SAME_SKEW || (shape->layout == SAME_SKEW && i == 0))
            skew = random_below(ROUND_ADDRESS / unit) * unit;
        buffers[i] = *free_space + skew;
        *free_space += room_for_buffer(shape);
        if (i < shape->n_sources)
            random_elements(shape->dtype, buffers[i], shape->count, 2 * shape->n_sources);
    }
    void **targets = buffers + shape->n_sources;
    for (size_t i = 0; shape->in_place && i < MIN(shape->n_sources, shape->n_targets); i++)
        targets[i] = buffers[shape->n_sources - 1 - i];
    return (struct combine){
        .dtype = shape->dtype,
        .op = shape->op,
        .divisor = MAX(shape->divisor, 1),
        .n_sources = shape->n_sources,
        .n_targets = shape->n_targets,
        .count = shape->count,
        .sources = buffers,
        .targets = targets,
        .scales = shape->scaled ? random_scales(shape) : NULL,
    };
}

static struct batch *batch_allocate(size_t size, size_t n) {
    struct batch *batch = malloc(sizeof *batch);
    *batch = (struct batch){aligned_alloc(ROUND_ADDRESS, size), size, n,
                            calloc(n + 1, sizeof *batch->combines)};
    assert_non_null(batch->arena);
    return batch;
}

struct batch *batch_new(const struct shape *shapes, size_t n) {
    size_t size = ROUND_ADDRESS;
    for (size_t i = 0; i < n; i++)
        size += room_for_buffer(&shapes[i]) * (shapes[i].n_sources + shapes[i].n_targets);
    struct batch *batch = batch_allocate(size, n);
    memset(batch->arena, GUARD_VALUE, size);
    unsigned char *free_space = batch->arena + ROUND_ADDRESS;
    for (size_t i = 0; i < n; i++)
        batch->combines[i] = lay_out(&shapes[i], &free_space);
    return batch;
}

static void *duplicate(const void *memory, size_t size) {
    return memory ? memcpy(malloc(size), memory, size) : NULL;
}

static size_t n_buffers(const struct combine *combine) {
    return combine->n_sources + combine->n_targets;
}

struct batch *batch_copy(const struct batch *batch) {
    struct batch *copy = batch_allocate(batch->size, batch->n);
    memcpy(copy->arena, batch->arena, batch->size);
    for (size_t i = 0; i < batch->n; i++) {
        struct combine combine = batch->combines[i];
        combine.sources = duplicate(combine.sources, n_buffers(&combine) * sizeof(void *));
        combine.targets = combine.sources + combine.n_sources;
        combine.scales = duplicate(combine.scales, combine.n_sources * sizeof(union scale));
        copy->combines[i] = combine;
    }
    batch_rebase(copy, batch->arena, copy->arena);
    return copy;
}

void batch_free(struct batch *batch) {
    for (size_t i = 0; i < batch->n; i++) {
        free((void *)batch->combines[i].sources);
        free((void *)batch->combines[i].scales);
    }
    free(batch->combines);
    free(batch->arena);
    free(batch);
}

void batch_rebase(struct batch *batch, const void *from, void *to) {
    for (size_t i = 0; i < batch->n; i++) {
        void **buffers = (void **)batch->combines[i].sources;
        for (size_t j = 0; buffers && j < n_buffers(&batch->combines[i]); j++)
            buffers[j] = (char *)to + ((char *)buffers[j] - (const char *)from);
    }
}

static void print_bits(const char *label, const unsigned char *element, size_t size) {
    uint64_t bits = 0;
    memcpy(&bits, element, size);
    print_error("  %s %#" PRIx64 " (address %% 256 = %u)\n", label, bits,
                (unsigned)((uintptr_t)element % ROUND_ADDRESS));
}

void print_combine(const struct combine *combine) {
    print_error("%s %s of %" PRIu64 ", %u sources, %u targets, divisor %u%s\n",
                dtype_names[combine->dtype], op_names[combine->op], combine->count,
                combine->n_sources, combine->n_targets, combine->divisor,
                combine->scales ? ", scaled" : "");
}

static void describe_difference(const struct batch *actual, const struct batch *expected,
                                size_t at) {
    for (size_t i = 0; i < actual->n; i++) {
        const struct combine *combine = &actual->combines[i];
        ptrdiff_t size = (ptrdiff_t)dtype_size(combine->dtype);
        ptrdiff_t bytes = (ptrdiff_t)combine->count * size;
        for (uint32_t j = 0; j < combine->n_targets; j++) {
            ptrdiff_t offset = actual->arena + at - (unsigned char *)combine->targets[j];
            if (offset < -ROUND_ADDRESS || offset >= bytes + GUARD_BYTES)
                continue;
            print_error("byte %td of target %u in combine %zu: ", offset, j, i);
            print_combine(combine);
            if (offset < 0 || offset >= bytes)
                continue;
            print_bits("is", actual->arena + at - offset % size, size);
            print_bits("should be", expected->arena + at - offset % size, size);
            for (uint32_t k = 0; k < MIN(combine->n_sources, 8); k++)
                print_bits("source, or result if in place,",
                           (unsigned char *)combine->sources[k] + offset - offset % size, size);
        }
    }
}

void assert_batches_equal(const struct batch *actual, const struct batch *expected) {
    if (memcmp(actual->arena, expected->arena, actual->size) == 0)
        return;
    size_t n_wrong = 0;
    for (size_t at = 0; at < actual->size; at++)
        if (actual->arena[at] != expected->arena[at] && n_wrong++ == 0)
            describe_difference(actual, expected, at);
    fail_msg("%zu of %zu bytes differ", n_wrong, actual->size);
}
