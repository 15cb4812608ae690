#include "protocol/spares.h"

#include <malloc.h>

#include "protocol/util.h"

#define GRAIN 16

#ifdef __SANITIZE_ADDRESS__
#define MOST_BYTES 0 /* a kept block would hide its use after being freed */
#else
#define MOST_BYTES (16 * MiB)
#endif

struct spare {
    struct spare *next;
};

void *spares_take(struct spares *spares, size_t size) {
    size_t grains = divide_up(size, GRAIN);
    struct spare *spare = grains < SPARE_SIZES ? spares->by_size[grains] : NULL;

    if (!spare)
        return malloc(grains * GRAIN);
    spares->by_size[grains] = spare->next;
    spares->bytes -= grains * GRAIN;
    prefetch(spare->next, size);
    return spare;
}

void spares_give(struct spares *spares, void *block) {
    size_t grains = malloc_usable_size(block) / GRAIN;
    struct spare *spare = block;

    if (!grains || grains >= SPARE_SIZES || spares->bytes + grains * GRAIN > MOST_BYTES) {
        free(block);
        return;
    }
    spare->next = spares->by_size[grains];
    spares->by_size[grains] = spare;
    spares->bytes += grains * GRAIN;
}

void spares_clear(struct spares *spares) {
    for (size_t grains = 1; spares->bytes; grains++)
        while (spares->by_size[grains])
            free(spares_take(spares, grains * GRAIN));
}
