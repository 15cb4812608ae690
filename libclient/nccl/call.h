/* One operation, from its arguments to libcollclient. */
#pragma once

#include "libclient/nccl/operator.h"

enum call_kind {
    CALL_ALL_REDUCE,
    CALL_REDUCE,
    CALL_REDUCE_SCATTER,
    CALL_BROADCAST,
    CALL_ALL_GATHER,
    CALL_GATHER,
    CALL_SCATTER,
    CALL_ALL_TO_ALL,
    CALL_SEND,
    CALL_RECV
};

struct call {
    enum call_kind kind;
    ncclComm_t comm;
    const void *send;
    void *recv;
    size_t count;
    int root; /* or the peer */
    cudaStream_t stream;

    coll_dtype dtype;
    struct reduction reduction;
};

/* Fills in the last two fields. A wrong argument that is found here breaks nothing, as in NCCL. */
ncclResult_t call_check(struct call *call, ncclDataType_t type, ncclRedOp_t op);

/* Submits them together. Those on plain host memory have no stream, and are waited for. */
ncclResult_t calls_submit(const struct call *calls, size_t n);
