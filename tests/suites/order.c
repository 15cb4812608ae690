/* A seat's operations take effect in order, with no wait between them. */
#include <stdio.h>
#include <string.h>

#include "tests/suites/suites.h"
#include "tests/support/call.h"

enum {
    CHAIN_LENGTH = 6
};

/* Two buffers, where each operation reads what the one before has written. */
struct chain {
    struct seat *seat;
    size_t share; /* a buffer holds one for each rank */
    struct buffer *buffers[2];
    uint8_t *models[2][MAX_RANKS]; /* what every rank's buffers hold */
    int current;
    char history[400];
};

static void chain_open(struct chain *chain, struct seat *seat, uint64_t seed) {
    uint64_t shared = seed, own = derive_seed(seed, seat->rank);
    size_t share = random_size(&shared, seat->max_bytes / sizeof(uint32_t) / seat->size);
    size_t count = share * seat->size, size = count * sizeof(uint32_t);
    *chain = (struct chain){.seat = seat, .share = share};
    for (int side = 0; side < 2; side++) {
        for (int rank = 0; rank < seat->size; rank++) {
            chain->models[side][rank] = allocate(size);
            reference_fill(chain->models[side][rank], count, COLL_UINT32, COLL_SUM, DATA_ANY_BITS,
                           random_next(&shared));
        }
        chain->buffers[side] = seat_buffer(seat, size, 1, &own);
        memcpy(chain->buffers[side]->before, chain->models[side][seat->rank], size);
    }
    snprintf(chain->history, sizeof chain->history,
             "%s: %s and %s, shares of %zu:", seat->description, buffer_describe(chain->buffers[0]),
             buffer_describe(chain->buffers[1]), share);
}

static void chain_model(struct chain *chain, const struct operation *operation, int from, int to) {
    const size_t size = chain->buffers[0]->size;
    uint8_t *outputs[MAX_RANKS];
    for (int rank = 0; rank < operation->size; rank++) {
        outputs[rank] = memcpy(allocate(size), chain->models[to][rank], size);
        operation_output(operation, rank, chain->models[from], outputs[rank]);
    }
    for (int rank = 0; rank < operation->size; rank++) {
        free(chain->models[to][rank]);
        chain->models[to][rank] = outputs[rank];
    }
}

static void chain_submit(struct chain *chain, uint64_t *random) {
    static const enum method methods[] = {ALL_REDUCE, ALL_REDUCE, BROADCAST,     SEND_RECV,
                                          ALL_GATHER, ALL_TO_ALL, REDUCE_SCATTER};
    struct seat *seat = chain->seat;
    enum method method = methods[random_below(random, ARRAY_LENGTH(methods))];
    bool whole = method == ALL_REDUCE || method == BROADCAST || method == SEND_RECV;
    struct operation operation = plain_for(seat, method, chain->share * (whole ? seat->size : 1));
    operation.dtype = COLL_UINT32;
    operation.root = (int)random_below(random, seat->size);
    int from = chain->current, to = method == ALL_REDUCE && one_in(random, 2) ? from : !from;
    chain_model(chain, &operation, from, to);
    chain->current = to;

    size_t length = strlen(chain->history);
    snprintf(chain->history + length, sizeof chain->history - length, " %s %d>%d",
             method_name(method), from, to);
    bool sends = operation_sends(&operation, seat->rank);
    struct call call = {.operation = operation,
                        .seat = seat,
                        .send_buffer = sends ? chain->buffers[from] : NULL,
                        .recv_buffer = chain->buffers[to],
                        .send = sends ? chain->buffers[from]->data : NULL,
                        .recv = chain->buffers[to]->data};
    memcpy(call.description, chain->history, sizeof call.description);
    call_submit(&call);
}

static void chain_check_and_close(struct chain *chain) {
    for (int side = 0; side < 2; side++) {
        struct buffer *buffer = chain->buffers[side];
        memcpy(buffer->expected, chain->models[side][chain->seat->rank], buffer->size);
        buffer_check(buffer, COLL_UINT32, side ? "buffer 1" : "buffer 0", chain->history);
        buffer_free(buffer);
        for (int rank = 0; rank < chain->seat->size; rank++)
            free(chain->models[side][rank]);
    }
}

static void run_chain(struct seat *seat, uint64_t seed, bool bundled) {
    struct chain chain;
    chain_open(&chain, seat, random_next(&seed));
    seat_dawdle(seat);
    for (int side = 0; side < 2; side++)
        buffer_produce(chain.buffers[side], seat->stream);
    if (bundled)
        seat_begin_bundle(seat);
    for (int i = 0; i < CHAIN_LENGTH; i++)
        chain_submit(&chain, &seed);
    if (bundled)
        seat_end_bundle(seat);
    seat_order_stream(seat);
    for (int side = 0; side < 2; side++)
        buffer_observe(chain.buffers[side], seat->stream);
    require_success(seat_wait(seat));
    chain_check_and_close(&chain);
}

static void run_chains(bool bundled) {
    int n_rounds = self.across_places ? 1 : 4, n_chains = gpu ? 3 : 10;
    for (int round = 0; round < n_rounds; round++) {
        AUTO_SEAT struct seat *seat = seat_take_own(round);
        for (int i = 0; i < n_chains; i++)
            run_chain(seat, derive_seed(self.seed, round * n_chains + i), bundled);
    }
}

static void dependent_operations_need_no_wait(void) {
    run_chains(false);
}

static void dependent_operations_may_share_a_bundle(void) {
    run_chains(true);
}

/* More than any ring or pool of slots holds. */
static void a_rank_may_run_far_ahead(void) {
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    const int n_operations = gpu ? 600 : self.across_places ? 5000 : 20000;
    AUTO_CALL struct call *call = call_new_summing(seat, n_operations);
    if (seat->rank == 0)
        sleep_ms(100);
    call_produce(call);
    for (int i = 0; i < n_operations; i++)
        call_submit(call);
    call_observe(call);
    call_finish(call);
}

static void receives_match_by_tag_and_then_in_order(void) {
    static const int sent_tags[] = {7, 0, 7, 1000000, 0};
    static const int receive_order[] = {3, 1, 0, 4, 2};
    enum {
        N_MESSAGES = ARRAY_LENGTH(sent_tags)
    };
    AUTO_SEAT struct seat *seat = seat_take_own(0);
    struct call *calls[N_MESSAGES];
    for (int i = 0; i < N_MESSAGES; i++) {
        int message = seat->rank == 0 ? i : receive_order[i];
        /* The sizes are equal, so only the data tells a wrong pairing. */
        struct operation operation = plain_for(seat, SEND_RECV, 500);
        operation.tag = sent_tags[message];
        operation.generation = message;
        calls[i] = call_new(seat, operation);
    }
    calls_start(calls, N_MESSAGES, true);
    calls_finish(calls, N_MESSAGES);
    calls_free(calls, N_MESSAGES);
}

static void a_transfer_needs_only_its_two_ranks(void) {
    AUTO_SEAT struct seat *seat = seat_take(0, self.index, self.n_processes + 1);
    const size_t count = 100000;
    uint64_t random = derive_seed(self.seed, self.index);
    AUTO_BUFFER struct buffer *buffer = seat_buffer(seat, count, 1, &random);
    reference_fill(self.index == 0 ? buffer->before : buffer->expected, count, COLL_UINT8, COLL_SUM,
                   DATA_ANY_BITS, self.seed);
    seat_dawdle(seat);
    buffer_produce(buffer, seat->stream);
    if (self.index == 0) {
        buffer_expect_unchanged(buffer);
        require_ok(
            coll_send(seat->group, buffer->data, count, COLL_UINT8, 1, 0, seat->stream, NULL));
    } else {
        require_ok(
            coll_recv(seat->group, buffer->data, count, COLL_UINT8, 0, 0, seat->stream, NULL));
    }
    buffer_observe(buffer, seat->stream);
    require_success(seat_wait(seat));
    buffer_check(buffer, COLL_UINT8, "the message", seat->description);
}

const struct scenario order_scenarios[] = {
    SCENARIO(dependent_operations_need_no_wait, "aaa", STYLE_PLAIN),
    SCENARIO(dependent_operations_need_no_wait, "aaa", STYLE_BARE),
    SCENARIO(dependent_operations_need_no_wait, "aaa", STYLE_STAGED),
    SCENARIO(dependent_operations_need_no_wait, "aaa", STYLE_MIXED),
    SCENARIO(dependent_operations_need_no_wait, "aab", STYLE_BARE),
    SCENARIO(dependent_operations_need_no_wait, "a00", STYLE_PLAIN, ONE_NODE),
    SCENARIO(dependent_operations_may_share_a_bundle, "aaa", STYLE_PLAIN),
    SCENARIO(dependent_operations_may_share_a_bundle, "aaa", STYLE_BARE),
    SCENARIO(dependent_operations_may_share_a_bundle, "aaa", STYLE_STAGED),
    SCENARIO(dependent_operations_may_share_a_bundle, "aaa", STYLE_MIXED),
    SCENARIO(dependent_operations_may_share_a_bundle, "aab", STYLE_NO_COPY),
    SCENARIO(a_rank_may_run_far_ahead, "aaa", STYLE_PLAIN, SLOW),
    SCENARIO(a_rank_may_run_far_ahead, "aaa", STYLE_STAGED, SLOW),
    SCENARIO(a_rank_may_run_far_ahead, "a00", STYLE_PLAIN, ONE_NODE),
    SCENARIO(receives_match_by_tag_and_then_in_order, "aa", STYLE_PLAIN),
    SCENARIO(receives_match_by_tag_and_then_in_order, "aa", STYLE_BARE),
    SCENARIO(receives_match_by_tag_and_then_in_order, "ab", STYLE_NO_COPY),
    SCENARIO(a_transfer_needs_only_its_two_ranks, "aa", STYLE_PLAIN),
    SCENARIO(a_transfer_needs_only_its_two_ranks, "ba", STYLE_NO_COPY),
    {0},
};
