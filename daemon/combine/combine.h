/* The one computing primitive: fold N sources into M targets in a single pass.
 *
 * Host code and GPU kernels give the same bits. For each element:
 *   1. each source is widened (8- and 16-bit floats to float32) and multiplied by its scale;
 *   2. the sources are folded in order, with no fused multiply-add; integers wrap in their own
 *      width; min and max keep the earlier of equal values and pass over NaN, as NCCL's do;
 *   3. the result is divided by the divisor, integers toward zero;
 *   4. it is rounded once to nearest even. 8-bit floats saturate, and NaN has every bit set but the
 *      sign.
 * One source with neither scale nor divisor is a copy, which keeps every bit. */
#pragma once

#include <stdint.h>

#include "protocol/types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The member that the data type is accumulated in. */
union scale {
    uint64_t integer;
    float float32; /* also for the narrower floats */
    double float64;
};

/* Pointers may have any alignment. A target may be exactly one of the sources; nothing else
 * overlaps a target, also among combines that are started together. */
struct combine {
    enum dtype dtype;
    enum op op; /* never OP_AVG, which is a sum with a divisor */
    uint32_t divisor;
    uint32_t n_sources;
    uint32_t n_targets;
    uint64_t count;
    void *const *sources;
    void *const *targets;
    const union scale *scales; /* one per source, or NULL; only with OP_SUM */
};

/* The value of the element at this address, as a scale. */
union scale scale_from_element(enum dtype dtype, const void *element);

#ifdef __cplusplus
}
#endif
