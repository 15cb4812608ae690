#include "libclient/nccl/watch.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "ipc/spin.h"
#include "libclient/nccl/job.h"

#define DEFAULT_GRACE_MS 30000
#define LOOK_EVERY_NS (100 * MILLISECOND)

static _Atomic pid_t watched; /* a forked child has to start a thread of its own */
static _Atomic uint64_t grace_ms;

uint64_t watch_grace_ms(void) {
    return grace_ms;
}

/* Not exit(): the CUDA runtime's handlers could wait for the stream that is held. */
static void end_if_held_too_long(ncclComm_t comm) {
    bool is_holding = false;
    coll_group_check(comm->group, &is_holding);
    if (!is_holding || !comm->held_since_ns)
        comm->held_since_ns = is_holding ? now_ns() : 0;
    else if ((now_ns() - comm->held_since_ns) / MILLISECOND >= grace_ms) {
        dprintf(STDERR_FILENO,
                "colld-nccl[%d]: ending rank %d, which has not aborted its communicator within "
                "%" PRIu64 " ms of this failure: %s\n",
                getpid(), coll_group_rank(comm->group), watch_grace_ms(), coll_last_error());
        _exit(EXIT_FAILURE);
    }
}

static void *watch(void *context) {
    struct timespec pause = timespec_from_ns(LOOK_EVERY_NS);
    for (;;) {
        nanosleep(&pause, NULL);
        comms_visit(end_if_held_too_long);
    }
    return NULL;
}

static void flush(ncclComm_t comm) {
    coll_group_flush(comm->group, grace_ms);
}

static void flush_all(void) {
    comms_visit(flush);
}

ncclResult_t watch_start(void) {
    pid_t earlier = atomic_exchange(&watched, getpid());
    if (earlier == getpid())
        return ncclSuccess;
    grace_ms = setting("COLLD_NCCL_GRACE_MS", DEFAULT_GRACE_MS);
    if (!earlier)
        atexit(flush_all);
    ncclResult_t result = thread_detach(watch, NULL);
    if (result != ncclSuccess)
        watched = -1;
    return result;
}
