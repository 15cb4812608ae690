/* Nothing hangs when a client, a GPU worker, colld itself or another node is killed. */
#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "tests/suites/suites.h"
#include "tests/support/call.h"

/* The last process stands by to replace the one before it. */
static int group_size(void) {
    return self.n_processes - 1;
}

static int victim(void) {
    return group_size() - 1;
}

static bool is_replacement(void) {
    return self.index == group_size();
}

static void carry_on(struct seat *seat) {
    run_operation(seat, plain_for(seat, ALL_REDUCE, 100000));
    run_operation(seat, plain_for(seat, ALL_GATHER, 100));
}

static void replace_victim(void) {
    await_free_seat(0, victim());
    AUTO_SEAT struct seat *seat = seat_take(0, victim(), group_size());
    carry_on(seat);
}

/* How many communicators have been created, once the group's own is among them. */
static int64_t count_communicators(void) {
    if (!is_replacement()) {
        AUTO_SEAT struct seat *seat = seat_take(2, self.index, group_size());
        carry_on(seat);
    }
    meet();
    return status_number("communicators_created");
}

static void hold_memory_and_die(struct seat *seat, size_t size) {
    struct region *region = region_new(self.on_gpu ? MEMORY_DEVICE : MEMORY_COLL_ALLOC, size);
    require_ok(coll_register(seat->group, region->base, size));
    if (self.style != STYLE_STAGED)
        require(status_number(self.on_gpu ? "buffers.gpu_bytes" : "buffers.host_bytes") >=
                (int64_t)size);
    meet();
    die();
}

static void a_killed_rank_is_reported_and_replaced(void) {
    const size_t victims_memory = 1024 * MiB; /* more than all the others hold */
    int64_t n_communicators = count_communicators();
    if (is_replacement()) {
        meet();
        meet();
        replace_victim();
        return;
    }
    AUTO_SEAT struct seat *seat = seat_take(0, self.index, group_size());
    AUTO_CALL struct call *call = call_new_warm(seat);
    if (seat->rank == victim())
        hold_memory_and_die(seat, victims_memory);

    call_start(call);
    meet();
    call_finish_failed(call, COLL_PEER_LOST, RANK(victim()));
    await_at_most("buffers.gpu_bytes", victims_memory - 1, 5000);
    await_at_most("buffers.host_bytes", victims_memory - 1, 5000);
    seat_recover(seat);
    require_equal(coll_group_completed(seat->group), 2);
    meet();
    carry_on(seat);
    require_equal(status_number("communicators_created"), n_communicators);
}

static void *die_soon(void *unused) {
    sleep_ms(20 + (int64_t)(self.seed % 30));
    die();
}

static void a_rank_may_be_killed_at_any_moment(void) {
    int64_t n_communicators = count_communicators();
    if (is_replacement()) {
        meet();
        replace_victim();
        return;
    }
    AUTO_SEAT struct seat *seat = seat_take(0, self.index, group_size());
    struct operation operation = plain_for(seat, ALL_REDUCE, 100000);
    operation.dtype = COLL_UINT32;
    AUTO_CALL struct call *call = call_new(seat, operation);
    call_run(call);
    pthread_t killer;
    if (seat->rank == victim())
        require(pthread_create(&killer, NULL, die_soon, NULL) == 0);

    struct outcome outcome;
    do {
        /* The same inputs again keep the ranks inside operations for most of the time. */
        call_start(call);
        outcome = seat_wait(seat);
        if (outcome.status == COLL_OK)
            call_check(call);
    } while (outcome.status == COLL_OK);
    require_failure(outcome, COLL_PEER_LOST, RANK(victim()));
    seat_recover(seat);
    meet();
    carry_on(seat);
    require_equal(status_number("communicators_created"), n_communicators);
}

static void require_lost_node(struct outcome outcome) {
    require_failure(outcome, COLL_PEER_LOST, ANY_RANKS);
    if (!strstr(outcome.message, self.first_colld->name))
        complain("%s is not named in: %s", self.first_colld->name, outcome.message);
}

static void a_killed_daemon_is_unavailable_and_frees_the_streams(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    /* Mixed with GPU memory, it would keep the caller inside the call. */
    if (seat->kinds & 1u << MEMORY_DEVICE)
        seat->kinds &= ~(1u << MEMORY_MALLOC);
    AUTO_CALL struct call *call = call_new_warm(seat);
    if (seat->rank != 0)
        call_start(call);
    meet();
    if (seat->rank == 0) {
        require(kill(self.colld->pid, SIGKILL) == 0);
        require(wire_next(self.wire, 5000) == NULL && self.wire->closed);
        call_start(call);
    }
    if (self.colld != self.first_colld) {
        require_lost_node(call_finish_failed(call, COLL_PEER_LOST, ANY_RANKS));
        require_status(coll_barrier(seat->group, NULL), COLL_PEER_LOST);
        seat_recover(seat);
        return;
    }
    call_finish_failed(call, COLL_UNAVAILABLE, ANY_RANKS);
    require_status(coll_barrier(seat->group, NULL), COLL_UNAVAILABLE);
    require_status(coll_group_recover(seat->group), COLL_UNAVAILABLE);
    require_status(coll_call(self.client, "status", NULL, NULL), COLL_UNAVAILABLE);
}

static bool first_worker_is_back(int64_t n_restarts) {
    AUTO_JSON json_t *status = daemon_status(self.first_colld);
    return integer_at(status, "gpus.0.restarts") == n_restarts &&
           strcmp(string_at(status, "gpus.0.state"), "ready") == 0;
}

static void a_killed_worker_is_restarted_and_its_clients_recover(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    AUTO_CALL struct call *call = call_new_warm(seat);
    pid_t worker = (pid_t)daemon_number(self.first_colld, "gpus.0.pid");
    int64_t n_restarts = daemon_number(self.first_colld, "gpus.0.restarts");
    require(worker > 1);
    meet();
    /* Stopped, it cannot finish the operation before it is killed. */
    if (seat->rank == 0)
        require(kill(worker, SIGSTOP) == 0);
    meet();
    call_start(call);
    meet();
    if (seat->rank == 0) {
        sleep_ms(50);
        require(kill(worker, SIGKILL) == 0);
    }
    require_failure(seat_wait(seat), COLL_UNAVAILABLE, ANY_RANKS);

    STEP("waiting for the worker's restart");
    while (!first_worker_is_back(n_restarts + 1))
        sleep_ms(10);
    seat_recover(seat);
    /* The new worker has never seen these buffers. */
    call_run(call);
    call_run(call);
}

/* The first node's worker is stopped, so the others' NCCL kernels wait for it. */
static void lose_first_node_during(struct call *call) {
    pid_t worker = (pid_t)daemon_number(self.first_colld, "gpus.0.pid");
    bool stops_worker = self.index == 0 && worker > 1;
    meet();
    if (stops_worker)
        require(kill(worker, SIGSTOP) == 0);
    meet();
    if (self.index != 0 || stops_worker)
        call_start(call);
    meet();
    if (self.index == 0) {
        sleep_ms(200);
        require(kill(self.colld->pid, SIGKILL) == 0);
    }
    if (stops_worker)
        kill(worker, SIGKILL);
    struct outcome outcome = seat_wait(call->seat);
    if (self.colld != self.first_colld)
        require_lost_node(outcome);
}

static void survivors_outlast_a_node_and_work_with_it_again(void) {
    struct seat *seat = seat_take_own(0);
    struct call *call = call_new(seat, plain_for(seat, ALL_REDUCE, 1 * MiB));
    int64_t worker = daemon_number(self.colld, "gpus.0.pid");
    call_run(call);
    lose_first_node_during(call);
    if (self.colld == self.first_colld) {
        call_free(call);
        seat_leave(seat);
        repair_cluster();
        seat = seat_take_own(0);
        call = call_new(seat, plain_for(seat, ALL_REDUCE, 1 * MiB));
    } else {
        seat_recover(seat);
        repair_cluster();
        call->operation.generation = 0;
    }
    call_run(call);
    if (self.colld != self.first_colld)
        require_equal(daemon_number(self.colld, "gpus.0.pid"), worker);
    call_free(call);
    seat_leave(seat);
}

const struct scenario deaths_scenarios[] = {
    SCENARIO(a_killed_rank_is_reported_and_replaced, "aaaa", STYLE_PLAIN, LAST_REPLACES),
    SCENARIO(a_killed_rank_is_reported_and_replaced, "aaa", STYLE_STAGED, LAST_REPLACES),
    SCENARIO(a_killed_rank_is_reported_and_replaced, "aabbb", STYLE_NO_COPY, LAST_REPLACES),
    SCENARIO(a_killed_rank_is_reported_and_replaced, "a00", STYLE_PLAIN, ONE_NODE | LAST_REPLACES),
    SCENARIO(a_rank_may_be_killed_at_any_moment, "aaaa", STYLE_PLAIN, LAST_REPLACES),
    SCENARIO(a_rank_may_be_killed_at_any_moment, "aaa", STYLE_STAGED, HOST_ONLY | LAST_REPLACES),
    SCENARIO(a_rank_may_be_killed_at_any_moment, "abb", STYLE_NO_COPY, LAST_REPLACES),
    SCENARIO(a_killed_worker_is_restarted_and_its_clients_recover, "aa", STYLE_NO_COPY),
    SCENARIO(a_killed_worker_is_restarted_and_its_clients_recover, "ab", STYLE_NO_COPY),
    SCENARIO(a_killed_daemon_is_unavailable_and_frees_the_streams, "aaaaa", STYLE_MIXED,
             KILLS_DAEMON),
    SCENARIO(a_killed_daemon_is_unavailable_and_frees_the_streams, "0a", STYLE_PLAIN,
             ONE_NODE | KILLS_DAEMON),
    SCENARIO(survivors_outlast_a_node_and_work_with_it_again, "aaa", STYLE_PLAIN,
             KILLS_DAEMON | SEVERAL_NODES),
    {0},
};
