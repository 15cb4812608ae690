/* Sparse rows are gathered in rank order, or merged into ascending unique rows. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tests/suites/suites.h"
#include "tests/support/reference.h"
#include "tests/support/seat.h"

/* What all ranks agree on, unless a scenario spoils it. */
struct plan {
    bool reduces;
    coll_dtype dtype;
    enum data data;
    uint64_t height;
    size_t width;
    size_t n_rows[MAX_RANKS];
    uint64_t seed;
};

struct table {
    size_t n_rows;
    int64_t *rows;
    uint8_t *values;
};

struct sparse_call {
    struct plan plan;
    struct seat *seat;
    size_t capacity;
    size_t n_expected;
    struct buffer *send_rows, *send, *recv_rows, *recv;
    coll_sparse reported;
    size_t counts[MAX_RANKS];
    char description[400];
};

static size_t row_size(const struct plan *plan) {
    return plan->width * type_size(plan->dtype);
}

static struct table table_new(const struct plan *plan, size_t capacity) {
    return (struct table){0, allocate(capacity * sizeof(int64_t)),
                          allocate(capacity * row_size(plan))};
}

static void table_free(struct table table) {
    free(table.rows);
    free(table.values);
}

static size_t rows_before(const struct plan *plan, int rank) {
    size_t n_rows = 0;
    for (int earlier = 0; earlier < rank; earlier++)
        n_rows += plan->n_rows[earlier];
    return n_rows;
}

static struct table gather_inputs(const struct plan *plan) {
    size_t n_rows = rows_before(plan, MAX_RANKS);
    struct table all = table_new(plan, n_rows);
    uint64_t random = plan->seed;
    for (; all.n_rows < n_rows; all.n_rows++) {
        /* A tall matrix would otherwise have no repeats. */
        bool repeats = all.n_rows > 0 && one_in(&random, 3);
        all.rows[all.n_rows] = repeats ? all.rows[random_below(&random, all.n_rows)]
                                       : (int64_t)random_below(&random, plan->height);
    }
    reference_fill(all.values, n_rows * plan->width, plan->dtype, COLL_SUM, plan->data, random);
    return all;
}

static int by_row_then_position(const void *first, const void *second) {
    const int64_t *a = *(const int64_t *const *)first, *b = *(const int64_t *const *)second;
    return *a != *b ? (*a > *b) - (*a < *b) : (a > b) - (a < b);
}

static struct table merge_rows(const struct plan *plan, const struct table *all) {
    AUTO_FREE const int64_t **sorted = allocate(all->n_rows * sizeof *sorted);
    AUTO_FREE const uint8_t **repeats = allocate(all->n_rows * sizeof *repeats);
    for (size_t i = 0; i < all->n_rows; i++)
        sorted[i] = &all->rows[i];
    qsort(sorted, all->n_rows, sizeof *sorted, by_row_then_position);
    struct table merged = table_new(plan, all->n_rows);
    for (size_t i = 0; i < all->n_rows; merged.n_rows++) {
        int64_t row = merged.rows[merged.n_rows] = *sorted[i];
        size_t n_repeats = 0;
        for (; i < all->n_rows && *sorted[i] == row; i++)
            repeats[n_repeats++] = all->values + (sorted[i] - all->rows) * row_size(plan);
        reference_fold(merged.values + merged.n_rows * row_size(plan), repeats, NULL, n_repeats,
                       plan->width, plan->dtype, COLL_SUM);
    }
    return merged;
}

static bool is_in_place(const struct sparse_call *call) {
    return call->send == call->recv;
}

/* spare is added to the capacity that the output needs, and may be negative. */
static struct sparse_call *sparse_call_new(struct seat *seat, struct plan plan, int spare,
                                           bool in_place) {
    struct table all = gather_inputs(&plan), merged = merge_rows(&plan, &all);
    const struct table *output = plan.reduces ? &merged : &all;
    const size_t n_own = plan.n_rows[seat->rank], first = rows_before(&plan, seat->rank);
    const size_t capacity = output->n_rows + spare, size = row_size(&plan);
    const size_t n_send = in_place ? MAX(n_own, capacity) : n_own;
    uint64_t random = derive_seed(plan.seed, seat->rank);

    struct sparse_call *call = allocate(sizeof *call);
    *call = (struct sparse_call){plan, seat, capacity, output->n_rows};
    call->send_rows = seat_buffer(seat, n_send * 8, 8, &random);
    call->send = seat_buffer(seat, n_send * size, 1, &random);
    call->recv_rows = in_place ? call->send_rows : seat_buffer(seat, capacity * 8, 8, &random);
    call->recv = in_place ? call->send : seat_buffer(seat, capacity * size, 1, &random);
    memcpy(call->send_rows->before, all.rows + first, n_own * 8);
    memcpy(call->send->before, all.values + first * size, n_own * size);
    buffer_expect_unchanged(call->send_rows);
    buffer_expect_unchanged(call->send);
    if (spare >= 0) {
        memcpy(call->recv_rows->expected, output->rows, output->n_rows * 8);
        memcpy(call->recv->expected, output->values, output->n_rows * size);
    }
    snprintf(
        call->description, sizeof call->description,
        "%s: sparse %s of %s, %" PRIu64 " x %zu, %zu of %zu rows from %s and %s, %zu (room %zu) "
        "%s %s and %s, seed %" PRIx64,
        seat->description, plan.reduces ? "all_reduce" : "all_gather", type_name(plan.dtype),
        plan.height, plan.width, n_own, all.n_rows, buffer_describe(call->send_rows),
        buffer_describe(call->send), output->n_rows, capacity, in_place ? "IN PLACE in" : "into",
        buffer_describe(call->recv_rows), buffer_describe(call->recv), plan.seed);
    table_free(all);
    table_free(merged);
    return call;
}

/* The distinct ones; the last two may be NULL. */
#define BUFFERS_OF(call)                                                               \
    {                                                                                  \
        (call)->send_rows, (call)->send, is_in_place(call) ? NULL : (call)->recv_rows, \
            is_in_place(call) ? NULL : (call)->recv                                    \
    }

static void sparse_call_free(struct sparse_call *call) {
    struct buffer *buffers[] = BUFFERS_OF(call);
    for (size_t i = 0; i < ARRAY_LENGTH(buffers); i++)
        buffer_free(buffers[i]);
    free(call);
}

static void submit_to_library(struct sparse_call *call) {
    const struct plan *plan = &call->plan;
    struct seat *seat = call->seat;
    coll_sparse send = {plan->height, plan->width, plan->n_rows[seat->rank],
                        (int64_t *)call->send_rows->data, call->send->data};
    call->reported = (coll_sparse){.n_rows = call->capacity,
                                   .rows = (int64_t *)call->recv_rows->data,
                                   .values = call->recv->data};
    STEP("submitting");
    seat_submitted(seat, plan->reduces ? coll_sparse_all_reduce(seat->group, &send, &call->reported,
                                                                plan->dtype, seat->stream, NULL)
                                       : coll_sparse_all_gather(seat->group, &send, &call->reported,
                                                                call->counts, plan->dtype,
                                                                seat->stream, NULL));
}

static void submit_to_socket(struct sparse_call *call) {
    const struct plan *plan = &call->plan;
    seat_request(call->seat, plan->reduces ? "sparse_all_reduce" : "sparse_all_gather",
                 json_pack("{s:o, s:o, s:o, s:o, s:I, s:I, s:I, s:I, s:s}", "send_rows",
                           buffer_reference(call->send_rows, call->send_rows->data), "send",
                           buffer_reference(call->send, call->send->data), "recv_rows",
                           buffer_reference(call->recv_rows, call->recv_rows->data), "recv",
                           buffer_reference(call->recv, call->recv->data), "count",
                           (json_int_t)plan->n_rows[call->seat->rank], "capacity",
                           (json_int_t)call->capacity, "height", (json_int_t)plan->height, "width",
                           (json_int_t)plan->width, "dtype", type_name(plan->dtype)));
}

static struct outcome sparse_call_run(struct sparse_call *call) {
    struct seat *seat = call->seat;
    struct buffer *buffers[] = BUFFERS_OF(call);
    note("%s", call->description);
    seat_dawdle(seat);
    for (size_t i = 0; i < ARRAY_LENGTH(buffers); i++)
        buffer_produce(buffers[i], seat->stream);
    if (seat->group)
        submit_to_library(call);
    else
        submit_to_socket(call);
    seat_order_stream(seat);
    for (size_t i = 0; i < ARRAY_LENGTH(buffers); i++)
        buffer_observe(buffers[i], seat->stream);
    return seat_wait(seat);
}

static void check_buffers(const struct sparse_call *call) {
    static const char *const roles[] = {"send_rows", "send", "recv_rows", "recv"};
    struct buffer *buffers[] = BUFFERS_OF(call);
    for (size_t i = 0; i < ARRAY_LENGTH(buffers); i++)
        buffer_check(buffers[i], i % 2 ? call->plan.dtype : COLL_INT64, roles[i],
                     call->description);
}

static void check_report(const struct sparse_call *call) {
    const struct seat *seat = call->seat;
    if (seat->group) {
        require_equal(call->reported.n_rows, call->n_expected);
        require_equal(call->reported.height, call->plan.height);
        require_equal(call->reported.width, call->plan.width);
    } else {
        require_equal(integer_at(seat->results, "0.count"), call->n_expected);
    }
    const json_t *bare_counts = json_at(seat->results, "0.counts");
    for (int rank = 0; rank < seat->size && !call->plan.reduces; rank++)
        require_equal(seat->group ? call->counts[rank]
                                  : (size_t)json_integer_value(json_array_get(bare_counts, rank)),
                      call->plan.n_rows[rank]);
}

static void run_plan(struct seat *seat, struct plan plan, int spare, bool in_place) {
    struct sparse_call *call = sparse_call_new(seat, plan, spare, in_place);
    require_success(sparse_call_run(call));
    check_buffers(call);
    check_report(call);
    sparse_call_free(call);
}

static struct plan draw_plan(const struct seat *seat, bool reduces, uint64_t seed) {
    struct plan plan = {.reduces = reduces, .seed = seed};
    plan.dtype = (coll_dtype)random_below(&seed, N_TYPES);
    /* Small whole numbers often sum to zero, and such rows must stay. */
    plan.data = one_in(&seed, 3) ? DATA_EXACT : DATA_ORDINARY;
    plan.height = random_size(&seed, one_in(&seed, 2) ? 1000 : UINT64_C(1) << 50);
    plan.width = random_size(&seed, 70);
    size_t max_rows = MAX(seat->max_bytes / (row_size(&plan) + 8) / seat->size, 1);
    bool all_empty = one_in(&seed, 12);
    for (int rank = 0; rank < seat->size; rank++)
        plan.n_rows[rank] = all_empty || one_in(&seed, 4) ? 0 : random_size(&seed, max_rows);
    return plan;
}

static void random_rows_match_the_reference(void) {
    int n_rounds = self.across_places ? 1 : gpu ? 2 : 6;
    for (int round = 0; round < n_rounds; round++) {
        AUTO_SEAT struct seat *seat = seat_take_own(round);
        for (int i = 0; i < 16; i++) {
            uint64_t seed = derive_seed(self.seed, 100 * round + i);
            uint64_t own = derive_seed(seed, MAX_RANKS + seat->rank);
            int spare = one_in(&own, 2) ? 0 : (int)random_below(&own, 20);
            run_plan(seat, draw_plan(seat, i % 3 != 0, seed), spare, one_in(&own, 4));
        }
    }
}

static struct plan small_plan(bool reduces) {
    return (struct plan){reduces, COLL_FLOAT32, DATA_EXACT, 40, 1, {60, 50}, self.seed};
}

static void rows_that_sum_to_zero_are_kept(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    struct plan plan = small_plan(true);
    plan.dtype = COLL_FLOAT8_E4M3; /* whose exact data is 1 and -1 */
    plan.height = 1000;
    struct sparse_call *call = sparse_call_new(seat, plan, 0, false);
    require(memchr(call->recv->expected, 0, call->recv->size) != NULL);
    sparse_call_free(call);
    run_plan(seat, plan, 0, false);
}

static struct outcome run_to_failure(struct sparse_call *call, coll_status status, unsigned ranks) {
    struct outcome outcome = sparse_call_run(call);
    require_failure(outcome, status, ranks);
    struct buffer *buffers[] = BUFFERS_OF(call);
    for (size_t i = 0; i < ARRAY_LENGTH(buffers); i++)
        buffer_expect_unchanged(buffers[i]);
    if (!outcome.written)
        check_buffers(call);
    seat_recover(call->seat);
    sparse_call_free(call);
    return outcome;
}

static void another_width_or_height_is_a_mismatch(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    for (int variant = 0; variant < 4; variant++) {
        struct plan plan = small_plan(variant % 2);
        plan.width += seat->rank == 1 && variant / 2 == 0;
        plan.height += seat->rank == 1 && variant / 2 == 1;
        struct sparse_call *call = sparse_call_new(seat, plan, 10, false);
        require(!run_to_failure(call, COLL_MISMATCH, RANK(1)).written);
    }
    run_plan(seat, small_plan(true), 0, false);
}

static void a_row_out_of_range_is_invalid(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    for (int variant = 0; variant < 4; variant++) {
        struct plan plan = small_plan(variant % 2);
        struct sparse_call *call = sparse_call_new(seat, plan, 10, false);
        if (seat->rank == 1)
            element_set(COLL_INT64, call->send_rows->before + 7 * sizeof(int64_t),
                        variant / 2 ? -1 : (double)plan.height);
        run_to_failure(call, COLL_INVALID, RANK(1));
    }
    run_plan(seat, small_plan(true), 0, false);
}

static void too_small_an_output_says_what_was_needed(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    for (int reduces = 0; reduces < 2; reduces++) {
        struct sparse_call *call = sparse_call_new(seat, small_plan(reduces), -1, false);
        size_t n_rows = call->n_expected;
        require_equal(run_to_failure(call, COLL_INVALID, ANY_RANKS).needed, n_rows);
        run_plan(seat, small_plan(reduces), 0, false);
    }
}

const struct scenario sparse_scenarios[] = {
    SCENARIO(random_rows_match_the_reference, "a", STYLE_ANY),
    SCENARIO(random_rows_match_the_reference, "aa", STYLE_BARE),
    SCENARIO(random_rows_match_the_reference, "aaa", STYLE_PLAIN),
    SCENARIO(random_rows_match_the_reference, "aaa", STYLE_NO_COPY),
    SCENARIO(random_rows_match_the_reference, "aaaaa", STYLE_ANY),
    SCENARIO(random_rows_match_the_reference, "abba", STYLE_NO_COPY),
    SCENARIO(random_rows_match_the_reference, "baa", STYLE_ANY),
    SCENARIO(rows_that_sum_to_zero_are_kept, "aa", STYLE_BARE),
    SCENARIO(another_width_or_height_is_a_mismatch, "aaa", STYLE_PLAIN),
    SCENARIO(another_width_or_height_is_a_mismatch, "aaa", STYLE_BARE),
    SCENARIO(a_row_out_of_range_is_invalid, "aaa", STYLE_PLAIN),
    SCENARIO(a_row_out_of_range_is_invalid, "aaa", STYLE_BARE),
    SCENARIO(a_row_out_of_range_is_invalid, "aba", STYLE_NO_COPY),
    SCENARIO(too_small_an_output_says_what_was_needed, "aaa", STYLE_PLAIN),
    SCENARIO(too_small_an_output_says_what_was_needed, "aaa", STYLE_BARE),
    {0},
};
