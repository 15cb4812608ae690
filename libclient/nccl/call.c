#include "libclient/nccl/call.h"

#include "libclient/nccl/device.h"
#include "libclient/nccl/job.h"

ncclResult_t call_check(struct call *call, ncclDataType_t type, ncclRedOp_t op) {
    coll_group *group;

    TRY(comm_seat(call->comm, &group));
    if (call->comm->stage != COMM_OPEN)
        return fail(ncclInvalidUsage, "the communicator has been finalized or revoked");
    if (call->root < 0 || call->root >= coll_group_size(group))
        return fail(ncclInvalidArgument, "the %s is %d, but the communicator has ranks 0 to %d",
                    call->kind >= CALL_SEND ? "peer" : "root", call->root,
                    coll_group_size(group) - 1);
    TRY(dtype_translate(type, &call->dtype));
    return operator_find(call->comm, op, call->dtype, &call->reduction);
}

static coll_status dispatch(const struct call *call, coll_op op) {
    coll_group *group = call->comm->group;
    const void *send = call->send;
    void *recv = call->recv;
    size_t count = call->count;
    coll_dtype dtype = call->dtype;
    /* To libcollclient, pinned memory with NULL means no stream at all. */
    coll_stream stream = call->stream ? call->stream : CU_STREAM_LEGACY;

    switch (call->kind) {
    case CALL_ALL_REDUCE:
        return coll_all_reduce(group, send, recv, count, dtype, op, stream, NULL);
    case CALL_REDUCE:
        return coll_reduce(group, send, recv, count, dtype, op, call->root, stream, NULL);
    case CALL_REDUCE_SCATTER:
        return coll_reduce_scatter(group, send, recv, count, dtype, op, stream, NULL);
    case CALL_BROADCAST:
        return coll_broadcast(group, send, recv, count, dtype, call->root, stream, NULL);
    case CALL_ALL_GATHER:
        return coll_all_gather(group, send, recv, count, dtype, stream, NULL);
    case CALL_GATHER:
        return coll_gather(group, send, recv, count, dtype, call->root, stream, NULL);
    case CALL_SCATTER:
        return coll_scatter(group, send, recv, count, dtype, call->root, stream, NULL);
    case CALL_ALL_TO_ALL:
        return coll_all_to_all(group, send, recv, count, dtype, stream, NULL);
    case CALL_SEND:
        return coll_send(group, send, count, dtype, call->root, 0, stream, NULL);
    default:
        return coll_recv(group, recv, count, dtype, call->root, 0, stream, NULL);
    }
}

static ncclResult_t submit(const struct call *call) {
    coll_op op;
    TRY(result_of(reduction_to_op(&call->reduction, call->comm->client, &op)));
    coll_status status = dispatch(call, op);
    if (call->reduction.scalar)
        coll_op_free(call->comm->client, op);
    return result_of(status);
}

static ncclResult_t submit_bundle(const struct call *calls, size_t n) {
    coll_client *client = calls->comm->client;
    ncclResult_t result = ncclSuccess;

    TRY(result_of(coll_bundle_begin(client)));
    for (size_t i = 0; i < n && result == ncclSuccess; i++)
        result = submit(&calls[i]);
    ncclResult_t ended = result_of(coll_bundle_end(client, NULL));
    return result == ncclSuccess ? ended : result;
}

static bool is_on_host(const struct call *call) {
    /* The array that every rank has. */
    bool receives =
        call->kind == CALL_BROADCAST || call->kind == CALL_SCATTER || call->kind == CALL_RECV;
    return call->comm->device == NO_DEVICE ||
           (call->count && !device_knows(receives ? call->recv : call->send));
}

ncclResult_t calls_submit(const struct call *calls, size_t n) {
    for (size_t i = 0; i < n; i++)
        TRY(jobs_await(calls[i].comm));
    for (size_t i = 0; i < n; i += MAX_BUNDLE_OPS)
        TRY(n == 1 ? submit(calls) : submit_bundle(calls + i, MIN(n - i, MAX_BUNDLE_OPS)));
    for (size_t i = 0; i < n; i++)
        if (is_on_host(&calls[i]))
            TRY(result_of(coll_group_wait(calls[i].comm->group)));
    return ncclSuccess;
}
