/* Cells, the ring and replays, with the test in the part of the library and its GPU stream. */
#include "ipc/ring.h"
#include "tests/service/member.h"

struct client {
    struct member *member;
    struct ring_memory *ring;
    uint32_t n_entries;
};

static struct client client_in(struct member *member) {
    struct buffer *buffer = buffer_new(member->wire, sizeof(struct ring_memory));
    assert_ok(call(member->wire, "ring.open", "{'buffer': %" PRId64 "}", buffer->id));
    return (struct client){member, buffer->memory};
}

static struct client client_new(void) {
    return client_in(join(2, 0));
}

/* Sends one word to rank 1. options is more parameters, each led by a comma. */
static const char *send_params(struct region region, const char *options) {
    return text("{'group': 'g', 'send': %s, 'count': 1, 'dtype': 'int64', 'peer': 1 %s}",
                region.json, options);
}

static void prepare_send(struct client *client, int slot) {
    assert_ok(call(client->member->wire, "ring.prepare",
                   "{'slot': %d, 'method': 'send', 'params': %s}", slot,
                   send_params(region_new(client->member, 1, 0), "")));
}

static void push_among(struct client *client, int slot, int cell, uint32_t n_ops,
                       uint64_t send_offset) {
    struct ring_entry *entry = &client->ring->entries[client->n_entries++ % RING_ENTRIES];
    entry->after_line = client->member->wire->last_id; /* every line so far has had an id */
    entry->slot = slot;
    entry->cell = cell;
    entry->n_ops = n_ops;
    entry->send_offset = send_offset;
    atomic_store(&client->ring->cells[cell % RING_CELLS].ready, 1);
    atomic_store(&entry->sequence, client->n_entries);
    /* colld may have seen the entry and hung up already. */
    if (sleeper_needs_wakeup(&client->ring->daemon_asleep))
        wire_send_bytes(client->member->wire, "\n", 1, NULL, 0);
}

static void push(struct client *client, int slot, int cell, uint64_t send_offset) {
    push_among(client, slot, cell, 1, send_offset);
}

static void push_word(struct client *client, int slot, int cell, int64_t word) {
    const int64_t *words = region_new(client->member, 1, word).words;
    push(client, slot, cell, (const char *)words - (const char *)client->member->buffer->memory);
}

static uint32_t await_change(_Atomic uint32_t *word, uint32_t from) {
    for (int64_t deadline = now_ms() + PATIENCE_MS; atomic_load(word) == from; sleep_ms(1))
        assert_true(now_ms() < deadline);
    return atomic_load(word);
}

static uint32_t outcome_of(struct client *client, int cell) {
    return await_change(&client->ring->cells[cell].done, 0);
}

static void an_operation_with_a_cell_reads_its_input_only_once_that_is_ready(void **state) {
    struct client client = client_new();
    struct member *peer = join(2, 1);
    struct region input = region_new(client.member, 1, POISON);
    struct request sent =
        post(client.member->wire, "send", "%s", send_params(input, ", 'cell': 3, 'timeout_ms': 1"));
    struct request received = post_recv(peer, 0, 0);
    assert_silent(peer->wire);

    input.words[0] = 42;
    atomic_store(&client.ring->cells[3].ready, 1);
    assert_delivers(received, 42);
    assert_ok(reply_to(sent));
    assert_int_equal(outcome_of(&client, 3), CELL_FINISHED);
}

static void an_entry_may_say_that_its_input_is_ready(void **state) {
    struct client client = client_new();
    struct request received = post_recv(join(2, 1), 0, 0);
    assert_ok(call(client.member->wire, "ring.prepare",
                   "{'slot': 0, 'method': 'send', 'params': %s}",
                   send_params(region_new(client.member, 1, 42), "")));
    struct ring_entry *entry = client.ring->entries;
    entry->after_line = client.member->wire->last_id;
    entry->n_ops = 1 | ENTRY_IS_READY;
    atomic_store(&entry->sequence, 1);
    wire_send_bytes(client.member->wire, "\n", 1, NULL, 0);

    assert_delivers(received, 42);
    assert_int_equal(outcome_of(&client, 0), CELL_FINISHED);
    assert_int_equal(client.ring->cells[0].hints, 0);
}

static void entries_and_lines_keep_the_order_in_which_they_were_written(void **state) {
    struct client client = client_new();
    struct member *peer = join(2, 1);
    prepare_send(&client, 5);
    for (int word = 0; word < 90; word++) {
        if (word % 3 == 1)
            post_send(client.member, 1, 0, word);
        else
            push_word(&client, 5, word, word);
    }
    for (int word = 0; word < 90; word++)
        assert_delivers(post_recv(peer, 0, 0), word);
    assert_int_equal(daemon_number(colld, "operations.from_ring"), 60);
}

static void a_sleeping_colld_is_woken_for_an_entry(void **state) {
    struct client client = client_new();
    struct request received = post_recv(join(2, 1), 0, 0);
    prepare_send(&client, 0);
    await_change(&client.ring->daemon_asleep, 0);
    push_word(&client, 0, 0, 42);
    assert_delivers(received, 42);
}

static void a_lost_peer_releases_a_cell_and_is_told_of(void **state) {
    struct client client = client_new();
    struct member *peer = join(2, 1);
    prepare_send(&client, 0);
    push_word(&client, 0, 7, 42);
    hang_up(peer->wire);
    assert_int_equal(outcome_of(&client, 7), CELL_FAILED);
    assert_matches(next_line(client.member->wire),
                   "{'method': 'failure', 'id': null, 'params': {'cell': 7,"
                   " 'error': {'data': {'kind': 'peer_lost', 'ranks': [1]}}}}");
}

static void a_refused_operation_releases_its_cell(void **state) {
    struct client client = client_new();
    assert_kind(call(client.member->wire, "send", "{'group': 'g', 'cell': 7}"), "invalid");
    assert_int_equal(outcome_of(&client, 7), CELL_FAILED);
}

static void an_entry_s_offset_is_checked_like_any_other(void **state) {
    struct client client = client_new();
    struct request received = post_recv(join(2, 1), 0, 0);
    prepare_send(&client, 0);
    push(&client, 0, 0, UINT64_MAX - 3);
    assert_int_equal(outcome_of(&client, 0), CELL_FAILED);
    assert_error(reply_to(received), "{'kind': 'invalid', 'ranks': [0]}");
}

/* Of two words. */
static void prepare_sum(const struct client *client) {
    const char *words = region_new(client->member, 8, 0).json;
    assert_ok(call(client->member->wire, "ring.prepare",
                   "{'slot': 0, 'method': 'all_reduce', 'params': {'group': 'g', 'send': %s,"
                   " 'recv': %s, 'count': 2, 'dtype': 'int64', 'op': 'sum'}}",
                   words, words));
}

/* The last input overlaps its output, or lies outside the buffer. */
static void every_offset_of_a_bundle_of_like_sums_is_checked(void **state) {
    static const uint64_t offsets[] = {sizeof(int64_t), UINT64_MAX - 3};
    for (size_t i = 0; i < ARRAY_LENGTH(offsets); i++) {
        struct client client = client_new();
        struct member *peer = join(2, 1);
        prepare_sum(&client);
        push_among(&client, 0, 0, 3, 32);
        push_among(&client, 0, 0, 3, 48);
        push_among(&client, 0, 0, 3, offsets[i]);
        assert_int_equal(outcome_of(&client, 0), CELL_FAILED);
        assert_matches(next_line(client.member->wire),
                       "{'params': {'error': {'data': {'kind': 'invalid', 'ranks': [0]}}}}");
        assert_ok(call(peer->wire, "group.destroy", "{'group': 'g'}"));
    }
}

static void an_entry_says_only_of_its_own_input_that_it_is_ready(void **state) {
    struct client client = client_in(join(1, 0));
    prepare_sum(&client);
    for (uint32_t i = 0; i < 2; i++) {
        struct ring_entry *entry = &client.ring->entries[i];
        entry->after_line = client.member->wire->last_id;
        entry->n_ops = 2 | (i ? 0 : ENTRY_IS_READY);
        entry->send_offset = entry->recv_offset = 16 * i;
        atomic_store(&entry->sequence, i + 1);
    }
    wire_send_bytes(client.member->wire, "\n", 1, NULL, 0);
    assert_int_equal(daemon_await_number(colld, "operations.completed", 1, PATIENCE_MS), 1);
    assert_int_equal(client.ring->cells[0].done, 0);

    atomic_store(&client.ring->cells[0].ready, 1);
    assert_int_equal(outcome_of(&client, 0), CELL_FINISHED);
}

static void a_corrupt_entry_ends_only_its_own_connection(void **state) {
    static const int slots_and_cells[][2] = {{1, 0}, {RING_SLOTS, 0}, {0, RING_CELLS}};
    for (size_t i = 0; i < ARRAY_LENGTH(slots_and_cells); i++) {
        struct client client = client_new();
        struct member *peer = join(2, 1);
        prepare_send(&client, 0);
        push(&client, slots_and_cells[i][0], slots_and_cells[i][1], 0);
        assert_error(reply_to(post_recv(peer, 0, 0)), "{'kind': 'peer_lost', 'ranks': [0]}");
        leave(peer);
    }
}

static void a_replay_runs_each_time_that_it_is_triggered(void **state) {
    struct client client = client_new();
    struct member *peer = join(2, 1);
    struct cell *cell = &client.ring->cells[2];
    struct region input = region_new(client.member, 1, POISON);
    assert_ok(call(client.member->wire, "replay.arm",
                   "{'replay': 7, 'trigger': 2, 'ops': [{'method': 'send', 'params': %s}]}",
                   send_params(input, ", 'cell': 2")));
    for (int word = 0; word < 3; word++) {
        input.words[0] = word;
        atomic_store(&cell->done, 0);
        atomic_store(&cell->ready, 1);
        atomic_store(&cell->replay, 7);
        assert_delivers(post_recv(peer, 0, 0), word);
        assert_int_equal(outcome_of(&client, 2), CELL_FINISHED);
    }
    assert_ok(call(client.member->wire, "replay.disarm", "{'replay': 7}"));
    assert_kind(call(client.member->wire, "replay.disarm", "{'replay': 7}"), "not_found");
    assert_int_equal(daemon_number(colld, "operations.replayed"), 3);
}

static void replays_wait_while_their_notices_go_unread(void **state) {
    enum {
        N_OPS = 1024,
        MOST_REPLAYS = 200 /* with far more than 8 MiB of notices */
    };
    struct client client = client_new();
    _Atomic uint32_t *trigger = &client.ring->cells[0].replay;
    json_t *ops = json_array();
    int n = 0;

    for (int cell = 0; cell < N_OPS; cell++)
        json_array_append_new(ops, json_pack("{ss s{ss si}}", "method", "barrier", "params",
                                             "group", "g", "cell", cell));
    int64_t id = wire_send(client.member->wire, "replay.arm", "{si si so}", "replay", 1, "trigger",
                           0, "ops", ops);
    assert_ok(reply_to((struct request){client.member->wire, id}));
    assert_ok(call(client.member->wire, "group.abort", "{'group': 'g'}"));

    struct wire *other = connection_to(node_of(client.member->wire));
    for (; n < MOST_REPLAYS && !atomic_exchange(trigger, 1); n++)
        for (int round = 0; round < 3; round++)
            assert_ok(call(other, "status", "{}"));
    assert_in_range(n, 1, MOST_REPLAYS - 1);
}

static void garbage_in_a_ring_harms_only_the_writer_s_groups(void **state) {
    struct member *bystanders[] = {join_on(0, "other", 2, 0), join_on(0, "other", 2, 1)};
    for (unsigned seed = 0; seed < 20; seed++) {
        struct request waiting = post_sum(bystanders[0], 1);
        struct client client = client_new();
        struct member *peer = join(2, 1);
        prepare_send(&client, 0);
        assert_ok(call(client.member->wire, "replay.arm",
                       "{'replay': 1, 'trigger': 2, 'ops': [{'method': 'send', 'params': %s}]}",
                       send_params(region_new(client.member, 1, 0), ", 'cell': 2")));
        post(client.member->wire, "send", "%s",
             send_params(region_new(client.member, 1, 0), ", 'cell': 3"));
        struct request received = post_recv(peer, 0, 0);

        /* Words of only 0 and 1 get past more of the checks. */
        _Atomic uint32_t *words = (_Atomic uint32_t *)client.ring;
        for (unsigned i = 0, random = seed; i < sizeof(*client.ring) / sizeof(*words); i++)
            words[i] = (uint32_t)rand_r(&random) & (seed % 2 ? 1 : UINT32_MAX);
        for (uint32_t i = 0; i < RING_ENTRIES; i++)
            client.ring->entries[i].sequence = i + 1;
        wire_send_bytes(client.member->wire, "\n", 1, NULL, 0);

        assert_delivers(post_sum(bystanders[1], 2), 3);
        assert_delivers(waiting, 3);
        assert_ok(call(peer->wire, "group.destroy", "{'group': 'g'}"));
        assert_non_null(reply_to(received));
    }
}

static void a_ring_s_buffer_is_released_only_with_its_connection(void **state) {
    struct wire *wire = connection();
    int64_t buffer = buffer_new(wire, sizeof(struct ring_memory))->id;
    assert_ok(call(wire, "ring.open", "{'buffer': %" PRId64 "}", buffer));
    assert_kind(call(wire, "buffer.release", "{'buffer': %" PRId64 "}", buffer), "invalid");
    hang_up(wire);
    assert_int_equal(daemon_await_number(colld, "buffers.count", 0, PATIENCE_MS), 0);
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(an_operation_with_a_cell_reads_its_input_only_once_that_is_ready),
        CASE(an_entry_may_say_that_its_input_is_ready),
        CASE(entries_and_lines_keep_the_order_in_which_they_were_written),
        CASE(a_sleeping_colld_is_woken_for_an_entry),
        CASE(a_lost_peer_releases_a_cell_and_is_told_of),
        CASE(a_refused_operation_releases_its_cell),
        CASE(an_entry_s_offset_is_checked_like_any_other),
        CASE(every_offset_of_a_bundle_of_like_sums_is_checked),
        CASE(an_entry_says_only_of_its_own_input_that_it_is_ready),
        CASE(a_corrupt_entry_ends_only_its_own_connection),
        CASE(a_replay_runs_each_time_that_it_is_triggered),
        CASE(replays_wait_while_their_notices_go_unread),
        CASE(garbage_in_a_ring_harms_only_the_writer_s_groups),
        CASE(a_ring_s_buffer_is_released_only_with_its_connection),
    };
    return cmocka_run_group_tests_name("ring", cases, NULL, NULL);
}
