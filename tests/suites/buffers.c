/* colld holds an application's memory only while the application does, and any size is right. */
#include <string.h>

#include "tests/suites/suites.h"
#include "tests/support/call.h"

enum {
    LET_GO_MS = 2000 /* the promise is a second */
};

/* The kinds that colld maps. */
static const enum memory_kind mapped_gpu_kinds[] = {MEMORY_DEVICE, MEMORY_VMM};

static void freed_gpu_memory_is_let_go(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    seat->own_regions = true;
    struct call *calls[ARRAY_LENGTH(mapped_gpu_kinds)];
    for (size_t i = 0; i < ARRAY_LENGTH(calls); i++) {
        seat->kinds = 1u << mapped_gpu_kinds[i];
        calls[i] = call_new(seat, plain_for(seat, BROADCAST, 1 * MiB));
        call_run(calls[i]);
        call_run(calls[i]); /* which leaves a description of it for the ring */
    }
    require(status_number("buffers.gpu_bytes") >= (int64_t)(ARRAY_LENGTH(calls) * 8 * MiB));
    calls_free(calls, ARRAY_LENGTH(calls));
    await_at_most("buffers.gpu_bytes", 0, LET_GO_MS);
}

static void freed_host_memory_is_let_go(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    seat->kinds = 1u << MEMORY_COLL_ALLOC;
    seat->own_regions = true;
    struct call *call = call_new(seat, plain_for(seat, BROADCAST, 1 * MiB));
    for (int i = 0; i < 3; i++)
        call_run(call);
    int64_t rest = status_number("buffers.host_bytes") -
                   (int64_t)(call->send_buffer->extent + call->recv_buffer->extent);
    call_free(call);
    await_at_most("buffers.host_bytes", rest, LET_GO_MS);
}

static void memory_in_use_cannot_be_freed(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    seat->kinds = 1u << MEMORY_COLL_ALLOC;
    seat->own_regions = true;
    AUTO_CALL struct call *call = call_new(seat, plain_for(seat, ALL_REDUCE, 1000));
    if (seat->rank == 1)
        meet();
    call_start(call);
    if (seat->rank == 0) {
        require_status(coll_free(self.client, call->recv_buffer->memory.base), COLL_INVALID);
        meet();
    }
    call_finish(call);
}

static void registering_moves_the_cost_up_front(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    AUTO_CALL struct call *call = call_new(seat, plain_for(seat, ALL_REDUCE, 100000));
    require_equal(status_number("buffers.gpu_bytes"), 0);
    require_ok(coll_register(seat->group, call->send, call->send_buffer->size));
    require_ok(coll_register(seat->group, call->recv, call->recv_buffer->size));
    int64_t registered = status_number("buffers.gpu_bytes");
    require(registered >= (int64_t)(call->send_buffer->size + call->recv_buffer->size));
    call_run(call);
    require_equal(status_number("buffers.gpu_bytes"), registered);
}

static int64_t registered_bytes(void) {
    return status_number("buffers.host_bytes") + status_number("buffers.gpu_bytes");
}

static void staging_takes_bounded_memory(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(1); /* which stages 4 KiB at a time */
    seat->own_regions = true;
    run_operation(seat, plain_for(seat, BROADCAST, 4 * KiB));
    int64_t after_small = registered_bytes();
    AUTO_CALL struct call *large = call_new(seat, plain_for(seat, BROADCAST, 256 * KiB));
    call_run(large);
    require_between(registered_bytes(), 0, after_small + large->send_buffer->size / 2);
}

static void reallocate_and_run(struct seat *seat, enum memory_kind kind) {
    const uint8_t *last_address = NULL;
    int n_reused = 0;
    seat->kinds = 1u << kind;
    for (unsigned round = 0; round < 4; round++) {
        struct operation operation = plain_for(seat, ALL_REDUCE, 600000);
        operation.dtype = COLL_UINT32;
        operation.in_place = ~0u;
        operation.generation = 10 * round;
        AUTO_CALL struct call *call = call_new(seat, operation);
        n_reused += call->send == last_address;
        last_address = call->send;
        for (int i = 0; i < 3; i++)
            call_run(call);
    }
    /* Other allocators promise less, but without this the scenario would show nothing. */
    if (kind == MEMORY_DEVICE)
        require(n_reused > 0);
}

static void a_new_allocation_at_an_old_address_is_not_the_old_one(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    seat->own_regions = true;
    if (!gpu)
        reallocate_and_run(seat, MEMORY_COLL_ALLOC);
    for (size_t i = 0; gpu && i < ARRAY_LENGTH(mapped_gpu_kinds); i++)
        reallocate_and_run(seat, self.on_gpu ? mapped_gpu_kinds[i] : MEMORY_COLL_ALLOC);
}

static void vmm_ranges_may_span_several_allocations(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    seat->kinds = 1u << MEMORY_VMM;
    /* Each range overlaps the one before and reaches into more allocations. */
    for (size_t size = 1 * KiB; size <= 4 * MiB; size *= 16) {
        struct operation operation = plain_for(seat, ALL_REDUCE, size / sizeof(uint32_t) + 1);
        operation.dtype = COLL_UINT32;
        run_operation(seat, operation);
    }
    require(status_number("buffers.gpu_bytes") >= (int64_t)(8 * MiB));
}

enum {
    WINDOW_SIZE = 4096,
    WINDOW_STRIDE = 64 << 20
};

static void transfer_window(uint8_t *to, const uint8_t *from, coll_stream stream) {
    if (!gpu) {
        memcpy(to, from, WINDOW_SIZE);
        return;
    }
    gpu->copy(stream, to, from, WINDOW_SIZE);
    gpu->synchronize(stream);
}

static uint8_t *window_input(uint8_t window[WINDOW_SIZE], size_t offset, int rank) {
    reference_fill(window, WINDOW_SIZE, COLL_UINT8, COLL_SUM, DATA_ANY_BITS, offset + rank);
    return window;
}

/* Filling gigabytes would take too long, so only windows hold test data. One lies across each
 * multiple of 64 MiB, which includes both ends of the payload, 2^31 and 2^32. */
static void counts_and_offsets_are_64_bit(void) {
    const size_t end = (UINT64_C(1) << 32) + 2 * WINDOW_STRIDE;
    const size_t start = gpu ? WINDOW_STRIDE : (UINT64_C(1) << 31) + WINDOW_STRIDE;
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    struct region *region = region_new(gpu ? MEMORY_DEVICE : MEMORY_COLL_ALLOC, end + WINDOW_SIZE);
    AUTO_BUFFER struct buffer *window =
        buffer_new(gpu ? MEMORY_PINNED : MEMORY_MALLOC, WINDOW_SIZE, 0, false);
    buffer_produce(window, NULL);
    for (size_t middle = start; middle <= end; middle += WINDOW_STRIDE)
        transfer_window(region->base + middle - WINDOW_SIZE / 2,
                        window_input(window->data, middle, seat->rank), seat->stream);

    coll_request *request;
    require_ok(coll_all_reduce(seat->group, region->base + start, region->base + start, end - start,
                               COLL_UINT8, COLL_SUM, seat->stream, &request));
    for (int s = 0; s < 60 && coll_request_wait(request, 1000) == COLL_PENDING; s++)
        note("has waited %d s for %zu bytes", s + 1, end - start);
    require_ok(coll_request_test(request));
    coll_request_free(request);

    for (size_t middle = start; middle <= end; middle += WINDOW_STRIDE) {
        uint8_t inputs[2][WINDOW_SIZE];
        size_t from = middle == start ? WINDOW_SIZE / 2 : 0;
        size_t to = middle == end ? WINDOW_SIZE / 2 : WINDOW_SIZE;
        const uint8_t *sources[] = {window_input(inputs[0], middle, 0) + from,
                                    window_input(inputs[1], middle, 1) + from};
        reference_fold(window_input(window->expected, middle, seat->rank) + from, sources, NULL, 2,
                       to - from, COLL_UINT8, COLL_SUM);
        transfer_window(window->data, region->base + middle - WINDOW_SIZE / 2, seat->stream);
        char context[64];
        snprintf(context, sizeof context, "the window around byte %#zx", middle);
        buffer_check(window, COLL_UINT8, "the sum", context);
    }
    region_free(region);
}

const struct scenario buffers_scenarios[] = {
    SCENARIO(freed_gpu_memory_is_let_go, "a", STYLE_NO_COPY),
    SCENARIO(freed_host_memory_is_let_go, "a", STYLE_PLAIN, HOST_ONLY),
    SCENARIO(memory_in_use_cannot_be_freed, "aa", STYLE_PLAIN, HOST_ONLY),
    SCENARIO(registering_moves_the_cost_up_front, "a", STYLE_NO_COPY),
    SCENARIO(staging_takes_bounded_memory, "a", STYLE_STAGED),
    SCENARIO(a_new_allocation_at_an_old_address_is_not_the_old_one, "aa", STYLE_PLAIN),
    SCENARIO(vmm_ranges_may_span_several_allocations, "aa", STYLE_NO_COPY),
    SCENARIO(vmm_ranges_may_span_several_allocations, "aa", STYLE_BARE, GPU_ONLY),
    SCENARIO(counts_and_offsets_are_64_bit, "aa", STYLE_PLAIN, SLOW),
    {0},
};
