/* How much of a row number a sort has to look at. */
#pragma once

#include <stdint.h>

/* 1 to 64. */
static inline unsigned row_bits(uint64_t height) {
    return 64 - (unsigned)__builtin_clzll((height - 1) | 1);
}
