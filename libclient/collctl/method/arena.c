#include "arena.h"

#include <string.h>

#include "device.h"
#include "team.h"

#define PAGE_BYTES (4 * KiB)

/* Like the frameworks' allocators. CUDA shares memory of other sizes in small, slow pages. */
#define GRANULE_BYTES (64 * KiB)

static void *allocate_pages(size_t bytes) {
    void *memory = aligned_alloc(PAGE_BYTES, align_up(bytes, PAGE_BYTES));
    if (!memory)
        team_fail(EXIT_FAILURE, "cannot allocate %zu bytes", bytes);
    return memory;
}

const struct memory_kind gpu_memory = {device_allocate, device_release, .on_gpu = true};
const struct memory_kind malloc_memory = {allocate_pages, free};

static void reserve(const struct memory_kind *kind, char **memory, size_t *capacity, size_t bytes) {
    if (*memory && bytes <= *capacity)
        return;
    if (*memory)
        kind->release(*memory);
    *capacity = align_up(MAX(bytes, 1), GRANULE_BYTES);
    *memory = kind->allocate(*capacity);
}

static char *host_view(struct arena *arena, size_t offset, size_t bytes) {
    if (!arena->kind->on_gpu)
        return arena->memory + offset;
    reserve(&malloc_memory, &arena->mirror, &arena->mirror_capacity, bytes);
    return arena->mirror;
}

void arena_clear(struct arena *arena) {
    if (arena->memory)
        arena->kind->release(arena->memory);
    free(arena->mirror);
    *arena = (struct arena){arena->kind};
}

void arena_reserve(struct arena *arena, size_t bytes) {
    reserve(arena->kind, &arena->memory, &arena->capacity, bytes);
}

char *arena_write(struct arena *arena, size_t bytes) {
    return host_view(arena, 0, bytes);
}

void arena_flush(struct arena *arena, size_t bytes) {
    if (arena->kind->on_gpu && bytes > 0)
        device_copy(arena->memory, arena->mirror, bytes);
}

const char *arena_read(struct arena *arena, size_t offset, size_t bytes) {
    char *view = host_view(arena, offset, bytes);
    if (arena->kind->on_gpu && bytes > 0)
        device_copy(view, arena->memory + offset, bytes);
    return view;
}

void arena_fill(struct arena *arena, size_t offset, int byte, size_t bytes) {
    if (!arena->kind->on_gpu)
        memset(arena->memory + offset, byte, bytes);
    else if (bytes > 0)
        device_fill(arena->memory + offset, byte, bytes);
}
