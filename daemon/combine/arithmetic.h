/* The arithmetic of combine.h on widened values, for host vectors and GPU threads alike. */
#pragma once

#include "daemon/combine/combine.h"

#ifdef __CUDACC__
#define INLINE static __host__ __device__ __forceinline__
#define CHOOSE(condition, yes, no) ((condition) ? (yes) : (no))
#else
#define INLINE static inline __attribute__((always_inline))
/* Lane by lane, which C's conditional operator cannot do. */
#define CHOOSE(condition, yes, no)                                                                 \
    __extension__({                                                                                \
        __typeof__(condition) mask_ = (condition);                                                 \
        (__typeof__(no))((mask_ & (__typeof__(mask_))(yes)) | (~mask_ & (__typeof__(mask_))(no))); \
    })
#endif

/* What a data type is accumulated in, and the same bits as a type that may overflow. */
#define ACCUMULATE(name, accumulator, wrapping) \
    typedef accumulator accumulator_##name;     \
    typedef wrapping wrapping_##name
ACCUMULATE(int8, int8_t, uint8_t);
ACCUMULATE(uint8, uint8_t, uint8_t);
ACCUMULATE(int32, int32_t, uint32_t);
ACCUMULATE(uint32, uint32_t, uint32_t);
ACCUMULATE(int64, int64_t, uint64_t);
ACCUMULATE(uint64, uint64_t, uint64_t);
ACCUMULATE(float16, float, float);
ACCUMULATE(bfloat16, float, float);
ACCUMULATE(float32, float, float);
ACCUMULATE(float64, double, double);
ACCUMULATE(float8_e4m3, float, float);
ACCUMULATE(float8_e5m2, float, float);
#undef ACCUMULATE

#define IS_NAN(value) ((value) != (value))

/* Takes the next source into the total. */
#define FOLD(op, wrapping, total, next)                                            \
    ((op) == OP_SUM    ? (__typeof__(total))((wrapping)(total) + (wrapping)(next)) \
     : (op) == OP_PROD ? (__typeof__(total))((wrapping)(total) * (wrapping)(next)) \
     : (op) == OP_MIN  ? CHOOSE(((next) < (total)) | IS_NAN(total), next, total)   \
                       : CHOOSE(((next) > (total)) | IS_NAN(total), next, total))

/* Integers of up to 32 bits are divided as doubles. That truncates to the exact quotient, holds a
 * divisor beyond their range, and has vector instructions. */
#define X(NAME, name, bytes, is_float)                                                    \
    INLINE accumulator_##name divide_##name(accumulator_##name total, uint32_t divisor) { \
        if (!(is_float) && (bytes) < 8)                                                   \
            return (accumulator_##name)((double)total / divisor);                         \
        return total / (accumulator_##name)divisor;                                       \
    }                                                                                     \
    INLINE accumulator_##name factor_##name(union scale scale) {                          \
        return !(is_float)   ? (accumulator_##name)scale.integer                          \
               : (bytes) < 8 ? (accumulator_##name)scale.float32                          \
                             : (accumulator_##name)scale.float64;                         \
    }
DTYPE_LIST(X)
#undef X

static inline bool combine_is_copy(const struct combine *combine) {
    return combine->n_sources == 1 && !combine->scales && combine->divisor <= 1;
}

static inline uint64_t combine_bytes(const struct combine *combine) {
    return combine->count * dtype_size(combine->dtype);
}

/* How far the first target lies past a multiple of the alignment. Work is cut at such multiples,
 * unless that would split elements. */
static inline unsigned combine_skew(const struct combine *combine, unsigned alignment) {
    unsigned skew = (uintptr_t)combine->targets[0] & (alignment - 1);
    bool splits = !combine_is_copy(combine) && (skew & (dtype_size(combine->dtype) - 1));
    return splits ? 0 : skew;
}
