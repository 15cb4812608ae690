/* Merging sparse rows: ascending unique rows, with repeats summed in their order in the input by
 * the rules of combine.h. Host and GPU give the same bits. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "protocol/types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The arrays are private, disjoint and aligned to 16 bytes; the outputs have room for n_rows. */
struct merge {
    enum dtype dtype;
    uint64_t height; /* the rows have been checked to lie below it */
    uint64_t width;
    uint64_t n_rows; /* 1 to INT32_MAX */
    const int64_t *rows;
    const void *values;
    int64_t *merged_rows;
    void *merged_values;
};

/* False if memory ran out. */
bool merge_on_host(const struct merge *merge, uint64_t *n_merged);

/* Runs on the stream and waits for it. Returns a cudaError_t; running out of memory is harmless. */
int merge_on_gpu(const struct merge *merge, void *stream, uint64_t *n_merged);

#ifdef __cplusplus
}
#endif
