/* A loop for every data type and operator, compiled once for each INSTRUCTION_SET.
 *
 * A step reads the same few vectors of every source into registers before it writes any target,
 * which makes it one pass and lets a target be a source. Data type and operator are constants
 * wherever these functions are inlined. */
#include <string.h>

#include "daemon/combine/host.h"
#include "daemon/combine/vector.h"
#include "protocol/util.h"

/* Whole cache lines, because a streaming store to part of one is slow. */
#define STEP_BYTES MAX(2 * VECTOR_BYTES, CACHE_LINE)
#define STEP_VECTORS (STEP_BYTES / VECTOR_BYTES)

/* Hardware prefetchers follow few streams at once; with 8 sources this gains up to a quarter. */
#define PREFETCH_BYTES 512

#define UNROLLED _Pragma("GCC unroll 16")

#define X(NAME, name, ...)                                                                  \
    INLINE vector fold_vector_##name(enum op op, vector earlier, vector later) {            \
        typedef VECTOR_OF(accumulator_##name) lanes;                                        \
        lanes total = (lanes)earlier, next = (lanes)later;                                  \
        return (vector)FOLD(op, VECTOR_OF(wrapping_##name), total, next);                   \
    }                                                                                       \
    INLINE vector scale_vector_##name(vector value, union scale scale) {                    \
        typedef VECTOR_OF(wrapping_##name) lanes;                                           \
        return (vector)((lanes)value * (wrapping_##name)factor_##name(scale));              \
    }                                                                                       \
    INLINE vector divide_vector_##name(vector total, uint32_t divisor) {                    \
        accumulator_##name lanes[VECTOR_BYTES / sizeof(accumulator_##name)];                \
        memcpy(lanes, &total, VECTOR_BYTES);                                                \
        _Pragma("GCC unroll 1") for (size_t i = 0; i < ARRAY_LENGTH(lanes); i++) lanes[i] = \
            divide_##name(lanes[i], divisor);                                               \
        memcpy(&total, lanes, VECTOR_BYTES);                                                \
        return total;                                                                       \
    }
DTYPE_LIST(X)
#undef X

INLINE vector fold_vector(enum dtype dtype, enum op op, vector total, vector next) {
#define X(NAME, name, ...) dtype == DTYPE_##NAME ? fold_vector_##name(op, total, next):
    return DTYPE_LIST(X) total;
#undef X
}

INLINE vector scale_vector(enum dtype dtype, vector value, union scale scale) {
#define X(NAME, name, ...) dtype == DTYPE_##NAME ? scale_vector_##name(value, scale):
    return DTYPE_LIST(X) value;
#undef X
}

INLINE vector divide_vector(enum dtype dtype, vector total, uint32_t divisor) {
#define X(NAME, name, ...) dtype == DTYPE_##NAME ? divide_vector_##name(total, divisor):
    return DTYPE_LIST(X) total;
#undef X
}

/* The first bytes of a vector, and zeros after them. */
INLINE vector load_vector(const char *address, size_t bytes) {
    vector value = {0};
#if VECTOR_BYTES == 64
    if (bytes < VECTOR_BYTES)
        return (vector)_mm512_maskz_loadu_epi8((UINT64_C(1) << bytes) - 1, address);
#endif
    memcpy(&value, address, bytes);
    return value;
}

INLINE void store_vector(char *address, vector value, size_t bytes) {
#if VECTOR_BYTES == 64
    if (bytes < VECTOR_BYTES) {
        _mm512_mask_storeu_epi8(address, (UINT64_C(1) << bytes) - 1, (__m512i)value);
        return;
    }
#endif
    memcpy(address, &value, bytes);
}

/* Either whole vectors, or one that may be short. */
struct step {
    uint64_t offset;
    unsigned n_vectors;
    size_t vector_bytes;
    bool stream;
};

INLINE void read_source(enum dtype dtype, enum op op, const struct combine *combine,
                        uint32_t source, struct step step, vector *parts) {
    const char *address = (const char *)combine->sources[source] + step.offset;
    for (unsigned line = 0; step.n_vectors > 1 && line < STEP_BYTES; line += CACHE_LINE)
        __builtin_prefetch(address + line + PREFETCH_BYTES);
    UNROLLED
    for (unsigned i = 0; i < step.n_vectors; i++)
        widen(dtype, load_vector(address + i * VECTOR_BYTES, step.vector_bytes),
              parts + i * parts_of(dtype));
    if (op == OP_SUM && combine->scales) {
        UNROLLED
        for (unsigned i = 0; i < step.n_vectors * parts_of(dtype); i++)
            parts[i] = scale_vector(dtype, parts[i], combine->scales[source]);
    }
}

INLINE void write_target(char *address, const vector *results, struct step step) {
    if (step.stream && (uintptr_t)address % CACHE_LINE == 0) {
        UNROLLED
        for (unsigned i = 0; i < step.n_vectors; i++)
            stream_vector(address + i * VECTOR_BYTES, results[i]);
    } else {
        UNROLLED
        for (unsigned i = 0; i < step.n_vectors; i++)
            store_vector(address + i * VECTOR_BYTES, results[i], step.vector_bytes);
    }
}

INLINE void run_step(enum dtype dtype, enum op op, const struct combine *combine,
                     struct step step) {
    unsigned n_parts = step.n_vectors * parts_of(dtype);
    vector totals[STEP_VECTORS * MAX_PARTS], next[STEP_VECTORS * MAX_PARTS], results[STEP_VECTORS];

    read_source(dtype, op, combine, 0, step, totals);
    for (uint32_t source = 1; source < combine->n_sources; source++) {
        read_source(dtype, op, combine, source, step, next);
        UNROLLED
        for (unsigned i = 0; i < n_parts; i++)
            totals[i] = fold_vector(dtype, op, totals[i], next[i]);
    }
    if (combine->divisor > 1) {
        UNROLLED
        for (unsigned i = 0; i < n_parts; i++)
            totals[i] = divide_vector(dtype, totals[i], combine->divisor);
    }
    UNROLLED
    for (unsigned i = 0; i < step.n_vectors; i++)
        results[i] = narrow(dtype, totals + i * parts_of(dtype));
    for (uint32_t target = 0; target < combine->n_targets; target++)
        write_target((char *)combine->targets[target] + step.offset, results, step);
}

INLINE void run_range(enum dtype dtype, enum op op, const struct combine *shared, uint64_t offset,
                      uint64_t end, bool streaming) {
    /* A copy that no store can alias stays in registers. */
    const struct combine combine = *shared;
    /* Streaming saves fetching the targets' lines, which in place are fetched anyway. */
    bool in_place =
        combine.n_targets == combine.n_sources && combine.targets[0] == combine.sources[0];
    bool stream = streaming && !in_place;

    while (offset < end) {
        /* Short steps lead up to a cache line of the first target, and finish the range. */
        size_t to_line = -(offset + combine_skew(&combine, CACHE_LINE)) % CACHE_LINE;
        bool whole_step_fits = end - offset >= to_line + STEP_BYTES;
        if (whole_step_fits && to_line == 0) {
            for (; end - offset >= STEP_BYTES; offset += STEP_BYTES)
                run_step(dtype, op, &combine,
                         (struct step){offset, STEP_VECTORS, VECTOR_BYTES, stream});
        } else {
            size_t bytes = MIN(whole_step_fits ? to_line : end - offset, VECTOR_BYTES);
            run_step(dtype, op, &combine, (struct step){offset, 1, bytes});
            offset += bytes;
        }
    }
    if (stream)
        stream_fence();
}

#define FOR_EACH_FOLD(F, NAME) F(NAME, SUM) F(NAME, PROD) F(NAME, MIN) F(NAME, MAX)

#define DEFINE_KERNEL(NAME, OP)                                                                   \
    static void kernel_##NAME##_##OP(const struct combine *combine, uint64_t begin, uint64_t end, \
                                     bool streaming) {                                            \
        run_range(DTYPE_##NAME, OP_##OP, combine, begin, end, streaming);                         \
    }
#define X(NAME, ...) FOR_EACH_FOLD(DEFINE_KERNEL, NAME)
DTYPE_LIST(X)
#undef X

#define LIST_KERNEL(NAME, OP) [DTYPE_##NAME][OP_##OP] = kernel_##NAME##_##OP,
#define X(NAME, ...) FOR_EACH_FOLD(LIST_KERNEL, NAME)
const struct instruction_set INSTRUCTION_SET = {INSTRUCTION_SET_NAME, {DTYPE_LIST(X)}};
#undef X
