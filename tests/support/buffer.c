#include "tests/support/buffer.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tests/support/rank.h"
#include "tests/support/reference.h"

enum {
    GUARD_SIZE = PIECE_ALIGNMENT
};

struct buffer *buffer_new(enum memory_kind kind, size_t size, size_t offset, bool own_region) {
    struct buffer *buffer = allocate(sizeof *buffer);
    size_t lead = GUARD_SIZE + offset, extent = align_up(lead + size + GUARD_SIZE, PIECE_ALIGNMENT);
    bool on_gpu = is_gpu_memory(kind);
    *buffer = (struct buffer){
        .kind = kind,
        .size = size,
        .lead = lead,
        .extent = extent,
        .memory = piece_new(kind, extent, own_region),
        .before_image = piece_new(on_gpu ? MEMORY_PINNED : MEMORY_MALLOC, extent, false),
        .expected_image = piece_new(MEMORY_MALLOC, extent, false),
    };
    if (on_gpu)
        buffer->seen_image = piece_new(MEMORY_PINNED, extent, false);
    buffer->data = buffer->memory.base + lead;
    buffer->before = buffer->before_image.base + lead;
    buffer->expected = buffer->expected_image.base + lead;
    buffer->seen = on_gpu ? buffer->seen_image.base + lead : buffer->data;
    buffer_poison(buffer);
    return buffer;
}

void buffer_free(struct buffer *buffer) {
    if (!buffer)
        return;
    piece_free(buffer->memory);
    piece_free(buffer->before_image);
    piece_free(buffer->expected_image);
    piece_free(buffer->seen_image);
    free(buffer);
}

void buffer_poison(struct buffer *buffer) {
    if (!buffer)
        return;
    /* It varies, or a copy that overruns both its buffers would put guard onto equal guard. */
    static unsigned n_poisoned;
    int poison = (int)(0xc0 + (7 * self.index + n_poisoned++) % 59);
    memset(buffer->before_image.base, poison, buffer->extent);
    buffer_expect_unchanged(buffer);
}

void buffer_expect_unchanged(struct buffer *buffer) {
    if (buffer)
        memcpy(buffer->expected_image.base, buffer->before_image.base, buffer->extent);
}

void buffer_produce(const struct buffer *buffer, coll_stream stream) {
    if (!buffer)
        return;
    if (is_gpu_memory(buffer->kind))
        gpu->copy(stream, buffer->memory.base, buffer->before_image.base, buffer->extent);
    else
        memcpy(buffer->memory.base, buffer->before_image.base, buffer->extent);
}

void buffer_observe(const struct buffer *buffer, coll_stream stream) {
    if (buffer && is_gpu_memory(buffer->kind))
        gpu->move(stream, buffer->seen_image.base, buffer->memory.base, buffer->extent);
}

void buffer_check(const struct buffer *buffer, coll_dtype dtype, const char *role,
                  const char *context) {
    if (!buffer)
        return;
    const uint8_t *seen = buffer->seen, *expected = buffer->expected;
    ptrdiff_t start = -(ptrdiff_t)buffer->lead, end = start + (ptrdiff_t)buffer->extent;
    if (memcmp(seen + start, expected + start, buffer->extent) == 0)
        return;
    ptrdiff_t first = end, last = start, n_wrong = 0;
    for (ptrdiff_t i = start; i < end; i++)
        if (seen[i] != expected[i]) {
            first = MIN(first, i);
            last = i;
            n_wrong++;
        }
    bool in_guard = first < 0 || first >= (ptrdiff_t)buffer->size;
    if (in_guard)
        dtype = COLL_UINT8;
    ptrdiff_t size = (ptrdiff_t)type_size(dtype), index = first / size, at = index * size;
    complain("%s is wrong in %td bytes, from %td to %td of %zu\n"
             "    %s %td is %#" PRIx64 " (%g), should be %#" PRIx64 " (%g), was %#" PRIx64 "\n"
             "    in %s",
             role, n_wrong, first, last, buffer->size, in_guard ? "guard byte" : "element", index,
             element_bits(dtype, seen + at), element_value(dtype, seen + at),
             element_bits(dtype, expected + at), element_value(dtype, expected + at),
             element_bits(dtype, buffer->before + at), context);
}

json_t *buffer_reference(const struct buffer *buffer, const void *address) {
    return buffer ? region_reference(buffer->memory.region, address) : NULL;
}

const char *buffer_describe(const struct buffer *buffer) {
    static char texts[4][40];
    static unsigned n_texts;
    if (!buffer)
        return "none";
    char *text = texts[n_texts++ % ARRAY_LENGTH(texts)];
    snprintf(text, sizeof texts[0], "%s+%zu", memory_name(buffer->kind), buffer->lead - GUARD_SIZE);
    return text;
}
