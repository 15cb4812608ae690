/* What the tests need of CUDA, as a table, so that they build without it. */
#pragma once

#include <collclient.h>

#ifdef __cplusplus
extern "C" {
#endif

enum memory_kind {
    MEMORY_COLL_ALLOC,
    MEMORY_MALLOC,
    MEMORY_MEMFD,
    MEMORY_PINNED, /* from here on they need CUDA */
    MEMORY_DEVICE, /* and from here on they are GPU memory */
    MEMORY_POOL,
    MEMORY_MANAGED,
    MEMORY_VMM, /* exportable, in several pieces */
    MEMORY_PRIVATE_VMM,
    N_MEMORY_KINDS
};

enum {
    N_STREAMS = 4,
    IPC_HANDLE_SIZE = 64,
    VMM_PIECE_SIZE = 2 << 20
};

struct graph;

struct gpu {
    coll_stream streams[N_STREAMS]; /* none of them waits for the default stream */

    /* These two may wait for every stream, so nothing may be waiting for a peer. */
    void *(*allocate)(enum memory_kind kind, size_t size);
    void (*free)(enum memory_kind kind, void *memory, size_t size);

    void (*export_handle)(void *memory, uint8_t handle[IPC_HANDLE_SIZE]);
    int (*export_piece)(void *piece);

    /* Kernels. Pointers and sizes are multiples of 16, in GPU or pinned memory. */
    void (*delay)(coll_stream stream, unsigned microseconds);
    void (*copy)(coll_stream stream, void *to, const void *from, size_t size);
    /* Copies, and then spoils the source for anyone who still reads it. */
    void (*move)(coll_stream stream, void *to, void *from, size_t size);

    /* Stops a stream, without occupying the GPU, until the next release. */
    void (*hold)(coll_stream stream);
    void (*release)(void);

    bool (*is_idle)(coll_stream stream);
    void (*synchronize)(coll_stream stream);

    void (*begin_capture)(coll_stream stream);
    struct graph *(*end_capture)(coll_stream stream);
    void (*replay)(struct graph *graph, coll_stream stream);
    void (*destroy_graph)(struct graph *graph);

    /* Of the whole card. */
    size_t (*free_bytes)(void);
};

bool gpu_exists(void);

/* Creates the context and loads the kernels, which could deadlock once a stream waits. */
const struct gpu *gpu_open(void);

/* Supplied by the user of the table, and called when CUDA fails. */
__attribute__((noreturn)) void gpu_failed(const char *call, const char *error);

#ifdef __cplusplus
}
#endif
