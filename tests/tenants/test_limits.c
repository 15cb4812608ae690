/* What one user may hold, and that a greedy one leaves the others their turn. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "tests/tenants/tenants.h"

enum {
    QUICKLY_MS = 1000 /* on a busy machine, under a sanitizer */
};

static void limit(const char *resource, int amount) {
    restart_with(config_with(text("'limits': {'%s': %d}", resource, amount)));
}

#define assert_limited(reply, resource)                    \
    do {                                                   \
        int64_t asked_ = now_ms();                         \
        const json_t *refusal_ = (reply);                  \
        assert_in_range(now_ms() - asked_, 0, QUICKLY_MS); \
        assert_kind(refusal_, "limit");                    \
        assert_mentions(refusal_, text("'%s'", resource)); \
    } while (0)

static json_t *create(struct wire *wire, const char *group, int size) {
    return call(wire, "group.create", "{'group': '%s', 'size': %d}", group, size);
}

static json_t *destroy(struct wire *wire, const char *group) {
    return call(wire, "group.destroy", "{'group': '%s'}", group);
}

static void connections_are_limited_for_each_user_and_refunded(void **state) {
    limit("connections", 2);
    struct wire *first = connection_as(&alice);
    assert_ok(call(connection_as(&alice), "status", "{}"));
    struct wire *third = connection_as(&alice);
    assert_limited(next_line(third), "connections");
    assert_null(next_line(third));
    assert_true(third->closed);
    assert_ok(call(connection_as(&bob), "status", "{}"));
    hang_up(first);
    assert_ok(call(connection_as(&alice), "status", "{}"));
}

static void the_library_reports_the_limit_on_connections(void **state) {
    limit("connections", 2);
    seat(client_new(), 0, 3);
    seat(client_new(), 1, 3);
    for (int i = 0; i < 50; i++) { /* the refusal races with the client's first request */
        coll_client *client = NULL;
        coll_group *group;
        coll_status status = coll_connect(colld->socket, &client);
        if (status == COLL_OK)
            status = coll_group_join(client, "g", 2, 3, NULL, &group);
        assert_status(status, COLL_LIMIT);
        assert_contains(coll_last_error(), "connections");
        coll_disconnect(client);
    }
}

/* The limit is to have room for two buffers of a KiB. */
static void check_buffers(const char *resource) {
    struct wire *first = connection_as(&alice), *second = connection_as(&alice);
    assert_ok(register_memfd(first, KiB));
    int64_t buffer = integer_at(register_memfd(second, KiB), "result.buffer");
    assert_limited(register_memfd(second, 1), resource);
    assert_ok(register_memfd(connection_as(&bob), KiB));
    assert_ok(call(second, "buffer.release", "{'buffer': %" PRId64 "}", buffer));
    assert_ok(register_memfd(second, KiB));
    hang_up(first);
    assert_ok(register_memfd(second, KiB));
    assert_limited(register_memfd(second, 1), resource);
}

static void buffers_are_limited_for_each_user_and_refunded(void **state) {
    limit("buffers", 2);
    check_buffers("buffers");
}

static void their_bytes_are_limited_for_each_user_and_refunded(void **state) {
    limit("buffer_bytes", 2 * KiB);
    check_buffers("buffer_bytes");
}

static void a_refused_buffer_costs_nothing(void **state) {
    restart_with(config_with("'limits': {'buffers': 1, 'buffer_bytes': 1024}"));
    struct wire *wire = connection();
    assert_limited(register_memfd(wire, 1025), "buffer_bytes");
    assert_ok(register_memfd(wire, 1024));
}

/* The limit is to have room for two groups of two. */
static void check_groups(const char *resource) {
    struct wire *wire = join_as(&alice, "g", 2, 0, "")->wire;
    assert_ok(create(wire, "second", 2));
    assert_limited(create(wire, "third", 1), resource);
    assert_limited(call(wire, "group.join", "{'group': 'third', 'size': 1}"), resource);
    assert_limited(call(wire, "group.subgroup", "{'group': 'g', 'name': 'third', 'ranks': [0]}"),
                   resource);
    assert_limited(call(wire, "group.shrink", "{'group': 'g', 'name': 'third'}"), resource);
    join_as(&alice, "g", 2, 1, "");
    join_as(&alice, "world", 1, 0, "");
    assert_ok(create(connection_as(&bob), "other", 2));
    assert_ok(destroy(wire, "second"));
    assert_ok(create(wire, "third", 2));
}

static void groups_are_limited_for_each_user_and_refunded(void **state) {
    limit("groups", 2);
    check_groups("groups");
}

static void their_seats_are_limited_for_each_user_and_refunded(void **state) {
    limit("seats", 4);
    check_groups("seats");
}

static json_t *split_into(struct member **members, int n_colours) {
    struct request splits[2];
    for (int rank = 0; rank < 2; rank++)
        splits[rank] = post(members[rank]->wire, "group.split",
                            "{'group': 'g', 'name': 's', 'color': %d}", rank % n_colours);
    reply_to(splits[0]);
    return reply_to(splits[1]);
}

static void a_split_needs_room_for_every_colour(void **state) {
    struct member *members[2];
    limit("groups", 2);
    join_all(members, 2);
    assert_limited(split_into(members, 2), "groups");
    assert_matches(listed(members[0]->wire), "[{'group': 'g'}]");
}

static void a_split_into_groups_that_exist_needs_no_room(void **state) {
    struct member *members[2];
    limit("groups", 2);
    join_all(members, 2);
    assert_ok(split_into(members, 1));
    for (int rank = 0; rank < 2; rank++)
        assert_ok(call(members[rank]->wire, "group.leave", "{'group': 's/0'}"));
    assert_ok(split_into(members, 1));
}

static void queued_operations_are_limited_for_each_user_and_refunded(void **state) {
    limit("operations", 2);
    struct member *waiter = join_as(&alice, "g", 2, 0, "");
    struct member *other = join_as(&alice, "other", 1, 0, "");
    post_barrier(waiter);
    struct request last = post_barrier(waiter);
    assert_waits_for(last, "[1]");
    assert_limited(reply_to(post_barrier(other)), "operations");
    assert_delivers(post_sum(join_as(&bob, "bob", 1, 0, ""), 7), 7);
    assert_waits_for(last, "[1]");

    hang_up(waiter->wire);
    assert_ok(recover(other));
    for (int i = 0; i < 5; i++)
        assert_delivers(post_sum(other, i), i);
}

static json_t *publish_40_kib(struct member *member, const char *name) {
    return call(member->wire, "value.publish",
                "{'group': '%s', 'name': '%s', 'send': {'buffer': %" PRId64 "}, 'count': 40960,"
                " 'dtype': 'int8'}",
                member->group, name, member->buffer->id);
}

static void stored_bytes_are_limited_for_each_user_and_refunded(void **state) {
    limit("stored_bytes", 64 * KiB);
    struct member *member = join_as(&alice, "g", 1, 0, "");
    assert_ok(publish_40_kib(member, "first"));
    assert_limited(publish_40_kib(member, "second"), "stored_bytes");
    assert_ok(publish_40_kib(join_as(&bob, "other", 1, 0, ""), "first"));
    assert_ok(call(member->wire, "value.drop", "{'group': 'g', 'name': 'first'}"));
    assert_ok(publish_40_kib(member, "second"));
    assert_ok(destroy(member->wire, "g"));
    assert_ok(publish_40_kib(join_as(&alice, "g", 1, 0, ""), "third"));
}

static void by_default_one_user_cannot_fill_the_storage(void **state) {
    restart_with(config_with("'storage_bytes': 102400"));
    struct member *member = join_as(&alice, "g", 1, 0, "");
    assert_ok(publish_40_kib(member, "first"));
    assert_limited(publish_40_kib(member, "second"), "stored_bytes");
    assert_ok(publish_40_kib(join_as(&bob, "other", 1, 0, ""), "first"));
}

/* Sends the line again and again, until the socket is full. *sent says how far the stream has got.
 * Returns whether any of it was taken. */
static bool flood(struct wire *wire, const char *line, size_t *sent) {
    size_t length = strlen(line), before = *sent;
    ssize_t n = 0;
    for (int i = 0; i < 1000 && n >= 0; i++, *sent += MAX(n, 0))
        n = send(wire->fd, line + *sent % length, length - *sent % length,
                 MSG_DONTWAIT | MSG_NOSIGNAL);
    assert_true(n >= 0 || errno == EAGAIN);
    return *sent > before;
}

static void assert_served_quickly(struct member *member) {
    int64_t asked = now_ms();
    assert_delivers(post_sum(member, 7), 7);
    assert_in_range(now_ms() - asked, 0, QUICKLY_MS);
}

static void a_flood_does_not_hold_up_another_client(void **state) {
    enum {
        N_LINES = 500
    };
    const char *line = text("{'jsonrpc': '2.0', 'method': 'help'}\n"); /* which gets no reply */
    char *lines = defer(free, calloc(N_LINES + 1, strlen(line)));
    for (char *end = lines; end < lines + N_LINES * strlen(line);)
        end = stpcpy(end, line);

    struct member *member = join(1, 0);
    struct wire *flooder = connection();
    size_t sent = 0;
    for (int i = 0; i < 50; i++) {
        flood(flooder, lines, &sent);
        assert_served_quickly(member);
    }
    /* Those fifty turns came while the flooder's backlog was still being worked off. */
    assert_true(shutdown(flooder->fd, SHUT_WR) == 0);
    assert_null(wire_next(flooder, 0));
    assert_false(flooder->closed);
}

static void a_client_that_never_reads_is_no_longer_read_from(void **state) {
    const char *line = text("{'jsonrpc': '2.0', 'id': 1, 'method': 'help'}\n");
    struct member *member = join(1, 0);
    struct wire *deaf = connection();
    size_t sent = 0;

    for (int64_t taken = now_ms(); now_ms() - taken < 500; sleep_ms(5)) {
        if (flood(deaf, line, &sent))
            taken = now_ms();
        assert_in_range(sent, 0, MiB); /* whose replies would be a hundred times that */
        assert_served_quickly(member);
    }
    hang_up(deaf);
}

static void a_small_operation_does_not_wait_behind_another_user_s_gigabytes(void **state) {
    enum {
        N_GROUPS = 64,
        BYTES = 128 << 20
    };
    struct member *small = join_as(&bob, "g", 1, 0, "");
    struct wire *wire = connection_as(&alice);
    int64_t input = buffer_new(wire, BYTES)->id, output = buffer_new(wire, BYTES)->id;
    json_t *ops = keep(json_array());

    for (int i = 0; i < N_GROUPS; i++) {
        assert_ok(call(wire, "group.join", "{'group': 'large%d', 'size': 1}", i));
        json_array_append(ops, parse("{'method': 'all_gather', 'params': {'group': 'large%d',"
                                     " 'send': {'buffer': %" PRId64 "}, 'recv': {'buffer': %" PRId64
                                     "}, 'count': %d, 'dtype': 'int8'}}",
                                     i, input, output, BYTES));
    }
    struct request large = {wire, wire_send(wire, "bundle", "{sO}", "ops", ops)};
    assert_result(status_of(large), "{'arrived': true}");
    int64_t before = daemon_number(colld, "batches.host");
    assert_delivers(post_sum(small, 7), 7);
    assert_in_range(daemon_number(colld, "batches.host") - before, 0, N_GROUPS / 2);
    assert_ok(status_of(large));
    hang_up(wire);
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(connections_are_limited_for_each_user_and_refunded),
        CASE(the_library_reports_the_limit_on_connections),
        CASE(buffers_are_limited_for_each_user_and_refunded),
        CASE(their_bytes_are_limited_for_each_user_and_refunded),
        CASE(a_refused_buffer_costs_nothing),
        CASE(groups_are_limited_for_each_user_and_refunded),
        CASE(their_seats_are_limited_for_each_user_and_refunded),
        CASE(a_split_needs_room_for_every_colour),
        CASE(a_split_into_groups_that_exist_needs_no_room),
        CASE(queued_operations_are_limited_for_each_user_and_refunded),
        CASE(stored_bytes_are_limited_for_each_user_and_refunded),
        CASE(by_default_one_user_cannot_fill_the_storage),
        CASE(a_flood_does_not_hold_up_another_client),
        CASE(a_client_that_never_reads_is_no_longer_read_from),
        CASE(a_small_operation_does_not_wait_behind_another_user_s_gigabytes),
    };
    return cmocka_run_group_tests_name("tenants_limits", cases, NULL, NULL);
}
