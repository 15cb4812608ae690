/* Memory that operations run on: a client's, mapped here or imported by a worker, or colld's own
 * storage. It is let go when the last reference is. */
#pragma once

#include "daemon/run/worker.h"
#include "daemon/user.h"

struct buffer;

typedef void buffer_callback(void *context, const struct error *error);

struct buffer {
    unsigned refs;
    int gpu;        /* NO_GPU on the host */
    gpu_set origin; /* the GPU whose data a client keeps in it, also on the host */
    bool is_storage;
    struct user *user;
    struct charge charges[2];
    uint64_t size;
    char *address; /* NULL while the worker has not answered, and after an error */
    const struct error *error;

    /* What a restarted worker needs to import it again. */
    json_t *import;
    struct fd_list *fds;

    buffer_callback *on_imported, *on_released;
    void *imported_context, *released_context;
    struct buffer *prev, *next; /* among its GPU's */
};

struct buffer *buffer_map(struct user *user, int fd, uint64_t size, struct error *error);

/* `import` has `size`, and `handle` or `sizes`; it and the descriptors are taken over. On success
 * the callback comes later. */
struct buffer *buffer_import(struct user *user, int gpu, json_t *import, struct fd_list *fds,
                             buffer_callback *callback, void *context, struct error *error);

/* Storage, uninitialised, charged against the limit. On a GPU it can still fail later. */
struct buffer *buffer_allocate(struct user *user, int gpu, uint64_t size, struct error *error);

static inline struct buffer *buffer_ref(struct buffer *buffer) {
    if (buffer)
        buffer->refs++;
    return buffer;
}

void buffer_unref(struct buffer *buffer); /* accepts NULL */

/* Drops a reference, and calls back once the memory has been let go. */
void buffer_release(struct buffer *buffer, buffer_callback *callback, void *context);

/* Imports follow a worker through a restart; storage is lost with it. */
void buffers_follow_worker(struct worker *worker);

void buffers_limit_storage(uint64_t bytes);
json_t *buffers_to_json(void);
