/* The binary layout of DLPack 1's C exchange interface, as far as it is read here. A type offers it
 * as a capsule, and it answers in nanoseconds what __dlpack__() answers in microseconds. */
#pragma once

#include <stdint.h>

#define EXCHANGE_ATTRIBUTE "__dlpack_c_exchange_api__"
#define EXCHANGE_CAPSULE "dlpack_exchange_api"
#define EXCHANGE_MAJOR_VERSION 1

enum exchange_device {
    EXCHANGE_CPU = 1,
    EXCHANGE_CUDA = 2,
    EXCHANGE_CUDA_PINNED = 3,
    EXCHANGE_CUDA_MANAGED = 13
};

enum exchange_kind {
    EXCHANGE_SIGNED = 0,
    EXCHANGE_UNSIGNED = 1,
    EXCHANGE_FLOAT = 2,
    EXCHANGE_BFLOAT = 4,
    EXCHANGE_E4M3FN = 10,
    EXCHANGE_E5M2 = 12
};

struct exchange_tensor {
    char *base;
    int32_t device, ordinal;
    int32_t n_axes;
    uint8_t kind, bits;
    uint16_t lanes;
    const int64_t *shape, *strides; /* in elements; no strides means contiguous */
    uint64_t offset;
};

/* The functions return 0, or raise. */
struct exchange {
    uint32_t major, minor;
    const struct exchange *older;
    void *unused[3];
    int (*describe)(void *array, struct exchange_tensor *tensor); /* may be NULL */
    int (*current_stream)(int32_t device, int32_t ordinal, void **stream);
};
