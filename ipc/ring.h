/* The memory that a client shares with colld to start prepared operations and to order operations
 * on its streams. docs/protocol.md describes it; colld trusts none of it. */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "ipc/cell.h"
#include "protocol/limits.h"

#define RING_CELLS (MAX_BUNDLE_OPS + 1024)
#define RING_ENTRIES MAX_BUNDLE_OPS
#define RING_SLOTS (2 * MAX_BUNDLE_OPS)

/* The words of one operation in flight, or of several that finish together. */
struct cell {
    alignas(64) _Atomic uint32_t ready; /* rounds that the client has offered */
    _Atomic uint32_t replay;            /* the replay that a graph starts; colld clears it */
    _Atomic uint32_t retired;           /* the client's own: its stream is past the cell */
    _Atomic uint32_t holds;             /* a failure is left for the client to write to `done` */

    alignas(64) _Atomic uint32_t done; /* rounds that colld has finished, or a CELL_ outcome */
    /* The client's own. Streams wait on both words as one, so that this releases them for good. */
    _Atomic uint32_t abandoned;
    /* Set by colld while it expects the operation to wait for other ranks or for a GPU. Otherwise a
     * kernel may keep its GPU for a result that is only microseconds away. */
    _Atomic uint32_t takes_long;
    _Atomic uint32_t hints; /* set by colld with a success */
};

enum hint {
    HINT_ALONE = 1, /* no other client uses this one's GPUs */
    HINT_SPREAD = 2 /* the group has used several workers, or has ranks on other nodes */
};

#define ENTRY_IS_READY 0x80000000U /* with n_ops: the input is there, whatever `ready` says */

struct ring_entry {
    _Atomic uint32_t sequence; /* the entry's position plus one, written last */
    uint32_t after_line;       /* the lines sent before it, which fixes its place among them */
    uint16_t slot;
    uint16_t cell;
    uint32_t n_ops; /* that share the cell */
    uint64_t send_offset, recv_offset;
};

struct ring_memory {
    struct cell cells[RING_CELLS];
    alignas(64) _Atomic uint32_t daemon_asleep;
    alignas(64) _Atomic uint32_t client_asleep;
    alignas(64) _Atomic uint32_t consumed; /* entries */
    alignas(64) _Atomic uint32_t notices;  /* notifications sent about cells */
    alignas(64) struct ring_entry entries[RING_ENTRIES];
};

/* Called after publishing something: whether the other side needs a wakeup line. A sleeper sets its
 * flag and then looks once more, so one of the two sees the other. */
static inline bool sleeper_needs_wakeup(_Atomic uint32_t *asleep) {
    atomic_thread_fence(memory_order_seq_cst);
    return atomic_load(asleep) && atomic_exchange(asleep, 0);
}
