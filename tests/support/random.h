/* Seeded random numbers (SplitMix64), so that every process can work out what the others drew. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

static inline uint64_t random_next(uint64_t *state) {
    uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

static inline uint64_t random_below(uint64_t *state, uint64_t bound) {
    return random_next(state) % bound;
}

static inline bool one_in(uint64_t *state, uint64_t n) {
    return random_below(state, n) == 0;
}

/* From 1 to limit, with every order of magnitude about as likely as any other. */
static inline uint64_t random_size(uint64_t *state, uint64_t limit) {
    int n_bits = 64 - __builtin_clzll(limit);
    uint64_t top = limit >> random_below(state, n_bits);
    return top - random_below(state, (top + 1) / 2);
}

/* An unrelated seed for each key. */
static inline uint64_t derive_seed(uint64_t seed, uint64_t key) {
    uint64_t state = random_next(&seed) ^ key;
    return random_next(&state);
}

static inline uint64_t hash_bytes(uint64_t seed, const void *bytes, uint64_t size) {
    for (uint64_t i = 0; i < size; i++)
        seed = derive_seed(seed, ((const uint8_t *)bytes)[i]);
    return seed;
}
