#include "tests/support/call.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct operation draw_for(const struct seat *seat, enum method method, uint64_t number) {
    uint64_t seed = derive_seed(hash_bytes(self.seed, seat->name, strlen(seat->name)), number);
    return operation_draw(method, seat->size, seat->max_bytes, self.across_places, seed);
}

struct operation plain_for(const struct seat *seat, enum method method, size_t count) {
    return (struct operation){.method = method,
                              .size = seat->size,
                              .count = count,
                              .dtype = COLL_FLOAT32,
                              .distance = 1 % seat->size,
                              .data = self.across_places ? DATA_EXACT : DATA_ORDINARY,
                              .seed = derive_seed(self.seed, count * N_METHODS + method)};
}

static bool reports_counts(const struct operation *operation) {
    return operation->method == ALL_GATHER_V || operation->method == GATHER_V;
}

static void place_buffers(struct call *call) {
    const struct operation *operation = &call->operation;
    const struct seat *seat = call->seat;
    const int rank = seat->rank;
    const size_t size = type_size(operation->dtype);
    uint64_t random = derive_seed(operation->seed, rank);
    bool sends = operation_sends(operation, rank), receives = operation_receives(operation, rank);
    call->capacity = operation_recv_count(operation, rank);
    if (reports_counts(operation) && receives && one_in(&random, 2))
        call->capacity += random_below(&random, 100);
    size_t send_size = operation_send_count(operation, rank) * size;
    size_t recv_size = call->capacity * size;

    if (sends && receives && operation->in_place & RANK(rank) &&
        !operation_has(operation, NEVER_IN_PLACE)) {
        /* In place, a rank's share for itself does not move. */
        call->send_buffer = seat_buffer(seat, MAX(send_size, recv_size), 1, &random);
        call->recv_buffer = call->send_buffer;
        call->send = call->send_buffer->data + operation_recv_offset(operation, rank, rank) * size;
        call->recv = call->recv_buffer->data + operation_send_offset(operation, rank, rank) * size;
    } else {
        call->send_buffer = sends ? seat_buffer(seat, send_size, 1, &random) : NULL;
        call->recv_buffer = receives ? seat_buffer(seat, recv_size, 1, &random) : NULL;
        call->send = sends ? call->send_buffer->data : NULL;
        call->recv = receives ? call->recv_buffer->data : NULL;
    }
    if (operation_scale_form(operation, rank) == SCALE_IN_MEMORY)
        call->scale_buffer = seat_buffer(seat, size, size, &random);
}

static bool is_in_place(const struct call *call) {
    return call->send_buffer == call->recv_buffer;
}

static void describe(struct call *call) {
    const struct operation *operation = &call->operation;
    const int rank = call->seat->rank;
    snprintf(call->description, sizeof call->description,
             "%s: %s %s %s, count %zu, root %d, distance %d, sends %zu from %s, receives %zu (room "
             "%zu) %s %s, scale %g (memory %s), data %d, seed %" PRIx64 "/%u",
             call->seat->description, method_name(operation->method), type_name(operation->dtype),
             operator_name(operation->op), operation->count, operation->root, operation->distance,
             operation_send_count(operation, rank), buffer_describe(call->send_buffer),
             operation_recv_count(operation, rank), call->capacity,
             is_in_place(call) ? "IN PLACE in" : "into", buffer_describe(call->recv_buffer),
             operation_scale(operation, rank), buffer_describe(call->scale_buffer), operation->data,
             operation->seed, operation->generation);
}

static void expect_unchanged(struct call *call) {
    buffer_expect_unchanged(call->send_buffer);
    buffer_expect_unchanged(call->recv_buffer);
    buffer_expect_unchanged(call->scale_buffer);
}

static void expect_output(struct call *call) {
    const struct operation *operation = &call->operation;
    uint8_t *inputs[MAX_RANKS];
    for (int rank = 0; rank < operation->size; rank++) {
        inputs[rank] =
            allocate(operation_send_count(operation, rank) * type_size(operation->dtype));
        operation_input(operation, rank, inputs[rank]);
    }
    struct buffer *buffer = call->recv_buffer;
    operation_output(operation, call->seat->rank, inputs,
                     buffer->expected + (call->recv - buffer->data));
    for (int rank = 0; rank < operation->size; rank++)
        free(inputs[rank]);
}

static void fill(struct call *call) {
    const struct operation *operation = &call->operation;
    struct buffer *send = call->send_buffer;
    describe(call);
    buffer_poison(send);
    buffer_poison(call->recv_buffer);
    if (send)
        operation_input(operation, call->seat->rank, send->before + (call->send - send->data));
    if (call->scale_buffer)
        element_set(operation->dtype, call->scale_buffer->before,
                    operation_scale(operation, call->seat->rank));
    expect_unchanged(call);
    if (call->recv_buffer)
        expect_output(call);
    memset(call->counts, 0xff, sizeof call->counts);
}

struct call *call_new(struct seat *seat, struct operation operation) {
    struct call *call = allocate(sizeof *call);
    *call = (struct call){.operation = operation, .seat = seat};
    place_buffers(call);
    fill(call);
    return call;
}

struct call *call_new_warm(struct seat *seat) {
    struct call *call = call_new(seat, plain_for(seat, ALL_REDUCE, 1000));
    call_run(call);
    call_run(call);
    call_renew(call);
    return call;
}

struct call *call_new_summing(struct seat *seat, int n_times) {
    struct operation operation = plain_for(seat, ALL_REDUCE, 64);
    operation.dtype = COLL_UINT64;
    operation.in_place = ~0u;
    struct call *call = call_new(seat, operation);
    /* Each further sum multiplies by the size, and an even factor would soon leave only zeros. */
    require(seat->size % 2 == 1);
    uint8_t *expected = call->recv_buffer->expected;
    for (int i = 1; i < n_times; i++)
        reference_fold(expected, (const uint8_t *[]){expected}, &(double){seat->size}, 1,
                       operation.count, operation.dtype, COLL_SUM);
    return call;
}

void call_renew(struct call *call) {
    call->operation.generation++;
    fill(call);
}

/* The distinct ones; any may be NULL. */
#define BUFFERS_OF(call) \
    { (call)->send_buffer, is_in_place(call) ? NULL : (call)->recv_buffer, (call)->scale_buffer }

void call_free(struct call *call) {
    if (!call)
        return;
    struct buffer *buffers[] = BUFFERS_OF(call);
    for (size_t i = 0; i < ARRAY_LENGTH(buffers); i++)
        buffer_free(buffers[i]);
    free(call);
}

void call_produce(struct call *call) {
    struct buffer *buffers[] = BUFFERS_OF(call);
    STEP("producing the input");
    for (size_t i = 0; i < ARRAY_LENGTH(buffers); i++)
        buffer_produce(buffers[i], call->seat->stream);
}

void call_observe(struct call *call) {
    struct buffer *buffers[] = BUFFERS_OF(call);
    STEP("launching the kernels that read the output");
    for (size_t i = 0; i < ARRAY_LENGTH(buffers); i++)
        buffer_observe(buffers[i], call->seat->stream);
}

static void check_counts(const struct call *call) {
    const struct seat *seat = call->seat;
    const json_t *bare = json_at(json_array_get(seat->results, call->result_index), "counts");
    for (int rank = 0; rank < seat->size; rank++) {
        size_t wanted = operation_send_count(&call->operation, rank);
        const json_t *entry = json_array_get(bare, rank);
        size_t count = entry ? (size_t)json_integer_value(entry) : call->counts[rank];
        if (count != wanted)
            complain("the count of rank %d is reported as %zd and not %zu\n    in %s", rank, count,
                     wanted, call->description);
    }
}

static void check_buffers(const struct call *call) {
    static const char *const roles[] = {"send", "recv", "the scale"};
    struct buffer *buffers[] = BUFFERS_OF(call);
    for (size_t i = 0; i < ARRAY_LENGTH(buffers); i++)
        buffer_check(buffers[i], call->operation.dtype, roles[i], call->description);
}

void call_check(struct call *call) {
    check_buffers(call);
    if (reports_counts(&call->operation) && call->recv_buffer)
        check_counts(call);
}

void call_check_untouched(struct call *call) {
    expect_unchanged(call);
    check_buffers(call);
}

void calls_start(struct call *const *calls, size_t n_calls, bool bundled) {
    struct seat *seat = calls[0]->seat;
    seat_dawdle(seat);
    for (size_t i = 0; i < n_calls; i++)
        call_produce(calls[i]);
    if (bundled)
        seat_begin_bundle(seat);
    for (size_t i = 0; i < n_calls; i++)
        call_submit(calls[i]);
    if (bundled)
        seat_end_bundle(seat);
    seat_order_stream(seat);
    for (size_t i = 0; i < n_calls; i++)
        call_observe(calls[i]);
}

void calls_finish(struct call *const *calls, size_t n_calls) {
    require_success(seat_wait(calls[0]->seat));
    for (size_t i = 0; i < n_calls; i++)
        call_check(calls[i]);
}

void calls_free(struct call *const *calls, size_t n_calls) {
    for (size_t i = 0; i < n_calls; i++)
        call_free(calls[i]);
}

void call_start(struct call *call) {
    calls_start(&call, 1, false);
}

void call_finish(struct call *call) {
    calls_finish(&call, 1);
}

struct outcome call_finish_failed(struct call *call, coll_status status, unsigned ranks) {
    struct outcome outcome = seat_wait(call->seat);
    require_failure(outcome, status, ranks);
    /* Without colld, the library cannot know. */
    if (outcome.written && status != COLL_UNAVAILABLE)
        complain("the output is said to have changed in: %s", outcome.message);
    call_check_untouched(call);
    return outcome;
}

void call_run(struct call *call) {
    call_renew(call);
    call_start(call);
    call_finish(call);
}

void run_operation(struct seat *seat, struct operation operation) {
    AUTO_CALL struct call *call = call_new(seat, operation);
    call_start(call);
    call_finish(call);
}
