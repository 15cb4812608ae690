/* What each rank sends, and so what each must receive.
 *
 * A rank's pattern is an endless sequence of small whole numbers, chosen so that reducing them is
 * exact in the data type in any order. It repeats with a prime period: filling and checking run at
 * the speed of memory, and data that is out of place by a power of two still shows. */
#pragma once

#include <collclient.h>

#define PATTERN_REDUCED (-1) /* as a source: the reduction over all ranks */
#define PATTERN_POISON 0xff  /* a byte that makes up no element of any pattern */

struct pattern;

/* With scaled, the reduction multiplies each rank's input by pattern_scale(). */
struct pattern *pattern_new(coll_dtype dtype, coll_op op, bool scaled, int ranks);
void pattern_free(struct pattern *pattern);

int pattern_scale(int rank);
uint64_t pattern_hash(int rank, uint64_t index);

/* Writes one element. */
void pattern_encode(coll_dtype dtype, double value, void *element);

/* Both start at element `from` of the source's sequence. */
void pattern_fill(const struct pattern *pattern, int source, size_t from, void *data, size_t count);
size_t pattern_count_wrong(const struct pattern *pattern, int source, size_t from, const void *data,
                           size_t count);

/* The same for the sum over some of the ranks. */
size_t pattern_count_wrong_sum(const struct pattern *pattern, const int *sources, size_t n_sources,
                               size_t from, const void *data, size_t count);
