#include "daemon/reserve.h"

#include "daemon/log.h"
#include "protocol/util.h"

/* Given up a piece at a time, so that clients cannot use the rest. */
#define PIECE_BYTES MiB
#define N_PIECES 28
#define NEVER_LENT 16
#define FEWEST_TO_ADMIT (N_PIECES - 2) /* memory may come back in smaller pieces */

struct spares spares;

static void *pieces[N_PIECES];
static unsigned n_pieces;

void *reserve_malloc(size_t size) {
    void *memory;
    while (!(memory = malloc(size))) {
        spares_clear(&spares);
        if (!n_pieces) {
            log_line(LOG_ERR, "out of memory");
            abort();
        }
        free(pieces[--n_pieces]);
    }
    return memory;
}

bool reserve_lend(void) {
    spares_clear(&spares);
    if (n_pieces <= NEVER_LENT)
        return false;
    free(pieces[--n_pieces]);
    return true;
}

void *reserve_try_malloc(size_t size) {
    void *memory;
    while (!(memory = spares_take(&spares, size)) && reserve_lend())
        ;
    return memory;
}

void reserve_free(void *memory) {
    spares_give(&spares, memory);
}

bool reserve_check(struct error *error) {
    reserve_refill();
    return n_pieces >= FEWEST_TO_ADMIT || error_no_memory(error);
}

void reserve_refill(void) {
    if (n_pieces < N_PIECES)
        spares_clear(&spares);
    while (n_pieces < N_PIECES && (pieces[n_pieces] = malloc(PIECE_BYTES)))
        n_pieces++;
}
