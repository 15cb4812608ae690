/* Sorts the rows together with the addresses of their values. The sort is stable, so each run of
 * addresses is the list of sources for one combine. */
#include "daemon/combine/merge.h"

#include <string.h>

#include "daemon/combine/host.h"
#include "daemon/combine/row_bits.h"
#include "protocol/util.h"

/* The buckets' write positions still fit into the first-level cache. */
#define MAX_DIGIT_BITS 11

/* Sorted rows lie anywhere in the input, where no hardware prefetcher can guess them. */
#define PREFETCH_ROWS 8
#define PREFETCH_ROW_BYTES 512

struct entries {
    int64_t *rows;
    void **values;
};

static void sort_by_digit(struct entries from, struct entries to, size_t n, unsigned shift,
                          unsigned bits) {
    uint32_t positions[1 << MAX_DIGIT_BITS], mask = (1u << bits) - 1;
    memset(positions, 0, sizeof *positions << bits);
    for (size_t i = 0; i < n; i++)
        positions[from.rows[i] >> shift & mask]++;
    for (uint32_t digit = 0, start = 0; digit <= mask; digit++) {
        uint32_t count = positions[digit];
        positions[digit] = start;
        start += count;
    }
    for (size_t i = 0; i < n; i++) {
        uint32_t position = positions[from.rows[i] >> shift & mask]++;
        to.rows[position] = from.rows[i];
        to.values[position] = from.values[i];
    }
}

/* Returns whichever of the two holds the result. */
static struct entries sort_entries(struct entries entries, struct entries spare, size_t n,
                                   unsigned bits) {
    unsigned digit_bits = (unsigned)divide_up(bits, divide_up(bits, MAX_DIGIT_BITS));
    for (unsigned shift = 0; shift < bits; shift += digit_bits) {
        sort_by_digit(entries, spare, n, shift, digit_bits);
        struct entries sorted = spare;
        spare = entries;
        entries = sorted;
    }
    return entries;
}

static void prefetch_row(const char *values, size_t row_bytes) {
    for (size_t offset = 0; offset < MIN(row_bytes, PREFETCH_ROW_BYTES); offset += CACHE_LINE)
        __builtin_prefetch(values + offset);
}

/* The sorted rows may be in merged_rows, which is written no further than it has been read. */
static uint64_t sum_runs(const struct merge *merge, struct entries sorted, size_t row_bytes) {
    const struct instruction_set *instructions = instruction_set_at(0);
    uint64_t n_merged = 0;
    for (size_t first = 0, end; first < merge->n_rows; first = end) {
        for (end = first; end < merge->n_rows && sorted.rows[end] == sorted.rows[first]; end++)
            if (end + PREFETCH_ROWS < merge->n_rows)
                prefetch_row(sorted.values[end + PREFETCH_ROWS], row_bytes);

        void *target = (char *)merge->merged_values + n_merged * row_bytes;
        struct combine sum = {
            .dtype = merge->dtype,
            .op = OP_SUM,
            .divisor = 1,
            .n_sources = (uint32_t)(end - first),
            .n_targets = 1,
            .count = merge->width,
            .sources = sorted.values + first,
            .targets = &target,
        };
        host_combine(instructions, &sum, 0, row_bytes, false);
        merge->merged_rows[n_merged++] = sorted.rows[first];
    }
    return n_merged;
}

bool merge_on_host(const struct merge *merge, uint64_t *n_merged) {
    size_t n = merge->n_rows, row_bytes = merge->width * dtype_size(merge->dtype);
    AUTO_FREE int64_t *rows = malloc(n * sizeof *rows);
    AUTO_FREE void **values = malloc(2 * n * sizeof *values);
    if (!rows || !values)
        return false;

    memcpy(rows, merge->rows, n * sizeof *rows);
    for (size_t i = 0; i < n; i++)
        values[i] = (char *)merge->values + i * row_bytes;
    struct entries sorted =
        sort_entries((struct entries){rows, values},
                     (struct entries){merge->merged_rows, values + n}, n, row_bits(merge->height));
    *n_merged = sum_runs(merge, sorted, row_bytes);
    return true;
}
