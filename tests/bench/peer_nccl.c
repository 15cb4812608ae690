/* NCCL's collectives among ranks that share the first GPU. LD_PRELOAD selects another libnccl. */
#include <nccl.h>
#include <pthread.h>
#include <stdio.h>

#include "libclient/collctl/method/device.h"
#include "peer.h"

#define CHECK(call) check(call, #call)

static ncclUniqueId *shared_id;
static ncclComm_t communicator;

/* The current row in NCCL's terms. */
static ncclDataType_t type;
static ncclRedOp_t op;

static void check(ncclResult_t result, const char *call) {
    if (result != ncclSuccess)
        team_fail(EXIT_FAILURE, "%s: %s: %s", call, ncclGetErrorString(result),
                  ncclGetLastError(NULL));
}

static void translate(const struct trial *trial) {
    static const ncclDataType_t types[] = {
        [COLL_INT8] = ncclInt8,       [COLL_UINT8] = ncclUint8,       [COLL_INT32] = ncclInt32,
        [COLL_UINT32] = ncclUint32,   [COLL_INT64] = ncclInt64,       [COLL_UINT64] = ncclUint64,
        [COLL_FLOAT16] = ncclFloat16, [COLL_BFLOAT16] = ncclBfloat16, [COLL_FLOAT32] = ncclFloat32,
        [COLL_FLOAT64] = ncclFloat64,
    };
    static const ncclRedOp_t ops[] = {[COLL_SUM] = ncclSum,
                                      [COLL_PROD] = ncclProd,
                                      [COLL_MIN] = ncclMin,
                                      [COLL_MAX] = ncclMax,
                                      [COLL_AVG] = ncclAvg};

    if (trial->dtype >= ARRAY_LENGTH(types))
        team_fail(EXIT_FAILURE, "this peer has no %s", coll_dtype_name(trial->dtype));
    type = types[trial->dtype];
    op = ops[trial->op];
}

static void initialise(struct trial *trial) {
    translate(trial);
    if (communicator)
        return;
    if (trial->rank == 0)
        CHECK(ncclGetUniqueId(shared_id));
    team_barrier(trial->team);
    CHECK(ncclCommInitRank(&communicator, trial->ranks, *shared_id, trial->rank));
}

static void abort_communicator(void) {
    CHECK(ncclCommAbort(TAKE(communicator)));
}

static void *run_abort(void *unused) {
    abort_communicator();
    return NULL;
}

/* An abort may wait for those of the survivors, which come only once this rank has made way. At the
 * end the communicator goes with the process; destroying it would only take time. */
static void leave(bool is_replaced) {
    pthread_t thread;
    if (is_replaced && pthread_create(&thread, NULL, run_abort, NULL) != 0)
        team_fail(EXIT_FAILURE, "cannot start a thread");
}

static void call_all_reduce(struct trial *trial, const struct slot *slot) {
    CHECK(ncclAllReduce(slot->input, slot->output, trial->count, type, op, communicator,
                        trial->stream));
}

static void call_reduce(struct trial *trial, const struct slot *slot) {
    CHECK(ncclReduce(slot->input, slot->output, trial->count, type, op, trial->root, communicator,
                     trial->stream));
}

static void call_reduce_scatter(struct trial *trial, const struct slot *slot) {
    CHECK(ncclReduceScatter(slot->input, slot->output, trial->count, type, op, communicator,
                            trial->stream));
}

static void call_broadcast(struct trial *trial, const struct slot *slot) {
    CHECK(ncclBroadcast(slot->input, slot->output, trial->count, type, trial->root, communicator,
                        trial->stream));
}

static void call_all_gather(struct trial *trial, const struct slot *slot) {
    CHECK(
        ncclAllGather(slot->input, slot->output, trial->count, type, communicator, trial->stream));
}

static void send_share(const struct trial *trial, const struct slot *slot, int share, int peer) {
    CHECK(ncclSend(slot->input + share * trial->count * trial->element_size, trial->count, type,
                   peer, communicator, trial->stream));
}

static void receive_share(const struct trial *trial, const struct slot *slot, int share, int peer) {
    CHECK(ncclRecv(slot->output + share * trial->count * trial->element_size, trial->count, type,
                   peer, communicator, trial->stream));
}

/* NCCL has calls for the next three only since 2.28, and those make the same sends and receives. */
static void call_gather(struct trial *trial, const struct slot *slot) {
    CHECK(ncclGroupStart());
    send_share(trial, slot, 0, trial->root);
    for (int peer = 0; trial->rank == trial->root && peer < trial->ranks; peer++)
        receive_share(trial, slot, peer, peer);
    CHECK(ncclGroupEnd());
}

static void call_scatter(struct trial *trial, const struct slot *slot) {
    CHECK(ncclGroupStart());
    for (int peer = 0; trial->rank == trial->root && peer < trial->ranks; peer++)
        send_share(trial, slot, peer, peer);
    receive_share(trial, slot, 0, trial->root);
    CHECK(ncclGroupEnd());
}

static void call_all_to_all(struct trial *trial, const struct slot *slot) {
    CHECK(ncclGroupStart());
    for (int peer = 0; peer < trial->ranks; peer++) {
        send_share(trial, slot, peer, peer);
        receive_share(trial, slot, peer, peer);
    }
    CHECK(ncclGroupEnd());
}

static void call_send_recv(struct trial *trial, const struct slot *slot) {
    CHECK(ncclGroupStart());
    send_share(trial, slot, 0, trial_next_rank(trial));
    receive_share(trial, slot, 0, trial_previous_rank(trial));
    CHECK(ncclGroupEnd());
}

static void call_bundle(struct trial *trial, const struct slot *slot) {
    CHECK(ncclGroupStart());
    for (size_t i = 0; i < trial->n_spans; i++) {
        struct slot tensor = trial_tensor(trial, slot, i);
        call_all_reduce(trial, &tensor);
    }
    CHECK(ncclGroupEnd());
}

static const struct call calls[] = {
    {&all_reduce, call_all_reduce},
    {&reduce, call_reduce},
    {&reduce_scatter, call_reduce_scatter},
    {&broadcast, call_broadcast},
    {&all_gather, call_all_gather},
    {&gather, call_gather},
    {&scatter, call_scatter},
    {&all_to_all, call_all_to_all},
    {&send_recv, call_send_recv},
    {&bundle, call_bundle},
    {0},
};

static void run_rank(struct team *team, void *unused) {
    static const struct backend nccl = {
        &gpu_memory,
        calls,
        initialise,
        .leave = leave,
        .recover = abort_communicator,
        .end_row = peer_report_row,
    };

    /* Otherwise NCCL accepts a second rank on a GPU only if it seems to be on another host. */
    if (!getenv("NCCL_MULTI_RANK_GPU_ENABLE")) {
        char host[32];
        snprintf(host, sizeof(host), "rank%d", team->rank);
        setenv("NCCL_HOSTID", host, 1);
    }
    device_open(NULL);
    series_run(&nccl, &bench_options, team);
    team_barrier(team);
}

/* NCCL's kernels would fault on an element that is not aligned. */
static void check_offsets(void) {
    struct row_spec row;
    for (size_t i = 0; (row = bench_row_at(&bench_options, i)).operation; i++)
        if (row.offset % coll_dtype_size(row.dtype) != 0)
            team_fail(EXIT_FAILURE, "NCCL needs an offset of whole elements");
}

int main(int argc, char **argv) {
    int version;

    peer_parse_options(argc, argv);
    check_offsets();
    CHECK(ncclGetVersion(&version));
    peer_report_version("%d.%d.%d", version / 10000, version / 100 % 100, version % 100);
    shared_id = team_share(sizeof(*shared_id));
    return team_run(bench_plan_team(&bench_options), run_rank, NULL);
}
