/* Every kind of memory that an application may hand to colld. */
#pragma once

#include <jansson.h>

#include "tests/support/gpu.h"

/* One allocation. */
struct region {
    enum memory_kind kind;
    uint8_t *base;
    size_t size;
    int memfd;
    int64_t wire_buffer; /* -1 until the bare connection has registered it */
    size_t used;         /* by pieces */
    size_t n_pieces;
};

/* Part of a region. Allocating is slow on a GPU, so pieces share a region where they fit. */
struct piece {
    struct region *region;
    uint8_t *base;
};

enum {
    PIECE_ALIGNMENT = 128
};

const char *memory_name(enum memory_kind kind);

static inline bool is_gpu_memory(enum memory_kind kind) {
    return kind >= MEMORY_DEVICE;
}

struct region *region_new(enum memory_kind kind, size_t size);
void region_free(struct region *region);

/* The protocol's {buffer, offset} for an address in the region. */
json_t *region_reference(struct region *region, const void *address);

/* Not thread-safe. The size is a multiple of the alignment. */
struct piece piece_new(enum memory_kind kind, size_t size, bool own_region);
void piece_free(struct piece piece);

/* Called before the rank's connections close. */
void memory_forget_connections(void);
