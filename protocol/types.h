/* Data types and operators, listed once. Everything else about them is generated from the lists. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* X(NAME, name, bytes, is_float) */
#define DTYPE_LIST(X)                    \
    X(INT8, int8, 1, false)              \
    X(UINT8, uint8, 1, false)            \
    X(INT32, int32, 4, false)            \
    X(UINT32, uint32, 4, false)          \
    X(INT64, int64, 8, false)            \
    X(UINT64, uint64, 8, false)          \
    X(FLOAT16, float16, 2, true)         \
    X(BFLOAT16, bfloat16, 2, true)       \
    X(FLOAT32, float32, 4, true)         \
    X(FLOAT64, float64, 8, true)         \
    X(FLOAT8_E4M3, float8_e4m3, 1, true) \
    X(FLOAT8_E5M2, float8_e5m2, 1, true)

/* X(NAME, name) */
#define OP_LIST(X) X(SUM, sum) X(PROD, prod) X(MIN, min) X(MAX, max) X(AVG, avg)

enum dtype {
#define X(NAME, ...) DTYPE_##NAME,
    DTYPE_LIST(X)
#undef X
    N_DTYPES
};

enum op {
#define X(NAME, ...) OP_##NAME,
    OP_LIST(X)
#undef X
    N_OPS
};

/* Both end with NULL. */
extern const char *const dtype_names[N_DTYPES + 1];
extern const char *const op_names[N_OPS + 1];

static inline size_t dtype_size(enum dtype dtype) {
#define X(NAME, name, bytes, is_float) bytes,
    static const unsigned char sizes[] = {DTYPE_LIST(X)};
#undef X
    return sizes[dtype];
}

static inline bool dtype_is_float(enum dtype dtype) {
#define X(NAME, name, bytes, is_float) is_float,
    static const bool floats[] = {DTYPE_LIST(X)};
#undef X
    return floats[dtype];
}
