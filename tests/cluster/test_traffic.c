/* What crosses the network, and that groups which share it never wait for each other. */
#include <string.h>

#include "tests/cluster/nodes.h"
#include "tests/support/random.h"

enum {
    SIZE = 8, /* of the group whose ranks alternate between the first two nodes */
    PAYLOAD = 8 << 20
};

static int64_t number_on(int node, const char *path) {
    int64_t number = daemon_number(cluster.nodes[node], path);
    assert_true(number >= 0);
    return number;
}

static struct buffer *buffer_of(struct member *member, size_t size, int64_t first, int64_t step) {
    struct buffer *buffer = buffer_new(member->wire, size);
    for (size_t i = 0; i < size / sizeof(int64_t); i++)
        ((int64_t *)buffer->memory)[i] = first + step * (int64_t)i;
    return buffer;
}

static void assert_holds(const struct buffer *buffer, int64_t first, int64_t step) {
    const int64_t *words = buffer->memory;
    for (size_t i = 0; i < buffer->size / sizeof(int64_t); i++)
        if (words[i] != first + step * (int64_t)i)
            fail_msg("word %zu is %" PRId64 " and not %" PRId64, i, words[i],
                     first + step * (int64_t)i);
}

static void only_one_copy_for_each_node_crosses(void **state) {
    static const struct {
        const char *method, *params;
        size_t bytes; /* that `count` stands for */
        size_t most;  /* that a node may send */
    } operations[] = {
        {"all_reduce", ", 'op': 'sum'", PAYLOAD, PAYLOAD},
        {"reduce", ", 'op': 'sum', 'root': 3", PAYLOAD, PAYLOAD},
        {"broadcast", ", 'root': 2", PAYLOAD, PAYLOAD},
        {"reduce_scatter", ", 'op': 'sum'", PAYLOAD / SIZE, PAYLOAD / 2},
        {"all_gather", "", PAYLOAD / SIZE, PAYLOAD / 2},
    };
    struct member *members[SIZE];
    struct buffer *buffers[SIZE];
    for (int rank = 0; rank < SIZE; rank++) {
        members[rank] = join_on(rank % 2, "g", SIZE, rank);
        buffers[rank] = buffer_new(members[rank]->wire, 2 * PAYLOAD);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(operations); i++) {
        int64_t sent[2] = {-number_on(0, "link.data_bytes"), -number_on(1, "link.data_bytes")};
        struct request requests[SIZE];
        for (int rank = 0; rank < SIZE; rank++)
            requests[rank] = post(members[rank]->wire, operations[i].method,
                                  "{'group': 'g', 'send': {'buffer': %" PRId64 "}, 'recv':"
                                  " {'buffer': %" PRId64 ", 'offset': %d}, 'count': %zu,"
                                  " 'dtype': 'uint8' %s}",
                                  buffers[rank]->id, buffers[rank]->id, PAYLOAD,
                                  operations[i].bytes, operations[i].params);
        for (int rank = 0; rank < SIZE; rank++)
            assert_ok(reply_to(requests[rank]));
        print_message("%s\n", operations[i].method);
        for (int node = 0; node < 2; node++) {
            sent[node] += number_on(node, "link.data_bytes");
            assert_in_range(sent[node], 0, operations[i].most + operations[i].most / 100);
        }
        assert_true(sent[0] + sent[1] >= (int64_t)operations[i].most);
    }
}

/* The nodes from first_idle on send heartbeats, and nothing else. */
static void assert_quiet_from(int first_idle, struct member **members) {
    enum {
        N_OPERATIONS = 1000,
        MIN_HEARTBEAT_MS = 100,
        SLACK = 10
    };
    int64_t start = now_ms(), before[N_NODES];
    for (int node = first_idle; node < N_NODES; node++)
        before[node] = number_on(node, "link.control_messages");
    for (int i = 0; i < N_OPERATIONS; i++) {
        assert_all_pair(members, 2);
        assert_ok(publish(members[0], "v", "[1]"));
    }
    for (int node = first_idle; node < N_NODES; node++) {
        int64_t sent = number_on(node, "link.control_messages") - before[node];
        assert_in_range(sent, 0, SLACK + (now_ms() - start) / MIN_HEARTBEAT_MS);
        assert_result(ask(node, "status", "{}"),
                      "{'link': {'data_bytes': 0}, 'batches': {'mpi': 0}}");
    }
}

static void a_node_without_a_rank_takes_no_part(void **state) {
    assert_ok(ask(2, "group.create", "{'group': 'g', 'size': 2}"));
    assert_quiet_from(2, (struct member *[]){join_on(0, "g", 2, 0), join_on(1, "g", 2, 1)});
    assert_true(number_on(0, "batches.mpi") > 0);
}

static void a_node_whose_rank_has_left_takes_no_part(void **state) {
    struct member *gone = join_on(2, "g", 2, 0);
    assert_ok(publish(gone, "v", "[7]"));
    leave(gone);
    leave(join_on(1, "g", 2, 1)); /* so that both seats go on in the next epoch */
    assert_quiet_from(2, (struct member *[]){join_on(0, "g", 2, 0), join_on(1, "g", 2, 1)});
}

static void a_group_on_one_node_needs_no_network(void **state) {
    assert_quiet_from(0, (struct member *[]){join_on(1, "g", 2, 0), join_on(1, "g", 2, 1)});
}

/* One rank's part in a group of the test below. */
struct part {
    struct member *member;
    struct buffer *send, *recv;
    int size;
    struct request request;
};

static void groups_that_overlap_may_submit_in_any_order(void **state) {
    enum {
        N_ROUNDS = 12,
        BYTES = 24 << 20 /* more than a link holds at once */
    };
    static const char *const groups[] = {"01", "12", "20", "012", "210"};
    struct part parts[12];
    size_t n_parts = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(groups); i++)
        for (int rank = 0, size = (int)strlen(groups[i]); rank < size; rank++) {
            struct member *member = join_on(groups[i][rank] - '0', groups[i], size, rank);
            parts[n_parts++] = (struct part){member, buffer_of(member, BYTES, (int64_t)i, 1),
                                             buffer_new(member->wire, BYTES), size};
        }
    uint64_t random = number_from_environment("COLLD_TEST_SEED", 1);
    for (int round = 0; round < N_ROUNDS; round++) {
        for (size_t i = 0; i < n_parts; i++) {
            size_t other = i + random_below(&random, n_parts - i);
            struct part part = parts[other];
            parts[other] = parts[i];
            memset(part.recv->memory, 0, BYTES);
            parts[i] = part;
        }
        for (struct part *part = parts; part < parts + n_parts; part++)
            part->request = post_large_sum(part->member, part->send, part->recv);
        for (struct part *part = parts; part < parts + n_parts; part++) {
            assert_ok(reply_to(part->request));
            assert_holds(part->recv, part->size * *(int64_t *)part->send->memory, part->size);
        }
    }
}

/* Each node first submits what its neighbour submits last, many small operations deep. */
static void a_ring_of_pairs_may_run_far_ahead(void **state) {
    enum {
        DEPTH = 300
    };
    static struct request sums[2][N_NODES][DEPTH];
    for (int rank = 0; rank < 2; rank++)
        for (int pair = 0; pair < N_NODES; pair++) {
            struct member *member = join_on((pair + rank) % N_NODES, text("g%d", pair), 2, rank);
            for (int i = 0; i < DEPTH; i++)
                sums[rank][pair][i] = post_sum(member, 1000 * pair + i);
        }
    for (int rank = 0; rank < 2; rank++)
        for (int pair = 0; pair < N_NODES; pair++)
            for (int i = 0; i < DEPTH; i++)
                assert_delivers(sums[rank][pair][i], 2 * (1000 * pair + i));
}

int main(void) {
    const struct CMUnitTest cases[] = {
        LANES_CASE(only_one_copy_for_each_node_crosses),
        CLUSTER_CASE(a_node_without_a_rank_takes_no_part),
        CLUSTER_CASE(a_node_whose_rank_has_left_takes_no_part),
        CLUSTER_CASE(a_group_on_one_node_needs_no_network),
        LANES_CASE(groups_that_overlap_may_submit_in_any_order),
        CLUSTER_CASE(a_ring_of_pairs_may_run_far_ahead),
    };
    return run_cluster_cases("traffic", cases);
}
