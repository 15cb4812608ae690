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

/* FNV-1a, for names that must come out the same on every node. */
static inline uint64_t hash_data(uint64_t seed, const void *data, size_t size) {
    uint64_t hash = seed ^ UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

/* The bytes of the control character that UTF-8 text starts with, or 0. */
static inline size_t text_control_length(const char *text) {
    const unsigned char *c = (const unsigned char *)text;
    if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] <= 0x9f)
        return 2;
    return *c && (*c < ' ' || *c == 0x7f);
}

static inline void text_defuse(char *text) {
    for (; *text; text++)
        for (size_t n = text_control_length(text); n; n--)
            text[n - 1] = '?';
}

/* A bundle's operations outgrow the caches, and no CPU foresees the way through a list. Accepts
 * NULL. */
static inline void prefetch(const void *object, size_t size) {
    for (size_t at = 0; object && at < size; at += 64)
        __builtin_prefetch((const char *)object + at, 1);
}
