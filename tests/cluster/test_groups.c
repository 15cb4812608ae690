/* What is new about groups when their ranks sit on several nodes. The rest is in tests/service,
 * whose suites also run on a cluster. */

#include "tests/cluster/nodes.h"

enum {
    N_RACES = 50
};

static void every_node_knows_where_each_rank_sits(void **state) {
    static const int nodes[] = {2, 1, 2, 2};
    struct member *members[ARRAY_LENGTH(nodes)];
    for (int rank = 0; rank < 4; rank++)
        members[rank] = join_on(nodes[rank], "g", 4, rank);
    assert_all_pair(members, 4);
    for (int node = 0; node < N_NODES; node++) {
        assert_result(info_on(node, "g"),
                      "{'members': 4, 'seats': [{'node': 'node2'}, {'node': 'node1',"
                      " 'completed': %s}, {'node': 'node2'}, {'node': 'node2'}]}",
                      node == 1 ? "1" : "null");
        assert_int_equal(home_of(node, "g"), home_of(0, "g"));
        assert_int_not_equal(home_of(node, "g"), 0);
    }
}

static void local_rank_counts_the_lower_ranks_of_the_node(void **state) {
    static const int nodes[] = {1, 0, 1, 2, 1, 0}, local_ranks[] = {0, 0, 1, 0, 2, 1};
    const int size = ARRAY_LENGTH(nodes);
    struct member *members[ARRAY_LENGTH(nodes)];
    for (int rank = size - 1; rank >= 0; rank--)
        members[rank] = join_on(nodes[rank], "g", size, rank);
    for (int rank = 0; rank < size; rank++)
        assert_result(call(members[rank]->wire, "group.seat", "{'group': 'g'}"),
                      "{'group': 'g', 'rank': %d, 'local_rank': %d, 'epoch': 1}", rank,
                      local_ranks[rank]);
    assert_kind(ask(0, "group.seat", "{'group': 'g'}"), "not_found");
}

static void the_home_follows_the_members(void **state) {
    assert_ok(ask(0, "group.create", "{'group': 'g', 'size': 2}"));
    struct member *first = join_on(1, "g", 2, 0);
    assert_int_equal(home_of(0, "g"), 1);
    join_on(2, "g", 2, 1);
    leave(first);
    for (int node = 0; node < N_NODES; node++)
        assert_int_equal(home_of(node, "g"), 2);
}

static void a_read_sees_what_another_node_has_just_answered(void **state) {
    struct wire *wires[N_NODES] = {connection_to(0), connection_to(1), connection_to(2)};
    for (int round = 0; round < N_RACES; round++) {
        struct wire *writer = wires[round % N_NODES];
        struct wire *reader = wires[(round + 1 + round / N_NODES % 2) % N_NODES];
        assert_ok(call(writer, "group.create", "{'group': 'g', 'size': 2}"));
        assert_result(call(reader, "group.list", "{}"), "{'groups': [{}, {}]}");
        assert_ok(call(reader, "group.join", "{'group': 'g', 'rank': 1, 'worker': 'w'}"));
        assert_result(call(writer, "group.lookup", "{'group': 'g', 'worker': 'w'}"), "{'rank': 1}");
        assert_ok(call(reader, "group.recover", "{'group': 'g'}"));
        assert_result(group_info(writer), "{'epoch': 2, 'broken': false}");
        assert_ok(call(reader, "group.abort", "{'group': 'g'}"));
        assert_result(group_info(writer), "{'broken': true}");
        assert_ok(call(reader, "group.leave", "{'group': 'g'}"));
        assert_result(group_info(writer), "{'members': 0}");
        assert_ok(call(writer, "group.destroy", "{'group': 'g'}"));
        assert_kind(group_info(reader), "not_found");
    }
}

/* All nodes send the request at once, each with its own parameters. Returns the only winner. */
static int race(struct wire *wires[N_NODES], int round, const char *method,
                const char *const params[N_NODES]) {
    struct request requests[N_NODES];
    for (int i = 0; i < N_NODES; i++) {
        int node = (round + i) % N_NODES;
        requests[node] = post(wires[node], method, "{'group': 'g%d', %s}", round, params[node]);
    }
    int winner = 0, n_winners = 0;
    for (int node = 0; node < N_NODES; node++) {
        json_t *reply = reply_to(requests[node]);
        if (!json_at(reply, "result")) {
            assert_kind(reply, "exists");
            continue;
        }
        winner = node;
        n_winners++;
    }
    assert_int_equal(n_winners, 1);
    return winner;
}

/* Afterwards every node's group.info must match the winner's pattern. */
static void run_races(const char *method, const char *const params[N_NODES],
                      const char *const outcomes[N_NODES]) {
    struct wire *wires[N_NODES] = {connection_to(0), connection_to(1), connection_to(2)};
    for (int round = 0; round < N_RACES; round++) {
        int winner = race(wires, round, method, params);
        for (int node = 0; node < N_NODES; node++)
            assert_result(info_on(node, text("g%d", round)), "%s", outcomes[winner]);
    }
}

static void a_race_to_create_a_name_has_one_winner(void **state) {
    run_races("group.create", (const char *[]){"'size': 1", "'size': 2", "'size': 3"},
              (const char *[]){"{'size': 1}", "{'size': 2}", "{'size': 3}"});
}

static void a_race_to_join_with_different_sizes_has_one_winner(void **state) {
    run_races("group.join", (const char *[]){"'size': 2", "'size': 3", "'size': 4"},
              (const char *[]){"{'size': 2, 'members': 1}", "{'size': 3, 'members': 1}",
                               "{'size': 4, 'members': 1}"});
}

static void a_race_for_a_seat_has_one_winner(void **state) {
    const char *params = "'size': 2, 'rank': 1";
    run_races("group.join", (const char *[]){params, params, params},
              (const char *[]){"{'seats': [{'taken': false}, {'node': 'node0'}]}",
                               "{'seats': [{'taken': false}, {'node': 'node1'}]}",
                               "{'seats': [{'taken': false}, {'node': 'node2'}]}"});
}

static void a_race_for_a_worker_name_has_one_winner(void **state) {
    const char *params = "'size': 3, 'worker': 'w'";
    run_races("group.join", (const char *[]){params, params, params},
              (const char *[]){"{'members': 1, 'home': 'node0'}", "{'members': 1, 'home': 'node1'}",
                               "{'members': 1, 'home': 'node2'}"});
}

static void requests_sent_behind_a_join_take_effect_in_order(void **state) {
    struct member *members[N_NODES] = {member_on(0), member_on(1), member_on(2)};
    struct request sums[N_RACES][N_NODES], leaves[N_NODES];
    for (int round = 0; round < N_RACES; round++)
        for (int node = 0; node < N_NODES; node++) {
            members[node]->group = text("g%d", round);
            post(members[node]->wire, "group.join", "{'group': 'g%d', 'size': 3}", round);
            sums[round][node] = post_sum(members[node], round << node);
        }
    for (int round = 0; round < N_RACES; round++)
        for (int node = 0; node < N_NODES; node++)
            assert_delivers(sums[round][node], 7 * round);

    for (int node = 0; node < N_NODES; node++) {
        post(members[node]->wire, "group.leave", "{'group': '%s'}", members[node]->group);
        leaves[node] = post_barrier(members[node]);
    }
    for (int node = 0; node < N_NODES; node++)
        assert_kind(reply_to(leaves[node]), "not_found");
}

static void a_batch_may_join_derive_and_operate(void **state) {
    struct wire *wires[N_NODES];
    for (int node = 0; node < N_NODES; node++) {
        wires[node] = connection_to(node);
        send_text(
            wires[node],
            "[{'jsonrpc': '2.0', 'id': 1, 'method': 'group.join',"
            " 'params': {'group': 'g', 'size': 3, 'rank': %d}},"
            " {'jsonrpc': '2.0', 'id': 2, 'method': 'barrier', 'params': {'group': 'g'}},"
            " {'jsonrpc': '2.0', 'id': 3, 'method': 'group.subgroup',"
            " 'params': {'group': 'g', 'name': 'sub', 'ranks': [2, 0, 1]}},"
            " {'jsonrpc': '2.0', 'id': 4, 'method': 'barrier', 'params': {'group': 'sub'}}]\n",
            node);
    }
    for (int node = 0; node < N_NODES; node++)
        assert_matches(next_line(wires[node]),
                       "[{'result': {}}, {'result': {}}, {'result': {}}, {'result': {}}]");
}

static void a_client_that_dies_while_joining_leaves_the_seat_free(void **state) {
    struct member *holder = join_on(0, "g", 2, 0);
    for (int round = 0; round < N_RACES; round++) {
        struct wire *wire = wire_connect(cluster.nodes[1 + round % 2]->socket);
        assert_non_null(wire);
        wire_send(wire, "group.join", "{s:s, s:i}", "group", "g", "rank", 1);
        wire_close(wire);
    }
    for (int node = 1; node < N_NODES; node++)
        settle(connection_to(node));
    assert_spreads(group_info(holder->wire), "{'result': {'members': 1}}");
    assert_spreads(call(holder->wire, "group.join", "{'group': 'g', 'rank': 1}"), "{'result': {}}");
}

static void only_nodes_with_a_rank_see_who_waits_for_whom(void **state) {
    struct member *waiter = join_on(0, "g", 2, 0);
    join_on(1, "g", 2, 1);
    assert_waits_for(post_sum(waiter, 1), "[1]");
    for (int node = 0; node < 2; node++)
        assert_spreads(info_on(node, "g"),
                       "{'result': {'seats': [{'operation': 'all_reduce', 'waiting_for': [1]},"
                       " {'operation': null}]}}");
    assert_result(info_on(2, "g"), "{'seats': [{'taken': true, 'operation': null}, {}]}");
}

static void a_value_stays_on_its_publisher_s_node_and_is_seen_from_the_others(void **state) {
    struct member *members[N_NODES];
    join_across(members, "g");
    assert_ok(publish(members[1], "v", "[1, 2]"));
    assert_ok(publish(members[2], "v", "[3]"));
    hang_up(members[1]->wire);
    assert_result(call(members[0]->wire, "value.list", "{'group': 'g'}"), "{'values': [{}, {}]}");
    assert_fetches(
        post_fetch(members[0], "[{'rank': 2, 'name': 'v'}, {'rank': 1, 'name': 'v'}]", ""),
        "[3, 1, 2]");
    for (int node = 0; node < N_NODES; node++)
        assert_result(ask(node, "status", "{}"), "{'values': {'count': %d}}", node > 0);

    assert_ok(ask(0, "group.destroy", "{'group': 'g'}"));
    for (int node = 0; node < N_NODES; node++)
        assert_spreads(ask(node, "status", "{}"), "{'result': {'values': {'count': 0}}}");
}

static void versions_go_on_when_a_seat_moves_to_another_node(void **state) {
    struct member *reader = join_on(0, "g", 2, 0);
    for (int version = 1; version <= 4; version++) {
        struct member *publisher = join_on(version % N_NODES, "g", 2, 1);
        const char *words = text("[%d]", version);
        assert_result(publish(publisher, "v", words), "{'version': %d}", version);
        assert_fetches(
            post_fetch(reader, text("[{'rank': 1, 'name': 'v', 'min_version': %d}]", version), ""),
            words);
        leave(publisher);
    }
    assert_result(call(reader->wire, "value.list", "{'group': 'g'}"),
                  "{'values': [{'version': 4}]}");
    for (int node = 0; node < N_NODES; node++)
        assert_spreads(ask(node, "status", "{}"), "{'result': {'values': {'count': %d}}}",
                       node == 1);

    struct member *last = join_on(2, "g", 2, 1);
    assert_ok(call(last->wire, "value.drop", "{'group': 'g', 'name': 'v'}"));
    assert_spreads(ask(1, "status", "{}"), "{'result': {'values': {'count': 0}}}");
    assert_spreads(call(reader->wire, "value.list", "{'group': 'g'}"),
                   "{'result': {'values': []}}");
    assert_true(integer_at(publish(last, "v", "[5]"), "result.version") > 4);
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CLUSTER_CASE(every_node_knows_where_each_rank_sits),
        CLUSTER_CASE(local_rank_counts_the_lower_ranks_of_the_node),
        CLUSTER_CASE(the_home_follows_the_members),
        CLUSTER_CASE(a_read_sees_what_another_node_has_just_answered),
        CLUSTER_CASE(a_race_to_create_a_name_has_one_winner),
        CLUSTER_CASE(a_race_to_join_with_different_sizes_has_one_winner),
        CLUSTER_CASE(a_race_for_a_seat_has_one_winner),
        CLUSTER_CASE(a_race_for_a_worker_name_has_one_winner),
        CLUSTER_CASE(requests_sent_behind_a_join_take_effect_in_order),
        CLUSTER_CASE(a_batch_may_join_derive_and_operate),
        CLUSTER_CASE(a_client_that_dies_while_joining_leaves_the_seat_free),
        CLUSTER_CASE(only_nodes_with_a_rank_see_who_waits_for_whom),
        CLUSTER_CASE(a_value_stays_on_its_publisher_s_node_and_is_seen_from_the_others),
        CLUSTER_CASE(versions_go_on_when_a_seat_moves_to_another_node),
    };
    return run_cluster_cases("groups", cases);
}
