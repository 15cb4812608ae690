/* Groups made from other groups, over the bare socket. */
#include "tests/service/member.h"

static json_t *subgroup(struct member *member, const char *ranks) {
    return call(member->wire, "group.subgroup", "{'group': 'g', 'name': 'sub', 'ranks': %s}",
                ranks);
}

static json_t *shrink(struct member *member, const char *exclude) {
    return call(member->wire, "group.shrink", "{'group': 'g', 'name': 'sub', 'exclude': %s}",
                exclude);
}

static struct request post_split(struct member *member, const char *choice) {
    return post(member->wire, "group.split", "{'group': 'g', 'name': 'part' %s}", choice);
}

static void assert_no_seat(const json_t *reply) {
    assert_ok(reply);
    assert_int_equal(json_object_size(json_at(reply, "result")), 0);
}

/* A gather in the group of two finds these members at ranks 0 and 1. */
static void assert_pair_is(const char *group, struct member *first, struct member *second) {
    struct member *pair[] = {first, second};
    struct request gathers[2];
    struct region outputs[2];
    for (int rank = 0; rank < 2; rank++) {
        outputs[rank] = region_new(pair[rank], 2, POISON);
        gathers[rank] =
            post(pair[rank]->wire, "all_gather",
                 "{'group': '%s', 'send': %s, 'recv': %s, 'count': 1, 'dtype': 'int64'}", group,
                 region_new(pair[rank], 1, 10 + rank).json, outputs[rank].json);
    }
    for (int rank = 0; rank < 2; rank++) {
        assert_ok(reply_to(gathers[rank]));
        assert_memory_equal(outputs[rank].words, ((int64_t[]){10, 11}), 2 * sizeof(int64_t));
    }
}

static void a_subgroup_ranks_its_members_in_the_order_listed(void **state) {
    struct member *members[3];
    join_all(members, 3);
    assert_result(subgroup(members[0], "[2, 0]"),
                  "{'group': 'sub', 'rank': 1, 'size': 2, 'local_rank': 1, 'epoch': 1,"
                  " 'parent': 'g', 'parent_ranks': [2, 0]}");
    assert_no_seat(subgroup(members[1], "[2, 0]"));
    assert_result(subgroup(members[2], "[2, 0]"), "{'rank': 0}");
    assert_result(call(members[1]->wire, "group.info", "{'group': 'sub'}"),
                  "{'members': 2, 'parent': 'g', 'parent_ranks': [2, 0]}");
    assert_pair_is("sub", members[2], members[0]);
    assert_all_pair(members, 3);
}

static void a_subgroup_s_seat_keeps_its_job_and_worker_name(void **state) {
    struct member *member = join_with(2, 1, ", 'job': 'j', 'worker': 'w'");
    assert_ok(subgroup(member, "[1]"));
    assert_result(call(member->wire, "group.info", "{'group': 'sub'}"),
                  "{'seats': [{'job': 'j', 'worker': 'w'}]}");
}

static void a_name_that_stands_for_other_ranks_exists(void **state) {
    struct member *members[3];
    join_all(members, 3);
    assert_ok(subgroup(members[0], "[0, 1]"));
    assert_kind(subgroup(members[1], "[1, 0]"), "exists");
    assert_kind(subgroup(members[1], "[2, 1]"), "exists");
    assert_kind(subgroup(members[1], "[0, 1, 2]"), "exists");
    assert_kind(
        call(members[1]->wire, "group.subgroup", "{'group': 'g', 'name': 'g', 'ranks': [0, 1, 2]}"),
        "exists");
    assert_all_pair(members, 3);
}

static void a_subgroup_fails_and_lasts_apart_from_its_parent(void **state) {
    struct member *members[2];
    join_all(members, 2);
    for (int rank = 0; rank < 2; rank++)
        assert_ok(subgroup(members[rank], "[1, 0]"));
    assert_ok(call(members[0]->wire, "group.abort", "{'group': 'g'}"));
    assert_pair_is("sub", members[1], members[0]);
    assert_ok(call(members[0]->wire, "group.destroy", "{'group': 'g'}"));
    assert_pair_is("sub", members[1], members[0]);
    assert_result(call(members[0]->wire, "group.info", "{'group': 'sub'}"), "{'parent': 'g'}");
}

static void a_replacement_takes_its_seat_in_the_subgroup_too(void **state) {
    struct member *survivor = join(2, 0), *victim = join(2, 1);
    assert_ok(subgroup(survivor, "[1, 0]"));
    assert_ok(subgroup(victim, "[1, 0]"));
    hang_up(victim->wire);
    assert_error(call(survivor->wire, "barrier", "{'group': 'sub'}"),
                 "{'kind': 'peer_lost', 'ranks': [0]}");
    assert_ok(call(survivor->wire, "group.recover", "{'group': 'sub'}"));
    struct member *replacement = join(2, 1);
    assert_result(subgroup(replacement, "[1, 0]"), "{'rank': 0, 'epoch': 2}");
    assert_pair_is("sub", replacement, survivor);
}

static void a_split_orders_each_colour_by_key_and_then_by_rank(void **state) {
    struct member *members[5];
    join_all(members, 5);
    struct request splits[] = {
        post_split(members[0], ", 'color': 7, 'key': 5"), post_split(members[1], ", 'color': 0"),
        post_split(members[2], ", 'color': 7, 'key': -5"), post_split(members[3], ", 'color': 0")};
    for (int rank = 0; rank < 4; rank++)
        assert_result(status_of(splits[rank]), "{'arrived': false}");
    assert_no_seat(reply_to(post_split(members[4], "")));

    assert_result(
        reply_to(splits[0]),
        "{'group': 'part/7', 'rank': 1, 'size': 2, 'parent': 'g', 'parent_ranks': [2, 0]}");
    assert_result(reply_to(splits[1]), "{'group': 'part/0', 'rank': 0, 'parent_ranks': [1, 3]}");
    assert_result(reply_to(splits[2]), "{'group': 'part/7', 'rank': 0}");
    assert_result(reply_to(splits[3]), "{'group': 'part/0', 'rank': 1}");
    assert_pair_is("part/7", members[2], members[0]);
    assert_pair_is("part/0", members[1], members[3]);
}

static void a_split_is_an_operation_that_must_match(void **state) {
    struct request split = post_split(join(2, 0), ", 'color': 0");
    assert_kind(reply_to(post_barrier(join(2, 1))), "mismatch");
    assert_kind(reply_to(split), "mismatch");
    assert_int_equal(daemon_number(colld, "groups"), 2);
}

static void the_ranks_of_a_split_must_agree_on_its_name(void **state) {
    struct request split = post_split(join(2, 0), ", 'color': 0");
    assert_kind(call(join(2, 1)->wire, "group.split", "{'group': 'g', 'name': 'x', 'color': 0}"),
                "mismatch");
    assert_kind(reply_to(split), "mismatch");
}

static void a_split_has_a_deadline(void **state) {
    assert_error(reply_to(post_split(join(2, 0), ", 'color': 0, 'timeout_ms': 1")),
                 "{'kind': 'timeout', 'ranks': [1]}");
}

static void a_split_does_not_take_over_another_group(void **state) {
    struct member *member = join(1, 0);
    assert_ok(call(member->wire, "group.create", "{'group': 'part/0', 'size': 3}"));
    assert_kind(reply_to(post_split(member, ", 'color': 0")), "exists");
}

static void survivors_shrink_a_broken_group(void **state) {
    struct member *members[3];
    join_all(members, 3);
    hang_up(members[1]->wire);
    assert_kind(reply_to(post_barrier(members[0])), "peer_lost");
    assert_result(shrink(members[2], "[]"),
                  "{'group': 'sub', 'rank': 1, 'size': 2, 'parent': 'g', 'parent_ranks': [0, 2]}");
    assert_result(shrink(members[0], "[]"), "{'rank': 0}");
    assert_pair_is("sub", members[0], members[2]);
}

static void the_first_call_of_a_shrink_fixes_who_survived(void **state) {
    struct member *first = join(4, 0), *second = join(4, 2), *third = join(4, 3);
    assert_result(shrink(first, "[]"), "{'parent_ranks': [0, 2, 3]}");
    leave(first);
    join(4, 1);
    assert_result(shrink(second, "[]"), "{'rank': 1, 'parent_ranks': [0, 2, 3]}");
    assert_result(shrink(third, "[]"), "{'rank': 2, 'parent_ranks': [0, 2, 3]}");
}

static void a_shrink_may_exclude_ranks_that_are_still_seated(void **state) {
    struct member *members[3];
    join_all(members, 3);
    assert_no_seat(shrink(members[0], "[0]"));
    assert_result(shrink(members[1], "[0]"), "{'rank': 0, 'parent_ranks': [1, 2]}");
    assert_result(shrink(members[2], "[0]"), "{'rank': 1}");
    assert_pair_is("sub", members[1], members[2]);
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(a_subgroup_ranks_its_members_in_the_order_listed),
        CASE(a_subgroup_s_seat_keeps_its_job_and_worker_name),
        CASE(a_name_that_stands_for_other_ranks_exists),
        CASE(a_subgroup_fails_and_lasts_apart_from_its_parent),
        CASE(a_replacement_takes_its_seat_in_the_subgroup_too),
        CASE(a_split_orders_each_colour_by_key_and_then_by_rank),
        CASE(a_split_is_an_operation_that_must_match),
        CASE(the_ranks_of_a_split_must_agree_on_its_name),
        CASE(a_split_has_a_deadline),
        CASE(a_split_does_not_take_over_another_group),
        CASE(survivors_shrink_a_broken_group),
        CASE(the_first_call_of_a_shrink_fixes_who_survived),
        CASE(a_shrink_may_exclude_ranks_that_are_still_seated),
    };
    return cmocka_run_group_tests_name("subgroups", cases, NULL, NULL);
}
