/* Making communicators and ending them. */
#include <pthread.h>
#include <unistd.h>

#include "tests/nccl/ranks.h"

static void check_seat(ncclComm_t comm, int rank, int size) {
    int32_t *data = words(SMALL, 1);
    int found;

    OK(ncclCommUserRank(comm, &found));
    CHECK(found == rank);
    OK(ncclCommCount(comm, &found));
    CHECK(found == size);
    OK(ncclAllReduce(data, data, SMALL, ncclInt32, ncclSum, ON(comm)));
    CHECK(holds(data, SMALL, size, size));
}

static ncclComm_t begin_joining(void) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t comm;
    config.blocking = 0;
    EXPECT(ncclCommInitRankScalable(&comm, self.size, self.rank, 1, &self.id, &config),
           ncclInProgress);
    return comm;
}

static void a_non_blocking_communicator_is_in_progress_until_all_have_come(void) {
    ncclComm_t comm = self.rank == 0 ? begin_joining() : NULL, child;
    ncclResult_t state;

    if (comm) {
        sleep_ms(SILENCE_MS);
        OK(ncclCommGetAsyncError(comm, &state));
        CHECK(state == ncclInProgress);
    }
    meet();
    comm = comm ? comm : begin_joining();
    OK(await_change(comm, ncclInProgress));
    EXPECT(ncclCommSplit(comm, 7, -self.rank, &child, NULL), ncclInProgress);
    OK(await_change(comm, ncclInProgress));
    OK(await_change(child, ncclInProgress));
    check_seat(child, !self.rank, 2);
    EXPECT(ncclCommFinalize(child), ncclInProgress);
    OK(await_change(child, ncclInProgress));
    EXPECT(ncclCommFinalize(child), ncclInvalidArgument);
    EXPECT(ncclSend(NULL, 0, ncclInt32, 0, ON(child)), ncclInvalidUsage);
    OK(ncclCommDestroy(child));
    OK(ncclCommDestroy(comm));
}

static void an_initialisation_can_be_aborted(void) {
    if (self.rank == 0)
        OK(ncclCommAbort(begin_joining()));
}

static void one_thread_drives_several_ranks_in_group_calls(void) {
    ncclComm_t comms[3], halves[3];
    int32_t *data[3];

    OK(ncclCommInitAll(comms, 3, (int[]){0, 0, 0}));
    OK(ncclGroupStart());
    for (int rank = 0; rank < 3; rank++)
        OK(ncclCommSplit(comms[rank], rank % 2, 0, &halves[rank], NULL));
    OK(ncclGroupEnd());
    for (int rank = 0; rank < 3; rank++)
        data[rank] = words(2 * LARGE, rank);
    OK(ncclGroupStart());
    for (int rank = 0; rank < 3; rank++) {
        int32_t *rest = data[rank] + LARGE;
        OK(ncclAllReduce(data[rank], data[rank], LARGE, ncclInt32, ncclSum, ON(comms[rank])));
        OK(ncclAllReduce(rest, rest, LARGE, ncclInt32, ncclMax, ON(halves[rank])));
    }
    OK(ncclGroupEnd());
    for (int rank = 0; rank < 3; rank++) {
        CHECK(holds(data[rank], LARGE, 3, 3));
        CHECK(holds(data[rank] + LARGE, LARGE, LARGE + 2 - rank % 2, 1));
        OK(ncclCommDestroy(halves[rank]));
        OK(ncclCommDestroy(comms[rank]));
    }
}

static void *run_as_thread(void *rank) {
    ncclComm_t comm;
    OK(ncclCommInitRank(&comm, 2, self.id, *(int *)rank));
    check_seat(comm, *(int *)rank, 2);
    OK(ncclCommDestroy(comm));
    return NULL;
}

static void each_thread_of_a_process_may_be_a_rank(void) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, run_as_thread, &(int){1}));
    run_as_thread(&(int){0});
    OK(pthread_join(thread, NULL));
}

static void a_split_orders_by_key_and_leaves_out_ranks_without_colour(void) {
    ncclComm_t comm, child;

    OK(ncclGroupStart());
    OK(ncclCommInitRank(&comm, self.size, self.id, self.rank));
    OK(ncclGroupEnd());
    for (int i = 0; i < 2; i++) {
        OK(ncclCommSplit(comm, self.rank == 1 ? NCCL_SPLIT_NOCOLOR : 5, -self.rank, &child, NULL));
        CHECK(!child == (self.rank == 1));
        if (child)
            check_seat(child, self.rank == 0, 2);
    }
}

static void survivors_shrink_away_a_dead_rank(void) {
    ncclComm_t comm = join(), child;
    int32_t *data = words(SMALL, 0);

    if (self.rank == 1)
        _exit(EXIT_SUCCESS);
    ncclAllReduce(data, data, SMALL, ncclInt32, ncclSum, ON(comm));
    EXPECT(await_change(comm, ncclSuccess), ncclRemoteError);
    EXPECT(ncclCommShrink(comm, &self.rank, 1, &child, NULL, 0), ncclInvalidArgument);
    EXPECT(ncclCommShrink(comm, &(int){2 - self.rank}, 1, &child, NULL, 0), ncclRemoteError);
    CHECK(!child && error_mentions("rank 1 has gone"));
    for (int i = 0; i < 2; i++) {
        OK(ncclCommShrink(comm, &(int){1}, 1, &child, NULL, NCCL_SHRINK_ABORT));
        check_seat(child, self.rank / 2, 2);
    }
    OK(ncclCommAbort(comm));
}

static void a_revoked_communicator_can_still_be_split(void) {
    ncclComm_t comm = join(), child;
    meet();
    OK(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
    OK(await_change(comm, ncclInProgress));
    EXPECT(ncclSend(NULL, 0, ncclInt32, 0, ON(comm)), ncclInvalidUsage);
    EXPECT(ncclCommFinalize(comm), ncclInvalidArgument);
    OK(ncclCommSplit(comm, 0, 0, &child, NULL));
    OK(ncclCommDestroy(comm));
    check_seat(child, self.rank, 2);
}

/* From nccl_device.h, which is C++. */
ncclResult_t ncclDevCommCreate(ncclComm_t comm, const void *requirements, void *out);

static void registering_works_and_the_device_api_says_why_it_does_not(void) {
    ncclComm_t comm = join();
    int32_t *data = words(LARGE, 0);
    ncclWindow_t window;
    void *handle;

    OK(ncclCommRegister(comm, data, LARGE, &handle));
    OK(ncclCommWindowRegister(comm, data, LARGE, &window, NCCL_WIN_COLL_SYMMETRIC));
    EXPECT(ncclDevCommCreate(comm, NULL, NULL), ncclInvalidUsage);
    CHECK(error_mentions("device API"));
    OK(ncclCommWindowDeregister(comm, window));
    OK(ncclCommDeregister(comm, handle));
    check_seat(comm, 0, 1);
}

static void wrong_arguments_make_no_communicator(void) {
    ncclComm_t comm;
    EXPECT(ncclCommInitRank(&comm, 1, self.id, 1), ncclInvalidArgument);
    EXPECT(ncclCommInitRank(&comm, 1, (ncclUniqueId){0}, 0), ncclInvalidArgument);
    EXPECT(ncclCommInitRankConfig(&comm, 1, self.id, 0, &(ncclConfig_t){0}), ncclInvalidArgument);
    EXPECT(ncclCommInitRank(&comm, 2 + self.rank, self.id, self.rank), ncclInvalidUsage);
    CHECK(!comm);
}

const struct program communicator_programs[] = {
    PROGRAM(a_non_blocking_communicator_is_in_progress_until_all_have_come, 2),
    PROGRAM(an_initialisation_can_be_aborted, 2),
    PROGRAM(one_thread_drives_several_ranks_in_group_calls, 1),
    PROGRAM(each_thread_of_a_process_may_be_a_rank, 1),
    PROGRAM(a_split_orders_by_key_and_leaves_out_ranks_without_colour, 3),
    PROGRAM(survivors_shrink_away_a_dead_rank, 3),
    PROGRAM(a_revoked_communicator_can_still_be_split, 2),
    PROGRAM(registering_works_and_the_device_api_says_why_it_does_not, 1),
    PROGRAM(wrong_arguments_make_no_communicator, 2),
    {0}};
