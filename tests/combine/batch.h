/* Seeded combines whose buffers lie in one arena, with guard bytes between them. Two arenas that
 * are equal after a run have the same results and nothing else changed. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "daemon/combine/combine.h"
#include "protocol/util.h"

enum layout {
    ALIGNED,
    SAME_SKEW,       /* all equally far from a round address */
    ELEMENT_ALIGNED, /* but otherwise different */
    ANY_BYTE,
    N_LAYOUTS
};

struct shape {
    enum dtype dtype;
    enum op op;
    uint32_t n_sources;
    uint32_t n_targets;
    uint64_t count;
    uint32_t divisor; /* 0 for none */
    enum layout layout;
    bool scaled;
    bool in_place;
};

struct batch {
    unsigned char *arena;
    size_t size;
    size_t n;
    struct combine *combines;
};

void random_seed(uint64_t seed);
uint64_t random_below(uint64_t bound);

/* Ordinary values, and one in `rarity` special or of random bits. */
void random_elements(enum dtype dtype, void *elements, size_t count, uint64_t rarity);

struct shape random_shape(uint64_t max_count);

struct batch *batch_new(const struct shape *shapes, size_t n);
struct batch *batch_copy(const struct batch *batch);
void batch_free(struct batch *batch);

/* Moves every source and target from one arena to the same place in another. */
void batch_rebase(struct batch *batch, const void *from, void *to);

void print_combine(const struct combine *combine);

/* Fails the test with the first difference and the combine that it belongs to. */
void assert_batches_equal(const struct batch *actual, const struct batch *expected);
