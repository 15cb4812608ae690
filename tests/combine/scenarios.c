#include "tests/combine/scenarios.h"

#include <inttypes.h>
#include <string.h>

int seed_test(void **state) {
    random_seed(1);
    return 0;
}

void check_shapes(const struct shape *shapes, size_t n) {
    struct batch *batch = batch_new(shapes, n);
    check_batch(batch);
    batch_free(batch);
}

static void check_shape(struct shape shape) {
    check_shapes(&shape, 1);
}

/* More than a tile of any back end, and no multiple of anything. */
static uint64_t several_tiles(enum dtype dtype) {
    return 17 * KiB / dtype_size(dtype) + 3;
}

void every_type_and_operator_in_any_layout(void **state) {
    for (enum dtype dtype = 0; dtype < N_DTYPES; dtype++)
        for (enum op op = 0; op < OP_AVG; op++)
            for (enum layout layout = 0; layout < N_LAYOUTS; layout++)
                check_shape((struct shape){dtype, op, 2 + random_below(4), 3, several_tiles(dtype),
                                           .layout = layout,
                                           .in_place = (dtype + op + layout) % 2});
}

void scales_and_divisors(void **state) {
    for (enum dtype dtype = 0; dtype < N_DTYPES; dtype++)
        for (uint32_t n_sources = 1; n_sources <= 3; n_sources++)
            for (uint32_t divisor = 1; divisor <= 3; divisor++)
                for (int scaled = 0; scaled < 2; scaled++)
                    check_shape((struct shape){dtype, OP_SUM, n_sources, 1, 1001, divisor,
                                               random_below(N_LAYOUTS), scaled});
}

void divisors_beyond_the_range_of_the_type(void **state) {
    const uint32_t divisors[] = {127, 128, 200, 255, 256, 257, 4096, 1u << 31, 0xffffff00};
    for (enum dtype dtype = 0; dtype < N_DTYPES; dtype++)
        for (size_t i = 0; i < ARRAY_LENGTH(divisors); i++)
            check_shape((struct shape){dtype, OP_SUM, 1 + i % 2, 1, 1001, divisors[i]});
}

void every_pair_of_8_bit_values(void **state) {
    for (enum dtype dtype = 0; dtype < N_DTYPES; dtype++)
        for (enum op op = 0; dtype_size(dtype) == 1 && op < OP_AVG; op++) {
            struct batch *batch = batch_new(&(struct shape){dtype, op, 2, 1, 1 << 16}, 1);
            for (unsigned i = 0; i < 1 << 16; i++) {
                ((uint8_t *)batch->combines->sources[0])[i] = (uint8_t)i;
                ((uint8_t *)batch->combines->sources[1])[i] = (uint8_t)(i >> 8);
            }
            check_batch(batch);
            batch_free(batch);
        }
}

/* Halving meets every tie among the denormals, and multiplying every overflow. */
void every_16_bit_value(void **state) {
    for (enum dtype dtype = 0; dtype < N_DTYPES; dtype++) {
        if (dtype_size(dtype) != 2)
            continue;
        const struct shape shapes[] = {
            {dtype, OP_SUM, 1, 1, 1 << 16, .divisor = 2},
            {dtype, OP_SUM, 1, 1, 1 << 16, .scaled = true},
            {dtype, OP_SUM, 2, 1, 1 << 16},
            {dtype, OP_PROD, 2, 1, 1 << 16},
        };
        struct batch *batch = batch_new(shapes, ARRAY_LENGTH(shapes));
        for (size_t j = 0; j < batch->n; j++)
            for (unsigned i = 0; i < 1 << 16; i++)
                ((uint16_t *)batch->combines[j].sources[0])[i] = (uint16_t)i;
        check_batch(batch);
        batch_free(batch);
    }
}

void every_short_length(void **state) {
    struct shape shapes[300];
    for (enum dtype dtype = 0; dtype < N_DTYPES; dtype++) {
        size_t n = ARRAY_LENGTH(shapes) / dtype_size(dtype);
        for (size_t count = 0; count < n; count++)
            shapes[count] =
                (struct shape){dtype, OP_SUM, 2, 2, count, .layout = random_below(N_LAYOUTS)};
        check_shapes(shapes, n);
    }
}

void copies_keep_every_bit(void **state) {
    for (enum dtype dtype = 0; dtype < N_DTYPES; dtype++)
        for (enum layout layout = 0; layout < N_LAYOUTS; layout++)
            for (uint32_t n_targets = 1; n_targets <= 2; n_targets++)
                check_shape((struct shape){dtype, random_below(OP_AVG), 1, n_targets,
                                           2 * several_tiles(dtype), .layout = layout,
                                           .in_place = random_below(4) == 0});
}

void thousands_of_sources_and_targets(void **state) {
    const struct shape shapes[] = {
        {DTYPE_BFLOAT16, OP_SUM, 4096, 4096, 200, 4096, ANY_BYTE, .scaled = true},
        {DTYPE_INT8, OP_SUM, 200, 200, 777, 200, .in_place = true},
        {DTYPE_FLOAT64, OP_MAX, 4095, 1, 33},
        {DTYPE_INT32, OP_SUM, 1, 4096, 65, .layout = ELEMENT_ALIGNED},
    };
    check_shapes(shapes, ARRAY_LENGTH(shapes));
}

void thousands_of_small_combines(void **state) {
    static struct shape shapes[3000];
    for (size_t i = 0; i < ARRAY_LENGTH(shapes); i++)
        shapes[i] = random_shape(i % 100 ? 50 : 10000);
    check_shapes(shapes, ARRAY_LENGTH(shapes));
}

void long_combines(void **state) {
    for (enum layout layout = 0; layout < N_LAYOUTS; layout++)
        check_shape(
            (struct shape){DTYPE_FLOAT32, OP_SUM, 4, 4, 100003, 4, layout, .in_place = layout % 2});
}

uint64_t host_merge(const struct merge *merge) {
    uint64_t n_merged;
    assert_true(merge_on_host(merge, &n_merged));
    return n_merged;
}

static void assert_same_bytes(const struct merge *merge, const char *what, const void *actual,
                              const void *expected, size_t size) {
    const unsigned char *is = actual, *should = expected;
    for (size_t i = 0; i < size; i++)
        if (is[i] != should[i])
            fail_msg("merging %" PRIu64 " rows of %" PRIu64 " %s below %" PRIu64
                     ": byte %zu of the %s is %#x and should be %#x",
                     merge->n_rows, merge->width, dtype_names[merge->dtype], merge->height, i, what,
                     is[i], should[i]);
}

void assert_merges_agree(const struct merge *merge, merge_function *actual,
                         merge_function *expected) {
    size_t size = merge->n_rows * merge->width * dtype_size(merge->dtype);
    struct merge runs[2] = {*merge, *merge};
    uint64_t n_merged[2];
    for (int i = 0; i < 2; i++) {
        runs[i].merged_rows = calloc(merge->n_rows, sizeof(int64_t));
        runs[i].merged_values = calloc(size + 1, 1);
        n_merged[i] = (i == 0 ? actual : expected)(&runs[i]);
    }
    assert_int_equal(n_merged[0], n_merged[1]);
    assert_same_bytes(merge, "rows", runs[0].merged_rows, runs[1].merged_rows,
                      n_merged[0] * sizeof(int64_t));
    assert_same_bytes(merge, "values", runs[0].merged_values, runs[1].merged_values, size + 1);
    for (int i = 0; i < 2; i++) {
        free(runs[i].merged_rows);
        free(runs[i].merged_values);
    }
}

/* The rows are drawn from n_distinct, which include the highest. */
static void check_random_merge(enum dtype dtype, uint64_t height, uint64_t width, uint64_t n_rows,
                               uint64_t n_distinct) {
    AUTO_FREE int64_t *distinct = malloc(n_distinct * sizeof *distinct);
    AUTO_FREE int64_t *rows = malloc(n_rows * sizeof *rows);
    AUTO_FREE void *values = malloc(n_rows * width * dtype_size(dtype) + 1);
    for (uint64_t i = 0; i < n_distinct; i++)
        distinct[i] = (int64_t)(i ? random_below(height) : height - 1);
    for (uint64_t i = 0; i < n_rows; i++)
        rows[i] = distinct[random_below(n_distinct)];
    random_elements(dtype, values, n_rows * width, 4 * divide_up(n_rows, n_distinct));
    check_merge(&(struct merge){dtype, height, width, n_rows, rows, values});
}

void merges_of_every_type(void **state) {
    const uint64_t widths[] = {0, 1, 7, 48};
    for (enum dtype dtype = 0; dtype < N_DTYPES; dtype++)
        for (size_t i = 0; i < ARRAY_LENGTH(widths); i++)
            check_random_merge(dtype, 5000, widths[i], 600, 300);
}

void merges_of_every_height(void **state) {
    const uint64_t heights[] = {1, 2, 3, 2048, 2049, 1 << 23, (UINT64_C(1) << 32) + 1, INT64_MAX};
    for (size_t i = 0; i < ARRAY_LENGTH(heights); i++) {
        check_random_merge(DTYPE_FLOAT32, heights[i], 2, 1, 1);
        check_random_merge(DTYPE_FLOAT32, heights[i], 2, 9000, 3000);
    }
}

void merge_of_a_large_table(void **state) {
    check_random_merge(DTYPE_BFLOAT16, 1000000, 128, 40000, 200000);
}

void merge_of_one_row_repeated(void **state) {
    check_random_merge(DTYPE_FLOAT32, 1000000, 1, 20000, 1);
    check_random_merge(DTYPE_FLOAT16, 1000000, 16, 20000, 2);
}
