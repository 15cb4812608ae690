/* A request tells whether its operation's peers have arrived, and whether it has finished. */
#include <poll.h>

#include "tests/suites/suites.h"
#include "tests/support/call.h"

static bool is_readable(int fd, int timeout_ms) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms) == 1;
}

static bool has_arrived(coll_request *request) {
    bool arrived;
    require_ok(coll_request_arrived(request, &arrived));
    return arrived;
}

static coll_request *submit_with_request(struct call *call) {
    coll_request *request = NULL;
    call->request = &request;
    call_submit(call);
    call->request = NULL;
    require_ok(call->seat->outcome.status);
    require(request != NULL);
    return request;
}

/* The first round goes by the socket and the later ones by the ring. */
static void a_request_is_pending_until_the_peer_comes(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    AUTO_CALL struct call *call = call_new(seat, plain_for(seat, ALL_REDUCE, 1000));
    for (int round = 0; round < 3; round++) {
        call_renew(call);
        if (seat->rank == 1) {
            meet();
            call_start(call);
            call_finish(call);
            continue;
        }
        call_produce(call);
        coll_request *request = submit_with_request(call);
        call_observe(call);
        int fd;
        require_ok(coll_request_fd(request, &fd));
        require_status(coll_request_test(request), COLL_PENDING);
        int64_t start = now_ms();
        require_status(coll_request_wait(request, 20), COLL_PENDING);
        require_between(now_ms() - start, 19, 5000);
        require(!has_arrived(request));
        require(!is_readable(fd, 0));
        require(!gpu || !gpu->is_idle(seat->stream));
        meet();

        require(is_readable(fd, 8000));
        require_ok(coll_request_test(request));
        require_ok(coll_request_wait(request, 0));
        require(has_arrived(request));
        coll_request_free(request);
        call_finish(call);
    }
}

static void a_peer_may_have_arrived_before_its_data(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    AUTO_CALL struct call *call = call_new(seat, plain_for(seat, ALL_REDUCE, 1000));
    call_run(call); /* whatever the library sets up must not wait for the held stream */
    call_renew(call);
    if (seat->rank == 1)
        gpu->hold(seat->stream);
    call_produce(call);
    coll_request *request = submit_with_request(call);
    call_observe(call);
    while (!has_arrived(request))
        sleep_ms(1);
    require_status(coll_request_wait(request, 20), COLL_PENDING);
    meet();

    if (seat->rank == 1)
        gpu->release();
    require_ok(coll_request_wait(request, COLL_FOREVER));
    coll_request_free(request);
    call_finish(call);
}

static void after_a_wait_the_output_is_there_for_every_stream(void) {
    for (int round = 0; round < 4; round++) {
        AUTO_SEAT struct seat *seat = seat_take_own(round);
        for (uint64_t i = 0; i < 4; i++) {
            AUTO_CALL struct call *call = call_new(seat, draw_for(seat, ALL_GATHER_V, i));
            seat_dawdle(seat);
            call_produce(call);
            coll_request *request = submit_with_request(call);
            require_ok(coll_request_wait(request, COLL_FOREVER));
            coll_request_free(request);
            if (gpu) {
                seat->stream = gpu->streams[(i + 1) % N_STREAMS];
                call_observe(call);
                gpu->synchronize(seat->stream);
            }
            call_check(call);
        }
    }
}

static void a_freed_request_lets_its_operation_go_on(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    AUTO_CALL struct call *call = call_new(seat, plain_for(seat, ALL_TO_ALL, 1000));
    if (seat->rank == 1)
        meet();
    call_produce(call);
    coll_request_free(submit_with_request(call));
    call_observe(call);
    if (seat->rank == 0)
        meet();
    call_finish(call);
}

static void a_request_reports_the_failure_of_its_operation(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    AUTO_CALL struct call *call = call_new(seat, plain_for(seat, ALL_REDUCE, 100 + seat->rank));
    call_produce(call);
    coll_request *request = submit_with_request(call);
    call_observe(call);
    int fd;
    require_ok(coll_request_fd(request, &fd));
    require(is_readable(fd, 8000));
    require_status(coll_request_test(request), COLL_MISMATCH);
    require_equal(coll_last_failure()->epoch, coll_group_epoch(seat->group));
    coll_request_free(request);
    call_finish_failed(call, COLL_MISMATCH, RANK(0) | RANK(1));
}

static void a_barrier_waits_for_the_last_rank(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    coll_request *request;
    bool is_last = seat->rank == seat->size - 1;
    if (is_last)
        meet();
    require_ok(coll_barrier(seat->group, &request));
    if (!is_last) {
        require_status(coll_request_wait(request, 30), COLL_PENDING);
        meet();
    }
    require_ok(coll_request_wait(request, COLL_FOREVER));
    coll_request_free(request);
}

static void a_barrier_waits_for_earlier_collectives(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    AUTO_CALL struct call *call = call_new(seat, plain_for(seat, ALL_REDUCE, 1000));
    call_run(call);
    call_renew(call);
    if (seat->rank == 1)
        gpu->hold(seat->stream);
    call_start(call);
    coll_request *request;
    require_ok(coll_barrier(seat->group, &request));
    meet();
    require_status(coll_request_wait(request, 30), COLL_PENDING);
    meet();
    if (seat->rank == 1)
        gpu->release();
    require_ok(coll_request_wait(request, COLL_FOREVER));
    coll_request_free(request);
    call_finish(call);
}

const struct scenario requests_scenarios[] = {
    SCENARIO(a_request_is_pending_until_the_peer_comes, "aa", STYLE_PLAIN),
    SCENARIO(a_request_is_pending_until_the_peer_comes, "aa", STYLE_STAGED),
    SCENARIO(a_peer_may_have_arrived_before_its_data, "aa", STYLE_PLAIN, GPU_ONLY),
    SCENARIO(a_peer_may_have_arrived_before_its_data, "aa", STYLE_NO_COPY),
    SCENARIO(after_a_wait_the_output_is_there_for_every_stream, "aa", STYLE_PLAIN),
    SCENARIO(after_a_wait_the_output_is_there_for_every_stream, "aa", STYLE_MIXED),
    SCENARIO(a_freed_request_lets_its_operation_go_on, "aa", STYLE_PLAIN),
    SCENARIO(a_freed_request_lets_its_operation_go_on, "aa", STYLE_STAGED),
    SCENARIO(a_request_reports_the_failure_of_its_operation, "aa", STYLE_PLAIN),
    SCENARIO(a_barrier_waits_for_the_last_rank, "aaa", STYLE_PLAIN),
    SCENARIO(a_barrier_waits_for_earlier_collectives, "aa", STYLE_NO_COPY),
    {0},
};
