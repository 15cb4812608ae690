/* A captured operation takes its place in the seat's order each time it is replayed. */
#include "tests/suites/suites.h"
#include "tests/support/call.h"

/* The kernels before and after the operations are captured with them. */
static struct graph *capture(struct call *const *calls, size_t n_calls, bool bundled) {
    struct seat *seat = calls[0]->seat;
    gpu->begin_capture(seat->stream);
    calls_start(calls, n_calls, bundled);
    require_success(seat->outcome);
    STEP("ending the capture");
    return gpu->end_capture(seat->stream);
}

static void launch(struct graph *graph, const struct call *call) {
    note("replay of %s", call->description);
    STEP("launching a graph");
    gpu->replay(graph, call->seat->stream);
}

static void replay(struct graph *graph, struct call *call) {
    call_renew(call);
    launch(graph, call);
    call_finish(call);
}

static struct seat *take_seat_for_graphs(int group_number) {
    struct seat *seat = seat_take_own(group_number);
    seat->kinds &= ~0u << MEMORY_DEVICE;
    seat->max_bytes = MIN(seat->max_bytes, 512 * KiB);
    return seat;
}

static void a_graph_replays_between_uncaptured_operations(void) {
    AUTO_SEAT struct seat *seat = take_seat_for_graphs(0);
    AUTO_CALL struct call *captured = call_new(seat, plain_for(seat, ALL_REDUCE, 3000));
    AUTO_CALL struct call *between = call_new(seat, plain_for(seat, ALL_GATHER, 700));
    int64_t replayed = status_number("operations.replayed");
    const int n_replays = self.across_places ? 5 : 30;
    struct graph *graph = capture(&captured, 1, false);
    meet();
    for (int i = 0; i < n_replays; i++) {
        call_renew(captured);
        call_renew(between);
        if (i % 3 == 1)
            call_start(between);
        launch(graph, captured);
        if (i % 3 == 2)
            call_start(between);
        call_finish(captured);
        if (i % 3 != 0)
            call_check(between);
    }
    meet();
    require_equal(status_number("operations.replayed") - replayed, n_replays * seat->size);
    gpu->destroy_graph(graph);
}

static void every_operation_replays_against_peers_that_do_not_capture(void) {
    for (int round = 0; round < 2; round++) {
        AUTO_SEAT struct seat *seat = take_seat_for_graphs(round);
        for (enum method method = 0; method < N_METHODS; method++) {
            AUTO_CALL struct call *call = call_new(seat, draw_for(seat, method, method));
            /* With no elements there would be no GPU memory to order the operation on a stream. */
            bool has_data = operation_send_count(&call->operation, seat->rank) +
                            operation_recv_count(&call->operation, seat->rank);
            bool captures = has_data && (seat->rank + round) % seat->size != 0;
            struct graph *graph = captures ? capture(&call, 1, false) : NULL;
            for (int i = 0; i < 2; i++)
                captures ? replay(graph, call) : call_run(call);
            if (graph)
                gpu->destroy_graph(graph);
        }
    }
}

static void a_graph_may_hold_many_operations_and_bundles(void) {
    AUTO_SEAT struct seat *seat = take_seat_for_graphs(0);
    struct call *calls[] = {call_new(seat, plain_for(seat, ALL_REDUCE, 10)),
                            call_new(seat, plain_for(seat, REDUCE_SCATTER, 100000)),
                            call_new(seat, plain_for(seat, SEND_RECV, 1000)),
                            call_new(seat, plain_for(seat, BROADCAST, 1000))};
    struct graph *graph = capture(calls, ARRAY_LENGTH(calls), seat->rank == 0);
    for (int round = 0; round < 5; round++) {
        for (size_t i = 0; i < ARRAY_LENGTH(calls); i++)
            call_renew(calls[i]);
        launch(graph, calls[0]);
        calls_finish(calls, ARRAY_LENGTH(calls));
    }
    gpu->destroy_graph(graph);
    calls_free(calls, ARRAY_LENGTH(calls));
}

static void replays_need_no_wait_between_them(void) {
    enum {
        N_REPLAYS = 50
    };
    AUTO_SEAT struct seat *seat = take_seat_for_graphs(0);
    AUTO_CALL struct call *call = call_new_summing(seat, N_REPLAYS);
    gpu->begin_capture(seat->stream);
    call_submit(call);
    struct graph *graph = gpu->end_capture(seat->stream);
    call_produce(call);
    for (int i = 0; i < N_REPLAYS; i++)
        launch(graph, call);
    call_observe(call);
    call_finish(call);
    gpu->destroy_graph(graph);
}

static void a_graph_outlives_a_failure_and_the_recovery(void) {
    AUTO_SEAT struct seat *seat = take_seat_for_graphs(0);
    AUTO_CALL struct call *call = call_new(seat, plain_for(seat, ALL_REDUCE, 1000));
    struct graph *graph = capture(&call, 1, false);
    replay(graph, call);
    meet();

    /* The first replay fails while it waits, the second in an epoch that is already broken. */
    for (int i = 0; i < 2; i++) {
        call_renew(call);
        if (seat->rank == 0 && i == 0) {
            sleep_ms(20);
            require_ok(coll_group_abort(seat->group));
        }
        launch(graph, call);
        call_finish_failed(call, COLL_ABORTED, ANY_RANKS);
    }
    seat_recover(seat);
    for (int i = 0; i < 3; i++)
        replay(graph, call);
    gpu->destroy_graph(graph);
}

static void a_destroyed_graph_lets_its_buffers_go(void) {
    AUTO_SEAT struct seat *seat = take_seat_for_graphs(0);
    seat->own_regions = true;
    struct call *call = call_new(seat, plain_for(seat, ALL_REDUCE, 1 * MiB));
    struct graph *graph = capture(&call, 1, false);
    replay(graph, call);
    require(status_number("buffers.gpu_bytes") >= (int64_t)(8 * MiB));
    gpu->destroy_graph(graph);
    call_free(call);
    await_at_most("buffers.gpu_bytes", 0, 2000);
}

const struct scenario graphs_scenarios[] = {
    SCENARIO(a_graph_replays_between_uncaptured_operations, "aa", STYLE_PLAIN, GPU_ONLY),
    SCENARIO(a_graph_replays_between_uncaptured_operations, "aa", STYLE_NO_COPY),
    SCENARIO(a_graph_replays_between_uncaptured_operations, "aa", STYLE_STAGED, GPU_ONLY),
    SCENARIO(a_graph_replays_between_uncaptured_operations, "aabb", STYLE_NO_COPY),
    SCENARIO(every_operation_replays_against_peers_that_do_not_capture, "aa", STYLE_PLAIN,
             GPU_ONLY),
    SCENARIO(every_operation_replays_against_peers_that_do_not_capture, "aaa", STYLE_MIXED,
             GPU_ONLY),
    SCENARIO(a_graph_may_hold_many_operations_and_bundles, "aa", STYLE_PLAIN, GPU_ONLY),
    SCENARIO(a_graph_may_hold_many_operations_and_bundles, "aaa", STYLE_MIXED, GPU_ONLY),
    SCENARIO(replays_need_no_wait_between_them, "aaa", STYLE_PLAIN, GPU_ONLY),
    SCENARIO(replays_need_no_wait_between_them, "aaa", STYLE_NO_COPY),
    SCENARIO(a_graph_outlives_a_failure_and_the_recovery, "aa", STYLE_PLAIN, GPU_ONLY),
    SCENARIO(a_graph_outlives_a_failure_and_the_recovery, "aa", STYLE_NO_COPY),
    SCENARIO(a_graph_outlives_a_failure_and_the_recovery, "aa", STYLE_STAGED, GPU_ONLY),
    SCENARIO(a_destroyed_graph_lets_its_buffers_go, "a", STYLE_NO_COPY),
    {0},
};
