/* Published values over the bare socket. */
#include "tests/service/member.h"

static void values_outlive_their_publishers_and_come_in_the_order_asked(void **state) {
    struct member *first = join(3, 0), *second = join_with(3, 1, ", 'worker': 'trainer'");
    assert_result(publish(first, "v", "[1, 2]"), "{'version': 1}");
    assert_result(publish(second, "v", "[3]"), "{'version': 1}");
    hang_up(first->wire);
    hang_up(second->wire);

    struct request fetch = post_fetch(
        join(3, 2), "[{'worker': 'trainer', 'name': 'v'}, {'rank': 0, 'name': 'v'}]", "");
    assert_result(reply_to(fetch),
                  "{'size': 24, 'values': ["
                  "{'rank': 1, 'worker': 'trainer', 'name': 'v', 'version': 1, 'dtype': 'int64',"
                  " 'count': 1, 'offset': 0},"
                  "{'rank': 0, 'worker': null, 'count': 2, 'offset': 8}]}");
    assert_written(fetch.output, FETCH_ROOM, "[3, 1, 2]");
}

static void a_sparse_value_comes_with_its_rows_first(void **state) {
    struct member *member = join(2, 0);
    const char *rows = region_of(member, "[7, 7]").json;
    assert_ok(call(member->wire, "value.publish",
                   "{'group': 'g', 'name': 'v', 'send': %s, 'send_rows': %s, 'count': 2,"
                   " 'height': 9, 'width': 2, 'dtype': 'int64'}",
                   region_of(member, "[1, 2, 3, 4]").json, rows));
    struct request fetch = post_fetch(member, "[{'rank': 0, 'name': 'v'}]", "");
    assert_result(reply_to(fetch), "{'values': [{'count': 4, 'height': 9, 'width': 2, 'rows': 2,"
                                   " 'rows_offset': 0, 'offset': 16}]}");
    assert_written(fetch.output, FETCH_ROOM, "[7, 7, 1, 2, 3, 4]");
}

static void a_fetch_waits_for_the_version_that_it_asks_for(void **state) {
    struct member *publisher = join(2, 0), *reader = join(2, 1);
    struct request fetch = post_fetch(reader, "[{'rank': 0, 'name': 'v', 'min_version': 2}]", "");
    assert_waits_for(fetch, "[0]");
    assert_ok(publish(publisher, "v", "[1]"));
    assert_waits_for(fetch, "[0]");
    assert_result(publish(publisher, "v", "[2, 2]"), "{'version': 2}");
    assert_fetches(fetch, "[2, 2]");
}

static void a_seat_reads_what_it_has_published_before(void **state) {
    struct member *member = join(2, 0);
    assert_ok(publish(member, "v", "[1]"));
    post_publish(member, "v", "[2]");
    post_publish(member, "v", "[3]");
    assert_fetches(post_fetch(member, "[{'rank': 0, 'name': 'v'}]", ""), "[3]");
}

static void a_fetch_that_fails_says_why_and_breaks_no_epoch(void **state) {
    struct member *members[2];
    join_all(members, 2);
    json_t *late =
        reply_to(post_fetch(members[1], "[{'rank': 0, 'name': 'absent'}]", ", 'timeout_ms': 1"));
    assert_error(late, "{'kind': 'timeout', 'ranks': [0]}");
    assert_mentions(late, "absent");

    assert_ok(publish(members[0], "long", "[1, 2, 3, 4, 5, 6, 7, 8, 9]"));
    assert_error(reply_to(post_fetch(members[1], "[{'rank': 0, 'name': 'long'}]", "")),
                 "{'kind': 'invalid', 'needed': 72, 'written': false}");
    assert_all_pair(members, 2);
}

static void a_version_is_never_used_again_after_a_drop(void **state) {
    struct member *member = join(1, 0);
    assert_ok(publish(member, "v", "[1]"));
    assert_result(call(member->wire, "value.list", "{'group': 'g'}"),
                  "{'values': [{'rank': 0, 'name': 'v', 'version': 1, 'offset': null}]}");
    assert_ok(call(member->wire, "value.drop", "{'group': 'g', 'name': 'v'}"));
    assert_kind(call(member->wire, "value.drop", "{'group': 'g', 'name': 'v'}"), "not_found");
    assert_result(call(member->wire, "value.list", "{'group': 'g'}"), "{'values': []}");
    assert_true(integer_at(publish(member, "v", "[1]"), "result.version") > 1);
}

static void destroying_a_group_drops_its_values_and_ends_its_fetches(void **state) {
    struct member *member = join(2, 0);
    assert_ok(publish(member, "v", "[1, 2]"));
    assert_result(call(member->wire, "status", "{}"), "{'values': {'count': 1, 'bytes': 16}}");
    struct request fetch = post_fetch(member, "[{'rank': 1, 'name': 'v'}]", "");
    assert_waits_for(fetch, "[1]");
    assert_ok(call(member->wire, "group.destroy", "{'group': 'g'}"));
    assert_kind(reply_to(fetch), "aborted");
    assert_result(call(member->wire, "status", "{}"), "{'values': {'count': 0, 'bytes': 0}}");
}

static void a_value_beyond_the_configured_storage_leaves_the_old_one(void **state) {
    restart_with(text("{'gpus': [], 'storage_bytes': 16384}"));
    struct member *member = join(1, 0);
    assert_ok(publish(member, "v", "[1]"));
    assert_kind(call(member->wire, "value.publish",
                     "{'group': 'g', 'name': 'v', 'send': %s, 'count': 4096, 'dtype': 'int64'}",
                     region_new(member, 4096, 2).json),
                "limit");
    assert_fetches(post_fetch(member, "[{'rank': 0, 'name': 'v'}]", ""), "[1]");
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(values_outlive_their_publishers_and_come_in_the_order_asked),
        CASE(a_sparse_value_comes_with_its_rows_first),
        CASE(a_fetch_waits_for_the_version_that_it_asks_for),
        CASE(a_seat_reads_what_it_has_published_before),
        CASE(a_fetch_that_fails_says_why_and_breaks_no_epoch),
        CASE(a_version_is_never_used_again_after_a_drop),
        CASE(destroying_a_group_drops_its_values_and_ends_its_fetches),
        CASE(a_value_beyond_the_configured_storage_leaves_the_old_one),
    };
    return cmocka_run_group_tests_name("values", cases, NULL, NULL);
}
