#include "tests/cluster/nodes.h"

#include <assert.h>
#include <string.h>

enum {
    MAX_RECOVERIES = 4 /* of one member, before the ranks count as chasing each other */
};

int setup_joined(void **state) {
    return fixture_setup_nodes(N_NODES);
}

int setup_empty(void **state) {
    return fixture_setup_nodes(0);
}

int setup_lanes(void **state) {
    if (setup_empty(state) < 0)
        return -1;
    add_nodes(N_NODES, HOST_ONLY_CONFIG);
    cluster.links = "343";
    form();
    return 0;
}

void add_nodes(int n_nodes, const char *config) {
    while (cluster.n_nodes < n_nodes)
        assert_true(cluster_add(&cluster, config));
}

void form(void) {
    assert_true(cluster_form(&cluster));
}

void part(void) {
    assert_true(cluster_part(&cluster));
}

json_t *ask_with(int node, const char *method, json_t *params) {
    struct wire *wire = wire_connect(cluster.nodes[node]->socket);
    assert_non_null(wire);
    json_t *reply = wire_reply(wire, wire_send_json(wire, method, json_incref(params), NULL, 0));
    wire_close(wire);
    return keep(reply);
}

json_t *info_on(int node, const char *group) {
    return ask(node, "group.info", "{'group': '%s'}", group);
}

int home_of(int node, const char *group) {
    const char *name = string_at(info_on(node, group), "result.home");
    for (int home = 0; home < cluster.n_nodes; home++)
        if (strcmp(cluster.nodes[home]->name, name) == 0)
            return home;
    fail_msg("the home of %s is \"%s\"", group, name);
    return 0;
}

void join_across(struct member *members[N_NODES], const char *group) {
    for (int node = 0; node < N_NODES; node++)
        members[node] = join_on(node, group, N_NODES, node);
}

void assert_converge(struct member **members, int size) {
    struct request sums[N_NODES];
    int n_recoveries[N_NODES] = {0}, n_done = 0;
    assert(size <= N_NODES);
    for (int rank = 0; rank < size; rank++)
        sums[rank] = post_sum(members[rank], INT64_C(1) << rank);
    int64_t deadline = now_ms() + PATIENCE_MS;
    for (int rank = 0; n_done < size; rank = (rank + 1) % size) {
        assert_true(now_ms() < deadline);
        json_t *reply = keep(wire_next(members[rank]->wire, 1));
        if (integer_at(reply, "id") != sums[rank].id)
            continue;
        if (json_at(reply, "result")) {
            assert_int_equal(*sums[rank].output, (INT64_C(1) << size) - 1);
            n_done++;
            continue;
        }
        assert_kind(reply, "peer_lost");
        assert_true(++n_recoveries[rank] <= MAX_RECOVERIES);
        assert_ok(recover(members[rank]));
        sums[rank] = post_sum(members[rank], INT64_C(1) << rank);
    }
}

struct request post_large_sum(struct member *member, const struct buffer *send,
                              const struct buffer *recv) {
    return post(member->wire, "all_reduce",
                "{'group': '%s', 'send': {'buffer': %" PRId64 "}, 'recv': {'buffer': %" PRId64 "},"
                " 'count': %zu, 'dtype': 'int64', 'op': 'sum'}",
                member->group, send->id, recv->id, send->size / sizeof(int64_t));
}
