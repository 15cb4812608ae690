/* Bad requests: the error names the field, and nothing changes but the epochs that must. */
#include <string.h>

#include "tests/service/member.h"

/* In these texts the buffer is 0, which stands for the member's own. */
#define REGIONS "'send': {'buffer': 0}, 'recv': {'buffer': 0, 'offset': 1024}, 'dtype': 'int64'"
#define SPARSE                                                                       \
    REGIONS ", 'send_rows': {'buffer': 0, 'offset': 2048}, 'count': 2, 'height': 9," \
            " 'width': 1, 'recv_rows': {'buffer': 0, 'offset': 3072}, 'capacity': 4"
#define HUGE "9223372036854775807"
#define WRAPS "2305843009213693952" /* 2^61 elements of 8 bytes are 0 bytes in 64 bits */

struct bad_field {
    const char *name;
    const char *value; /* NULL leaves the field out */
};

struct bad_request {
    const char *method;
    const char *good; /* the parameters besides the group */
    struct bad_field fields[32];
};

static const struct bad_request bad_operations[] = {
    {"all_reduce",
     REGIONS ", 'count': 2, 'op': 'sum'",
     {{"count", NULL},
      {"count", "-1"},
      {"count", "1.5"},
      {"count", "'2'"},
      {"count", HUGE},
      {"count", WRAPS},
      {"dtype", NULL},
      {"dtype", "'float128'"},
      {"dtype", "4"},
      {"dtype", "'int64\\u0000'"},
      {"op", NULL},
      {"op", "'xor'"},
      {"send", NULL},
      {"send", "1"},
      {"send", "{'offset': 0}"},
      {"send", "{'buffer': 0, 'offset': -8}"},
      {"send", "{'buffer': 0, 'offset': 65528}"},
      {"send", "{'buffer': 0, 'offset': " HUGE "}"},
      {"send", "{'buffer': 0, 'stride': 2}"},
      {"recv", NULL},
      {"recv", "{'buffer': 0, 'offset': 65521}"},
      {"recv", "{'buffer': 0, 'offset': 8}"},
      {"scale", "'half'"},
      {"scale", "0.5"},
      {"scale", "{'buffer': 0, 'offset': 65536}"},
      {"timeout_ms", "-1"},
      {"timeout_ms", "'soon'"},
      {"root", "0"},
      {"colour", "1"}}},
    {"reduce",
     REGIONS ", 'count': 2, 'op': 'max', 'root': 0",
     {{"root", NULL}, {"root", "2"}, {"root", "-1"}, {"root", "4294967296"}, {"scale", "2"}}},
    {"broadcast", REGIONS ", 'count': 2, 'root': 0", {{"send", NULL}, {"root", "2"}}},
    {"all_gather",
     REGIONS ", 'count': 2",
     {{"recv", "{'buffer': 0, 'offset': 65520}"}, {"count", "1152921504606846976"}}},
    {"reduce_scatter",
     REGIONS ", 'count': 2, 'op': 'sum'",
     {{"send", "{'buffer': 0, 'offset': 65520}"}}},
    {"all_to_all", REGIONS ", 'count': 2", {{"recv", "{'buffer': 0}"}}},
    {"all_gather_v",
     REGIONS ", 'count': 2, 'capacity': 4",
     {{"capacity", NULL}, {"capacity", "-1"}, {"capacity", WRAPS}}},
    {"reduce_scatter_v",
     REGIONS ", 'counts': [1, 2], 'op': 'sum'",
     {{"counts", NULL},
      {"counts", "3"},
      {"counts", "[1]"},
      {"counts", "[1, 2, 3]"},
      {"counts", "[1, -1]"},
      {"counts", "[" HUGE ", " HUGE "]"}}},
    {"all_to_all_v",
     REGIONS ", 'send_counts': [1, 2], 'recv_counts': [1, 2]",
     {{"send_counts", "[1]"}, {"recv_counts", "[1, 'two']"}}},
    {"send",
     "'send': {'buffer': 0}, 'count': 2, 'dtype': 'int64', 'peer': 1",
     {{"peer", NULL}, {"peer", "2"}, {"peer", "-1"}, {"peer", "4294967297"}, {"tag", "'x'"}}},
    {"sparse_all_reduce",
     SPARSE,
     {{"height", NULL},
      {"width", "-1"},
      {"width", WRAPS},
      {"send_rows", NULL},
      {"recv_rows", "{'buffer': 0, 'offset': 65528}"}}},
    {"barrier", "'timeout_ms': 60000", {{"count", "1"}}},
};

static const struct bad_request bad_commands[] = {
    {"group.join",
     "'group': 'new', 'size': 2",
     {{"group", NULL},
      {"group", "7"},
      {"group", "''"},
      {"group", "'tab\\t'"},
      {"group", "'del\\u007f'"},
      {"size", "-1"},
      {"size", "'2'"},
      {"rank", "2"},
      {"rank", "-2"},
      {"rank", "4294967296"},
      {"job", "''"},
      {"job", "[]"},
      {"worker", "'new\\nline'"},
      {"gpu", "0"},
      {"colour", "1"}}},
    {"group.create",
     "'group': 'new', 'size': 2",
     {{"size", NULL}, {"size", "0"}, {"gpus", "'a'"}, {"gpus", "[1]"}, {"gpus", "['a\\u0000']"}}},
    {"group.recover", "'rank': 0", {{"rank", "'0'"}, {"epoch", "5"}}},
    {"group.leave", "'rank': 0", {{"group", NULL}, {"force", "true"}}},
    {"group.abort",
     "'rank': 0",
     {{"reason", "7"}, {"reason", "'a\\u0000b'"}, {"kind", "'ok'"}, {"kind", "'tired'"}}},
    {"group.destroy", "'group': 'g'", {{"group", "null"}, {"force", "true"}}},
    {"group.subgroup",
     "'name': 'new', 'ranks': [0]",
     {{"name", NULL},
      {"name", "''"},
      {"ranks", NULL},
      {"ranks", "[]"},
      {"ranks", "[0, 0]"},
      {"ranks", "[0, 2]"},
      {"ranks", "[0, -1]"}}},
    {"group.shrink", "'name': 'new'", {{"exclude", "1"}, {"exclude", "[2]"}}},
    {"group.lookup", "'group': 'g'", {{"worker", "7"}, {"worker", NULL}}},
    {"value.drop", "'name': 'v'", {{"name", NULL}}},
    {"value.publish",
     "'name': 'v', 'send': {'buffer': 0}, 'count': 2, 'dtype': 'int64'",
     {{"name", "''"}, {"count", "-1"}, {"send", "{'buffer': 0, 'offset': 65528}"}}},
};

static json_t *params_of(const struct bad_request *request, const struct bad_field *bad,
                         const struct member *member) {
    json_t *params = parse("{'group': 'g', %s}", request->good), *value;
    if (bad && bad->value)
        json_object_set(params, bad->name, parse("%s", bad->value));
    else if (bad)
        json_object_del(params, bad->name);
    const char *key;
    json_object_foreach(params, key, value)
        if (json_object_get(value, "buffer"))
            json_integer_set(json_object_get(value, "buffer"), member->buffer->id);
    return params;
}

static struct request post_variant(struct member *member, const struct bad_request *request,
                                   const struct bad_field *bad) {
    json_t *params = json_incref(params_of(request, bad, member));
    return (struct request){member->wire,
                            wire_send_json(member->wire, request->method, params, NULL, 0)};
}

/* Reports without failing, so that one run shows every field that is handled wrongly. */
static bool is_refused_by_name(struct member *member, const struct bad_request *request,
                               const struct bad_field *bad) {
    json_t *reply = reply_to(post_variant(member, request, bad));
    if (strcmp(reply_kind(reply), "invalid") == 0 && strstr(reply_message(reply), bad->name))
        return true;
    print_error("%s with %s %s: %s: %s\n", request->method, bad->name,
                bad->value ? bad->value : "left out", reply_kind(reply), reply_message(reply));
    return false;
}

static void recover_both(struct member **members) {
    assert_ok(recover(members[0]));
    assert_ok(recover(members[1]));
}

/* Seats the connection in a second group, and leaves a barrier waiting there. */
static struct request wait_in_other_group(struct wire *wire) {
    assert_ok(call(wire, "group.join", "{'group': 'other', 'size': 2, 'rank': 0}"));
    return post(wire, "barrier", "{'group': 'other'}");
}

static void the_requests_that_the_tables_spoil_are_good(void **state) {
    struct member *member = join(2, 0);
    for (size_t i = 0; i < ARRAY_LENGTH(bad_operations); i++)
        assert_waits_for(post_variant(member, &bad_operations[i], NULL), "[1]");
}

static void a_bad_operation_is_named_and_breaks_only_its_own_group(void **state) {
    struct member *members[2];
    join_all(members, 2);
    struct request elsewhere = wait_in_other_group(members[0]->wire);
    int n_wrong = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(bad_operations); i++) {
        for (const struct bad_field *bad = bad_operations[i].fields; bad->name; bad++) {
            struct request innocent = post_barrier(members[1]);
            if (is_refused_by_name(members[0], &bad_operations[i], bad))
                assert_error(reply_to(innocent),
                             "{'kind': 'invalid', 'ranks': [0], 'written': false}");
            else
                n_wrong++;
            recover_both(members);
        }
    }
    assert_int_equal(n_wrong, 0);
    assert_waits_for(elsewhere, "[1]");
    assert_all_pair(members, 2);
}

static void a_bad_command_is_named_and_changes_nothing(void **state) {
    struct member *member = join(2, 0);
    struct request waiting = post_barrier(member);
    int n_wrong = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(bad_commands); i++)
        for (const struct bad_field *bad = bad_commands[i].fields; bad->name; bad++)
            n_wrong += !is_refused_by_name(member, &bad_commands[i], bad);
    assert_int_equal(n_wrong, 0);
    assert_matches(listed(member->wire),
                   "[{'group': 'g', 'members': 1, 'epoch': 1, 'broken': false}]");
    assert_waits_for(waiting, "[1]");
}

static void the_operation_after_a_refused_one_finds_no_partner(void **state) {
    struct member *careless = join(2, 0), *peer = join(2, 1);
    post(careless->wire, "all_reduce", "{'group': 'g'}");
    struct request next = post_sum(careless, 1), first = post_sum(peer, 2);
    assert_error(reply_to(next), "{'kind': 'invalid', 'ranks': [0], 'epoch': 1}");
    assert_error(reply_to(first), "{'kind': 'invalid', 'ranks': [0], 'epoch': 1}");
    assert_int_equal(*first.output, POISON);
}

static void a_line_that_names_no_seat_breaks_all_seats_of_its_connection(void **state) {
    static const char *const lines[] = {
        "{'jsonrpc': '2.0', 'id': 'x', 'method': 'barrier', 'params': {'group': 'g'",
        "{'id': 'x', 'method': 'barrier'}",
        "{'id': 'x', 'method': 'barrier', 'params': {'group': 'g'}}",
        "{'jsonrpc': '2.0', 'method': 'barier'}",
        "{'jsonrpc': '2.0', 'method': 'status\\u0000'}",
        "{'jsonrpc': '2.0', 'method': 'barrier', 'params': {'group': 'g\\u0000'}}",
        "{'jsonrpc': '2.0', 'id': 'x', 'method': 'barrier'}",
        "{'jsonrpc': '2.0', 'id': 'x', 'method': 'barrier', 'params': {'group': 'typo'}}",
        "{'jsonrpc': '2.0', 'id': 'x', 'method': 'barrier', 'params': {'group': 'g', 'rank': 1}}",
        "{'jsonrpc': '2.0', 'id': 'x', 'method': 'bundle', 'params': {'ops': 7}}",
    };
    struct member *members[2];
    join_all(members, 2);
    struct wire *wire = members[0]->wire;
    assert_ok(call(wire, "group.join", "{'group': 'alone', 'size': 1}"));
    struct request bystander = wait_in_other_group(connection());
    for (size_t i = 0; i < ARRAY_LENGTH(lines); i++) {
        struct request innocent = post_barrier(members[1]);
        send_text(wire, "%s\n", lines[i]);
        assert_error(reply_to(innocent), "{'ranks': [0], 'epoch': %zu}", i + 1);
        assert_error(call(wire, "barrier", "{'group': 'alone'}"), "{'epoch': %zu}", i + 1);
        assert_ok(call(wire, "group.recover", "{'group': 'alone'}"));
        recover_both(members);
    }
    assert_waits_for(bystander, "[1]");
}

static void an_unknown_method_breaks_all_seats_of_its_connection(void **state) {
    struct member *member = join(2, 0);
    struct request waiting = post_barrier(member), elsewhere = wait_in_other_group(member->wire);
    assert_kind(call(member->wire, "barier", "{'group': 'g'}"), "invalid");
    assert_error(reply_to(waiting), "{'kind': 'invalid', 'ranks': [0]}");
    assert_result(call(member->wire, "group.info", "{'group': 'other'}"), "{'broken': true}");
    assert_kind(reply_to(elsewhere), "invalid");
}

static void a_string_with_a_nul_is_json_and_its_request_is_answered(void **state) {
    struct wire *wire = connection();
    struct request request = post(wire, "group.join", "{'group': 'a\\u0000b', 'size': 1}");
    json_t *reply = next_line(wire);
    assert_matches(reply, "{'id': %" PRId64 ", 'error': {'code': -32602}}", request.id);
    assert_mentions(reply, "group");
}

static void a_stranger_s_operation_breaks_nothing(void **state) {
    struct member *members[2];
    join_all(members, 2);
    assert_kind(call(connection(), "barrier", "{'group': 'g', 'rank': 0}"), "not_found");
    assert_all_pair(members, 2);
}

static void one_bad_operation_refuses_its_bundle_and_breaks_all_its_groups(void **state) {
    struct member *bundler = join(2, 0), *peer = join(2, 1);
    struct request elsewhere = wait_in_other_group(bundler->wire), innocent = post_barrier(peer);
    assert_waits_for(innocent, "[0]");
    json_t *reply = call(bundler->wire, "bundle",
                         "{'ops': [{'method': 'barrier', 'params': {'group': 'g'}},"
                         " {'method': 'barrier', 'params': {'group': 'other', 'colour': 1}}]}");
    assert_kind(reply, "invalid");
    assert_mentions(reply, "colour");
    assert_kind(reply_to(innocent), "invalid");
    assert_kind(reply_to(elsewhere), "invalid");
}

static void a_bundle_holds_only_operations(void **state) {
    struct member *member = join(1, 0);
    assert_kind(call(member->wire, "bundle",
                     "{'ops': [{'method': 'group.destroy', 'params': {'group': 'g'}}]}"),
                "invalid");
    assert_ok(group_info(member->wire));
}

static json_t *call_bundle_of_barriers(struct wire *wire, int count) {
    json_t *barrier = parse("{'method': 'barrier', 'params': {'group': 'g'}}"), *ops = json_array();
    for (int i = 0; i < count; i++)
        json_array_append(ops, barrier);
    return keep(wire_call(wire, "bundle", "{s:o}", "ops", ops));
}

/* The protocol does not say whether going beyond a limit is `limit` or `invalid`. */
static void assert_beyond_limit(const json_t *reply, const char *field, const char *limit) {
    assert_kind(reply, strcmp(reply_kind(reply), "limit") == 0 ? "limit" : "invalid");
    assert_mentions(reply, field);
    assert_mentions(reply, limit);
}

static void a_bundle_holds_4096_operations(void **state) {
    struct wire *wire = join(1, 0)->wire;
    json_t *full = call_bundle_of_barriers(wire, 4096);
    assert_int_equal(json_array_size(json_at(full, "result.results")), 4096);
    assert_beyond_limit(call_bundle_of_barriers(wire, 4097), "ops", "4096");
}

static void a_group_holds_4096_ranks(void **state) {
    struct wire *wire = join(4096, 4095)->wire;
    assert_beyond_limit(call(wire, "group.join", "{'group': 'h', 'size': 4097}"), "size", "4096");
}

static void a_name_holds_255_bytes_of_any_script(void **state) {
    struct wire *wire = connection();
    const char *name = text("%-251s群/", "a name");
    assert_result(call(wire, "group.join", "{'group': '%s', 'size': 1}", name), "{'group': '%s'}",
                  name);
    assert_beyond_limit(call(wire, "group.join", "{'group': '%sx', 'size': 1}", name), "group",
                        "255");
}

static void an_output_that_is_too_small_says_what_was_needed(void **state) {
    struct member *members[2];
    struct request gathers[2];
    join_all(members, 2);
    for (int rank = 0; rank < 2; rank++)
        gathers[rank] = post(members[rank]->wire, "all_gather_v",
                             "{'group': 'g', 'send': %s, 'recv': %s, 'count': 3, 'capacity': %d,"
                             " 'dtype': 'int64'}",
                             region_new(members[rank], 3, 1).json,
                             region_new(members[rank], 6, POISON).json, 6 - rank);
    for (int rank = 0; rank < 2; rank++)
        assert_error(reply_to(gathers[rank]),
                     "{'kind': 'invalid', 'ranks': [1], 'needed': 6, 'written': false}");
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(the_requests_that_the_tables_spoil_are_good),
        CASE(a_bad_operation_is_named_and_breaks_only_its_own_group),
        CASE(a_bad_command_is_named_and_changes_nothing),
        CASE(the_operation_after_a_refused_one_finds_no_partner),
        CASE(a_line_that_names_no_seat_breaks_all_seats_of_its_connection),
        CASE(an_unknown_method_breaks_all_seats_of_its_connection),
        CASE(a_string_with_a_nul_is_json_and_its_request_is_answered),
        CASE(a_stranger_s_operation_breaks_nothing),
        CASE(one_bad_operation_refuses_its_bundle_and_breaks_all_its_groups),
        CASE(a_bundle_holds_only_operations),
        CASE(a_bundle_holds_4096_operations),
        CASE(a_group_holds_4096_ranks),
        CASE(a_name_holds_255_bytes_of_any_script),
        CASE(an_output_that_is_too_small_says_what_was_needed),
    };
    return cmocka_run_group_tests_name("refusals", cases, NULL, NULL);
}
