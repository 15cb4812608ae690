/* From the arguments of each of NCCL's operations to a call. */
#include "libclient/nccl/batch.h"

static ncclResult_t enter(struct call *call, ncclDataType_t type, ncclRedOp_t op) {
    TRY(call_check(call, type, op));
    /* NCCL drops an empty collective, so other ranks need not have called it. */
    if (!call->count && call->kind < CALL_SEND)
        return ncclSuccess;
    if (batch_is_open())
        return batch_add_call(call);
    comm_ref(call->comm);
    ncclResult_t result = calls_submit(call, 1);
    comm_unref(call->comm);
    return result;
}

#define ENTER(KIND, op, ...) \
    batch_note(              \
        enter(&(struct call){CALL_##KIND, comm, __VA_ARGS__, .stream = stream}, datatype, op))

NCCL_API(ncclResult_t, ncclAllReduce, const void *sendbuff, void *recvbuff, size_t count,
         ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return ENTER(ALL_REDUCE, op, sendbuff, recvbuff, count);
}

NCCL_API(ncclResult_t, ncclReduce, const void *sendbuff, void *recvbuff, size_t count,
         ncclDataType_t datatype, ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
    return ENTER(REDUCE, op, sendbuff, recvbuff, count, root);
}

NCCL_API(ncclResult_t, ncclReduceScatter, const void *sendbuff, void *recvbuff, size_t recvcount,
         ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return ENTER(REDUCE_SCATTER, op, sendbuff, recvbuff, recvcount);
}

NCCL_API(ncclResult_t, ncclBroadcast, const void *sendbuff, void *recvbuff, size_t count,
         ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream) {
    return ENTER(BROADCAST, ncclSum, sendbuff, recvbuff, count, root);
}

NCCL_API(ncclResult_t, ncclBcast, void *buff, size_t count, ncclDataType_t datatype, int root,
         ncclComm_t comm, cudaStream_t stream) {
    return ENTER(BROADCAST, ncclSum, buff, buff, count, root);
}

NCCL_API(ncclResult_t, ncclAllGather, const void *sendbuff, void *recvbuff, size_t sendcount,
         ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
    return ENTER(ALL_GATHER, ncclSum, sendbuff, recvbuff, sendcount);
}

NCCL_API(ncclResult_t, ncclGather, const void *sendbuff, void *recvbuff, size_t count,
         ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream) {
    return ENTER(GATHER, ncclSum, sendbuff, recvbuff, count, root);
}

NCCL_API(ncclResult_t, ncclScatter, const void *sendbuff, void *recvbuff, size_t count,
         ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream) {
    return ENTER(SCATTER, ncclSum, sendbuff, recvbuff, count, root);
}

NCCL_API(ncclResult_t, ncclAlltoAll, const void *sendbuff, void *recvbuff, size_t count,
         ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
    return ENTER(ALL_TO_ALL, ncclSum, sendbuff, recvbuff, count);
}

NCCL_API(ncclResult_t, ncclSend, const void *sendbuff, size_t count, ncclDataType_t datatype,
         int peer, ncclComm_t comm, cudaStream_t stream) {
    return ENTER(SEND, ncclSum, sendbuff, NULL, count, peer);
}

NCCL_API(ncclResult_t, ncclRecv, void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
         ncclComm_t comm, cudaStream_t stream) {
    return ENTER(RECV, ncclSum, NULL, recvbuff, count, peer);
}
