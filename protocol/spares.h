/* Small blocks that are kept for the next operation, which then allocates nothing. malloc() keeps
 * only a few of each size at hand, and a bundle needs thousands. Not thread-safe. */
#pragma once

#include <stddef.h>

#define SPARE_SIZES 256

struct spares {
    struct spare *by_size[SPARE_SIZES];
    size_t bytes;
};

/* Like malloc() and free(), and their blocks may also go to and come from those. */
void *spares_take(struct spares *spares, size_t size);
void spares_give(struct spares *spares, void *block);

void spares_clear(struct spares *spares);
