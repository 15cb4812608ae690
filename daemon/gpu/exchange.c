/* NCCL. Communicators are non-blocking, because only those can be aborted safely. */
#include <nccl.h>
#include <pthread.h>
#include <unistd.h>

#include "daemon/gpu/device.h"
#include "daemon/log.h"
#include "protocol/base64.h"

#define WARM_UP_BYTES 1024
#define ABORT_PERIOD_US 1000

static struct slot {
    ncclComm_t handle; /* NULL once aborted */
    uint64_t id;
} slots[MAX_COMMUNICATORS];

static const ncclDataType_t nccl_types[N_DTYPES] = {
    [DTYPE_INT8] = ncclInt8,
    [DTYPE_UINT8] = ncclUint8,
    [DTYPE_INT32] = ncclInt32,
    [DTYPE_UINT32] = ncclUint32,
    [DTYPE_INT64] = ncclInt64,
    [DTYPE_UINT64] = ncclUint64,
    [DTYPE_FLOAT16] = ncclFloat16,
    [DTYPE_BFLOAT16] = ncclBfloat16,
    [DTYPE_FLOAT32] = ncclFloat32,
    [DTYPE_FLOAT64] = ncclFloat64,
    [DTYPE_FLOAT8_E4M3] = ncclFloat8e4m3,
    [DTYPE_FLOAT8_E5M2] = ncclFloat8e5m2,
};

static const ncclRedOp_t nccl_ops[N_OPS] = {[OP_SUM] = ncclSum,
                                            [OP_PROD] = ncclProd,
                                            [OP_MIN] = ncclMin,
                                            [OP_MAX] = ncclMax,
                                            [OP_AVG] = ncclAvg};

static void *abort_communicator(void *handle) {
    ncclCommAbort(handle);
    return NULL;
}

static bool is_doomed(size_t index) {
    return atomic_load(&device.mailbox->doomed[index]) >= slots[index].id;
}

/* An abort waits for the stream, where the kernel of another communicator may be stuck. So they all
 * run at once, and one that is doomed meanwhile joins them. */
void exchange_abort_doomed(bool all) {
    pthread_t threads[MAX_COMMUNICATORS];
    size_t n = 0;

    do {
        atomic_fetch_add_explicit(&device.mailbox->pulse, 1, memory_order_relaxed);
        for (size_t i = 0; i < MAX_COMMUNICATORS; i++)
            if (slots[i].handle && (all || is_doomed(i)) &&
                pthread_create(&threads[n], NULL, abort_communicator, slots[i].handle) == 0) {
                slots[i].handle = NULL;
                n++;
            }
        while (n && pthread_tryjoin_np(threads[n - 1], NULL) == 0)
            n--;
        if (n)
            usleep(ABORT_PERIOD_US);
    } while (n);
}

static bool check_nccl(ncclResult_t result, const char *doing, struct error *error) {
    return result == ncclSuccess || result == ncclInProgress ||
           error_set(error, ERROR_UNAVAILABLE, "NCCL cannot %s: %s: %s", doing,
                     ncclGetErrorString(result), ncclGetLastError(NULL));
}

/* NCCL returns the failure of its launching thread from the query itself. */
static ncclResult_t state_of(const struct slot *slot) {
    ncclResult_t state, queried = ncclCommGetAsyncError(slot->handle, &state);
    return queried == ncclSuccess ? state : queried;
}

/* Waits for the end of a call that returned ncclInProgress. */
static bool settle(const struct slot *slot, const char *doing, struct error *error) {
    ncclResult_t state = ncclInProgress;
    while (slot->handle && (state = state_of(slot)) == ncclInProgress)
        device_pause();
    return slot->handle ? check_nccl(state, doing, error)
                        : error_set(error, ERROR_UNAVAILABLE, "the communicator has been aborted");
}

static ncclResult_t queue(ncclComm_t handle, const struct exchange *step) {
    ncclDataType_t type = nccl_types[step->dtype];
    ncclRedOp_t op = nccl_ops[step->op];
    CUstream stream = device.stream;

    switch (step->kind) {
    case EXCHANGE_ALL_REDUCE:
        return ncclAllReduce(step->send, step->recv, step->count, type, op, handle, stream);
    case EXCHANGE_REDUCE:
        return ncclReduce(step->send, step->recv, step->count, type, op, step->peer, handle,
                          stream);
    case EXCHANGE_BROADCAST:
        return ncclBroadcast(step->send, step->recv, step->count, type, step->peer, handle, stream);
    case EXCHANGE_ALL_GATHER:
        return ncclAllGather(step->send, step->recv, step->count, type, handle, stream);
    case EXCHANGE_REDUCE_SCATTER:
        return ncclReduceScatter(step->send, step->recv, step->count, type, op, handle, stream);
    case EXCHANGE_SEND:
        return ncclSend(step->send, step->count, type, step->peer, handle, stream);
    default:
        return ncclRecv(step->recv, step->count, type, step->peer, handle, stream);
    }
}

static bool launch(const struct slot *slot, const struct exchange *steps, uint32_t n,
                   struct error *error) {
    bool queued = check_nccl(ncclGroupStart(), "start a group", error);
    for (uint32_t i = 0; queued && i < n; i++)
        queued = check_nccl(queue(slot->handle, &steps[i]), "queue an exchange", error);
    ncclResult_t ended = ncclGroupEnd();
    return queued && check_nccl(ended, "launch", error) && settle(slot, "launch", error);
}

/* NCCL may notice a dead peer before colld does. That is no fault of this worker, and colld has
 * the communicator aborted on all of them. */
static void await_abort(const struct slot *slot, const struct error *error) {
    uint64_t deadline = now_ns() + 6 * SECOND;
    log_line(LOG_WARNING, "%s", error->message);
    atomic_store(&device.mailbox->failed[slot - slots], slot->id);
    while (slot->handle && now_ns() < deadline)
        device_pause();
    if (slot->handle)
        device_fail(error);
}

void exchange_launch(uint32_t index, const struct exchange *exchanges, uint32_t n) {
    struct error error;
    if (n && slots[index].handle && !launch(&slots[index], exchanges, n, &error))
        await_abort(&slots[index], &error);
}

void exchange_check_health(void) {
    for (const struct slot *slot = slots; slot < slots + MAX_COMMUNICATORS; slot++) {
        struct error error;
        if (slot->handle && !check_nccl(state_of(slot), "go on", &error))
            await_abort(slot, &error);
    }
}

json_t *exchange_unique_id(const json_t *params, const struct fd_list *fds, struct error *error) {
    char text[BASE64_TEXT_SIZE(sizeof(ncclUniqueId))];
    ncclUniqueId id;

    if (!check_nccl(ncclGetUniqueId(&id), "make an id", error))
        return NULL;
    base64_encode(&id, sizeof(id), text);
    return json_string(text);
}

/* NCCL connects at first use, and that should not happen in a client's time. */
static bool warm_up(const struct slot *slot, int size, int position, struct error *error) {
    struct exchange steps[2 * MAX_GPUS + 2];
    char *next = device.scratch;
    uint32_t n = 0;

    steps[n++] = (struct exchange){EXCHANGE_ALL_REDUCE, DTYPE_FLOAT32};
    steps[n++] = (struct exchange){EXCHANGE_BROADCAST, DTYPE_FLOAT32};
    for (int peer = 0; peer < size && size <= MAX_GPUS; peer++) {
        if (peer == position)
            continue;
        steps[n++] = (struct exchange){EXCHANGE_SEND, DTYPE_FLOAT32, .peer = peer};
        steps[n++] = (struct exchange){EXCHANGE_RECV, DTYPE_FLOAT32, .peer = peer};
    }
    for (uint32_t i = 0; i < n; i++, next += WARM_UP_BYTES) {
        steps[i].send = steps[i].recv = next;
        steps[i].count = WARM_UP_BYTES / sizeof(float);
    }
    if (!launch(slot, steps, n, error))
        return false;
    while (slot->handle && state_of(slot) == ncclSuccess && !device_is_idle())
        device_pause();
    return settle(slot, "warm up", error);
}

json_t *exchange_create(const json_t *params, const struct fd_list *fds, struct error *error) {
    uint64_t index = json_member_uint(params, "slot");
    int size = (int)json_member_uint(params, "size");
    int position = (int)json_member_uint(params, "position");
    ncclConfig_t settings = NCCL_CONFIG_INITIALIZER;
    struct slot *slot = &slots[index];
    ncclUniqueId id;

    device_wait_until_idle();
    exchange_abort_doomed(false); /* the slot's last occupant */
    settings.blocking = 0;
    base64_decode(json_member_string(params, "unique_id"), &id, sizeof(id));
    slot->id = json_member_uint(params, "id");
    /* On failure colld dooms the communicator on every worker, this one included. */
    bool created = check_nccl(ncclCommInitRankConfig(&slot->handle, size, id, position, &settings),
                              "create a communicator", error) &&
                   settle(slot, "create a communicator", error) &&
                   warm_up(slot, size, position, error);
    return created ? json_object() : NULL;
}
