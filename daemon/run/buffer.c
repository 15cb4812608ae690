#include "daemon/run/buffer.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <utlist.h>

#include "daemon/run/chore.h"
#include "ipc/shared.h"

/* Charged on top of each piece of storage, so that empty values count too. */
#define STORAGE_OVERHEAD KiB

/* Giving back more pages than this would hold up the event loop. */
#define LARGEST_QUICK_RELEASE (4 * MiB)

#define HUGE_PAGE_BYTES (2 * MiB)

static struct buffer *by_gpu[MAX_GPUS];
static uint64_t n_registered, host_bytes, gpu_bytes;
static uint64_t storage_bytes, storage_limit;

void buffers_limit_storage(uint64_t bytes) {
    storage_limit = bytes;
}

static void account(const struct buffer *buffer, int sign) {
    if (buffer->is_storage) {
        storage_bytes += (uint64_t)sign * (buffer->size + STORAGE_OVERHEAD);
    } else {
        n_registered += (uint64_t)sign;
        *(buffer->gpu == NO_GPU ? &host_bytes : &gpu_bytes) += (uint64_t)sign * buffer->size;
    }
}

static void refund(struct buffer *buffer) {
    for (size_t i = 0; i < ARRAY_LENGTH(buffer->charges); i++)
        charge_refund(&buffer->charges[i]);
}

static bool charge(struct buffer *buffer, uint64_t n_descriptors, struct error *error) {
    if (buffer->is_storage)
        return charge_take(&buffer->charges[0], buffer->user, RESOURCE_STORED_BYTES,
                           buffer->size + STORAGE_OVERHEAD, error);
    return charge_take(&buffer->charges[0], buffer->user, RESOURCE_BUFFERS, MAX(n_descriptors, 1),
                       error) &&
           charge_take(&buffer->charges[1], buffer->user, RESOURCE_BUFFER_BYTES, buffer->size,
                       error);
}

/* n_descriptors is how many colld keeps open for it, each of which counts as a buffer. */
static struct buffer *buffer_new(struct buffer model, uint64_t n_descriptors, struct error *error) {
    struct buffer *buffer = malloc(sizeof(*buffer));
    if (!buffer)
        error_no_memory(error);
    if (!buffer || !charge(&model, n_descriptors, error)) {
        refund(&model);
        free(buffer);
        return NULL;
    }
    int gpu = model.gpu;
    *buffer = model;
    buffer->refs = 1;
    if (gpu != NO_GPU)
        DL_APPEND(by_gpu[gpu], buffer);
    account(buffer, 1);
    return buffer;
}

static void buffer_free(void *context) {
    struct buffer *buffer = context;
    account(buffer, -1);
    refund(buffer);
    if (buffer->fds)
        fd_list_close(buffer->fds);
    if (buffer->on_released)
        buffer->on_released(buffer->released_context, NULL);
    free(buffer->fds);
    json_decref(buffer->import);
    error_free(buffer->error);
    free(buffer);
}

static void release_host_memory(void *context) {
    struct buffer *buffer = context;
    if (buffer->is_storage)
        free(buffer->address);
    else if (buffer->address)
        munmap(buffer->address, buffer->size);
}

static void on_closed(void *context, json_t *result, const struct error *error) {
    buffer_free(context);
}

void buffer_unref(struct buffer *buffer) {
    if (!buffer || --buffer->refs)
        return;
    if (buffer->gpu == NO_GPU) {
        if (buffer->size > LARGEST_QUICK_RELEASE &&
            chore_start(release_host_memory, buffer_free, buffer))
            return;
        release_host_memory(buffer);
        buffer_free(buffer);
        return;
    }

    struct error error;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it imagines a broken list */
    DL_DELETE(by_gpu[buffer->gpu], buffer);
    if (!buffer->address ||
        !worker_call(&workers[buffer->gpu], buffer->is_storage ? "memory.free" : "memory.close",
                     json_pack("{so sO*}", "address", json_uint((uintptr_t)buffer->address),
                               "import", buffer->import),
                     NULL, on_closed, buffer, &error))
        buffer_free(buffer);
}

void buffer_release(struct buffer *buffer, buffer_callback *callback, void *context) {
    buffer->on_released = callback;
    buffer->released_context = context;
    buffer_unref(buffer);
}

struct buffer *buffer_map(struct user *user, int fd, uint64_t size, struct error *error) {
    struct buffer *buffer =
        buffer_new((struct buffer){.user = user, .gpu = NO_GPU, .size = size}, 0, error);
    if (buffer && !(buffer->address = shared_map(fd, size, error)))
        buffer_unref(TAKE(buffer));
    return buffer;
}

/* An IPC handle opens for anyone who has learnt it. */
static bool refuse_foreign(struct error *error) {
    return error_set(error, ERROR_DENIED,
                     "another user has registered the memory of this \"handle\"");
}

static bool check_handle(const struct user *user, const json_t *import, struct error *error) {
    json_t *handle = json_object_get(import, "handle");
    for (int gpu = 0; handle && gpu < n_workers; gpu++)
        for (const struct buffer *other = by_gpu[gpu]; other; other = other->next)
            if (other->user != user && json_equal(handle, json_object_get(other->import, "handle")))
                return refuse_foreign(error);
    return true;
}

/* Handles that differ in their bytes can still open the same memory. */
static bool check_address(const struct buffer *buffer, struct error *error) {
    for (const struct buffer *other = by_gpu[buffer->gpu]; other; other = other->next)
        if (other->user != buffer->user && other->address &&
            other->address < buffer->address + buffer->size &&
            buffer->address < other->address + other->size)
            return refuse_foreign(error);
    return true;
}

static void on_address(void *context, json_t *result, const struct error *error) {
    struct buffer *buffer = context;
    struct error refusal;

    if (!error)
        buffer->address = (char *)json_member_uint(result, "address");
    if (!error && buffer->on_imported && !check_address(buffer, &refusal))
        error = &refusal;
    if (error && !buffer->error)
        buffer->error = error_keep(error);
    if (buffer->on_imported)
        TAKE(buffer->on_imported)(buffer->imported_context, error);
    buffer_unref(buffer);
}

static bool ask_for_address(struct buffer *buffer, struct error *error) {
    json_t *params = buffer->is_storage ? json_pack("{so}", "size", json_uint(buffer->size))
                                        : json_incref(buffer->import);
    if (!worker_call(&workers[buffer->gpu],
                     buffer->is_storage ? "memory.allocate" : "memory.import", params, buffer->fds,
                     on_address, buffer, error))
        return false;
    buffer_ref(buffer);
    return true;
}

struct buffer *buffer_import(struct user *user, int gpu, json_t *import, struct fd_list *fds,
                             buffer_callback *callback, void *context, struct error *error) {
    struct buffer *buffer =
        check_handle(user, import, error)
            ? buffer_new((struct buffer){.user = user,
                                         .gpu = gpu,
                                         .size = json_member_uint(import, "size")},
                         fds->n, error)
            : NULL;
    if (!buffer) {
        json_decref(import);
        return NULL;
    }
    buffer->import = import;
    buffer->on_imported = callback;
    buffer->imported_context = context;
    if (fds->n && (buffer->fds = malloc(sizeof(*fds)))) {
        *buffer->fds = *fds;
        fds->n = 0;
    }
    if (fds->n ? !error_no_memory(error) : !ask_for_address(buffer, error))
        buffer_unref(TAKE(buffer));
    return buffer;
}

/* Fresh small pages would cost more in faults than the copy into them does. */
static void *allocate_on_host(uint64_t size) {
    uint64_t alignment = size >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 64;
    void *memory = aligned_alloc(alignment, align_up(MAX(size, 1), alignment));
    if (memory && size >= HUGE_PAGE_BYTES)
        madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

struct buffer *buffer_allocate(struct user *user, int gpu, uint64_t size, struct error *error) {
    if (storage_bytes + size + STORAGE_OVERHEAD > storage_limit) {
        error_set(error, ERROR_LIMIT,
                  "storing %" PRIu64
                  " more bytes would exceed \"storage_bytes\", which is %" PRIu64,
                  size, storage_limit);
        return NULL;
    }
    struct buffer *buffer = buffer_new(
        (struct buffer){.user = user, .gpu = size ? gpu : NO_GPU, .size = size, .is_storage = true},
        0, error);
    if (!buffer)
        return NULL;
    if (buffer->gpu == NO_GPU) {
        buffer->address = allocate_on_host(size);
        if (buffer->address || error_no_memory(error))
            return buffer;
    } else if (ask_for_address(buffer, error)) {
        return buffer;
    }
    buffer_unref(buffer);
    return NULL;
}

void buffers_follow_worker(struct worker *worker) {
    struct buffer *buffer;
    struct error error;

    DL_FOREACH(by_gpu[worker->gpu], buffer) {
        if (worker->state == WORKER_DOWN) {
            buffer->address = NULL;
            error_set(&error, ERROR_UNAVAILABLE, "the data was lost with the worker for GPU \"%s\"",
                      worker->name);
            if (!buffer->error)
                buffer->error = error_keep(&error);
        } else if (worker->state == WORKER_STARTING && !buffer->is_storage) {
            error_free(TAKE(buffer->error));
            if (!ask_for_address(buffer, &error))
                buffer->error = error_keep(&error);
        }
    }
}

json_t *buffers_to_json(void) {
    return json_pack("{so so so}", "count", json_uint(n_registered), "host_bytes",
                     json_uint(host_bytes), "gpu_bytes", json_uint(gpu_bytes));
}
