/* Dense operations give the reference's bits, however the ranks reach colld. */
#include <math.h>

#include "tests/suites/suites.h"
#include "tests/support/call.h"

static bool always_uses_the_workers(void) {
    return self.style == STYLE_NO_COPY || self.style == STYLE_BARE;
}

/* Each round is a new group, and so a new mixture of routes. */
static void run_random_rounds(int n_rounds) {
    for (int round = 0; round < n_rounds; round++) {
        AUTO_SEAT struct seat *seat = seat_take_own(round);
        if (round % 3 == 2)
            seat->stream = NULL;
        for (enum method method = 0; method < N_METHODS; method++)
            run_operation(seat, draw_for(seat, method, method));
    }
}

static void random_operations_match_the_reference(void) {
    int64_t on_gpu = status_number("batches.gpu"), with_nccl = status_number("batches.nccl");
    int64_t with_mpi = status_number("batches.mpi");
    bool mixed = self.style == STYLE_MIXED || self.style == STYLE_ANY;
    if (self.across_places)
        run_random_rounds(mixed ? 3 : 2);
    else if (gpu)
        run_random_rounds(mixed ? 8 : 3);
    else
        run_random_rounds(mixed ? 16 : 8);
    if (!self.across_places)
        require_equal(status_number("batches.nccl"), with_nccl);
    if (self.n_nodes == 1)
        require_equal(status_number("batches.mpi"), with_mpi);
    else if (!self.all_on_gpus)
        require(status_number("batches.mpi") > with_mpi);
    if (self.all_on_gpus && always_uses_the_workers())
        require(self.across_places ? status_number("batches.nccl") > with_nccl
                                   : status_number("batches.gpu") > on_gpu);
}

static void every_type_works_with_every_operator(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    uint64_t number = 0;
    for (coll_dtype dtype = 0; (int)dtype < N_TYPES; dtype++)
        for (int op = 0; op <= N_OPERATORS; op++) {
            struct operation operation = draw_for(seat, ALL_REDUCE, number++);
            bool scaled = op == N_OPERATORS;
            operation_set_arithmetic(&operation, dtype, (coll_op)op, scaled, self.across_places);
            operation.count = 1000 + number;
            run_operation(seat, operation);
        }
}

static void empty_operations_keep_their_place(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    for (enum method method = 0; method < N_METHODS; method++) {
        struct call *calls[] = {call_new(seat, plain_for(seat, method, 0)),
                                call_new(seat, plain_for(seat, method, 5))};
        calls_start(calls, ARRAY_LENGTH(calls), false);
        calls_finish(calls, ARRAY_LENGTH(calls));
        calls_free(calls, ARRAY_LENGTH(calls));
    }
}

static void repeated_operations_see_new_data(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    seat->max_bytes = 32 * KiB;
    int64_t from_ring = status_number("operations.from_ring");
    meet();
    for (enum method method = 0; method < N_METHODS; method++) {
        AUTO_CALL struct call *drawn = call_new(seat, draw_for(seat, method, method));
        AUTO_CALL struct call *plain = call_new(seat, plain_for(seat, ALL_REDUCE, 100));
        for (int repeat = 0; repeat < (self.across_places ? 2 : 4); repeat++) {
            call_run(drawn);
            call_run(plain);
        }
    }
    require(status_number("operations.from_ring") > from_ring);
}

/* More than colld runs in one chunk or the library stages at once, and a multiple of nothing. */
static void large_payloads_arrive_whole(void) {
    static const enum method methods[] = {ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER_V, ALL_TO_ALL};
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    for (size_t i = 0; i < ARRAY_LENGTH(methods); i++) {
        size_t count = (methods[i] == ALL_REDUCE ? 9 * MiB : 3 * MiB) + 12345;
        struct operation operation = plain_for(seat, methods[i], count);
        operation.dtype = COLL_UINT64;
        operation.in_place = RANK(1);
        run_operation(seat, operation);
    }
}

/* Between workers the order of the sum is NCCL's, so the reference only bounds the result. */
static void rounded_sums_are_the_same_on_every_rank(void) {
    static const struct {
        coll_dtype dtype;
        coll_op op;
        double tolerance; /* the inputs are below 8 in magnitude */
    } cases[] = {{COLL_FLOAT32, COLL_SUM, 1e-5},
                 {COLL_FLOAT32, COLL_AVG, 1e-5},
                 {COLL_FLOAT64, COLL_AVG, 1e-13},
                 {COLL_FLOAT16, COLL_AVG, 0.02},
                 {COLL_BFLOAT16, COLL_SUM, 0.5}};
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        const coll_dtype dtype = cases[i].dtype;
        struct operation operation = plain_for(seat, ALL_REDUCE, 200003);
        operation.dtype = dtype;
        operation.op = cases[i].op;
        operation.data = DATA_ORDINARY;
        AUTO_CALL struct call *call = call_new(seat, operation);
        call_start(call);
        require_success(seat_wait(seat));
        const struct buffer *output = call->recv_buffer;
        for (size_t at = 0; at < output->size; at += type_size(dtype)) {
            double seen = element_value(dtype, output->seen + at);
            double expected = element_value(dtype, output->expected + at);
            if (!(fabs(seen - expected) <= cases[i].tolerance))
                give_up("element %zu is %g and not near %g", at / type_size(dtype), seen, expected);
        }
        require_same_everywhere(hash_bytes(0, output->seen, output->size));
    }
}

static int64_t exchanges_between(const char *first, const char *second) {
    AUTO_JSON json_t *status = daemon_status(self.colld);
    AUTO_JSON json_t *wanted = json_pack("[s, s]", first, second);
    size_t index;
    json_t *communicator;
    json_array_foreach(json_at(status, "communicators"), index, communicator)
        if (json_equal(json_at(communicator, "gpus"), wanted))
            return integer_at(communicator, "exchanges");
    return -1;
}

static void reduce_in_pair(int group_number, int first, int second) {
    if (self.index == first || self.index == second) {
        AUTO_SEAT struct seat *seat = seat_take(group_number, self.index == second, 2);
        run_operation(seat, plain_for(seat, ALL_REDUCE, 1000));
    }
    meet();
}

static void each_set_of_workers_has_its_own_communicator(void) {
    AUTO_SEAT struct seat *everyone = seat_take_own(0);
    require_equal(status_number("communicators_created"), 1);
    for (enum method method = 0; method < N_METHODS; method++)
        run_operation(everyone, draw_for(everyone, method, method));
    meet();
    int64_t n_created = status_number("communicators_created");
    int64_t n_missing = (exchanges_between("a", "b") < 0) + (exchanges_between("a", "c") < 0);
    meet();
    reduce_in_pair(2, 0, 1);
    reduce_in_pair(4, 0, 2);
    reduce_in_pair(6, 1, 0);
    require(exchanges_between("a", "b") >= 2);
    require(exchanges_between("a", "c") >= 1);
    require_equal(status_number("communicators_created"), n_created + n_missing);
}

static int64_t batches_of_workers(void) {
    return status_number("batches.gpu") + status_number("batches.nccl");
}

static void small_payloads_skip_the_worker(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    int64_t before = batches_of_workers();
    run_operation(seat, plain_for(seat, ALL_REDUCE, 16 * KiB / sizeof(float)));
    require_equal(batches_of_workers(), before);
    run_operation(seat, plain_for(seat, ALL_REDUCE, 2 * MiB / sizeof(float)));
    require(batches_of_workers() > before);
}

const struct scenario dense_scenarios[] = {
    SCENARIO(random_operations_match_the_reference, "a", STYLE_PLAIN),
    SCENARIO(random_operations_match_the_reference, "a", STYLE_ANY),
    SCENARIO(random_operations_match_the_reference, "aa", STYLE_BARE),
    SCENARIO(random_operations_match_the_reference, "aa", STYLE_PLAIN),
    SCENARIO(random_operations_match_the_reference, "aa", STYLE_NO_COPY),
    SCENARIO(random_operations_match_the_reference, "aa", STYLE_STAGED),
    SCENARIO(random_operations_match_the_reference, "aa", STYLE_ANY),
    SCENARIO(random_operations_match_the_reference, "aaa", STYLE_BARE),
    SCENARIO(random_operations_match_the_reference, "aaa", STYLE_PLAIN),
    SCENARIO(random_operations_match_the_reference, "aaa", STYLE_ANY),
    SCENARIO(random_operations_match_the_reference, "aaaaaaaa", STYLE_PLAIN),
    SCENARIO(random_operations_match_the_reference, "aaaaaaaa", STYLE_NO_COPY),
    SCENARIO(random_operations_match_the_reference, "aaaaaaaa", STYLE_ANY),
    SCENARIO(random_operations_match_the_reference, "ab", STYLE_NO_COPY),
    SCENARIO(random_operations_match_the_reference, "ba", STYLE_NO_COPY),
    SCENARIO(random_operations_match_the_reference, "aabb", STYLE_NO_COPY),
    SCENARIO(random_operations_match_the_reference, "abab", STYLE_BARE),
    SCENARIO(random_operations_match_the_reference, "baa", STYLE_NO_COPY),
    SCENARIO(random_operations_match_the_reference, "aabb", STYLE_ANY),
    SCENARIO(random_operations_match_the_reference, "abaa", STYLE_ANY),
    SCENARIO(random_operations_match_the_reference, "a0", STYLE_PLAIN, ONE_NODE),
    SCENARIO(random_operations_match_the_reference, "0a0", STYLE_PLAIN, ONE_NODE),
    SCENARIO(every_type_works_with_every_operator, "aaa", STYLE_PLAIN),
    SCENARIO(every_type_works_with_every_operator, "aaa", STYLE_BARE),
    SCENARIO(every_type_works_with_every_operator, "ab", STYLE_NO_COPY),
    SCENARIO(every_type_works_with_every_operator, "aabb", STYLE_NO_COPY),
    SCENARIO(empty_operations_keep_their_place, "aaa", STYLE_ANY),
    SCENARIO(empty_operations_keep_their_place, "ab", STYLE_NO_COPY),
    SCENARIO(repeated_operations_see_new_data, "aa", STYLE_PLAIN),
    SCENARIO(repeated_operations_see_new_data, "aa", STYLE_NO_COPY),
    SCENARIO(repeated_operations_see_new_data, "aaa", STYLE_MIXED),
    SCENARIO(repeated_operations_see_new_data, "ab", STYLE_NO_COPY),
    SCENARIO(repeated_operations_see_new_data, "a0", STYLE_PLAIN, ONE_NODE),
    SCENARIO(large_payloads_arrive_whole, "aa", STYLE_PLAIN),
    SCENARIO(large_payloads_arrive_whole, "aa", STYLE_STAGED),
    SCENARIO(large_payloads_arrive_whole, "aba", STYLE_NO_COPY),
    SCENARIO(small_payloads_skip_the_worker, "aa", STYLE_PLAIN, GPU_ONLY),
    SCENARIO(rounded_sums_are_the_same_on_every_rank, "aabb", STYLE_NO_COPY),
    SCENARIO(rounded_sums_are_the_same_on_every_rank, "aba", STYLE_MIXED),
    SCENARIO(each_set_of_workers_has_its_own_communicator, "abc", STYLE_NO_COPY, ONE_NODE),
    {0},
};
