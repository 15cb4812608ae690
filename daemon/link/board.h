/* What colld shares with its colld-link, which trust each other.
 *
 * Control messages are JSON objects, one a line, on a socket of their own. They arrive as they are
 * and in the order sent. colld puts a line with the address before each, which spares the link
 * parsing them: a kind, and then the nodes, each after a space, or none for all others.
 *
 * Data lies in this memory, in batches. Any two nodes post the batches that both take part in in
 * the same order, and always both or neither. */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "daemon/plan/steps.h"

#define LINK_BATCHES 8
#define LINK_BATCH_BYTES (2 * MiB)

enum link_kind {
    LINK_WORK = 'w',
    LINK_HEARTBEAT = 'h' /* after which a link need not stay awake */
};

enum link_state {
    LINK_RUNNING,
    LINK_DONE,
    LINK_SPOILT /* some of what it has received is not the real data */
};

struct link_batch {
    alignas(64) _Atomic uint32_t state;
    bool is_spoilt; /* this node's data is not real, and whoever receives any must learn that */
    uint32_t n_nodes, position;
    uint16_t nodes[MAX_NODES]; /* by position */

    /* All-reduces, reduces and broadcasts cover every node, in one order. Sends and receives match
     * in order for each pair. `recv` is an offset into `data`, and is both input and output. */
    uint32_t n_exchanges;
    struct exchange exchanges[MAX_STEPS];
    alignas(4096) char data[LINK_BATCH_BYTES];
};

struct link_board {
    alignas(64) _Atomic uint32_t posted;
    uint32_t order[LINK_BATCHES]; /* the index of the k-th batch posted, at k modulo this length */
    alignas(64) _Atomic uint32_t link_asleep;

    /* Sent to other nodes. A control message is an MPI message, which may hold several lines. */
    alignas(64) _Atomic uint64_t control_messages, control_bytes, data_bytes;

    struct link_batch batches[LINK_BATCHES];
};
