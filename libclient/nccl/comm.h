/* A communicator is a seat in a transient group. All share the process's one client, so that a
 * group call can be one bundle. The last reference gives the seat up, which lets one thread abort
 * a communicator that another is still inside. */
#pragma once

#include <stdatomic.h>

#include "libclient/nccl/result.h"

enum comm_stage {
    COMM_OPEN,
    COMM_FINALIZED,
    COMM_REVOKED
};

struct ncclComm {
    uint32_t magic;
    _Atomic unsigned refs;
    coll_client *client;
    coll_group *_Atomic group; /* NULL until a split has made it */
    int device;
    bool is_blocking;
    _Atomic enum comm_stage stage;
    _Atomic bool is_closed; /* the application has given up its reference */
    _Atomic bool is_aborted;
    _Atomic bool needs_recovery; /* it has aborted its own epoch */

    _Atomic unsigned n_jobs_begun, n_jobs_ended;
    _Atomic ncclResult_t job_result; /* the first failure */
    char *job_failure;
    struct ncclComm *_Atomic splitting; /* the parent, while its split runs; holds a reference */
    _Atomic uint64_t asked_ns;          /* when colld was last asked about buffered sends */

    struct operators *operators;
    unsigned n_splits, n_shrinks;
    uint64_t *shrinks; /* a hash of each list of ranks that was excluded */

    uint64_t held_since_ns;
    struct ncclComm *prev, *next;
};

/* Its one reference is the application's. It has no seat yet. NULL after fail(). */
ncclComm_t comm_new(coll_client *client, int device, bool is_blocking);

/* Joins through the process's client, which is made anew if its colld has gone. */
ncclResult_t comm_join(ncclComm_t comm, const char *name, int rank, int size, const char *gpu);

static inline ncclComm_t comm_ref(ncclComm_t comm) {
    comm->refs++;
    return comm;
}

void comm_unref(ncclComm_t comm); /* accepts NULL */

/* Drops the application's reference, unless that has been done. */
void comm_close(ncclComm_t comm);

ncclResult_t comm_check(const struct ncclComm *comm);

/* Checks it, and waits for a split that is still making its seat. */
ncclResult_t comm_seat(ncclComm_t comm, coll_group **group);

/* For each that has a seat. None is freed meanwhile. */
void comms_visit(void (*visit)(ncclComm_t comm));
