/* A buffer under test: a payload between guard bytes, with an image of what it holds before an
 * operation and one of what it must hold afterwards.
 *
 * GPU memory is written and read only by kernels on the operation's stream, with no synchronisation
 * in between, so an operation that runs too early or releases the stream too soon is caught. */
#pragma once

#include "protocol/util.h"
#include "tests/support/memory.h"

struct buffer {
    enum memory_kind kind;
    size_t size;
    uint8_t *data;     /* for the operation */
    uint8_t *before;   /* poison unless the test writes to it */
    uint8_t *expected; /* likewise */
    uint8_t *seen;     /* valid once the stream and the operation have finished */

    size_t lead; /* guard bytes in front of each of the four */
    size_t extent;
    struct piece memory, before_image, expected_image, seen_image;
};

/* offset is the payload's distance from an aligned address. */
struct buffer *buffer_new(enum memory_kind kind, size_t size, size_t offset, bool own_region);
void buffer_free(struct buffer *buffer);

static inline void buffer_free_pointer(struct buffer **buffer) {
    buffer_free(*buffer);
}
#define AUTO_BUFFER CLEANUP(buffer_free_pointer)

/* The functions below do nothing with NULL, which stands for an argument that a rank leaves out. */

void buffer_poison(struct buffer *buffer);
void buffer_expect_unchanged(struct buffer *buffer);

/* Bracket the operation on its stream. */
void buffer_produce(const struct buffer *buffer, coll_stream stream);
void buffer_observe(const struct buffer *buffer, coll_stream stream);

/* Complains about the first difference, shown as elements of dtype. */
void buffer_check(const struct buffer *buffer, coll_dtype dtype, const char *role,
                  const char *context);

json_t *buffer_reference(const struct buffer *buffer, const void *address);

/* Such as "cudaMalloc+3". Valid for the next few calls. */
const char *buffer_describe(const struct buffer *buffer);
