#include "tests/support/reference.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "tests/support/random.h"

static const struct type {
    const char *name;
    size_t size;
    bool is_signed;
    int fraction_bits; /* 0 for an integer */
    uint64_t largest;  /* the bits of the largest finite number */
} types[N_TYPES] = {
    [COLL_INT8] = {"int8", 1, true},
    [COLL_UINT8] = {"uint8", 1, false},
    [COLL_INT32] = {"int32", 4, true},
    [COLL_UINT32] = {"uint32", 4, false},
    [COLL_INT64] = {"int64", 8, true},
    [COLL_UINT64] = {"uint64", 8, false},
    [COLL_FLOAT16] = {"float16", 2, true, 10, 0x7bff},
    [COLL_BFLOAT16] = {"bfloat16", 2, true, 7, 0x7f7f},
    [COLL_FLOAT32] = {"float32", 4, true, 23, 0x7f7fffff},
    [COLL_FLOAT64] = {"float64", 8, true, 52, 0x7fefffffffffffff},
    [COLL_FLOAT8_E4M3] = {"float8_e4m3", 1, true, 3, 0x7e},
    [COLL_FLOAT8_E5M2] = {"float8_e5m2", 1, true, 2, 0x7b},
};

const char *type_name(coll_dtype dtype) {
    return types[dtype].name;
}

const char *operator_name(coll_op op) {
    static const char *const names[N_OPERATORS] = {"sum", "prod", "min", "max", "avg"};
    return names[op];
}

size_t type_size(coll_dtype dtype) {
    return types[dtype].size;
}

bool type_is_float(coll_dtype dtype) {
    return types[dtype].fraction_bits > 0;
}

static uint64_t sign_bit(const struct type *type) {
    return UINT64_C(1) << (8 * type->size - 1);
}

static int exponent_bias(const struct type *type) {
    return (int)(sign_bit(type) >> type->fraction_bits) / 2 - 1;
}

static uint64_t load(const struct type *type, const uint8_t *element) {
    uint64_t bits = 0;
    for (size_t i = 0; i < type->size; i++)
        bits |= (uint64_t)element[i] << 8 * i;
    return bits;
}

static void store(const struct type *type, uint8_t *element, uint64_t bits) {
    for (size_t i = 0; i < type->size; i++)
        element[i] = (uint8_t)(bits >> 8 * i);
}

/* Cuts the bits down to the type's width and extends them again. */
static uint64_t wrap(const struct type *type, uint64_t bits) {
    uint64_t sign = sign_bit(type);
    bits &= sign | (sign - 1);
    return type->is_signed ? (bits ^ sign) - sign : bits;
}

static double decode(const struct type *type, uint64_t bits) {
    uint64_t magnitude = bits & (sign_bit(type) - 1), one = UINT64_C(1) << type->fraction_bits;
    int exponent = (int)(magnitude >> type->fraction_bits);
    int shift = exponent_bias(type) + type->fraction_bits;
    double value;
    if (magnitude > type->largest)
        value = magnitude % one == 0 ? INFINITY : NAN;
    else if (exponent == 0)
        value = ldexp((double)magnitude, 1 - shift);
    else
        value = ldexp((double)(one + magnitude % one), exponent - shift);
    return bits & sign_bit(type) ? -value : value;
}

static uint64_t encode(const struct type *type, double value) {
    if (isnan(value))
        return sign_bit(type) - 1;
    uint64_t overflow = type->size == 1 ? type->largest : type->largest + 1;
    uint64_t magnitude = overflow;
    if (isfinite(value)) {
        int lowest = 1 - exponent_bias(type);
        int exponent = value == 0 || ilogb(value) < lowest ? lowest : ilogb(value);
        /* The leading one, and a carry out of the fraction, add to the exponent field. */
        double steps = rint(ldexp(fabs(value), type->fraction_bits - exponent));
        magnitude = ((uint64_t)(exponent - lowest) << type->fraction_bits) + (uint64_t)steps;
    }
    return (signbit(value) ? sign_bit(type) : 0) | (magnitude < overflow ? magnitude : overflow);
}

uint64_t element_bits(coll_dtype dtype, const void *element) {
    return load(&types[dtype], element);
}

double element_value(coll_dtype dtype, const void *element) {
    const struct type *type = &types[dtype];
    uint64_t bits = load(type, element);
    if (type_is_float(dtype))
        return decode(type, bits);
    return type->is_signed ? (double)(int64_t)wrap(type, bits) : (double)bits;
}

void element_set(coll_dtype dtype, void *element, double value) {
    const struct type *type = &types[dtype];
    store(type, element, type_is_float(dtype) ? encode(type, value) : (uint64_t)(int64_t)value);
}

static uint64_t ordinary_float(const struct type *type, uint64_t *random) {
    uint64_t exponent = exponent_bias(type) - 3 + random_below(random, 6);
    uint64_t kept = sign_bit(type) | ((UINT64_C(1) << type->fraction_bits) - 1);
    return (random_next(random) & kept) | exponent << type->fraction_bits;
}

/* Never zero, whose sign could depend on the order. */
static double exact_float(const struct type *type, coll_op op, uint64_t *random) {
    double sign = one_in(random, 2) ? -1 : 1;
    if (op == COLL_PROD)
        return ldexp(sign, (int)random_below(random, 3) - 1);
    bool adds = op == COLL_SUM || op == COLL_AVG;
    return adds && type->size == 1 ? sign : sign * (double)(1 + random_below(random, 7));
}

static void fill_bytes(uint8_t *bytes, size_t size, uint64_t *random) {
    for (; size >= 8; bytes += 8, size -= 8)
        memcpy(bytes, &(uint64_t){random_next(random)}, 8);
    for (; size > 0; size--)
        *bytes++ = (uint8_t)random_next(random);
}

void reference_fill(void *elements, size_t count, coll_dtype dtype, coll_op op, enum data data,
                    uint64_t seed) {
    const struct type *type = &types[dtype];
    if (!type_is_float(dtype) || data == DATA_ANY_BITS) {
        fill_bytes(elements, count * type->size, &seed);
        return;
    }
    for (size_t i = 0; i < count; i++)
        store(type, (uint8_t *)elements + i * type->size,
              data == DATA_EXACT ? encode(type, exact_float(type, op, &seed))
                                 : ordinary_float(type, &seed));
}

double reference_scale(coll_dtype dtype, enum data data, uint64_t seed) {
    const struct type *type = &types[dtype];
    double sign = type->is_signed && one_in(&seed, 2) ? -1 : 1;
    if (!type_is_float(dtype))
        return sign * (double)random_below(&seed, 100);
    if (data == DATA_EXACT)
        return type->size == 1 ? sign : 2 * sign;
    return decode(type, ordinary_float(type, &seed));
}

static bool is_less(const struct type *type, uint64_t a, uint64_t b) {
    return type->is_signed ? (int64_t)a < (int64_t)b : a < b;
}

static uint64_t fold_integers(const struct type *type, coll_op op, const uint8_t *const *sources,
                              const double *scales, size_t n_sources, size_t offset) {
    uint64_t total = 0;
    for (size_t i = 0; i < n_sources; i++) {
        uint64_t scale = scales ? (uint64_t)(int64_t)scales[i] : 1;
        uint64_t term = wrap(type, load(type, sources[i] + offset) * scale);
        if (i == 0)
            total = term;
        else if (op == COLL_MIN || op == COLL_MAX)
            total = is_less(type, term, total) == (op == COLL_MIN) ? term : total;
        else
            total = wrap(type, op == COLL_PROD ? total * term : total + term);
    }
    if (op != COLL_AVG)
        return total;
    return type->is_signed ? (uint64_t)((int64_t)total / (int64_t)n_sources) : total / n_sources;
}

/* A double has over twice the digits of a float, so rounding twice equals float arithmetic. */
static double accumulate(const struct type *type, double value) {
    return type->size == 8 ? value : (float)value;
}

static uint64_t fold_floats(const struct type *type, coll_op op, const uint8_t *const *sources,
                            const double *scales, size_t n_sources, size_t offset) {
    double total = 0;
    for (size_t i = 0; i < n_sources; i++) {
        double term = decode(type, load(type, sources[i] + offset));
        if (scales)
            term = accumulate(type, term * scales[i]);
        if (i == 0)
            total = term;
        else if (op == COLL_MIN)
            total = isnan(total) || term < total ? term : total;
        else if (op == COLL_MAX)
            total = isnan(total) || term > total ? term : total;
        else
            total = accumulate(type, op == COLL_PROD ? total * term : total + term);
    }
    return encode(type, op == COLL_AVG ? accumulate(type, total / (double)n_sources) : total);
}

void reference_fold(void *result, const uint8_t *const *sources, const double *scales,
                    size_t n_sources, size_t count, coll_dtype dtype, coll_op op) {
    const struct type *type = &types[dtype];
    assert(n_sources > 0);
    if (n_sources == 1 && !scales) {
        memcpy(result, sources[0], count * type->size);
        return;
    }
    for (size_t offset = 0; offset < count * type->size; offset += type->size)
        store(type, (uint8_t *)result + offset,
              type_is_float(dtype) ? fold_floats(type, op, sources, scales, n_sources, offset)
                                   : fold_integers(type, op, sources, scales, n_sources, offset));
}
