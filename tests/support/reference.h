/* Test data, and the arithmetic that colld promises, one element at a time. It shares no code with
 * the product. Pointers may have any alignment. */
#pragma once

#include <collclient.h>

enum {
    N_TYPES = COLL_FLOAT8_E5M2 + 1,
    N_OPERATORS = COLL_AVG + 1
};

/* Integers are any bits in all three. */
enum data {
    DATA_ORDINARY, /* magnitudes near 1, whose sums round and so depend on their order */
    DATA_ANY_BITS, /* NaN, infinities and subnormal numbers too */
    DATA_EXACT     /* up to 8 terms give the same result in any order and any precision */
};

const char *type_name(coll_dtype dtype);
const char *operator_name(coll_op op);
size_t type_size(coll_dtype dtype);
bool type_is_float(coll_dtype dtype);

uint64_t element_bits(coll_dtype dtype, const void *element);
double element_value(coll_dtype dtype, const void *element);
void element_set(coll_dtype dtype, void *element, double value);

void reference_fill(void *elements, size_t count, coll_dtype dtype, coll_op op, enum data data,
                    uint64_t seed);

/* A scale that the type holds exactly, and that keeps exact data exact. */
double reference_scale(coll_dtype dtype, enum data data, uint64_t seed);

/* Folds the sources in order. scales has one entry per source, or is NULL. */
void reference_fold(void *result, const uint8_t *const *sources, const double *scales,
                    size_t n_sources, size_t count, coll_dtype dtype, coll_op op);
