/* What a failure says, and that no stream goes on after one. On host memory the call itself
 * reports it too, so the results of those calls are left unchecked. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "tests/nccl/ranks.h"

static void check_held_until_abort(ncclComm_t comm, const int32_t *data, size_t n) {
    if (self.is_on_gpu) {
        sleep_ms(SILENCE_MS);
        EXPECT(cudaStreamQuery(self.stream), cudaErrorNotReady);
    }
    OK(ncclCommAbort(comm));
    CHECK(holds(data, n, 0, 1));
}

static void a_mismatch_names_the_rank(void) {
    ncclComm_t comm = join();
    int32_t *data = words(SMALL, 0);

    ncclAllReduce(data, data, SMALL - (self.rank == 2), ncclInt32, ncclSum, ON(comm));
    EXPECT(await_change(comm, ncclSuccess), ncclInvalidUsage);
    CHECK(error_mentions("rank 2"));
    EXPECT(ncclBcast(data, 1, ncclInt32, 0, ON(comm)), ncclInvalidUsage);
    check_held_until_abort(comm, data, SMALL);
}

static void a_dead_peer_is_named(void) {
    ncclComm_t comm = join();
    int32_t *data = words(LARGE, 0);

    if (self.rank == 1)
        _exit(EXIT_SUCCESS);
    ncclAllReduce(data, data, LARGE, ncclInt32, ncclSum, ON(comm));
    EXPECT(await_change(comm, ncclSuccess), ncclRemoteError);
    CHECK(error_mentions("rank 1"));
    check_held_until_abort(comm, data, LARGE);
}

static void a_failed_replay_holds_its_stream_until_destroy(void) {
    ncclComm_t comm = join();
    int32_t *data = words(SMALL, 0);
    cudaGraphExec_t launchable;
    cudaGraph_t graph;

    if (self.rank == 1)
        _exit(EXIT_SUCCESS);
    OK(cudaStreamBeginCapture(self.stream, cudaStreamCaptureModeGlobal));
    OK(ncclAllReduce(data, data, SMALL, ncclInt32, ncclSum, ON(comm)));
    OK(cudaStreamEndCapture(self.stream, &graph));
    OK(cudaGraphInstantiate(&launchable, graph, 0));
    for (int i = 0; i < 3; i++)
        OK(cudaGraphLaunch(launchable, self.stream));
    EXPECT(await_change(comm, ncclSuccess), ncclRemoteError);
    sleep_ms(SILENCE_MS);
    EXPECT(cudaStreamQuery(self.stream), cudaErrorNotReady);
    OK(ncclCommDestroy(comm));
    CHECK(holds(data, SMALL, 0, 1));
}

static void a_stream_that_stays_held_ends_the_process(void) {
    setenv("COLLD_NCCL_GRACE_MS", "200", true);
    ncclComm_t comm = join();
    int32_t *data = words(SMALL, 0);

    if (self.rank == 1)
        _exit(EXIT_SUCCESS);
    OK(ncclAllReduce(data, data, SMALL, ncclInt32, ncclSum, ON(comm)));
    cudaStreamSynchronize(self.stream);
}

static void *abort_later(void *comm) {
    sleep_ms(5 * SILENCE_MS);
    OK(ncclCommAbort(comm));
    return NULL;
}

static void a_watchdog_frees_a_rank_that_waits(void) {
    ncclComm_t comm = join();
    int32_t *data = words(SMALL, 0);
    pthread_t watchdog;

    if (self.rank == 0) {
        OK(pthread_create(&watchdog, NULL, abort_later, comm));
        ncclRecv(data, SMALL, ncclInt32, 1, ON(comm));
        CHECK(holds(data, SMALL, 0, 1));
        OK(pthread_join(watchdog, NULL));
    }
    meet();
}

static void a_deadline_can_be_set(void) {
    if (self.rank == 0)
        setenv("COLLD_NCCL_TIMEOUT_MS", "1000", true);
    meet();
    ncclComm_t comm = join();
    int32_t *data = words(SMALL, 0);

    if (self.rank == 0) {
        ncclRecv(data, SMALL, ncclInt32, 1, ON(comm));
        EXPECT(await_change(comm, ncclSuccess), ncclRemoteError);
        CHECK(error_mentions("for rank 1"));
        check_held_until_abort(comm, data, SMALL);
    }
    meet();
}

static void the_death_of_colld_is_a_failure_like_any_other(void) {
    ncclComm_t comm = join();
    int32_t *data = words(SMALL, 0);

    if (self.rank == 0)
        ncclRecv(data, SMALL, ncclInt32, 1, ON(comm));
    if (self.is_on_gpu)
        meet();
    if (self.rank == 1)
        kill(self.colld->pid, SIGKILL);
    EXPECT(await_change(comm, ncclSuccess), ncclSystemError);
    CHECK(error_mentions("colld"));
    if (self.rank == 0)
        check_held_until_abort(comm, data, SMALL);
    EXPECT(ncclCommInitRank(&comm, 1, self.id, 0), ncclSystemError);
}

static void a_buffered_send_that_fails_is_reported(void) {
    ncclComm_t comm = join();
    int32_t *data = words(SMALL, 0);

    if (self.rank == 0) {
        OK(ncclSend(data, SMALL, ncclInt32, 1, ON(comm)));
        CHECK(holds(data, SMALL, 0, 1));
    }
    meet();
    if (self.rank == 1)
        _exit(EXIT_SUCCESS);
    EXPECT(await_change(comm, ncclSuccess), ncclRemoteError);
    CHECK(error_mentions("rank 1"));
    OK(ncclCommAbort(comm));
}

static void a_split_after_a_revoke_names_a_dead_peer(void) {
    ncclComm_t comm = join(), child;

    meet();
    if (self.rank == 1)
        _exit(EXIT_SUCCESS);
    OK(ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT));
    EXPECT(ncclCommSplit(comm, 0, 0, &child, NULL), ncclRemoteError);
    CHECK(error_mentions("rank 1"));
    OK(ncclCommAbort(comm));
}

static ncclComm_t begin_init(void) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t comm;
    config.blocking = 0;
    EXPECT(ncclCommInitRankConfig(&comm, self.size, self.id, self.rank, &config), ncclInProgress);
    return comm;
}

static void a_latecomer_hears_of_a_failed_initialisation(void) {
    ncclComm_t comm = self.rank == 2 ? NULL : begin_init();

    meet();
    if (self.rank == 1)
        OK(ncclCommAbort(comm));
    if (self.rank == 0)
        EXPECT(await_change(comm, ncclInProgress), ncclRemoteError);
    meet();
    if (self.rank == 2) {
        EXPECT(ncclCommInitRank(&comm, self.size, self.id, self.rank), ncclRemoteError);
        CHECK(error_mentions("rank 1"));
    }
    meet();
}

static void aborting_the_child_ends_a_split_that_waits(void) {
    ncclComm_t comm = begin_init(), child;

    OK(await_change(comm, ncclInProgress));
    meet();
    if (self.rank == 0) {
        EXPECT(ncclCommSplit(comm, 0, 0, &child, NULL), ncclInProgress);
        OK(ncclCommAbort(child));
        OK(ncclCommDestroy(comm));
    }
    meet();
}

const struct program failure_programs[] = {
    PROGRAM(a_mismatch_names_the_rank, 3),
    PROGRAM(a_dead_peer_is_named, 2),
    PROGRAM(a_failed_replay_holds_its_stream_until_destroy, 2, .needs_gpu = true),
    PROGRAM(a_stream_that_stays_held_ends_the_process, 2, .needs_gpu = true, .exit_status = 1),
    PROGRAM(a_watchdog_frees_a_rank_that_waits, 2),
    PROGRAM(a_buffered_send_that_fails_is_reported, 2),
    PROGRAM(a_split_after_a_revoke_names_a_dead_peer, 2),
    PROGRAM(a_latecomer_hears_of_a_failed_initialisation, 3),
    PROGRAM(aborting_the_child_ends_a_split_that_waits, 2),
    PROGRAM(a_deadline_can_be_set, 2),
    PROGRAM(the_death_of_colld_is_a_failure_like_any_other, 2),
    {0}};
