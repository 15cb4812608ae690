/* Cuts a list of combines into tiles of equal cost, whatever their number and sizes. Cost is
 * traffic: the bytes that are read and written. */
#pragma once

#include "daemon/combine/host.h"
#include "protocol/util.h"

/* A microsecond or two when the lines come from other cores: as long as a hand-over takes. */
#define TILE_TRAFFIC (16 * KiB)

struct tiling {
    const struct instruction_set *instructions;
    const struct combine *combines;
    size_t n;
    bool streaming;
    const uint64_t *ends; /* the running sum of combine_traffic() */
};

uint64_t combine_traffic(const struct combine *combine);

/* Different tiles may run at the same time. */
void tiling_run(const struct tiling *tiling, uint64_t first_tile, uint64_t n_tiles);
