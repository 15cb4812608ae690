/* What the launcher and the combine kernels agree on.
 *
 * A launch runs the jobs of one table, a thread block for each tile. A table is an array of words:
 * the jobs, then each job's sources, targets and scales. */
#pragma once

#include "daemon/combine/combine.h"

#ifdef __cplusplus
extern "C" {
#endif

#define BLOCK_THREADS 256
#define ACCESS_BYTES 16

/* A thread has four accesses in flight: to each of two sources when it folds, or to the only one.
 */
#define FOLD_TILE_BYTES (2 * BLOCK_THREADS * ACCESS_BYTES)
#define COPY_TILE_BYTES (4 * BLOCK_THREADS * ACCESS_BYTES)

/* There is a kernel for each data type, and one for copies. */
#define KERNEL_COPY N_DTYPES
#define N_KERNELS (N_DTYPES + 1)

/* The addresses lie `begin` bytes before the data, which aligns the tiles in the first target. */
struct job {
    uint64_t end;
    uint32_t first_tile;
    uint32_t first_word;
    uint32_t divisor;
    uint32_t n_sources;
    uint32_t n_targets;
    uint8_t begin;
    uint8_t op;
    bool scaled;
    bool aligned; /* every address is a multiple of ACCESS_BYTES */
};
#define JOB_WORDS (sizeof(struct job) / sizeof(uint64_t))

/* Travels in the launch itself, which takes longer the larger this is. It holds a combine of 60
 * ranks, or an all-gather of 8. */
#define SMALL_TABLE_WORDS 128
struct small_table {
    uint64_t words[SMALL_TABLE_WORDS];
};

/* For cudaLaunchKernel(), with the table and a uint32_t number of jobs as arguments. */
struct kernel {
    const void *with_small_table;
    const void *with_table_address;
};
struct kernel kernel_at(unsigned index);

/* Loads the kernels of merge_on_gpu() and waits for the stream. Returns a cudaError_t. */
int merge_prepare_gpu(void *stream);

#ifdef __cplusplus
}
#endif
