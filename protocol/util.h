/* Small helpers that every part uses. */
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h>

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define CLEANUP(function) __attribute__((cleanup(function)))
#define PRINTF(format_index, first_index) __attribute__((format(printf, format_index, first_index)))

#define KiB (UINT64_C(1) << 10)
#define MiB (UINT64_C(1) << 20)

static inline void free_pointer(void *pointer) {
    free(*(void **)pointer);
}
#define AUTO_FREE CLEANUP(free_pointer)

/* Hands over what a cleanup variable holds. */
#define TAKE(pointer)                           \
    __extension__({                             \
        __typeof__(pointer) taken_ = (pointer); \
        (pointer) = NULL;                       \
        taken_;                                 \
    })

static inline uint64_t divide_up(uint64_t value, uint64_t divisor) {
    return value / divisor + (value % divisor != 0);
}

static inline uint64_t align_up(uint64_t value, uint64_t alignment) {
    return divide_up(value, alignment) * alignment;
}
