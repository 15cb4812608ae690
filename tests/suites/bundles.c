/* The operations of a bundle progress together, and match one by one. */
#include "tests/suites/suites.h"
#include "tests/support/call.h"

enum {
    N_TENSORS = 1000,
    A_FEW_LAUNCHES = 20
};

static void new_tensors(struct seat *seat, struct call *calls[N_TENSORS]) {
    uint64_t random = self.seed;
    for (int i = 0; i < N_TENSORS; i++) {
        struct operation operation = plain_for(seat, ALL_REDUCE, 1 + random_below(&random, 200));
        operation.seed = random_next(&random);
        operation.in_place = one_in(&random, 4) ? 0 : ~0u;
        calls[i] = call_new(seat, operation);
    }
}

static void a_thousand_tensors_take_a_few_launches(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    struct call *calls[N_TENSORS];
    new_tensors(seat, calls);
    bool on_one_gpu = gpu && !self.across_places;
    int64_t launches = on_one_gpu ? status_number("gpus.0.launches") : 0;
    calls_start(calls, N_TENSORS, true);
    calls_finish(calls, N_TENSORS);
    if (on_one_gpu)
        require_between(status_number("gpus.0.launches") - launches, self.style != STYLE_PLAIN,
                        A_FEW_LAUNCHES);
    calls_free(calls, N_TENSORS);
}

static void a_thousand_single_calls_give_the_same_bits(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    struct call *calls[N_TENSORS];
    new_tensors(seat, calls);
    calls_start(calls, N_TENSORS, seat->rank == 0);
    calls_finish(calls, N_TENSORS);
    calls_free(calls, N_TENSORS);
}

static void run_random_bundles(bool only_some_ranks_bundle) {
    for (int round = 0; round < (self.across_places ? 2 : 6); round++) {
        AUTO_SEAT struct seat *seat = seat_take_own(round);
        seat->max_bytes = MIN(seat->max_bytes, 384 * KiB);
        struct call *calls[12];
        uint64_t random = derive_seed(self.seed, round);
        for (size_t i = 0; i < ARRAY_LENGTH(calls); i++)
            calls[i] = call_new(seat, draw_for(seat, random_below(&random, N_METHODS), i));
        calls_start(calls, ARRAY_LENGTH(calls),
                    !only_some_ranks_bundle || (seat->rank + round / 2) % 2 == 0);
        calls_finish(calls, ARRAY_LENGTH(calls));
        calls_free(calls, ARRAY_LENGTH(calls));
    }
}

static void a_bundle_may_hold_any_operations(void) {
    run_random_bundles(false);
}

static void a_bundle_pairs_with_single_calls(void) {
    run_random_bundles(true);
}

/* Single calls in opposite orders would wait for each other on the stream. */
static void a_bundle_spans_groups_in_any_order(void) {
    AUTO_SEAT struct seat *first = seat_take_own(0);
    AUTO_SEAT struct seat *second = seat_take(2, self.n_processes - 1 - self.index, first->size);
    for (uint64_t round = 0; round < 4; round++) {
        struct call *calls[2];
        calls[self.index % 2] = call_new(first, draw_for(first, ALL_REDUCE, round));
        calls[!(self.index % 2)] = call_new(second, draw_for(second, ALL_TO_ALL, round));
        calls_start(calls, 2, true);
        require_success(seat_wait(calls[1]->seat));
        calls_finish(calls, 2);
        calls_free(calls, 2);
    }
}

static void only_the_outermost_end_submits(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    AUTO_CALL struct call *call = call_new(seat, plain_for(seat, ALL_REDUCE, 100));
    int64_t completed = status_number("operations.completed");
    call_produce(call);
    seat_begin_bundle(seat);
    seat_begin_bundle(seat);
    call_submit(call);
    seat_end_bundle(seat);
    sleep_ms(30);
    require_equal(status_number("operations.completed"), completed);
    meet();

    coll_request *request;
    require_ok(coll_bundle_end(self.client, &request));
    call_observe(call);
    require_ok(coll_request_wait(request, COLL_FOREVER));
    coll_request_free(request);
    call_finish(call);
}

const struct scenario bundles_scenarios[] = {
    SCENARIO(a_thousand_tensors_take_a_few_launches, "aa", STYLE_PLAIN),
    SCENARIO(a_thousand_tensors_take_a_few_launches, "aa", STYLE_NO_COPY),
    SCENARIO(a_thousand_tensors_take_a_few_launches, "aa", STYLE_BARE),
    SCENARIO(a_thousand_single_calls_give_the_same_bits, "aa", STYLE_PLAIN),
    SCENARIO(a_bundle_may_hold_any_operations, "aaa", STYLE_PLAIN),
    SCENARIO(a_bundle_may_hold_any_operations, "aaa", STYLE_BARE),
    SCENARIO(a_bundle_may_hold_any_operations, "aaa", STYLE_ANY),
    SCENARIO(a_bundle_may_hold_any_operations, "abba", STYLE_NO_COPY),
    SCENARIO(a_bundle_may_hold_any_operations, "a00", STYLE_PLAIN, ONE_NODE),
    SCENARIO(a_bundle_pairs_with_single_calls, "aaa", STYLE_ANY),
    SCENARIO(a_bundle_pairs_with_single_calls, "ab", STYLE_NO_COPY),
    SCENARIO(a_bundle_spans_groups_in_any_order, "aaa", STYLE_MIXED),
    SCENARIO(a_bundle_spans_groups_in_any_order, "ab", STYLE_NO_COPY),
    SCENARIO(only_the_outermost_end_submits, "aa", STYLE_PLAIN),
    {0},
};
