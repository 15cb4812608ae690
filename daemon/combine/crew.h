/* Threads that run tiles, and the lock-free hand-over to them. One thread calls these functions. */
#pragma once

#include <stdatomic.h>

#include "daemon/combine/tiling.h"

#define CREW_MAX_THREADS 64

struct crew;

/* The tiles from first_tile up to end_tile. */
struct shift {
    struct tiling tiling;
    uint64_t first_tile;
    uint64_t end_tile;
    unsigned n_threads;          /* how many get a share */
    unsigned slot;               /* set by crew_post() */
    _Atomic uint64_t unfinished; /* tiles; at zero no thread touches the shift any more */
};

struct crew *crew_new(unsigned n_threads); /* NULL, with errno, on failure */
void crew_free(struct crew *crew);         /* accepts NULL */

/* False if the crew has its hands full, and the shift is still the caller's. */
bool crew_post(struct crew *crew, struct shift *shift);

/* Runs one tile of a posted shift. False if all have been claimed. */
bool crew_help(struct crew *crew, struct shift *shift);

/* Forgets a posted shift that has finished. */
void crew_retire(struct crew *crew, struct shift *shift);
