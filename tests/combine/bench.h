/* What the host and GPU halves of bench_combine share. */
#pragma once

#include "daemon/combine/combine.h"
#include "daemon/combine/merge.h"
#include "protocol/util.h"

#define MAX_RANKS 8
#define N_SMALL_COMBINES 1000
#define SMALL_BYTES 256

/* A sum, with room for its addresses. */
struct workload {
    struct combine combine;
    void *buffers[2 * MAX_RANKS];
};

/* Buffer i starts i strides into the memory, sources first. */
void workload_init(struct workload *workload, enum dtype dtype, unsigned n_sources,
                   unsigned n_targets, uint64_t bytes, char *memory, uint64_t stride);

/* N_SMALL_COMBINES sums of two and two. Valid until the next call. */
const struct combine *small_combines(char *memory);

/* Prints the times of 4 x 10,000 rows out of a million, and of one row as often. */
void bench_merges(char *memory, void (*copy_in)(void *to, const void *from, size_t size),
                  void (*run)(const void *merge));

/* Finite values in every float type. */
void fill_with_numbers(void *memory, size_t size);

/* The median in microseconds, over as many calls as fit into some tens of milliseconds. */
double time_calls(void (*function)(const void *), const void *argument);

void bench_gpu(void);
