/* Combining host memory on the calling thread. */
#pragma once

#include "daemon/combine/combine.h"

#define CACHE_LINE 64

/* Runs the part of a combine between two byte offsets. Streaming is for work that no cache holds.
 */
typedef void host_kernel(const struct combine *combine, uint64_t begin, uint64_t end,
                         bool streaming);

struct instruction_set {
    const char *name;
    host_kernel *kernels[N_DTYPES][OP_AVG];
};

extern const struct instruction_set instructions_avx512, instructions_avx2, instructions_baseline;

/* Those that this CPU has, the best at rank 0; NULL after the last. */
const struct instruction_set *instruction_set_at(unsigned rank);

/* As a host_kernel, for any combine. The offsets must not split an element, except in a copy. */
void host_combine(const struct instruction_set *instructions, const struct combine *combine,
                  uint64_t begin, uint64_t end, bool streaming);
