/* Operations, operators and group calls. */
#include "tests/nccl/ranks.h"

/* Rank r's words start at 1000 r, so that three ranks' add up to 3000 + 3 i. */
static void run_collectives(ncclComm_t comm, int n) {
    int rank = self.rank, root = 1;
    int32_t *in = words(3 * n, 1000 * rank), *out = words(3 * n, -1);

    OK(ncclAllReduce(in, out, n, ncclInt32, ncclSum, ON(comm)));
    CHECK(holds(out, n, 3000, 3));
    OK(ncclReduce(in, rank == root ? out : NULL, n, ncclInt32, ncclMax, root, ON(comm)));
    CHECK(rank != root || holds(out, n, 2000, 1));
    OK(ncclReduceScatter(in, out, n, ncclInt32, ncclMin, ON(comm)));
    CHECK(holds(out, n, rank * n, 1));
    OK(ncclBroadcast(rank == root ? in : NULL, out, n, ncclInt32, root, ON(comm)));
    CHECK(holds(out, n, 1000, 1));
    OK(ncclScatter(rank == root ? in : NULL, out, n, ncclInt32, root, ON(comm)));
    CHECK(holds(out, n, 1000 + rank * n, 1));
    OK(ncclGather(in, rank == root ? out : NULL, n, ncclInt32, root, ON(comm)));
    CHECK(rank != root || (holds(out, n, 0, 1) && holds(out + 2 * n, n, 2000, 1)));
    OK(ncclAlltoAll(in, out, n, ncclInt32, ON(comm)));
    CHECK(holds(out + n, n, 1000 + rank * n, 1));
    OK(ncclAllGather(in, out, n, ncclInt32, ON(comm)));
    CHECK(holds(out, n, 0, 1) && holds(out + 2 * n, n, 2000, 1));
    OK(ncclAllReduce(in, in, n, ncclInt32, ncclAvg, ON(comm)));
    CHECK(holds(in, n, 1000, 1));
    OK(ncclBcast(in + n, n, ncclInt32, 2, ON(comm)));
    CHECK(holds(in + n, n, 2000 + n, 1));
}

static void every_collective_delivers(void) {
    ncclComm_t comm = join();
    run_collectives(comm, SMALL);
    run_collectives(comm, LARGE);
    if (self.rank == 0)
        OK(ncclAllReduce(NULL, NULL, 0, ncclInt32, ncclSum, ON(comm)));
    run_collectives(comm, 1);
    OK(ncclCommDestroy(comm));
}

static void exchanges_work_in_place(void) {
    ncclComm_t comm = join();
    int next = (self.rank + 1) % 3, previous = (self.rank + 2) % 3;

    for (int n = SMALL; n <= LARGE; n += LARGE - SMALL) {
        int32_t *data = words(3 * n, 1000 * self.rank);
        OK(ncclAlltoAll(data, data, n, ncclInt32, ON(comm)));
        for (int peer = 0; peer < 3; peer++)
            CHECK(holds(data + peer * n, n, 1000 * peer + self.rank * n, 1));

        fill(data, n, self.rank);
        OK(ncclGroupStart());
        OK(ncclRecv(data, n / 2, ncclInt32, previous, ON(comm)));
        OK(ncclSend(data, n / 2, ncclInt32, next, ON(comm)));
        OK(ncclGroupEnd());
        CHECK(holds(data, n / 2, previous, 1));
    }
    OK(ncclCommDestroy(comm));
}

static void both_ranks_may_send_first(void) {
    ncclComm_t comm = join();
    int32_t *out = words(SMALL, 0), *in = words(SMALL, 0);

    for (int i = 0; i < 3; i++) {
        fill(out, SMALL, 10 * self.rank + i);
        OK(ncclSend(out, SMALL, ncclInt32, !self.rank, ON(comm)));
    }
    for (int i = 0; i < 3; i++) {
        OK(ncclRecv(in, SMALL, ncclInt32, !self.rank, ON(comm)));
        CHECK(holds(in, SMALL, 10 * !self.rank + i, 1));
    }
    OK(ncclCommDestroy(comm));
}

static void a_buffered_send_arrives_although_its_sender_exits(void) {
    ncclComm_t comm = join();
    int32_t *data = words(SMALL, self.rank);

    if (self.rank == 1) {
        OK(ncclSend(data, SMALL, ncclInt32, 0, ON(comm)));
        CHECK(holds(data, SMALL, 1, 1));
        meet();
        return;
    }
    meet();
    sleep_ms(SILENCE_MS);
    OK(ncclRecv(data, SMALL, ncclInt32, 1, ON(comm)));
    CHECK(holds(data, SMALL, 1, 1));
}

static void premultiplied_sums_take_every_kind_of_scalar(void) {
    static const struct {
        ncclDataType_t type;
        size_t size;
        uint64_t input, scalar, sum; /* of two ranks */
    } cases[] = {
        {ncclInt8, 1, 3, 0xfe, 0xf4},
        {ncclUint32, 4, 3, 0xffffffff, 0xfffffffa},
        {ncclUint64, 8, 1, (UINT64_C(1) << 60) + 1, (UINT64_C(1) << 61) + 2},
        {ncclFloat8e4m3, 1, 0x38, 0xb4, 0xbc}, /* 1 x -0.75 */
        {ncclFloat8e5m2, 1, 0x3c, 0xba, 0xbe},
        {ncclFloat16, 2, 0x3c00, 0x0001, 0x0002}, /* a subnormal */
        {ncclBfloat16, 2, 0x3f80, 0xbf40, 0xbfc0},
        {ncclFloat32, 4, 0x3f800000, 0x7f800000, 0x7f800000}, /* infinity */
        {ncclFloat64, 8, 0x3ff0000000000000, 0x3fd5555555555555, 0x3fe5555555555555},
    };
    ncclComm_t comm = join();
    ncclRedOp_t op;

    for (size_t i = 0; i < 2 * ARRAY_LENGTH(cases); i++) {
        __typeof__(cases[0]) *c = &cases[i / 2];
        void *data = copy_of(&c->input, c->size);
        OK(ncclRedOpCreatePreMulSum(&op, i % 2 ? copy_of(&c->scalar, c->size) : (void *)&c->scalar,
                                    c->type, i % 2 ? ncclScalarDevice : ncclScalarHostImmediate,
                                    comm));
        OK(ncclGroupStart());
        OK(ncclAllReduce(data, data, 1, c->type, op, ON(comm)));
        OK(ncclRedOpDestroy(op, comm));
        OK(ncclGroupEnd());
        CHECK(equals(data, &c->sum, c->size));
    }
    EXPECT(ncclRedOpDestroy(op, comm), ncclInvalidArgument);
    OK(ncclCommDestroy(comm));
}

static void a_group_call_spans_communicators_in_any_order(void) {
    ncclComm_t comms[2] = {join()};
    int32_t *data[] = {words(LARGE, 1), words(LARGE, 2)};

    OK(ncclCommSplit(comms[0], 0, 0, &comms[1], NULL));
    OK(ncclGroupStart());
    for (int i = 0; i < 2; i++) {
        int which = i ^ self.rank;
        OK(ncclGroupStart());
        OK(ncclAllReduce(data[which], data[which], LARGE, ncclInt32, ncclSum, ON(comms[which])));
        OK(ncclGroupEnd());
    }
    OK(ncclGroupEnd());
    CHECK(holds(data[0], LARGE, 2, 2) && holds(data[1], LARGE, 4, 2));
    EXPECT(ncclGroupEnd(), ncclInvalidUsage);
}

static void a_failed_or_simulated_group_call_submits_nothing(void) {
    ncclSimInfo_t simulation = NCCL_SIM_INFO_INITIALIZER;
    ncclComm_t comm = join();
    int32_t *data = words(SMALL, 0);

    if (self.rank == 0) {
        OK(ncclGroupStart());
        OK(ncclBcast(data, SMALL, ncclInt32, 0, ON(comm)));
        EXPECT(ncclSend(data, SMALL, ncclInt32, 2, ON(comm)), ncclInvalidArgument);
        EXPECT(ncclGroupEnd(), ncclInvalidArgument);
        CHECK(error_mentions("the peer is 2"));
        OK(ncclGroupStart());
        OK(ncclBcast(data, SMALL, ncclInt32, 0, ON(comm)));
        OK(ncclGroupSimulateEnd(&simulation));
        EXPECT(ncclAllReduce(data, data, 1, ncclNumTypes, ncclSum, ON(comm)), ncclInvalidArgument);
        EXPECT(ncclAllReduce(data, data, 1, ncclInt, ncclNumOps, ON(comm)), ncclInvalidArgument);
        EXPECT(ncclAllReduce(data, data, 1, ncclInt, ncclSum, ON(NULL)), ncclInvalidArgument);
    }
    OK(ncclAllReduce(data, data, SMALL, ncclInt32, ncclSum, ON(comm)));
    CHECK(holds(data, SMALL, 0, 2));
}

const struct program operation_programs[] = {
    PROGRAM(every_collective_delivers, 3),
    PROGRAM(exchanges_work_in_place, 3),
    PROGRAM(both_ranks_may_send_first, 2),
    PROGRAM(a_buffered_send_arrives_although_its_sender_exits, 2),
    PROGRAM(premultiplied_sums_take_every_kind_of_scalar, 2),
    PROGRAM(a_group_call_spans_communicators_in_any_order, 2),
    PROGRAM(a_failed_or_simulated_group_call_submits_nothing, 2),
    {0}};
