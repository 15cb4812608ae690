#include "daemon/combine/tiling.h"

#include "daemon/combine/arithmetic.h"

/* Tiles meet at multiples of this in the first target, so that threads share no cache line and
 * every kernel has whole steps. */
#define GRAIN 256

/* However short a buffer is, finding and fetching it costs about as much as this many bytes. */
#define BUFFER_OVERHEAD 128

static uint64_t n_buffers(const struct combine *combine) {
    return (uint64_t)combine->n_sources + combine->n_targets;
}

uint64_t combine_traffic(const struct combine *combine) {
    if (combine->count == 0 || combine->n_targets == 0)
        return 0;
    return (combine_bytes(combine) + BUFFER_OVERHEAD) * n_buffers(combine);
}

/* Where the combine stands after some of its traffic. */
static uint64_t offset_after(const struct combine *combine, uint64_t traffic) {
    uint64_t grains = traffic / n_buffers(combine) / GRAIN;
    if (grains == 0)
        return 0;
    return MIN(grains * GRAIN - combine_skew(combine, GRAIN), combine_bytes(combine));
}

static size_t first_ending_after(const struct tiling *tiling, uint64_t traffic) {
    size_t low = 0, high = tiling->n - 1;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (tiling->ends[middle] > traffic)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

void tiling_run(const struct tiling *tiling, uint64_t first_tile, uint64_t n_tiles) {
    uint64_t from = first_tile * TILE_TRAFFIC, to = from + n_tiles * TILE_TRAFFIC;
    size_t i = first_ending_after(tiling, from);
    for (uint64_t start = i ? tiling->ends[i - 1] : 0; i < tiling->n && start < to; i++) {
        const struct combine *combine = &tiling->combines[i];
        uint64_t begin = from > start ? offset_after(combine, from - start) : 0;
        uint64_t end =
            to < tiling->ends[i] ? offset_after(combine, to - start) : combine_bytes(combine);
        host_combine(tiling->instructions, combine, begin, end, tiling->streaming);
        start = tiling->ends[i];
    }
}
