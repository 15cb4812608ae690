/* Life while the nodes are apart, and what becomes of it when they join again. */
#include "tests/cluster/nodes.h"

/* A group of two on the first two nodes, whose ranks are their numbers. Returns its home. */
static int join_pair_and_part(struct member *pair[2]) {
    pair[0] = join_on(0, "g", 2, 0);
    pair[1] = join_on(1, "g", 2, 1);
    assert_all_pair(pair, 2);
    int home = home_of(0, "g");
    assert_in_range(home, 0, 1);
    part();
    return home;
}

static void while_apart_only_the_home_grants_seats(void **state) {
    struct member *members[N_NODES] = {join_on(0, "g", 3, 0), join_on(1, "g", 3, 1)};
    int home = home_of(0, "g");
    part();
    assert_kind(ask(!home, "group.join", "{'group': 'g', 'rank': 2}"), "unavailable");
    members[2] = join_on(home, "g", 3, 2);
    form();
    assert_converge(members, 3);
}

static void while_apart_a_node_forgets_the_groups_that_it_has_no_part_in(void **state) {
    struct member *publisher = join_on(2, "valued", 2, 1);
    assert_ok(publish(publisher, "v", "[1]"));
    join_on(0, "valued", 2, 0);
    leave(publisher);
    struct member *pair[2];
    join_pair_and_part(pair);
    assert_kind(info_on(2, "g"), "not_found");
    assert_ok(info_on(2, "valued"));
    form();
    assert_result(info_on(2, "g"), "{'members': 2}");
}

static void operations_submitted_while_apart_pair_up(void **state) {
    struct member *pair[2];
    struct request sums[2];
    join_pair_and_part(pair);
    for (int rank = 0; rank < 2; rank++) {
        assert_error(reply_to(post_barrier(pair[rank])), "{'kind': 'peer_lost', 'ranks': [%d]}",
                     !rank);
        assert_result(recover(pair[rank]), "{'epoch': 2, 'completed': 1}");
        sums[rank] = post_sum(pair[rank], 1 + rank);
        assert_waits_for(sums[rank], rank ? "[0]" : "[1]");
    }
    struct request sent = post_send(pair[1], 0, 7, 42);
    form();
    for (int rank = 0; rank < 2; rank++)
        assert_delivers(sums[rank], 3);
    assert_delivers(post_recv(pair[0], 1, 7), 42);
    assert_ok(reply_to(sent));
}

static void an_operation_submitted_while_apart_has_its_deadline(void **state) {
    struct member *pair[2];
    int home = join_pair_and_part(pair);
    assert_ok(recover(pair[!home]));
    assert_error(call(pair[!home]->wire, "barrier", "{'group': 'g', 'timeout_ms': 20}"),
                 "{'kind': 'timeout', 'ranks': [%d]}", home);
    assert_ok(recover(pair[!home]));
    form();
    assert_converge(pair, 2);
}

static void an_epoch_that_broke_on_one_node_while_apart_is_broken_on_all(void **state) {
    struct member *pair[2];
    join_pair_and_part(pair);
    for (int rank = 0; rank < 2; rank++)
        assert_ok(recover(pair[rank]));
    struct request waiting = post_sum(pair[0], 1);
    assert_ok(call(pair[1]->wire, "group.abort", "{'group': 'g'}"));
    form();
    assert_error(reply_to(waiting), "{'kind': 'aborted', 'ranks': [1], 'epoch': 2}");
    for (int rank = 0; rank < 2; rank++)
        assert_result(recover(pair[rank]), "{'epoch': 3}");
    assert_all_pair(pair, 2);
}

static void ranks_that_drifted_into_different_epochs_converge(void **state) {
    struct member *members[N_NODES];
    join_across(members, "g");
    for (int round = 0; round < N_NODES; round++) {
        part();
        for (int rank = 0; rank < N_NODES; rank++)
            for (int i = 0; i < (rank + round) % N_NODES; i++)
                assert_ok(recover(members[rank]));
        form();
        assert_converge(members, N_NODES);
    }
}

static void a_seat_left_while_apart_is_free_afterwards(void **state) {
    struct member *pair[2];
    int home = join_pair_and_part(pair);
    leave(pair[!home]);
    form();
    assert_result(info_on(2, "g"), "{'members': 1}");
    pair[!home] = join_on(2, "g", 2, !home);
    assert_converge(pair, 2);
}

static void a_member_whose_seat_was_given_away_is_evicted(void **state) {
    struct member *pair[2];
    int home = join_pair_and_part(pair);
    struct member *evicted = pair[!home];
    assert_ok(recover(evicted));
    struct request waiting = post_sum(evicted, 100);
    pair[!home] = join_on(home, "g", 2, !home);
    assert_converge(pair, 2);
    form();
    assert_kind(reply_to(waiting), "aborted");
    assert_kind(reply_to(post_barrier(evicted)), "aborted");
    leave(evicted);
    assert_converge(pair, 2);
    assert_result(info_on(2, "g"), "{'members': 2}");
}

static void a_group_outlives_the_restart_of_any_node(void **state) {
    struct member *members[N_NODES];
    join_across(members, "g");
    for (int round = 0; round < N_NODES; round++) {
        int lost = (home_of(0, "g") + round / 2) % N_NODES;
        daemon_kill(cluster.nodes[lost]);
        form();
        assert_result(info_on(lost, "g"), "{'size': 3, 'members': 2}");
        assert_int_not_equal(home_of(lost, "g"), lost);
        members[lost] = join_on(lost, "g", N_NODES, lost);
        assert_converge(members, N_NODES);
    }
}

static void values_outlast_the_parting_unless_their_node_is_lost(void **state) {
    struct member *members[N_NODES];
    join_across(members, "g");
    for (int rank = 1; rank < N_NODES; rank++)
        assert_ok(publish(members[rank], "v", text("[%d]", rank)));
    daemon_kill(cluster.nodes[2]);
    part();
    assert_ok(recover(members[1]));
    assert_result(publish(members[1], "v", "[11]"), "{'version': 2}");
    form();
    assert_ok(recover(members[0]));
    assert_result(call(members[0]->wire, "value.list", "{'group': 'g'}"),
                  "{'values': [{'rank': 1, 'version': 2}]}");
    assert_fetches(post_fetch(members[0], "[{'rank': 1, 'name': 'v'}]", ""), "[11]");
}

static void groups_from_before_the_cluster_become_its_groups(void **state) {
    add_nodes(N_NODES, HOST_ONLY_CONFIG);
    struct member *early = join_on(2, "g", 2, 0);
    assert_ok(publish(early, "v", "[7]"));
    struct request waiting = post_sum(early, 1);
    assert_ok(ask(1, "group.create", "{'group': 'empty', 'size': 5}"));
    form();
    assert_result(info_on(0, "empty"), "{'size': 5}");
    struct member *late = join_on(0, "g", 2, 1);
    assert_delivers(post_sum(late, 2), 3);
    assert_delivers(waiting, 3);
    assert_fetches(post_fetch(late, "[{'rank': 0, 'name': 'v'}]", ""), "[7]");
}

static void assert_clashes(const char *names) {
    for (int node = 0; node < N_NODES; node++)
        assert_spreads(ask(node, "node.list", "{}"), "{'result': {'clashes': %s}}", names);
}

static void groups_that_took_one_name_while_apart_never_merge(void **state) {
    add_nodes(N_NODES, HOST_ONLY_CONFIG);
    struct member *ours[2] = {join_on(0, "g", 2, 0)}, *theirs[2] = {NULL, join_on(1, "g", 2, 1)};
    struct request our_sum = post_sum(ours[0], 1), their_sum = post_sum(theirs[1], 10);
    for (int round = 0; round < 2; round++) {
        form();
        assert_clashes("['g']");
        assert_waits_for(our_sum, "[1]");
        assert_waits_for(their_sum, "[0]");
        assert_kind(ask(2, "group.join", "{'group': 'g', 'size': 2, 'rank': 1}"), "exists");
        assert_kind(ask(2, "group.create", "{'group': 'g', 'size': 2}"), "exists");
    }
    for (int node = 0; node < 2; node++) {
        assert_int_equal(home_of(node, "g"), node);
        assert_matches(listed(connection_to(node)),
                       "[{'group': 'g', 'clash': true}, {'group': 'g', 'clash': true}]");
    }
    ours[1] = join_on(0, "g", 2, 1);
    theirs[0] = join_on(1, "g", 2, 0);
    assert_delivers(post_sum(ours[1], 2), 3);
    assert_delivers(post_sum(theirs[0], 20), 30);

    assert_ok(ask(0, "group.destroy", "{'group': 'g'}"));
    assert_kind(reply_to(post_barrier(ours[0])), "aborted");
    assert_clashes("[]");
    for (int node = 0; node < N_NODES; node++)
        assert_int_equal(home_of(node, "g"), 1);
    assert_delivers(their_sum, 30);
    assert_all_pair(theirs, 2);
}

static void a_namesake_of_a_forgotten_group_clashes_with_it(void **state) {
    struct member *pair[2];
    join_pair_and_part(pair);
    struct member *loner = join_on(2, "g", 1, 0);
    form();
    assert_clashes("['g']");
    assert_converge(pair, 2);
    assert_all_pair(&loner, 1);
}

static void a_namesake_that_nobody_has_joined_gives_way(void **state) {
    add_nodes(N_NODES, text("{'gpus': [], 'host_threads': 2, 'groups':"
                            " [{'group': 'used', 'size': 3}, {'group': 'unused', 'size': 3}]}"));
    struct member *early = join_on(1, "used", N_NODES, 1), *members[N_NODES];
    form();
    assert_clashes("[]");
    assert_all_pair(
        (struct member *[]){join_on(0, "used", N_NODES, 0), early, join_on(2, "used", N_NODES, 2)},
        N_NODES);
    join_across(members, "unused");
    assert_all_pair(members, N_NODES);

    daemon_kill(cluster.nodes[0]);
    form();
    assert_clashes("[]");
    members[0] = join_on(0, "unused", N_NODES, 0);
    assert_converge(members, N_NODES);
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CLUSTER_CASE(while_apart_only_the_home_grants_seats),
        CLUSTER_CASE(while_apart_a_node_forgets_the_groups_that_it_has_no_part_in),
        CLUSTER_CASE(operations_submitted_while_apart_pair_up),
        CLUSTER_CASE(an_operation_submitted_while_apart_has_its_deadline),
        CLUSTER_CASE(an_epoch_that_broke_on_one_node_while_apart_is_broken_on_all),
        CLUSTER_CASE(ranks_that_drifted_into_different_epochs_converge),
        CLUSTER_CASE(a_seat_left_while_apart_is_free_afterwards),
        CLUSTER_CASE(a_member_whose_seat_was_given_away_is_evicted),
        CLUSTER_CASE(a_group_outlives_the_restart_of_any_node),
        CLUSTER_CASE(values_outlast_the_parting_unless_their_node_is_lost),
        EMPTY_CASE(groups_from_before_the_cluster_become_its_groups),
        EMPTY_CASE(groups_that_took_one_name_while_apart_never_merge),
        CLUSTER_CASE(a_namesake_of_a_forgotten_group_clashes_with_it),
        EMPTY_CASE(a_namesake_that_nobody_has_joined_gives_way),
    };
    return run_cluster_cases("reforming", cases);
}
