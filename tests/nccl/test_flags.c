/* What colld and libcollclient offer for the sake of NCCL programs. */
#include <string.h>

#include "ipc/ring.h"
#include "tests/service/library.h"

static coll_group *seat_flagged(int rank, int size, uint64_t flags) {
    return seat_with(client_new(), rank, size, (coll_join_options){.flags = flags});
}

static coll_status send_word(coll_group *group, int64_t word, int peer) {
    coll_status status = coll_send(group, &word, 1, COLL_INT64, peer, 0, NULL, NULL);
    return status == COLL_OK ? coll_group_wait(group) : status;
}

static int64_t receive_word(coll_group *group, int peer) {
    int64_t word = POISON;
    assert_succeeds(coll_recv(group, &word, 1, COLL_INT64, peer, 0, NULL, NULL));
    assert_succeeds(coll_group_wait(group));
    return word;
}

static void a_transient_group_goes_with_its_last_member(void **state) {
    struct member *first = join_with(2, 0, ", 'transient': true"), *second = join(2, 1);
    leave(first);
    assert_spreads(listed(second->wire), "[{'group': 'g', 'members': 1}]");
    hang_up(second->wire);
    assert_spreads(listed(first->wire), "[]");
}

static void only_the_join_that_creates_a_group_makes_it_transient(void **state) {
    struct member *first = join(2, 0), *second = join_with(2, 1, ", 'transient': true");
    leave(first);
    leave(second);
    assert_spreads(listed(first->wire), "[{'group': 'g', 'members': 0}]");
    assert_kind(call(first->wire, "group.join", "{'group': 'g', 'transient': 1}"), "invalid");
}

static void groups_derived_from_a_transient_one_are_transient(void **state) {
    coll_group *parent = seat_flagged(0, 1, COLL_TRANSIENT), *child;
    assert_succeeds(coll_group_split(parent, "part", 0, 0, &child));
    assert_succeeds(coll_group_leave(parent));
    assert_spreads(listed(connection()), "[{'group': 'part/0'}]");
    assert_succeeds(coll_group_leave(child));
    assert_spreads(listed(connection()), "[]");
}

static void an_unknown_flag_is_refused(void **state) {
    coll_join_options options = {.size = sizeof(options), .flags = 1 << 20};
    assert_status(coll_group_join(client_new(), "g", 0, 1, &options, &(coll_group *){NULL}),
                  COLL_INVALID);
}

static void buffered_sends_finish_first_and_arrive_in_order(void **state) {
    coll_group *sender = seat_flagged(0, 2, COLL_BUFFER_SENDS), *receiver = seat_flagged(1, 2, 0);
    for (int64_t word = 0; word < 10; word++)
        assert_succeeds(send_word(sender, word, 1));
    assert_status(coll_group_flush(sender, SILENCE_MS), COLL_PENDING);
    for (int64_t word = 0; word < 10; word++)
        assert_int_equal(receive_word(receiver, 0), word);
    assert_succeeds(coll_group_flush(sender, PATIENCE_MS));
}

static void a_send_beyond_either_limit_waits_for_its_receive(void **state) {
    coll_client *client = client_new();
    coll_group *group = seat_with(client, 0, 2, (coll_join_options){.flags = COLL_BUFFER_SENDS});
    coll_request *request;
    char *memory;

    assert_succeeds(coll_alloc(client, MAX_BUFFERED_BYTES + 1, (void **)&memory));
    assert_succeeds(
        coll_send(group, memory, MAX_BUFFERED_BYTES + 1, COLL_UINT8, 1, 0, NULL, &request));
    assert_status(coll_request_wait(request, SILENCE_MS), COLL_PENDING);
    for (int i = 0; i <= MAX_BUFFERED_SENDS; i++) {
        bool fits = i < MAX_BUFFERED_SENDS;
        assert_succeeds(coll_send(group, memory, 1, COLL_UINT8, 1, 0, NULL, &request));
        assert_status(coll_request_wait(request, fits ? PATIENCE_MS : SILENCE_MS),
                      fits ? COLL_OK : COLL_PENDING);
    }
}

static void leaving_with_a_buffered_send_breaks_the_epoch(void **state) {
    coll_group *sender = seat_flagged(0, 2, COLL_BUFFER_SENDS), *receiver = seat_flagged(1, 2, 0);
    assert_succeeds(send_word(sender, 1, 1));
    assert_succeeds(coll_group_check(receiver, NULL));
    assert_succeeds(coll_group_leave(sender));
    assert_status(barrier(receiver), COLL_PEER_LOST);
    assert_status(coll_group_check(receiver, NULL), COLL_PEER_LOST);
}

static void overlaps_are_copied_only_for_a_seat_that_asks(void **state) {
    coll_group *groups[] = {seat_flagged(0, 2, COLL_COPY_OVERLAPS),
                            seat_flagged(1, 2, COLL_COPY_OVERLAPS)};
    int32_t words[2][2] = {{1, 2}, {3, 4}};

    for (int rank = 0; rank < 2; rank++)
        assert_succeeds(
            coll_all_to_all(groups[rank], words[rank], words[rank], 1, COLL_INT32, NULL, NULL));
    for (int rank = 0; rank < 2; rank++)
        assert_succeeds(coll_group_wait(groups[rank]));
    assert_memory_equal(words, ((int32_t[]){1, 3, 2, 4}), sizeof(words));

    assert_succeeds(coll_group_leave(groups[0]));
    assert_status(coll_all_to_all(seat_flagged(0, 2, 0), words, words, 1, COLL_INT32, NULL, NULL),
                  COLL_INVALID);
}

static void a_cell_that_holds_hears_of_its_failure_but_stays_unfinished(void **state) {
    struct member *member = join(2, 0);
    struct buffer *buffer = buffer_new(member->wire, sizeof(struct ring_memory));
    struct ring_memory *ring = buffer->memory;

    assert_ok(call(member->wire, "ring.open", "{'buffer': %" PRId64 "}", buffer->id));
    assert_ok(call(member->wire, "group.abort", "{'group': 'g'}"));
    atomic_store(&ring->cells[1].holds, 1);
    for (int cell = 0; cell < 2; cell++)
        assert_kind(call(member->wire, "barrier", "{'group': 'g', 'cell': %d}", cell), "aborted");
    assert_int_equal(atomic_load(&ring->notices), 2);
    assert_int_equal(atomic_load(&ring->cells[0].done), CELL_FAILED);
    assert_int_equal(atomic_load(&ring->cells[1].done), 0);
}

static void unregistering_memory_that_colld_never_had_is_harmless(void **state) {
    seat_flagged(0, 1, 0);
    assert_true(coll_unregister(state, sizeof(*state)));
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(a_transient_group_goes_with_its_last_member),
        CASE(only_the_join_that_creates_a_group_makes_it_transient),
        CASE(groups_derived_from_a_transient_one_are_transient),
        CASE(an_unknown_flag_is_refused),
        CASE(buffered_sends_finish_first_and_arrive_in_order),
        CASE(a_send_beyond_either_limit_waits_for_its_receive),
        CASE(leaving_with_a_buffered_send_breaks_the_epoch),
        CASE(overlaps_are_copied_only_for_a_seat_that_asks),
        CASE(a_cell_that_holds_hears_of_its_failure_but_stays_unfinished),
        CASE(unregistering_memory_that_colld_never_had_is_harmless),
    };
    return cmocka_run_group_tests_name("flags", cases, NULL, NULL);
}
