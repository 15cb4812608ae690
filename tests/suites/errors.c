/* A failed operation names its cause, frees its stream and leaves its buffers alone. After recovery
 * the group works again. */
#include <string.h>

#include "tests/suites/suites.h"
#include "tests/support/call.h"

static void recover_and_run(struct call *call) {
    seat_recover(call->seat);
    call_run(call);
    call_renew(call);
    meet();
}

static struct call *warm_everywhere(struct seat *seat) {
    struct call *call = call_new_warm(seat);
    meet();
    return call;
}

static void a_mismatch_names_the_rank_that_differs(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    AUTO_CALL struct call *good = warm_everywhere(seat);
    struct operation usual[6], odd[ARRAY_LENGTH(usual)];
    for (size_t i = 0; i < ARRAY_LENGTH(usual); i++)
        usual[i] = odd[i] = plain_for(seat, i == 0 ? BROADCAST : ALL_REDUCE, 1000);
    odd[0].root = 1;
    odd[1].count = 999;
    odd[2].count = 0;
    odd[3].dtype = COLL_INT32;
    odd[4].op = COLL_MAX;
    odd[5].method = ALL_GATHER;
    for (size_t i = 0; i < ARRAY_LENGTH(usual); i++) {
        int culprit = (int)i % seat->size;
        AUTO_CALL struct call *call = call_new(seat, seat->rank == culprit ? odd[i] : usual[i]);
        call_start(call);
        call_finish_failed(call, COLL_MISMATCH, RANK(culprit));
        recover_and_run(good);
    }
}

static void uneven_shares_must_agree_too(void) {
    static const enum method methods[] = {SEND_RECV, SCATTER_V, REDUCE_SCATTER_V, ALL_TO_ALL_V};
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    AUTO_CALL struct call *good = warm_everywhere(seat);
    for (size_t i = 0; i < ARRAY_LENGTH(methods); i++) {
        /* Every share of rank 1 differs, unless it happens to be empty. */
        struct operation operation = plain_for(seat, methods[i], seat->rank == 1 ? 10007 : 10000);
        for (operation.seed = 0; operation_share(&operation, 0, 1) == 0;)
            operation.seed++;
        AUTO_CALL struct call *call = call_new(seat, operation);
        call_start(call);
        call_finish_failed(call, COLL_MISMATCH, ANY_RANKS);
        recover_and_run(good);
    }
}

static void a_gather_without_room_says_what_was_needed(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    AUTO_CALL struct call *good = warm_everywhere(seat);
    struct operation operation = plain_for(seat, ALL_GATHER_V, 1000);
    while (operation_send_count(&operation, 0) == 0 || operation_send_count(&operation, 1) == 0)
        operation.seed++;
    AUTO_CALL struct call *call = call_new(seat, operation);
    size_t needed = operation_recv_count(&operation, seat->rank);
    if (seat->rank == 1)
        call->capacity = needed - 1;
    call_start(call);
    struct outcome outcome = call_finish_failed(call, COLL_INVALID, RANK(1));
    if (seat->rank == 1)
        require_equal(outcome.needed, needed);
    recover_and_run(good);
}

static void a_missed_deadline_names_the_absent_rank(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    AUTO_CALL struct call *call = warm_everywhere(seat);
    if (seat->rank == 1)
        meet();
    seat_set_timeout(seat, 50);
    int64_t start = now_ms();
    call_start(call);
    call_finish_failed(call, COLL_TIMEOUT, RANK(1));
    if (seat->rank == 0) {
        require_between(now_ms() - start, 49, 5000);
        meet();
    }
    seat_set_timeout(seat, 0);
    recover_and_run(call);
}

static void the_deadline_runs_from_when_the_data_is_ready(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    AUTO_CALL struct call *call = warm_everywhere(seat);
    seat_set_timeout(seat, 150);
    gpu->hold(seat->stream);
    call_start(call);
    sleep_ms(250);
    meet();
    gpu->release();
    call_finish(call);
}

static void a_broken_epoch_fails_everything_queued_and_later(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    AUTO_CALL struct call *first = warm_everywhere(seat);
    AUTO_CALL struct call *second = call_new(seat, plain_for(seat, ALL_TO_ALL, 100000));
    call_run(second);
    call_renew(second);
    if (seat->rank == 0) {
        call_start(first);
        call_start(second);
    }
    meet();
    if (seat->rank == 1) {
        require_ok(coll_group_abort(seat->group));
        call_start(first);
        call_start(second);
    }
    call_finish_failed(first, COLL_ABORTED, ANY_RANKS);
    call_finish_failed(second, COLL_ABORTED, ANY_RANKS);
    require_status(coll_barrier(seat->group, NULL), COLL_ABORTED);
    recover_and_run(first);
    require_equal(coll_group_completed(seat->group), 3);
}

static void destroying_a_group_frees_its_streams(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    AUTO_CALL struct call *call = warm_everywhere(seat);
    if (seat->rank == 0)
        call_start(call);
    meet();
    if (seat->rank == 0)
        call_finish_failed(call, COLL_ABORTED, ANY_RANKS);
    else
        require_ok(coll_group_destroy(self.client, seat->name));
}

enum {
    N_REFUSALS = 9
};

static coll_status submit_nonsense(int number, const struct call *call) {
    coll_group *group = call->seat->group;
    coll_stream stream = call->seat->stream;
    uint8_t *send = call->send, *recv = call->recv;
    switch (number) {
    case 0:
        return coll_all_reduce(group, send, send + 4, 100, COLL_FLOAT32, COLL_SUM, stream, NULL);
    case 1:
        return coll_all_to_all(group, send, send, 100, COLL_FLOAT32, stream, NULL);
    case 2:
        return coll_all_reduce(group, send, NULL, 100, COLL_FLOAT32, COLL_SUM, stream, NULL);
    case 3:
        return coll_all_reduce(group, send, recv, 100, (coll_dtype)N_TYPES, COLL_SUM, stream, NULL);
    case 4:
        return coll_all_reduce(group, send, recv, 100, COLL_FLOAT32, (coll_op)12345, stream, NULL);
    case 5:
        return coll_broadcast(group, send, recv, 100, COLL_FLOAT32, call->seat->size, stream, NULL);
    case 6:
        return coll_send(group, send, 100, COLL_FLOAT32, -1, 0, stream, NULL);
    case 7:
        return coll_all_gather(group, send, recv, SIZE_MAX / 4, COLL_FLOAT64, stream, NULL);
    default: {
        coll_op half;
        require_ok(coll_op_scaled_sum(self.client, 0.5, &half));
        coll_status status =
            coll_all_reduce(group, send, recv, 100, COLL_INT32, half, stream, NULL);
        coll_op_free(self.client, half);
        return status;
    }
    }
}

static void a_refused_operation_breaks_the_epoch_for_all(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    AUTO_CALL struct call *call = warm_everywhere(seat);
    for (int number = 0; number < N_REFUSALS; number++) {
        if (seat->rank == 1) {
            note("refusal %d", number);
            require_status(submit_nonsense(number, call), COLL_INVALID);
            require(strlen(coll_last_error()) > 0);
        }
        /* This one would otherwise pair with the operation that rank 0 meant for the other. */
        call_start(call);
        call_finish_failed(call, COLL_INVALID, seat->rank == 1 ? ANY_RANKS : RANK(1));
        recover_and_run(call);
    }
}

static void one_refusal_breaks_every_epoch_of_its_bundle(void) {
    AUTO_SEAT struct seat *innocent = seat_take_own(0);
    AUTO_SEAT struct seat *guilty = seat_take_own(2);
    AUTO_CALL struct call *first = warm_everywhere(innocent);
    AUTO_CALL struct call *second = warm_everywhere(guilty);
    if (self.index == 1) {
        require_ok(coll_bundle_begin(self.client));
        call_submit(first);
        require_status(submit_nonsense(0, second), COLL_INVALID);
        require_status(coll_bundle_end(self.client, NULL), COLL_INVALID);
    }
    call_start(first);
    call_finish_failed(first, COLL_INVALID, ANY_RANKS);
    call_start(second);
    call_finish_failed(second, COLL_INVALID, ANY_RANKS);
    recover_and_run(first);
    recover_and_run(second);
}

const struct scenario errors_scenarios[] = {
    SCENARIO(a_mismatch_names_the_rank_that_differs, "aaa", STYLE_PLAIN),
    SCENARIO(a_mismatch_names_the_rank_that_differs, "aaa", STYLE_STAGED),
    SCENARIO(a_mismatch_names_the_rank_that_differs, "aaa", STYLE_BARE),
    SCENARIO(a_mismatch_names_the_rank_that_differs, "aab", STYLE_NO_COPY),
    SCENARIO(a_mismatch_names_the_rank_that_differs, "a00", STYLE_PLAIN, ONE_NODE),
    SCENARIO(uneven_shares_must_agree_too, "aa", STYLE_PLAIN),
    SCENARIO(a_gather_without_room_says_what_was_needed, "aaa", STYLE_PLAIN),
    SCENARIO(a_gather_without_room_says_what_was_needed, "aaa", STYLE_BARE),
    SCENARIO(a_missed_deadline_names_the_absent_rank, "aa", STYLE_PLAIN),
    SCENARIO(a_missed_deadline_names_the_absent_rank, "aa", STYLE_STAGED),
    SCENARIO(a_missed_deadline_names_the_absent_rank, "ab", STYLE_NO_COPY),
    SCENARIO(a_missed_deadline_names_the_absent_rank, "a0", STYLE_PLAIN, ONE_NODE),
    SCENARIO(the_deadline_runs_from_when_the_data_is_ready, "aa", STYLE_PLAIN, GPU_ONLY),
    SCENARIO(a_broken_epoch_fails_everything_queued_and_later, "aa", STYLE_PLAIN),
    SCENARIO(a_broken_epoch_fails_everything_queued_and_later, "aa", STYLE_STAGED),
    SCENARIO(a_broken_epoch_fails_everything_queued_and_later, "a0", STYLE_PLAIN, ONE_NODE),
    SCENARIO(destroying_a_group_frees_its_streams, "aa", STYLE_PLAIN),
    SCENARIO(destroying_a_group_frees_its_streams, "a0", STYLE_PLAIN, ONE_NODE),
    SCENARIO(a_refused_operation_breaks_the_epoch_for_all, "aa", STYLE_PLAIN),
    SCENARIO(one_refusal_breaks_every_epoch_of_its_bundle, "aa", STYLE_PLAIN),
    {0},
};
