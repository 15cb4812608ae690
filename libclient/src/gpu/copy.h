/* What the library and its copy kernels agree on. */
#pragma once

#include <stdint.h>

#define MOST_COPY_THREADS 1024
#define COPY_CHUNK_BYTES 16
#define CHUNKS_IN_FLIGHT 4 /* for each thread */

/* Kernels that were compiled for at least this may start before the stream's previous one has
 * finished, and wait for it themselves. */
#define EARLY_START_ARCHITECTURE 90

/* A launch takes longer the larger its arguments are, so there is a kernel for each of these. */
#define FEW_SEGMENTS 4
#define MANY_SEGMENTS 128

struct copy_segment {
    char *to;
    const char *from;
    uint64_t bytes;
};

/* Unless `done` is NULL, nothing is copied if colld has not finished that round well. */
struct copy_guard {
    const uint32_t *done;
    uint32_t round;
};

/* Unless `word` is NULL, a kernel of one block writes it when it has copied. It then stays for up
 * to `patience_ns` while colld is about to finish that round: a stream that has to wait gives the
 * GPU to another process, and getting it back takes far longer. */
struct copy_signal {
    uint32_t *word;
    const uint32_t *done; /* followed by `abandoned` and `takes_long` */
    uint32_t value;
    uint32_t patience_ns;
};

/* A whole operation for a kernel of one block: it copies in, offers the round, waits for the
 * outcome however long that takes, copies out after a success, and retires. Empty segments end a
 * list. */
struct copy_meeting {
    uint32_t *ready, *retired;
    const uint32_t *done; /* followed by `abandoned` */
    struct copy_segment in[FEW_SEGMENTS], out[FEW_SEGMENTS];
};
