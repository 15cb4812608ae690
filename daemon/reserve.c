#include "daemon/reserve.h"

#include "daemon/log.h"
#include "protocol/util.h"

/* Given up a piece at a time, so that clients cannot use the rest. */
#define PIECE_BYTES MiB
#define N_PIECES 16

static void *pieces[N_PIECES];
static unsigned n_pieces;

void *reserve_malloc(size_t size) {
    void *memory;
    while (!(memory = malloc(size))) {
        if (!n_pieces) {
            log_line(LOG_ERR, "out of memory");
            abort();
        }
        free(pieces[--n_pieces]);
    }
    return memory;
}

void reserve_refill(void) {
    while (n_pieces < N_PIECES && (pieces[n_pieces] = malloc(PIECE_BYTES)))
        n_pieces++;
}
