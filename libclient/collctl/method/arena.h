/* One rank's buffers, in GPU or host memory. They are a single allocation that only grows, so that
 * no measurement pays for letting go of the one before. A failure fails the team. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct memory_kind {
    void *(*allocate)(size_t bytes);
    void (*release)(void *memory);
    bool on_gpu;
    bool needs_connection; /* cannot be allocated before the workload has connected */
};

extern const struct memory_kind gpu_memory, malloc_memory;

struct arena {
    const struct memory_kind *kind;
    char *memory;
    size_t capacity;
    char *mirror; /* the host's view of GPU memory */
    size_t mirror_capacity;
};

void arena_clear(struct arena *arena);

/* Growing loses the contents. */
void arena_reserve(struct arena *arena, size_t bytes);

/* Where the host writes the first bytes of the arena; they are in place after arena_flush(). */
char *arena_write(struct arena *arena, size_t bytes);
void arena_flush(struct arena *arena, size_t bytes);

/* The result is valid until the next call. */
const char *arena_read(struct arena *arena, size_t offset, size_t bytes);

void arena_fill(struct arena *arena, size_t offset, int byte, size_t bytes);
