/* A GPU thread's running total of 16 bytes from each source. Everything is unrolled, so that it
 * lives in registers. */
#pragma once

#include <cuda/std/limits>
#include <cuda/std/type_traits>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "daemon/combine/arithmetic.h"

#define DEVICE __device__ __forceinline__

/* Without instructions for them, these conversions are too long to repeat in place. */
#if __CUDA_ARCH__ >= 890
#define FLOAT8_CONVERSION static DEVICE
#else
#define FLOAT8_CONVERSION static __device__ __noinline__
#endif

template <dtype> struct Type;
#define X(NAME, name, size, floating)                                           \
    template <> struct Type<DTYPE_##NAME> {                                     \
        using Accumulator = accumulator_##name;                                 \
        using Wrapping = wrapping_##name;                                       \
        static constexpr int bytes = size;                                      \
        static constexpr bool is_float = floating;                              \
        static DEVICE Accumulator divide(Accumulator total, uint32_t divisor) { \
            return divide_##name(total, divisor);                               \
        }                                                                       \
        static DEVICE Accumulator factor(union scale scale) {                   \
            return factor_##name(scale);                                        \
        }                                                                       \
    };
DTYPE_LIST(X)
#undef X

template <class To, class From> DEVICE To same_bits(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <class Element, int N> struct Array { Element at[N]; };

template <class Value> DEVICE Value canonical(Value value) {
    if constexpr (cuda::std::is_same_v<Value, float>)
        return IS_NAN(value) ? __int_as_float(INT32_MAX) : value;
    else if constexpr (cuda::std::is_same_v<Value, double>)
        return IS_NAN(value) ? __longlong_as_double(INT64_MAX) : value;
    else
        return value;
}

template <dtype DTYPE>
constexpr __nv_fp8_interpretation_t float8_format =
    DTYPE == DTYPE_FLOAT8_E4M3 ? __NV_E4M3 : __NV_E5M2;

template <dtype DTYPE> FLOAT8_CONVERSION float2 widen_float8(uint16_t pair) {
    return __half22float2(__nv_cvt_fp8x2_to_halfraw2(pair, float8_format<DTYPE>));
}

template <dtype DTYPE> FLOAT8_CONVERSION uint16_t narrow_float8(float2 pair) {
    return __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, float8_format<DTYPE>);
}

/* Narrow floats are converted two at a time. CUDA's narrowing gives the canonical NaN. */
template <dtype DTYPE, class Pair> DEVICE float2 widen_pair(Pair pair) {
    if constexpr (DTYPE == DTYPE_FLOAT16)
        return __half22float2(same_bits<__half2_raw>(pair));
    else if constexpr (DTYPE == DTYPE_BFLOAT16)
        return make_float2(__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000));
    else
        return widen_float8<DTYPE>(pair);
}

template <dtype DTYPE> DEVICE auto narrow_pair(float2 pair) {
    if constexpr (DTYPE == DTYPE_FLOAT16)
        return same_bits<uint32_t, __half2_raw>(__float22half2_rn(pair));
    else if constexpr (DTYPE == DTYPE_BFLOAT16)
        return same_bits<uint32_t, __nv_bfloat162_raw>(__float22bfloat162_rn(pair));
    else
        return narrow_float8<DTYPE>(pair);
}

template <dtype DTYPE> class Total {
    using Accumulator = typename Type<DTYPE>::Accumulator;
    using Wrapping = typename Type<DTYPE>::Wrapping;
    static constexpr int N = sizeof(uint4) / Type<DTYPE>::bytes;
    static constexpr bool is_float = Type<DTYPE>::is_float;
    static constexpr bool is_narrow = sizeof(Accumulator) > Type<DTYPE>::bytes;
    using Values = Array<Accumulator, N>;
    using Pairs = Array<cuda::std::conditional_t<N == 8, uint32_t, uint16_t>, N / 2>;

    Values values;

    static DEVICE Values widen(uint4 bits) {
        if constexpr (is_narrow) {
            Pairs pairs = same_bits<Pairs>(bits);
            Values wide;
#pragma unroll
            for (int i = 0; i < N / 2; i++) {
                float2 pair = widen_pair<DTYPE>(pairs.at[i]);
                wide.at[2 * i] = pair.x;
                wide.at[2 * i + 1] = pair.y;
            }
            return wide;
        } else {
            return same_bits<Values>(bits);
        }
    }

    /* What the first source replaces exactly. For a sum that is -0, since -0 + 0 is +0. */
    static DEVICE Accumulator identity(op op) {
        using Limits = cuda::std::numeric_limits<Accumulator>;
        if (op == OP_PROD)
            return 1;
        if constexpr (is_float)
            return op == OP_SUM ? Accumulator(-0.0) : Limits::quiet_NaN();
        else
            return op == OP_SUM ? 0 : op == OP_MIN ? Limits::max() : Limits::min();
    }

  public:
    DEVICE void start(op op) {
#pragma unroll
        for (int i = 0; i < N; i++)
            values.at[i] = identity(op);
    }

    template <op OP, bool SCALED = false> DEVICE void fold(uint4 bits, union scale scale = {}) {
        Values source = widen(bits);
#pragma unroll
        for (int i = 0; i < N; i++) {
            Accumulator total = values.at[i], next = source.at[i];
            if constexpr (SCALED)
                next = FOLD(OP_PROD, Wrapping, next, Type<DTYPE>::factor(scale));
            values.at[i] = FOLD(OP, Wrapping, total, next);
        }
    }

    DEVICE void divide(uint32_t divisor) {
        if constexpr (is_float) {
            /* The usual number of ranks has an exact reciprocal. */
            if ((divisor & (divisor - 1)) == 0) {
                Accumulator reciprocal = Type<DTYPE>::divide(1, divisor);
#pragma unroll
                for (int i = 0; i < N; i++)
                    values.at[i] *= reciprocal;
                return;
            }
        }
#pragma unroll
        for (int i = 0; i < N; i++)
            values.at[i] = Type<DTYPE>::divide(values.at[i], divisor);
    }

    DEVICE uint4 bits() const {
        if constexpr (is_narrow) {
            Pairs pairs;
#pragma unroll
            for (int i = 0; i < N / 2; i++)
                pairs.at[i] =
                    narrow_pair<DTYPE>(make_float2(values.at[2 * i], values.at[2 * i + 1]));
            return same_bits<uint4>(pairs);
        } else {
            Values result;
#pragma unroll
            for (int i = 0; i < N; i++)
                result.at[i] = canonical(values.at[i]);
            return same_bits<uint4>(result);
        }
    }
};
