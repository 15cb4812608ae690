/* Like collectives in a bundle travel together, and yet behave as single operations. */
#include <string.h>

#include "tests/suites/suites.h"
#include "tests/support/call.h"

enum {
    ARENA_WORDS = 256 * 1024,
    MOST_OPS = 700,
    MOST_COUNT = 40,
    STRIDE = MAX_RANKS * MOST_COUNT /* holds any array */
};

/* Where a rank's arrays lie. Only the last two make operations depend on each other. */
enum pattern {
    ASCENDING,
    DESCENDING,
    IN_PLACE,
    SCATTERED,
    CROWDED,
    N_PATTERNS
};

/* One buffer for all of a rank's arrays, with a model of every rank's. */
struct arena {
    struct seat *seat;
    struct buffer *buffer;
    uint32_t (*models)[ARENA_WORDS];
};

static void arena_open(struct arena *arena, struct seat *seat, uint64_t seed) {
    uint64_t own = derive_seed(seed, seat->rank);

    *arena = (struct arena){seat, seat_buffer(seat, ARENA_WORDS * sizeof(uint32_t), 4, &own)};
    arena->models = allocate(seat->size * sizeof(*arena->models));
    for (int rank = 0; rank < seat->size; rank++) {
        reference_fill((uint8_t *)arena->models[rank], ARENA_WORDS, COLL_UINT32, COLL_SUM,
                       DATA_ANY_BITS, random_next(&seed));
    }
    memcpy(arena->buffer->before, arena->models[seat->rank], arena->buffer->size);
    meet(); /* operations that come before the last rank travel alone */
}

static void arena_close(struct arena *arena) {
    buffer_free(arena->buffer);
    free(arena->models);
}

static void arena_check_and_close(struct arena *arena) {
    memcpy(arena->buffer->expected, arena->models[arena->seat->rank], arena->buffer->size);
    buffer_check(arena->buffer, COLL_UINT32, "the arena", arena->seat->description);
    arena_close(arena);
}

struct places {
    size_t send, recv; /* in words */
};

static void model(struct arena *arena, const struct operation *operation,
                  const struct places *places) {
    uint32_t outputs[MAX_RANKS][STRIDE];
    uint8_t *inputs[MAX_RANKS];

    for (int rank = 0; rank < operation->size; rank++)
        inputs[rank] = (uint8_t *)&arena->models[rank][places[rank].send];
    for (int rank = 0; rank < operation->size; rank++)
        if (operation_receives(operation, rank))
            operation_output(operation, rank, inputs, (uint8_t *)outputs[rank]);
    for (int rank = 0; rank < operation->size; rank++)
        if (operation_receives(operation, rank))
            memcpy(&arena->models[rank][places[rank].recv], outputs[rank],
                   operation_recv_count(operation, rank) * sizeof(uint32_t));
}

static void submit(const struct arena *arena, struct operation operation, struct places own) {
    struct call call = {.operation = operation, .seat = arena->seat};

    if (operation_sends(&operation, arena->seat->rank)) {
        call.send_buffer = arena->buffer;
        call.send = arena->buffer->data + own.send * sizeof(uint32_t);
    }
    if (operation_receives(&operation, arena->seat->rank)) {
        call.recv_buffer = arena->buffer;
        call.recv = arena->buffer->data + own.recv * sizeof(uint32_t);
    }
    call_submit(&call);
}

static struct operation words_for(const struct seat *seat, enum method method, size_t count) {
    struct operation operation = plain_for(seat, method, count);
    operation.dtype = COLL_UINT32;
    return operation;
}

static struct places draw_places(enum pattern pattern, enum method method, size_t index,
                                 uint64_t *random) {
    size_t n_pairs = pattern == CROWDED ? 3 : ARENA_WORDS / STRIDE / 2;
    size_t pair = pattern == DESCENDING ? n_pairs - 1 - index % n_pairs
                  : pattern < SCATTERED ? index % n_pairs
                                        : random_below(random, n_pairs);
    bool swaps = pattern >= SCATTERED && one_in(random, 2);
    size_t send = (2 * pair + swaps) * STRIDE, recv = (2 * pair + !swaps) * STRIDE;
    return (struct places){send, pattern == IN_PLACE && method == ALL_REDUCE ? send : recv};
}

/* Runs of like operations, which each rank cuts into bundles in its own way. */
static void submit_runs(struct arena *arena, uint64_t seed) {
    struct seat *seat = arena->seat;
    uint64_t own = derive_seed(seed, seat->rank);
    size_t n_ops = self.across_places ? 60 : MOST_OPS;
    size_t run_length = one_in(&seed, 2) ? n_ops : 20;
    size_t bundle_length = one_in(&own, 2) ? 10 * n_ops : 1 + random_below(&own, n_ops / 4);
    enum pattern patterns[MAX_RANKS] = {0};
    struct operation operation;

    for (int rank = 0; rank < seat->size; rank++)
        patterns[rank] = random_below(&seed, N_PATTERNS);
    seat_begin_bundle(seat);
    for (size_t i = 0; i < n_ops; i++) {
        struct places places[MAX_RANKS] = {0};
        if (!i || one_in(&seed, run_length)) {
            enum method method = one_in(&seed, 3) ? ALL_REDUCE : random_below(&seed, SEND_RECV);
            operation = words_for(seat, method, 1);
            operation.op = one_in(&seed, 2) ? COLL_SUM : COLL_MAX;
            operation.root = (int)random_below(&seed, seat->size);
        }
        if (one_in(&seed, 3))
            operation.count = one_in(&seed, 100) ? 0 : 1 + random_below(&seed, MOST_COUNT);
        for (int rank = 0; rank < seat->size; rank++)
            places[rank] = draw_places(patterns[rank], operation.method, i, &seed);
        model(arena, &operation, places);
        submit(arena, operation, places[seat->rank]);
        if (one_in(&own, bundle_length)) {
            seat_end_bundle(seat);
            seat_begin_bundle(seat);
        }
    }
    seat_end_bundle(seat);
}

static void run_random_runs(bool is_captured) {
    for (int round = 0; round < (self.across_places ? 2 : 10); round++) {
        AUTO_SEAT struct seat *seat = seat_take_own(round);
        uint64_t seed = derive_seed(self.seed, round);
        struct arena arena;

        arena_open(&arena, seat, random_next(&seed));
        if (is_captured)
            gpu->begin_capture(seat->stream);
        buffer_produce(arena.buffer, seat->stream);
        submit_runs(&arena, seed);
        buffer_observe(arena.buffer, seat->stream);
        struct graph *graph = is_captured ? gpu->end_capture(seat->stream) : NULL;
        if (graph)
            gpu->replay(graph, seat->stream);
        require_success(seat_wait(seat));
        if (graph)
            gpu->destroy_graph(graph);
        arena_check_and_close(&arena);
    }
}

static void they_take_effect_in_order_however_they_are_bundled(void) {
    run_random_runs(false);
}

static void they_take_effect_in_order_in_a_graph(void) {
    run_random_runs(true);
}

/* The last has a count of its own. */
static void submit_sums(struct arena *arena, size_t n, size_t last_count, bool will_succeed) {
    for (size_t i = 0; i < n; i++) {
        struct operation sum = words_for(arena->seat, ALL_REDUCE, i + 1 < n ? 8 : last_count);
        struct places places[MAX_RANKS] = {0};
        for (int rank = 0; rank < sum.size; rank++)
            places[rank] = (struct places){i * STRIDE, i * STRIDE};
        if (will_succeed)
            model(arena, &sum, places);
        submit(arena, sum, places[0]);
    }
}

static void a_mismatch_in_the_last_is_found_before_any_is_written(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    struct arena arena;

    arena_open(&arena, seat, self.seed);
    buffer_produce(arena.buffer, seat->stream);
    seat_begin_bundle(seat);
    submit_sums(&arena, 100, seat->rank == 1 ? 9 : 8, false);
    seat_end_bundle(seat);
    buffer_observe(arena.buffer, seat->stream);
    struct outcome outcome = seat_wait(seat);
    require_failure(outcome, COLL_MISMATCH, RANK(1));
    require(!outcome.written && strstr(outcome.message, "count"));
    arena_check_and_close(&arena);
}

static void the_rank_that_lacks_the_last_is_named(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    struct arena arena;

    arena_open(&arena, seat, self.seed);
    seat_set_timeout(seat, seat->rank == 0 ? 1000 : 60000);
    buffer_produce(arena.buffer, seat->stream);
    seat_begin_bundle(seat);
    submit_sums(&arena, seat->rank == 2 ? 99 : 100, 8, false);
    seat_end_bundle(seat);
    struct outcome outcome = seat_wait(seat);
    if (seat->rank == 2)
        require_success(outcome);
    else
        require_failure(outcome, COLL_TIMEOUT, RANK(2));
    meet();
    arena_close(&arena);
}

/* Rank 1 starts its sums only once it has received from a gap between rank 0's. */
static void memory_between_them_is_not_held(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    const size_t gap = 5 * STRIDE + 100;
    struct arena arena;

    arena_open(&arena, seat, self.seed);
    uint32_t *in_gap = (uint32_t *)arena.buffer->data + gap;
    arena.models[1][gap] = arena.models[0][gap];
    buffer_produce(arena.buffer, seat->stream);
    if (seat->rank == 1) {
        require_ok(coll_recv(seat->group, in_gap, 1, COLL_UINT32, 0, 0, seat->stream, NULL));
        require_success(seat_wait(seat));
    }
    seat_begin_bundle(seat);
    submit_sums(&arena, 10, 8, true);
    if (seat->rank == 0)
        require_ok(coll_send(seat->group, in_gap, 1, COLL_UINT32, 1, 0, seat->stream, NULL));
    seat_end_bundle(seat);
    buffer_observe(arena.buffer, seat->stream);
    require_success(seat_wait(seat));
    arena_check_and_close(&arena);
}

static void each_is_counted(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    int64_t completed = status_number("operations.completed");
    struct arena arena;

    arena_open(&arena, seat, self.seed);
    buffer_produce(arena.buffer, seat->stream);
    seat_begin_bundle(seat);
    submit_sums(&arena, 100, 3, true);
    seat_end_bundle(seat);
    buffer_observe(arena.buffer, seat->stream);
    require_success(seat_wait(seat));
    meet();
    require_equal(status_number("operations.completed") - completed, 100 * seat->size);
    require_ok(coll_group_recover(seat->group));
    require_equal(coll_group_completed(seat->group), 100);
    arena_check_and_close(&arena);
}

const struct scenario convoys_scenarios[] = {
    SCENARIO(they_take_effect_in_order_however_they_are_bundled, "aaa", STYLE_PLAIN),
    SCENARIO(they_take_effect_in_order_however_they_are_bundled, "aa", STYLE_NO_COPY),
    SCENARIO(they_take_effect_in_order_however_they_are_bundled, "abba", STYLE_NO_COPY),
    SCENARIO(they_take_effect_in_order_however_they_are_bundled, "a00", STYLE_NO_COPY, ONE_NODE),
    SCENARIO(they_take_effect_in_order_however_they_are_bundled, "aaa", STYLE_MIXED),
    SCENARIO(they_take_effect_in_order_in_a_graph, "aa", STYLE_NO_COPY, GPU_ONLY),
    SCENARIO(a_mismatch_in_the_last_is_found_before_any_is_written, "aaa", STYLE_PLAIN, ONE_NODE),
    SCENARIO(a_mismatch_in_the_last_is_found_before_any_is_written, "aaa", STYLE_NO_COPY, ONE_NODE),
    SCENARIO(the_rank_that_lacks_the_last_is_named, "aaa", STYLE_PLAIN, ONE_NODE),
    SCENARIO(memory_between_them_is_not_held, "aa", STYLE_PLAIN),
    SCENARIO(memory_between_them_is_not_held, "aa", STYLE_NO_COPY),
    SCENARIO(each_is_counted, "aaa", STYLE_PLAIN),
    SCENARIO(each_is_counted, "aa", STYLE_NO_COPY),
    {0},
};
