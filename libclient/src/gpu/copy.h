/* What the library and its copy kernels agree on. */
#pragma once

#include <stdint.h>

#define COPY_THREADS 256
#define COPY_CHUNK_BYTES 16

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
