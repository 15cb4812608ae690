/* Several links on a node: they give what one gives, and leave small operations to the first. */
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "tests/cluster/nodes.h"
#include "tests/support/random.h"

/* Below the first cut, at it, with a ragged last part, and over several batches. */
static const size_t counts[] = {1, 65471, 65536, 98369, 1300021};

enum {
    MOST_BYTES = 1300021 * sizeof(float),
    N_COUNTS = ARRAY_LENGTH(counts)
};

/* Their sums round differently in any other order. */
static struct buffer *random_floats(struct member *member, uint64_t seed) {
    struct buffer *buffer = buffer_new(member->wire, MOST_BYTES);
    for (size_t i = 0; i < MOST_BYTES / sizeof(float); i++)
        ((float *)buffer->memory)[i] = 1e6F / (float)(1 + random_below(&seed, 1000000));
    return buffer;
}

/* Keeps each result of rank 0, which the others must share. */
static void average(const char *group, int size, struct buffer *results[N_COUNTS]) {
    struct member *members[N_NODES];
    struct buffer *send[N_NODES], *recv[N_NODES];
    struct request requests[N_NODES];

    for (int rank = 0; rank < size; rank++) {
        members[rank] = join_on(rank, group, size, rank);
        send[rank] = random_floats(members[rank], rank + 1);
    }
    for (size_t i = 0; i < N_COUNTS; i++) {
        for (int rank = 0; rank < size; rank++) {
            recv[rank] = buffer_new(members[rank]->wire, counts[i] * sizeof(float));
            requests[rank] = post(members[rank]->wire, "all_reduce",
                                  "{'group': '%s', 'send': {'buffer': %" PRId64 "}, 'recv':"
                                  " {'buffer': %" PRId64 "}, 'count': %zu, 'dtype': 'float32',"
                                  " 'op': 'avg'}",
                                  group, send[rank]->id, recv[rank]->id, counts[i]);
        }
        for (int rank = 0; rank < size; rank++) {
            assert_ok(reply_to(requests[rank]));
            assert_true(memcmp(recv[rank]->memory, recv[0]->memory, recv[0]->size) == 0);
        }
        results[i] = recv[0];
    }
}

static void results_have_the_bits_that_one_link_gives(void **state) {
    struct buffer *results[2][2][N_COUNTS];

    for (int run = 0; run < 2; run++) {
        if (run == 1) {
            cluster.links = NULL;
            form();
        }
        for (int size = 2; size <= N_NODES; size++)
            average(text("g%d%d", run, size), size, results[run][size - 2]);
    }
    for (int group = 0; group < 2; group++)
        for (size_t i = 0; i < N_COUNTS; i++)
            assert_true(memcmp(results[0][group][i]->memory, results[1][group][i]->memory,
                               counts[i] * sizeof(float)) == 0);
}

/* What one node sends another is cut by its own length, so the middle node uses more lanes for one
 * neighbour than for the other, and the first uses none of those that the rest have used. */
static void nodes_pair_up_although_they_use_different_lanes(void **state) {
    static const size_t bytes[N_NODES][N_NODES] = {{8, 8, 8}, {8, 8, 700001}, {8, 300001, 8}};
    struct member *members[N_NODES];
    struct buffer *send[N_NODES], *recv[N_NODES];
    struct request requests[N_NODES];

    join_across(members, "g");
    for (int turn = 0; turn < N_NODES; turn++) {
        size_t counts_of[N_NODES][N_NODES];
        for (int from = 0; from < N_NODES; from++)
            for (int to = 0; to < N_NODES; to++)
                counts_of[from][to] = bytes[(from + turn) % N_NODES][(to + turn) % N_NODES];
        for (int rank = 0; rank < N_NODES; rank++) {
            send[rank] = random_floats(members[rank], N_NODES * turn + rank + 1);
            recv[rank] = buffer_new(members[rank]->wire, MOST_BYTES);
            requests[rank] = post(
                members[rank]->wire, "all_to_all_v",
                "{'group': 'g', 'send': {'buffer': %" PRId64 "}, 'recv': {'buffer': %" PRId64 "},"
                " 'send_counts': [%zu, %zu, %zu], 'recv_counts': [%zu, %zu, %zu], 'dtype': "
                "'uint8'}",
                send[rank]->id, recv[rank]->id, counts_of[rank][0], counts_of[rank][1],
                counts_of[rank][2], counts_of[0][rank], counts_of[1][rank], counts_of[2][rank]);
        }
        size_t sent[N_NODES] = {0};
        for (int to = 0; to < N_NODES; to++) {
            assert_ok(reply_to(requests[to]));
            const char *next = recv[to]->memory;
            for (int from = 0; from < N_NODES; from++) {
                size_t size = counts_of[from][to];
                assert_true(memcmp(next, (char *)send[from]->memory + sent[from], size) == 0);
                next += size;
                sent[from] += size;
            }
        }
    }
}

static void signal_link(int node, int lane, int number) {
    pid_t pid = cluster_link(&cluster, node, lane);
    assert_true(pid > 1);
    assert_int_equal(kill(pid, number), 0);
}

static void only_large_operations_need_the_further_links(void **state) {
    struct member *members[N_NODES];
    struct request sums[N_NODES];
    struct buffer *buffers[N_NODES];

    join_across(members, "g");
    for (int rank = 0; rank < N_NODES; rank++)
        buffers[rank] = buffer_new(members[rank]->wire, MiB);
    signal_link(1, 2, SIGSTOP);
    assert_all_pair(members, N_NODES);
    for (int rank = 0; rank < N_NODES; rank++)
        sums[rank] = post_large_sum(members[rank], buffers[rank], buffers[rank]);
    assert_null(keep(wire_next(members[1]->wire, 200)));
    signal_link(1, 2, SIGCONT);
    for (int rank = 0; rank < N_NODES; rank++)
        assert_ok(reply_to(sums[rank]));
}

/* One that nobody has reaped has no command line any more. */
static bool has_ended(pid_t pid) {
    FILE *file = fopen(text("/proc/%d/cmdline", pid), "re");
    bool is_empty = !file || fgetc(file) == EOF;
    if (file)
        fclose(file);
    return is_empty;
}

static void all_links_end_when_mpirun_is_killed(void **state) {
    pid_t links[4];

    for (int lane = 0; lane < 4; lane++)
        assert_false(has_ended(links[lane] = cluster_link(&cluster, 1, lane)));
    assert_int_equal(kill(cluster.mpirun, SIGKILL), 0);
    int64_t deadline = now_ms() + PATIENCE_MS;
    for (int lane = 0; lane < 4; lane++)
        for (; !has_ended(links[lane]); sleep_ms(20))
            assert_true(now_ms() < deadline);
}

int main(void) {
    const struct CMUnitTest cases[] = {
        LANES_CASE(results_have_the_bits_that_one_link_gives),
        LANES_CASE(nodes_pair_up_although_they_use_different_lanes),
        LANES_CASE(only_large_operations_need_the_further_links),
        LANES_CASE(all_links_end_when_mpirun_is_killed),
    };
    return run_cluster_cases("lanes", cases);
}
