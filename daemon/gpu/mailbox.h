/* What colld shares with one colld-gpu, which trust each other.
 *
 * Batches travel through this memory, and everything slow as JSON lines on a socket, answered in
 * order. Each batch counts the lines before it. So the worker follows the one order in which colld
 * spoke to all workers, and NCCL launches cannot cross. */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "daemon/plan/steps.h"

#define WORKER_SOCKET_FD 3 /* the next one is the lifeline, which it only keeps open */

#define MAILBOX_BATCHES 12
#define MAX_COMMUNICATORS 32

struct mailbox {
    alignas(64) _Atomic uint32_t finished; /* batches; the worker's stream writes it */
    _Atomic bool quitting; /* from then on, a batch may finish without having done its work */
    alignas(64) _Atomic uint32_t posted;
    alignas(64) _Atomic uint32_t worker_asleep;
    _Atomic uint64_t launches;
    _Atomic uint64_t pulse; /* rises whenever it looks for work or waits where it can still abort */

    /* Communicators up to this id are to be aborted. It bypasses the order, since the worker may be
     * waiting for a peer that is gone. */
    alignas(64) _Atomic uint64_t doomed[MAX_COMMUNICATORS];

    _Atomic uint64_t
        failed[MAX_COMMUNICATORS]; /* the id of one in which NCCL has reported an error */

    struct mailbox_batch {
        uint64_t after_line;
        uint32_t communicator; /* its slot, if there are exchanges */
        struct steps steps;
    } batches[MAILBOX_BATCHES];
};
