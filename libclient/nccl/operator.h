/* NCCL's data types and operators as colld's. */
#pragma once

#include "libclient/nccl/comm.h"

/* A copy of what an operator stands for, which outlasts ncclRedOpDestroy. */
struct reduction {
    enum {
        SCALAR_NONE,
        SCALAR_HERE,
        SCALAR_ON_DEVICE
    } scalar;
    coll_op op;
    coll_dtype dtype;
    uint64_t bits;
    const void *address;
};

ncclResult_t dtype_translate(ncclDataType_t type, coll_dtype *dtype);
ncclResult_t operator_find(ncclComm_t comm, ncclRedOp_t op, coll_dtype dtype,
                           struct reduction *reduction);

/* The caller passes a scaled sum to coll_op_free. It may point into the reduction. */
coll_status reduction_to_op(const struct reduction *reduction, coll_client *client, coll_op *op);
