#include "tests/combine/reference.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const struct format {
    int mantissa_bits;
    int bias;
    uint64_t largest; /* the bits of the largest finite value */
    bool has_infinity;
    bool saturates;
} formats[N_DTYPES] = {
    [DTYPE_FLOAT8_E4M3] = {3, 7, 0x7e, false, true},
    [DTYPE_FLOAT8_E5M2] = {2, 15, 0x7b, true, true},
    [DTYPE_FLOAT16] = {10, 15, 0x7bff, true, false},
    [DTYPE_BFLOAT16] = {7, 127, 0x7f7f, true, false},
    [DTYPE_FLOAT32] = {23, 127, 0x7f7fffff, true, false},
    [DTYPE_FLOAT64] = {52, 1023, 0x7fefffffffffffff, true, false},
};

static uint64_t sign_bit(enum dtype dtype) {
    return UINT64_C(1) << (8 * dtype_size(dtype) - 1);
}

double reference_decode(enum dtype dtype, uint64_t bits) {
    const struct format *format = &formats[dtype];
    uint64_t magnitude = bits & (sign_bit(dtype) - 1), one = UINT64_C(1) << format->mantissa_bits;
    int exponent = (int)(magnitude / one), unit = 1 - format->bias - format->mantissa_bits;
    double value;
    if (magnitude > format->largest)
        value = format->has_infinity && magnitude == format->largest + 1 ? INFINITY : NAN;
    else if (exponent == 0)
        value = ldexp((double)magnitude, unit);
    else
        value = ldexp((double)(one + magnitude % one), unit + exponent - 1);
    return bits & sign_bit(dtype) ? -value : value;
}

uint64_t reference_encode(enum dtype dtype, double value) {
    const struct format *format = &formats[dtype];
    if (isnan(value))
        return sign_bit(dtype) - 1;
    uint64_t bits = format->largest + !format->saturates;
    if (isfinite(value)) {
        int lowest = 1 - format->bias;
        int exponent = value == 0 || ilogb(value) < lowest ? lowest : ilogb(value);
        uint64_t units = (uint64_t)rint(ldexp(fabs(value), format->mantissa_bits - exponent));
        uint64_t rounded = ((uint64_t)(exponent - lowest) << format->mantissa_bits) + units;
        if (rounded < bits)
            bits = rounded;
    }
    return signbit(value) ? bits | sign_bit(dtype) : bits;
}

static uint64_t source_bits(const struct combine *combine, uint32_t source, uint64_t index) {
    size_t size = dtype_size(combine->dtype);
    uint64_t bits = 0;
    memcpy(&bits, (char *)combine->sources[source] + index * size, size);
    return bits;
}

/* A double is so much wider than a float that rounding an operation twice changes nothing. */
static double accumulated(enum dtype dtype, double value) {
    return dtype == DTYPE_FLOAT64 ? value : (float)value;
}

static uint64_t fold_floats(const struct combine *combine, uint64_t index) {
    enum dtype dtype = combine->dtype;
    double total = 0;
    for (uint32_t i = 0; i < combine->n_sources; i++) {
        double value = reference_decode(dtype, source_bits(combine, i, index));
        if (combine->scales) {
            union scale scale = combine->scales[i];
            value *= dtype == DTYPE_FLOAT64 ? scale.float64 : scale.float32;
            value = accumulated(dtype, value);
        }
        if (i > 0 && combine->op == OP_SUM)
            total = accumulated(dtype, total + value);
        else if (i > 0 && combine->op == OP_PROD)
            total = accumulated(dtype, total * value);
        else if (i == 0 || isnan(total) || (combine->op == OP_MIN ? value < total : value > total))
            total = value;
    }
    return reference_encode(dtype, accumulated(dtype, total / combine->divisor));
}

static __int128 wrapped(enum dtype dtype, uint64_t bits) {
    bool is_signed = dtype == DTYPE_INT8 || dtype == DTYPE_INT32 || dtype == DTYPE_INT64;
    __int128 range = (__int128)sign_bit(dtype) * 2, value = bits & (range - 1);
    return is_signed && value >= range / 2 ? value - range : value;
}

static uint64_t fold_integers(const struct combine *combine, uint64_t index) {
    enum dtype dtype = combine->dtype;
    __int128 total = 0;
    for (uint32_t i = 0; i < combine->n_sources; i++) {
        uint64_t scale = combine->scales ? combine->scales[i].integer : 1;
        __int128 value = wrapped(dtype, source_bits(combine, i, index) * scale);
        if (i > 0 && combine->op == OP_SUM)
            total = wrapped(dtype, (uint64_t)total + (uint64_t)value);
        else if (i > 0 && combine->op == OP_PROD)
            total = wrapped(dtype, (uint64_t)total * (uint64_t)value);
        else if (i == 0 || (combine->op == OP_MIN ? value < total : value > total))
            total = value;
    }
    return (uint64_t)(total / combine->divisor);
}

void reference_combine(const struct combine *combine) {
    size_t size = dtype_size(combine->dtype);
    bool copies = combine->n_sources == 1 && !combine->scales && combine->divisor == 1;
    for (uint64_t index = 0; index < combine->count; index++) {
        uint64_t bits = copies                           ? source_bits(combine, 0, index)
                        : dtype_is_float(combine->dtype) ? fold_floats(combine, index)
                                                         : fold_integers(combine, index);
        for (uint32_t i = 0; i < combine->n_targets; i++)
            memcpy((char *)combine->targets[i] + index * size, &bits, size);
    }
}

static int compare_positions(const void *left, const void *right, void *rows) {
    size_t a = *(const size_t *)left, b = *(const size_t *)right;
    int64_t row_a = ((const int64_t *)rows)[a], row_b = ((const int64_t *)rows)[b];
    return row_a != row_b ? (row_a > row_b) - (row_a < row_b) : (a > b) - (a < b);
}

uint64_t reference_merge(const struct merge *merge) {
    size_t n = merge->n_rows, row_bytes = merge->width * dtype_size(merge->dtype);
    size_t *order = malloc(n * sizeof *order);
    void **sources = malloc(n * sizeof *sources);
    for (size_t i = 0; i < n; i++)
        order[i] = i;
    qsort_r(order, n, sizeof *order, compare_positions, (void *)merge->rows);

    uint64_t n_merged = 0;
    uint32_t n_sources = 0;
    for (size_t i = 0; i < n; i++) {
        sources[n_sources++] = (char *)merge->values + order[i] * row_bytes;
        if (i + 1 < n && merge->rows[order[i + 1]] == merge->rows[order[i]])
            continue;
        void *target = (char *)merge->merged_values + n_merged * row_bytes;
        reference_combine(&(struct combine){merge->dtype, OP_SUM, 1, n_sources, 1, merge->width,
                                            sources, &target});
        merge->merged_rows[n_merged++] = merge->rows[order[i]];
        n_sources = 0;
    }
    free(sources);
    free(order);
    return n_merged;
}
