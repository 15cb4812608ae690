/* The process's one GPU and one stream. A failure fails the team. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* False in a build without the CUDA Toolkit, where the calls below fail. */
bool device_is_supported(void);

/* Creates the context and the stream on the GPU with this UUID, or on the first one for NULL. */
void device_open(const char *uuid);

/* NULL before device_open(). */
void *device_stream(void);

void *device_allocate(size_t bytes);
void device_release(void *memory);

/* Queues a small kernel. It makes the GPU enter this process's context, as an application's own
 * work would; leaving it again is most of what a small operation costs. */
void device_launch_kernel(void);

void device_queue_copy(void *to, const void *from, size_t bytes);

/* Between these calls a second stream computes, with one small block on each multiprocessor.
 * Nothing in between may wait for the whole context. */
void device_start_busy(void);
void device_stop_busy(void);

/* Of the whole card, whichever process holds the rest. */
size_t device_free_bytes(void);

/* These wait for the stream. */
void device_copy(void *to, const void *from, size_t bytes);
void device_fill(void *memory, int byte, size_t bytes);
void device_wait(void);
