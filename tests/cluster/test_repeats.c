/* A prepared operation, whose parameters another node is told only once. */
#include "ipc/ring.h"
#include "tests/cluster/nodes.h"

/* Rank 0 of two, on the first node, with a send of one word to rank 1 in its first slot. */
struct sender {
    struct member *member;
    struct ring_memory *ring;
    int64_t *word;
    uint32_t n_sent;
};

static struct sender sender_new(void) {
    struct member *member = join_on(0, "g", 2, 0);
    struct buffer *ring = buffer_new(member->wire, sizeof(struct ring_memory));
    struct buffer *word = buffer_new(member->wire, sizeof(int64_t));
    assert_ok(call(member->wire, "ring.open", "{'buffer': %" PRId64 "}", ring->id));
    assert_ok(call(member->wire, "ring.prepare",
                   "{'slot': 0, 'method': 'send', 'params': {'group': 'g', 'send': {'buffer':"
                   " %" PRId64 "}, 'count': 1, 'dtype': 'int64', 'peer': 1}}",
                   word->id));
    return (struct sender){member, ring->memory, word->memory};
}

/* Returns the bytes of control messages that it has cost the sender's node. */
static int64_t assert_reaches(struct sender *sender, struct member *receiver) {
    int64_t before = daemon_number(cluster.nodes[0], "link.control_bytes");
    uint32_t n = sender->n_sent++;
    struct ring_entry *entry = &sender->ring->entries[n];
    struct cell *cell = &sender->ring->cells[n];

    *sender->word = 100 + n;
    entry->after_line = sender->member->wire->last_id;
    entry->cell = n;
    entry->n_ops = 1;
    cell->ready = 1;
    entry->sequence = n + 1;
    wire_send_bytes(sender->member->wire, "\n", 1, NULL, 0);
    assert_delivers(post_recv(receiver, 0, 0), 100 + n);
    for (int64_t deadline = now_ms() + PATIENCE_MS; !cell->done; sleep_ms(1))
        assert_true(now_ms() < deadline);
    return daemon_number(cluster.nodes[0], "link.control_bytes") - before;
}

static void a_repetition_costs_fewer_bytes(void **state) {
    struct sender sender = sender_new();
    struct member *receiver = join_on(1, "g", 2, 1);
    assert_all_pair((struct member *[]){sender.member, receiver}, 2);
    int64_t first = assert_reaches(&sender, receiver), least = first;
    for (int i = 0; i < 5; i++) { /* a heartbeat may be counted with one */
        int64_t bytes = assert_reaches(&sender, receiver);
        least = MIN(least, bytes);
    }
    assert_true(least + 50 < first);
}

static void it_reaches_a_peer_that_has_moved_or_whose_daemon_is_new(void **state) {
    struct sender sender = sender_new();
    struct member *pair[2] = {sender.member, join_on(1, "g", 2, 1)};
    assert_converge(pair, 2);
    assert_reaches(&sender, pair[1]);

    leave(pair[1]);
    pair[1] = join_on(2, "g", 2, 1);
    assert_converge(pair, 2);
    assert_reaches(&sender, pair[1]);

    daemon_kill(cluster.nodes[2]);
    form();
    pair[1] = join_on(2, "g", 2, 1);
    assert_converge(pair, 2);
    assert_reaches(&sender, pair[1]);
}

static void it_outlasts_more_operations_than_are_remembered(void **state) {
    struct sender sender = sender_new();
    struct member *pair[2] = {sender.member, join_on(1, "g", 2, 1)};
    for (int i = 0; i < 300; i++) {
        assert_all_pair(pair, 2);
        if (i % 100 == 0)
            assert_reaches(&sender, pair[1]);
    }
    assert_reaches(&sender, pair[1]);
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CLUSTER_CASE(a_repetition_costs_fewer_bytes),
        CLUSTER_CASE(it_reaches_a_peer_that_has_moved_or_whose_daemon_is_new),
        CLUSTER_CASE(it_outlasts_more_operations_than_are_remembered),
    };
    return run_cluster_cases("repeats", cases);
}
