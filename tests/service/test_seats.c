/* Groups and their seats, and the order in which operations match when nothing fails. */
#include <unistd.h>

#include "tests/service/member.h"

static void joining_creates_the_group_and_waits_for_nobody(void **state) {
    struct wire *wire = connection();
    assert_result(call(wire, "group.join", "{'group': 'g', 'size': 3, 'rank': 1}"),
                  "{'group': 'g', 'rank': 1, 'size': 3, 'local_rank': 1, 'epoch': 1,"
                  " 'gpu': null, 'parent': null, 'parent_ranks': null}");
    assert_matches(listed(wire),
                   "[{'group': 'g', 'size': 3, 'members': 1, 'owner': %u, 'epoch': 1,"
                   " 'broken': false}]",
                   getuid());
}

static void a_taken_seat_or_another_size_exists(void **state) {
    struct member *members[2] = {join(2, 0)};
    struct wire *other = connection();
    assert_kind(call(other, "group.join", "{'group': 'g', 'size': 2, 'rank': 0}"), "exists");
    assert_kind(call(other, "group.join", "{'group': 'g', 'size': 3, 'rank': 1}"), "exists");
    assert_kind(call(members[0]->wire, "group.join", "{'group': 'g', 'rank': 0}"), "exists");
    members[1] = join(2, 1);
    assert_all_pair(members, 2);
}

static void a_join_without_a_rank_takes_the_first_free_seat(void **state) {
    struct member *first = join(3, 0);
    join(3, 1);
    leave(first);
    assert_result(call(connection(), "group.join", "{'group': 'g'}"), "{'rank': 0, 'size': 3}");
    assert_result(call(connection(), "group.join", "{'group': 'g'}"), "{'rank': 2, 'size': 3}");
    assert_kind(call(connection(), "group.join", "{'group': 'g'}"), "exists");
}

static void a_group_outlasts_its_members(void **state) {
    struct member *leaving = join(2, 0), *dying = join(2, 1);
    leave(leaving);
    hang_up(dying->wire);
    assert_result(group_info(leaving->wire),
                  "{'size': 2, 'members': 0, 'seats': [{'taken': false}, {'taken': false}]}");
    assert_kind(call(leaving->wire, "group.join", "{'group': 'g', 'size': 3}"), "exists");
}

static void a_group_may_be_created_ahead_of_its_members(void **state) {
    struct wire *wire = connection();
    assert_ok(call(wire, "group.create", "{'group': 'g', 'size': 2}"));
    assert_kind(call(wire, "group.create", "{'group': 'g', 'size': 2}"), "exists");
    hang_up(wire);
    assert_result(call(connection(), "group.join", "{'group': 'g'}"),
                  "{'rank': 0, 'size': 2, 'epoch': 1}");
}

static void an_unknown_gpu_is_not_found_and_leaves_no_group(void **state) {
    struct wire *wire = connection();
    assert_kind(call(wire, "group.create", "{'group': 'g', 'size': 2, 'gpus': ['z']}"),
                "not_found");
    assert_kind(call(wire, "group.join", "{'group': 'g', 'size': 2, 'gpu': 'z'}"), "not_found");
    assert_kind(group_info(wire), "not_found");
}

static void an_unknown_group_is_not_found(void **state) {
    static const char *const requests[][2] = {
        {"group.join", ""},
        {"group.recover", ""},
        {"group.leave", ""},
        {"group.abort", ""},
        {"group.destroy", ""},
        {"group.info", ""},
        {"group.lookup", ", 'rank': 0"},
        {"group.subgroup", ", 'name': 'h', 'ranks': [0]"},
        {"group.shrink", ", 'name': 'h'"},
        {"group.split", ", 'name': 'h'"},
        {"value.list", ""},
        {"barrier", ""},
    };
    struct wire *wire = connection();
    for (size_t i = 0; i < ARRAY_LENGTH(requests); i++) {
        json_t *reply = call(wire, requests[i][0], "{'group': 'nowhere' %s}", requests[i][1]);
        assert_kind(reply, "not_found");
        assert_mentions(reply, "nowhere");
    }
}

static void only_its_holder_acts_for_a_seat(void **state) {
    struct member *holder = join(1, 0);
    struct wire *stranger = connection();
    assert_kind(call(stranger, "group.leave", "{'group': 'g', 'rank': 0}"), "not_found");
    assert_kind(call(stranger, "group.recover", "{'group': 'g', 'rank': 0}"), "not_found");
    assert_result(group_info(stranger), "{'seats': [{'taken': true, 'epoch': 1}]}");
    leave(holder);
    assert_kind(reply_to(post_barrier(holder)), "not_found");
}

static void destroying_a_group_aborts_its_operations_and_frees_its_name(void **state) {
    struct member *waiting = join(2, 0), *idle = join(2, 1);
    struct request barrier = post_barrier(waiting);
    assert_waits_for(barrier, "[1]");
    struct wire *outsider = connection();
    assert_ok(call(outsider, "group.destroy", "{'group': 'g'}"));
    assert_kind(reply_to(barrier), "aborted");
    assert_kind(reply_to(post_barrier(idle)), "aborted");
    assert_kind(group_info(outsider), "not_found");
    assert_int_equal(join(5, 0)->epoch, 1);
}

static void a_destroyed_group_s_member_is_aborted_until_it_leaves_or_joins_again(void **state) {
    struct member *leaving = join(2, 0), *rejoining = join(2, 1);
    assert_ok(call(leaving->wire, "group.destroy", "{'group': 'g'}"));
    struct member *members[] = {join(2, 0), rejoining};
    assert_kind(reply_to(post_barrier(rejoining)), "aborted");
    assert_kind(recover(rejoining), "not_found");

    leave(leaving);
    assert_kind(reply_to(post_barrier(leaving)), "not_found");
    assert_ok(call(rejoining->wire, "group.join", "{'group': 'g', 'rank': 1}"));
    assert_all_pair(members, 2);
}

static void worker_names_are_unique_and_can_be_looked_up_both_ways(void **state) {
    struct member *trainer = join_with(3, 2, ", 'worker': 'trainer'");
    struct wire *wire = join(3, 0)->wire;
    assert_kind(call(connection(), "group.join", "{'group': 'g', 'worker': 'trainer'}"), "exists");
    assert_result(call(wire, "group.lookup", "{'group': 'g', 'worker': 'trainer'}"),
                  "{'rank': 2, 'worker': 'trainer'}");
    assert_result(call(wire, "group.lookup", "{'group': 'g', 'rank': 2}"),
                  "{'rank': 2, 'worker': 'trainer'}");
    assert_kind(call(wire, "group.lookup", "{'group': 'g', 'worker': 'server'}"), "not_found");
    assert_kind(call(wire, "group.lookup", "{'group': 'g', 'rank': 0}"), "not_found");

    leave(trainer);
    assert_kind(call(wire, "group.lookup", "{'group': 'g', 'worker': 'trainer'}"), "not_found");
    join_with(3, 1, ", 'worker': 'trainer'");
    assert_result(call(wire, "group.lookup", "{'group': 'g', 'worker': 'trainer'}"), "{'rank': 1}");
}

static void info_shows_who_waits_for_whom(void **state) {
    struct member *member = join_with(3, 0, ", 'job': 'j', 'worker': 'w'");
    struct member *idle = join_with(3, 2, ", 'job': 'j'");
    assert_result(group_info(idle->wire), "{'seats': [{}, {}, {'pending': 0}]}");
    post_sum(member, 1);
    post_barrier(member);
    assert_result(group_info(member->wire),
                  "{'group': 'g', 'size': 3, 'members': 2, 'epoch': 1, 'broken': false,"
                  " 'error': null, 'seats': ["
                  "{'rank': 0, 'taken': true, 'epoch': 1, 'pid': %d, 'completed': 0, 'pending': 2,"
                  " 'job': 'j', 'worker': 'w', 'operation': 'all_reduce', 'waiting_for': [1, 2]},"
                  "{'rank': 1, 'taken': false, 'pid': null},"
                  "{'rank': 2, 'taken': true, 'worker': null, 'operation': null}]}",
                  getpid());
}

static void an_operation_waits_for_ranks_that_have_yet_to_join(void **state) {
    struct request first = post_sum(join(3, 0), 1);
    assert_waits_for(first, "[1, 2]");
    struct request second = post_sum(join(3, 2), 2);
    assert_waits_for(second, "[1]");
    assert_waits_for(first, "[1]");
    assert_int_equal(*first.output, POISON);
    assert_delivers(post_sum(join(3, 1), 4), 7);
    assert_delivers(first, 7);
    assert_delivers(second, 7);
    assert_kind(status_of(first), "not_found");
}

static void operations_match_in_the_order_of_their_seats(void **state) {
    enum {
        DEPTH = 50
    };
    struct member *ahead = join(2, 0), *behind = join(2, 1);
    struct request sums[DEPTH];
    for (int i = 0; i < DEPTH; i++)
        sums[i] = post_sum(ahead, i);
    for (int i = 0; i < DEPTH; i++)
        assert_delivers(post_sum(behind, 1000 * i), 1001 * i);
    for (int i = 0; i < DEPTH; i++)
        assert_delivers(sums[i], 1001 * i);
}

static void a_count_of_zero_keeps_its_place_in_the_order(void **state) {
    struct member *first = join(2, 0), *second = join(2, 1);
    const char *nothing = "{'group': 'g', 'count': 0, 'dtype': 'int64', 'op': 'sum'}";
    struct request empty = post(first->wire, "all_reduce", "%s", nothing);
    assert_waits_for(empty, "[1]");
    assert_ok(call(second->wire, "all_reduce", "%s", nothing));
    assert_ok(reply_to(empty));
    post(first->wire, "all_reduce", "%s", nothing);
    assert_kind(reply_to(post_sum(second, 1)), "mismatch");
}

static void transfers_match_in_order_per_pair_and_tag(void **state) {
    struct member *members[3];
    join_all(members, 3);
    post_send(members[0], 2, 7, 1);
    struct request unwanted = post_send(members[0], 2, 9, 2);
    post_send(members[0], 2, 8, 3);
    post_send(members[0], 2, 7, 4);
    post_send(members[0], 1, 7, 5);
    post_send(members[1], 2, 7, 6);
    assert_delivers(post_recv(members[2], 1, 7), 6);
    assert_delivers(post_recv(members[2], 0, 8), 3);
    assert_delivers(post_recv(members[2], 0, 7), 1);
    assert_delivers(post_recv(members[2], 0, 7), 4);
    assert_delivers(post_recv(members[1], 0, 7), 5);
    assert_waits_for(unwanted, "[2]");
}

static void a_connection_with_several_seats_says_which_acts(void **state) {
    struct wire *wire = join(2, 0)->wire;
    assert_ok(call(wire, "group.join", "{'group': 'g', 'rank': 1}"));
    struct request first = post(wire, "barrier", "{'group': 'g', 'rank': 1}");
    assert_waits_for(first, "[0]");
    assert_ok(call(wire, "barrier", "{'group': 'g', 'rank': 0}"));
    assert_ok(reply_to(first));

    json_t *vague = call(wire, "group.leave", "{'group': 'g'}");
    assert_kind(vague, "invalid");
    assert_mentions(vague, "rank");
    assert_ok(call(wire, "group.leave", "{'group': 'g', 'rank': 0}"));
    assert_result(group_info(wire), "{'seats': [{'taken': false}, {'taken': true}]}");
}

static void a_bundle_spans_seats_and_groups_and_matches_one_by_one(void **state) {
    struct member *bundler = join(3, 0), *peer = join(3, 2);
    assert_ok(call(bundler->wire, "group.join", "{'group': 'g', 'rank': 1}"));
    assert_ok(call(bundler->wire, "group.join", "{'group': 'h', 'size': 2}"));
    assert_ok(call(peer->wire, "group.join", "{'group': 'h', 'size': 2}"));
    struct request bundle = post(bundler->wire, "bundle",
                                 "{'ops': [{'method': 'barrier', 'params': {'group': 'h'}},"
                                 " {'method': 'barrier', 'params': {'group': 'g', 'rank': 0}},"
                                 " {'method': 'barrier', 'params': {'group': 'g', 'rank': 1}}]}");
    assert_ok(reply_to(post_barrier(peer)));
    assert_silent(bundler->wire);
    assert_ok(call(peer->wire, "barrier", "{'group': 'h'}"));
    assert_result(reply_to(bundle), "{'results': [{}, {}, {}]}");
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(joining_creates_the_group_and_waits_for_nobody),
        CASE(a_taken_seat_or_another_size_exists),
        CASE(a_join_without_a_rank_takes_the_first_free_seat),
        CASE(a_group_outlasts_its_members),
        CASE(a_group_may_be_created_ahead_of_its_members),
        CASE(an_unknown_gpu_is_not_found_and_leaves_no_group),
        CASE(an_unknown_group_is_not_found),
        CASE(only_its_holder_acts_for_a_seat),
        CASE(destroying_a_group_aborts_its_operations_and_frees_its_name),
        CASE(a_destroyed_group_s_member_is_aborted_until_it_leaves_or_joins_again),
        CASE(worker_names_are_unique_and_can_be_looked_up_both_ways),
        CASE(info_shows_who_waits_for_whom),
        CASE(an_operation_waits_for_ranks_that_have_yet_to_join),
        CASE(operations_match_in_the_order_of_their_seats),
        CASE(a_count_of_zero_keeps_its_place_in_the_order),
        CASE(transfers_match_in_order_per_pair_and_tag),
        CASE(a_connection_with_several_seats_says_which_acts),
        CASE(a_bundle_spans_seats_and_groups_and_matches_one_by_one),
    };
    return cmocka_run_group_tests_name("seats", cases, NULL, NULL);
}
