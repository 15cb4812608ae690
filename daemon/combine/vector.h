/* The widest vector that this file is compiled for, and conversions between the bits of each data
 * type and its accumulators.
 *
 * A vector of narrow floats widens into two or four parts. Which lane goes where is whatever is
 * cheapest: narrowing undoes it, and the first element stays first. */
#pragma once

#include "daemon/combine/arithmetic.h"

#if defined(__AVX512BW__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__) && defined(__F16C__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#ifdef __x86_64__
#include <immintrin.h>
#endif

#define VECTOR_OF(type) type __attribute__((vector_size(VECTOR_BYTES)))
typedef VECTOR_OF(uint32_t) vector;
typedef VECTOR_OF(uint16_t) halfwords;
typedef VECTOR_OF(int32_t) integers;
typedef VECTOR_OF(float) floats;
typedef VECTOR_OF(double) doubles;

#define MAX_PARTS 4

INLINE unsigned parts_of(enum dtype dtype) {
    return dtype_is_float(dtype) && dtype_size(dtype) < 4 ? 4 / dtype_size(dtype) : 1;
}

INLINE vector splat(uint32_t word) {
    return (vector){0} + word;
}

/* Rounds to a format with fewer exponent bits. Magnitudes stop at the limit. */
INLINE vector round_float(vector value, int width, int mantissa, float limit) {
    int bias = (1 << (width - mantissa - 2)) - 1, dropped = 23 - mantissa;
    floats magnitude = (floats)(value & INT32_MAX);
    magnitude = CHOOSE(magnitude < limit, magnitude, (floats){0} + limit);

    vector bits = (vector)magnitude - ((uint32_t)(127 - bias) << 23);
    vector normal = (bits + ((1u << (dropped - 1)) - 1) + (bits >> dropped & 1)) >> dropped;
    /* The last place of this number is worth the smallest denormal, so adding it rounds. */
    vector anchor = splat((uint32_t)(127 + 1 - bias + dropped) << 23);
    vector denormal = (vector)(magnitude + (floats)anchor) - anchor;

    vector rounded = CHOOSE((integers)bits < 1 << 23, denormal, normal);
    rounded |= value >> 31 << (width - 1);
    return CHOOSE(IS_NAN((floats)value), splat((1u << (width - 1)) - 1), rounded);
}

INLINE vector canonical_float32(vector value) {
    return CHOOSE(IS_NAN((floats)value), splat(INT32_MAX), value);
}

INLINE vector canonical_float64(vector value) {
    return (vector)CHOOSE(IS_NAN((doubles)value), (VECTOR_OF(int64_t)){0} + INT64_MAX,
                          (doubles)value);
}

/* join_parts() packs 16-bit values in the order that widen_float16() unpacks. */
#if VECTOR_BYTES == 64

INLINE void widen_float16(vector bits, vector *parts) {
    parts[0] = (vector)_mm512_cvtph_ps(_mm512_castsi512_si256((__m512i)bits));
    parts[1] = (vector)_mm512_cvtph_ps(_mm512_extracti64x4_epi64((__m512i)bits, 1));
}

INLINE vector narrow_float16(const vector *parts) {
    __m256i low = _mm512_cvtps_ph((__m512)canonical_float32(parts[0]), _MM_FROUND_TO_NEAREST_INT);
    __m256i high = _mm512_cvtps_ph((__m512)canonical_float32(parts[1]), _MM_FROUND_TO_NEAREST_INT);
    return (vector)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

INLINE vector join_parts(vector first, vector second) {
    return (vector)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7),
                                            _mm512_packus_epi32((__m512i)first, (__m512i)second));
}

#elif VECTOR_BYTES == 32

INLINE void widen_float16(vector bits, vector *parts) {
    parts[0] = (vector)_mm256_cvtph_ps(_mm256_castsi256_si128((__m256i)bits));
    parts[1] = (vector)_mm256_cvtph_ps(_mm256_extracti128_si256((__m256i)bits, 1));
}

INLINE vector narrow_float16(const vector *parts) {
    __m128i low = _mm256_cvtps_ph((__m256)canonical_float32(parts[0]), _MM_FROUND_TO_NEAREST_INT);
    __m128i high = _mm256_cvtps_ph((__m256)canonical_float32(parts[1]), _MM_FROUND_TO_NEAREST_INT);
    return (vector)_mm256_set_m128i(high, low);
}

INLINE vector join_parts(vector first, vector second) {
    return (vector)_mm256_permute4x64_epi64(_mm256_packus_epi32((__m256i)first, (__m256i)second),
                                            _MM_SHUFFLE(3, 1, 2, 0));
}

#else

INLINE vector widen_low_float16(vector bits) {
    integers magnitude = (integers)(bits & 0x7fff);
    vector normal = (vector)(magnitude << 13) + ((127 - 15) << 23);
    normal |= (vector)(magnitude >= 0x7c00) & 0x7f800000;
    floats denormal = __builtin_convertvector(magnitude, floats) * 0x1p-24f;
    return CHOOSE(magnitude < 0x400, denormal, normal) | (bits & 0x8000) << 16;
}

INLINE void widen_float16(vector bits, vector *parts) {
    parts[0] = widen_low_float16(bits);
    parts[1] = widen_low_float16(bits >> 16);
}

INLINE vector join_parts(vector first, vector second) {
    return first | second << 16;
}

INLINE vector narrow_float16(const vector *parts) {
    const float encodes_as_infinity = 0x1p16f;
    return join_parts(round_float(parts[0], 16, 10, encodes_as_infinity),
                      round_float(parts[1], 16, 10, encodes_as_infinity));
}

#endif

INLINE vector round_bfloat16(vector value) {
    vector rounded = (value + 0x7fff + (value >> 16 & 1)) >> 16;
    return CHOOSE(IS_NAN((floats)value), splat(INT16_MAX), rounded);
}

/* The upper byte of each halfword, by way of float16. */
INLINE void widen_float8(enum dtype dtype, halfwords bits, vector *parts) {
    if (dtype == DTYPE_FLOAT8_E5M2) {
        widen_float16((vector)(bits & 0xff00), parts);
        return;
    }
    halfwords magnitude = (bits & 0x7f00) >> 1;
    halfwords nan = (halfwords)(magnitude == 0x3f80);
    widen_float16((vector)((bits & 0x8000) | magnitude | nan), parts);
    for (int i = 0; i < 2; i++)
        parts[i] = (vector)((floats)parts[i] * 0x1p8f); /* the biases differ by 8 */
}

INLINE vector narrow_float8(const vector *parts, int mantissa, float largest) {
    vector bytes[MAX_PARTS];
    for (int i = 0; i < MAX_PARTS; i++)
        bytes[i] = round_float(parts[i], 8, mantissa, largest);
    return join_parts(bytes[0] | bytes[2] << 8, bytes[1] | bytes[3] << 8);
}

INLINE void widen(enum dtype dtype, vector bits, vector *parts) {
    switch (dtype) {
    case DTYPE_FLOAT16:
        widen_float16(bits, parts);
        break;
    case DTYPE_BFLOAT16:
        parts[0] = bits << 16;
        parts[1] = bits & 0xffff0000;
        break;
    case DTYPE_FLOAT8_E4M3:
    case DTYPE_FLOAT8_E5M2:
        widen_float8(dtype, (halfwords)bits << 8, parts);
        widen_float8(dtype, (halfwords)bits, parts + 2);
        break;
    default:
        parts[0] = bits;
    }
}

INLINE vector narrow(enum dtype dtype, const vector *parts) {
    switch (dtype) {
    case DTYPE_FLOAT16:
        return narrow_float16(parts);
    case DTYPE_BFLOAT16:
        return round_bfloat16(parts[0]) | round_bfloat16(parts[1]) << 16;
    case DTYPE_FLOAT8_E4M3:
        return narrow_float8(parts, 3, 448);
    case DTYPE_FLOAT8_E5M2:
        return narrow_float8(parts, 2, 57344);
    case DTYPE_FLOAT32:
        return canonical_float32(parts[0]);
    case DTYPE_FLOAT64:
        return canonical_float64(parts[0]);
    default:
        return parts[0];
    }
}

/* Stores past the cache, to an aligned address. stream_fence() makes such stores visible. */
INLINE void stream_vector(void *address, vector value) {
#if VECTOR_BYTES == 64
    _mm512_stream_si512(address, (__m512i)value);
#elif VECTOR_BYTES == 32
    _mm256_stream_si256(address, (__m256i)value);
#elif defined(__x86_64__)
    _mm_stream_si128(address, (__m128i)value);
#else
    *(vector *)address = value; /* Arm cores notice runs of whole lines by themselves */
#endif
}

INLINE void stream_fence(void) {
#ifdef __x86_64__
    _mm_sfence();
#endif
}
