/* Lines and JSON-RPC: how requests and replies travel, whatever they say. */
#include <string.h>
#include <sys/socket.h>

#include "tests/service/member.h"

#define STATUS(id) "{'jsonrpc': '2.0', 'id': " id ", 'method': 'status'}"
#define NOTIFY_CREATE(name) \
    "{'jsonrpc': '2.0', 'method': 'group.create', 'params': {'group': '" name "', 'size': 1}}"

enum {
    MAX_LINE = 4 << 20,
    MAX_UNFINISHED = 16384
};

/* Nothing else was on its way, and the connection still serves. */
static void assert_nothing_more(struct wire *wire) {
    send_text(wire, STATUS("'last'") "\n");
    assert_matches(next_line(wire), "{'id': 'last', 'result': {}}");
}

static void assert_rejected(const json_t *reply, int code) {
    assert_matches(reply, "{'jsonrpc': '2.0', 'error': {'code': %d, 'data': {'kind': 'invalid'}}}",
                   code);
    assert_string_not_equal(reply_message(reply), "");
}

static char *repeated(char character, size_t length) {
    char *result = text("%*s", (int)length, "");
    return memset(result, character, length);
}

static void a_reply_echoes_the_id_of_its_request(void **state) {
    static const char *const ids[] = {"0", "-5", "9007199254740993", "1.5", "''", "'é\\n'", "null"};
    struct wire *wire = connection();
    for (size_t i = 0; i < ARRAY_LENGTH(ids); i++) {
        send_text(wire, STATUS("%s") "\n", ids[i]);
        json_t *reply = next_line(wire);
        assert_matches(reply, "{'jsonrpc': '2.0', 'result': {}, 'error': null}");
        assert_true(json_equal(json_at(reply, "id"), parse("%s", ids[i])));
    }
}

static void a_line_may_arrive_in_pieces(void **state) {
    struct wire *wire = connection();
    for (const char *byte = STATUS("'é'"); *byte; byte++) {
        send_text(wire, "%c", *byte);
        sleep_ms(1);
    }
    assert_silent(wire);
    send_text(wire, "\n");
    assert_matches(next_line(wire), "{'id': 'é', 'result': {}}");
}

static void lines_written_together_take_effect_in_order(void **state) {
    struct wire *wire = connection();
    send_text(wire, "%s\n%s\n%s\n", NOTIFY_CREATE("g"),
              "{'jsonrpc': '2.0', 'method': 'group.destroy', 'params': {'group': 'g'}}",
              NOTIFY_CREATE("h"));
    assert_matches(listed(wire), "[{'group': 'h'}]");
}

static void blank_lines_and_crlf_are_fine(void **state) {
    struct member *member = join(1, 0);
    send_text(member->wire, "\n\r\n \t \r\n" STATUS("'crlf'") "\r\n\n");
    assert_matches(next_line(member->wire), "{'id': 'crlf', 'result': {}}");
    assert_nothing_more(member->wire);
    assert_all_pair(&member, 1);
}

static void a_line_that_is_not_json_is_a_parse_error(void **state) {
    const char *lines[] = {"hello", "{'jsonrpc': '2.0', 'id': 1, 'method': 'status'",
                           STATUS("1") STATUS("2"), STATUS("'\xff\xfe'"), repeated('[', MiB)};
    struct wire *wire = connection();
    for (size_t i = 0; i < ARRAY_LENGTH(lines); i++) {
        send_text(wire, "%s\n", lines[i]);
        json_t *reply = next_line(wire);
        assert_rejected(reply, -32700);
        assert_true(json_is_null(json_at(reply, "id")));
    }
    assert_nothing_more(wire);
}

static void a_nul_byte_does_not_end_a_line(void **state) {
    struct wire *wire = connection();
    send_text(wire, STATUS("1"));
    assert_true(wire_send_bytes(wire, "\0x\n", 3, NULL, 0));
    assert_rejected(next_line(wire), -32700);
    assert_nothing_more(wire);
}

static void deep_nesting_is_refused_and_harms_nothing(void **state) {
    struct wire *wire = connection();
    for (size_t depth = 100; depth <= 1000000; depth *= 10) {
        send_text(wire, "{'jsonrpc': '2.0', 'id': 1, 'method': 'status', 'params': {'x': %s%s}}\n",
                  repeated('[', depth), repeated(']', depth));
        assert_kind(next_line(wire), "invalid");
    }
    assert_nothing_more(wire);
}

static void json_that_is_no_request_is_an_invalid_request(void **state) {
    static const char *const lines[] = {
        "42",
        "'status'",
        "null",
        "{}",
        "[]",
        "{'id': 1, 'method': 'status'}",
        "{'jsonrpc': '1.0', 'id': 1, 'method': 'status'}",
        "{'jsonrpc': '2.0', 'id': 1}",
        "{'jsonrpc': '2.0', 'id': 1, 'method': 7}",
        "{'jsonrpc': '2.0', 'id': {}, 'method': 'status'}",
        "{'jsonrpc': '2.0', 'id': true, 'method': 'status'}",
    };
    struct wire *wire = connection();
    for (size_t i = 0; i < ARRAY_LENGTH(lines); i++) {
        send_text(wire, "%s\n", lines[i]);
        assert_rejected(next_line(wire), -32600);
    }
    assert_nothing_more(wire);
}

static void error_codes_follow_from_the_kind(void **state) {
    struct wire *wire = connection();
    json_t *unknown = call(wire, "all_deduce", "{}");
    assert_rejected(unknown, -32601);
    assert_mentions(unknown, "all_deduce");
    assert_rejected(call(wire, "status", "{'verbose': true}"), -32602);
    assert_rejected(call(wire, "group.info", "['g']"), -32602);
    assert_matches(group_info(wire), "{'error': {'code': -32000, 'data': {'kind': 'not_found'}}}");
}

static void a_line_may_be_4_mib_long(void **state) {
    struct wire *wire = connection();
    send_text(wire, "%*s\n", MAX_LINE - 1, STATUS("1"));
    assert_matches(next_line(wire), "{'id': 1, 'result': {}}");
}

static void a_longer_line_is_refused_and_its_peers_are_told(void **state) {
    struct member *sender = join(2, 0), *peer = join(2, 1);
    struct request waiting = post_barrier(peer);
    const char *line = text("%*s\n", MAX_LINE + 1, STATUS("1"));
    /* colld need not read all of it. */
    wire_send_bytes(sender->wire, line, strlen(line), NULL, 0);
    assert_matches(next_line(sender->wire), "{'result': null, 'error': {}}");
    assert_error(reply_to(waiting), "{'ranks': [0], 'epoch': 1}");
}

static void a_notification_takes_effect_and_gets_no_reply(void **state) {
    struct member *quiet = join(2, 0), *peer = join(2, 1);
    send_text(quiet->wire, "{'jsonrpc': '2.0', 'method': 'barrier', 'params': {'group': 'g'}}\n");
    assert_ok(reply_to(post_barrier(peer)));
    assert_nothing_more(quiet->wire);
}

static void a_failed_notification_gets_no_reply_either(void **state) {
    struct wire *wire = connection();
    send_text(wire, "%s\n%s\n%s\n", NOTIFY_CREATE("g"), NOTIFY_CREATE("g"),
              "{'jsonrpc': '2.0', 'method': 'all_deduce'}");
    assert_nothing_more(wire);
}

static json_t *entry_with_id(const json_t *batch, const char *id) {
    size_t index;
    json_t *entry;
    json_array_foreach(batch, index, entry)
        if (json_equal(json_at(entry, "id"), parse("%s", id)))
            return entry;
    return NULL;
}

static void a_batch_gets_one_array_without_its_notifications(void **state) {
    struct wire *wire = connection();
    send_text(wire, "[%s, %s, 42, %s]\n", NOTIFY_CREATE("g"), STATUS("1"),
              "{'jsonrpc': '2.0', 'id': 2, 'method': 'all_deduce'}");
    json_t *replies = next_line(wire);
    assert_int_equal(json_array_size(replies), 3);
    assert_result(entry_with_id(replies, "1"), "{'groups': 2}");
    assert_rejected(entry_with_id(replies, "2"), -32601);
    assert_rejected(entry_with_id(replies, "null"), -32600);
}

static void a_batch_of_notifications_gets_nothing(void **state) {
    struct wire *wire = connection();
    send_text(wire, "[%s, %s]\n", NOTIFY_CREATE("g"), NOTIFY_CREATE("h"));
    assert_nothing_more(wire);
    assert_int_equal(daemon_number(colld, "groups"), 3);
}

static void a_batch_is_answered_when_its_operations_have_finished(void **state) {
    struct member *batcher = join(2, 0), *peer = join(2, 1);
    send_text(batcher->wire, "[%s, %s]\n", STATUS("'a'"),
              "{'jsonrpc': '2.0', 'id': 'b', 'method': 'barrier', 'params': {'group': 'g'}}");
    assert_nothing_more(batcher->wire);
    assert_ok(reply_to(post_barrier(peer)));
    json_t *replies = next_line(batcher->wire);
    assert_ok(entry_with_id(replies, "'a'"));
    assert_ok(entry_with_id(replies, "'b'"));
}

static void an_operation_is_answered_when_it_has_finished(void **state) {
    struct member *first = join(2, 0), *second = join(2, 1);
    struct request early = post_sum(first, 1);
    assert_nothing_more(first->wire);
    assert_delivers(post_sum(second, 2), 3);
    assert_delivers(early, 3);
}

static void a_half_closed_connection_gets_its_replies_and_is_then_closed(void **state) {
    struct member *closing = join(2, 0), *peer = join(2, 1);
    struct request sum = post_sum(closing, 1);
    assert_int_equal(shutdown(closing->wire->fd, SHUT_WR), 0);
    assert_silent(closing->wire);
    assert_delivers(post_sum(peer, 2), 3);
    assert_delivers(sum, 3);
    assert_null(next_line(closing->wire));
    assert_true(closing->wire->closed);
}

static void a_half_closed_connection_can_still_be_lost(void **state) {
    struct member *closing = join(2, 0), *peer = join(2, 1);
    post_barrier(closing);
    assert_int_equal(shutdown(closing->wire->fd, SHUT_WR), 0);
    assert_silent(closing->wire);
    hang_up(closing->wire);
    assert_error(reply_to(post_barrier(peer)), "{'kind': 'peer_lost', 'ranks': [0]}");
}

static void a_client_that_does_not_read_delays_nobody_and_loses_nothing(void **state) {
    enum {
        N_REQUESTS = 1000
    }; /* whose replies are far more than a socket holds */
    struct wire *slow = connection();
    json_t *line = parse("{'jsonrpc': '2.0', 'id': 1, 'method': 'help'}");
    const char *help = defer(free, json_dumps(line, JSON_COMPACT));
    size_t length = strlen(help) + 1;
    char *lines = repeated('\n', N_REQUESTS * length);
    for (size_t i = 0; i < N_REQUESTS; i++)
        memcpy(lines + i * length, help, length - 1);
    send_text(slow, "%s", lines);

    assert_nothing_more(connection());
    for (int i = 0; i < N_REQUESTS; i++) {
        AUTO_JSON json_t *reply = wire_next(slow, PATIENCE_MS);
        assert_string_equal(reply_kind(reply), "ok");
    }
}

static void post_barriers(struct member *member, int count) {
    for (int i = 0; i < count; i++)
        assert_true(wire_send(member->wire, "barrier", "{s:s}", "group", "g") > 0);
}

static void assert_successes(struct member *member, int count) {
    for (int i = 0; i < count; i++) {
        AUTO_JSON json_t *reply = wire_next(member->wire, PATIENCE_MS);
        assert_string_equal(reply_kind(reply), "ok");
    }
}

enum {
    ROUND = 64, /* of requests, which fit into a socket that nobody reads */
    OVERFULL = MAX_UNFINISHED + ROUND
};

static void a_full_queue_makes_the_caller_wait_and_is_no_failure(void **state) {
    struct member *eager = join(2, 0), *peer = join(2, 1);
    post_barriers(eager, OVERFULL);
    post(eager->wire, "status", "{}");
    assert_silent(eager->wire);
    assert_in_range(integer_at(group_info(peer->wire), "result.seats.0.pending"), 1,
                    MAX_UNFINISHED);

    for (int done = 0; done < OVERFULL; done += ROUND) {
        post_barriers(peer, ROUND);
        assert_successes(peer, ROUND);
        assert_successes(eager, ROUND);
    }
    assert_successes(eager, 1);
    assert_result(recover(eager), "{'completed': %d}", OVERFULL);
}

static void a_client_that_dies_with_a_full_queue_is_noticed(void **state) {
    struct member *eager = join(2, 0), *peer = join(2, 1);
    post_barriers(eager, OVERFULL);
    hang_up(eager->wire);
    assert_error(reply_to(post_barrier(peer)), "{'kind': 'peer_lost', 'ranks': [0]}");
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(a_reply_echoes_the_id_of_its_request),
        CASE(a_line_may_arrive_in_pieces),
        CASE(lines_written_together_take_effect_in_order),
        CASE(blank_lines_and_crlf_are_fine),
        CASE(a_line_that_is_not_json_is_a_parse_error),
        CASE(a_nul_byte_does_not_end_a_line),
        CASE(deep_nesting_is_refused_and_harms_nothing),
        CASE(json_that_is_no_request_is_an_invalid_request),
        CASE(error_codes_follow_from_the_kind),
        CASE(a_line_may_be_4_mib_long),
        CASE(a_longer_line_is_refused_and_its_peers_are_told),
        CASE(a_notification_takes_effect_and_gets_no_reply),
        CASE(a_failed_notification_gets_no_reply_either),
        CASE(a_batch_gets_one_array_without_its_notifications),
        CASE(a_batch_of_notifications_gets_nothing),
        CASE(a_batch_is_answered_when_its_operations_have_finished),
        CASE(an_operation_is_answered_when_it_has_finished),
        CASE(a_half_closed_connection_gets_its_replies_and_is_then_closed),
        CASE(a_half_closed_connection_can_still_be_lost),
        CASE(a_client_that_does_not_read_delays_nobody_and_loses_nothing),
        CASE(a_full_queue_makes_the_caller_wait_and_is_no_failure),
        CASE(a_client_that_dies_with_a_full_queue_is_noticed),
    };
    return cmocka_run_group_tests_name("framing", cases, NULL, NULL);
}
