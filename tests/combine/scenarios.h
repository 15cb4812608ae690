/* What every way of combining and merging must get right. */
#pragma once

#include "daemon/combine/merge.h"
#include "tests/combine/batch.h"

/* Each suite defines these two, which run the input and compare the outcome. */
void check_batch(const struct batch *batch);
void check_merge(const struct merge *merge); /* its outputs are NULL */

void check_shapes(const struct shape *shapes, size_t n);

/* Returns the number of merged rows. */
typedef uint64_t merge_function(const struct merge *merge);
merge_function host_merge;

/* Fails the test unless both give the same outputs and write no values after them. */
void assert_merges_agree(const struct merge *merge, merge_function *actual,
                         merge_function *expected);

#define SCENARIO_LIST(X)                     \
    X(every_type_and_operator_in_any_layout) \
    X(scales_and_divisors)                   \
    X(divisors_beyond_the_range_of_the_type) \
    X(every_pair_of_8_bit_values)            \
    X(every_16_bit_value)                    \
    X(every_short_length)                    \
    X(copies_keep_every_bit)                 \
    X(thousands_of_sources_and_targets)      \
    X(thousands_of_small_combines)           \
    X(long_combines)                         \
    X(merges_of_every_type)                  \
    X(merges_of_every_height)                \
    X(merge_of_a_large_table)                \
    X(merge_of_one_row_repeated)

#define X(name) void name(void **state);
SCENARIO_LIST(X)
#undef X

/* Every test starts from the same seed, so that it fails alone as it does among others. */
int seed_test(void **state);
#define SEEDED_TEST(name) cmocka_unit_test_setup(name, seed_test),
