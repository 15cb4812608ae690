/* colld is stopped, restarted, or runs out of memory or descriptors. */
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "ipc/ring.h"
#include "tests/service/library.h"
#include "tests/support/usage.h"

enum {
    LARGE_BYTES = 128 * MiB,
    LARGE_WORDS = LARGE_BYTES / sizeof(int64_t),
    SPARE_BYTES = 2 * MiB,
    SPARE_DESCRIPTORS = 10,
    MOST_ATTEMPTS = 30000
};

static void sigterm_lets_a_running_operation_finish(void **state) {
    struct member *members[2];
    struct buffer *buffers[2];
    struct request sums[2];
    join_all(members, 2);
    for (int rank = 0; rank < 2; rank++) {
        buffers[rank] = buffer_new(members[rank]->wire, LARGE_BYTES);
        ((int64_t *)buffers[rank]->memory)[LARGE_WORDS - 1] = 1 + rank;
    }
    for (int rank = 0; rank < 2; rank++) {
        const char *whole = text("{'buffer': %" PRId64 "}", buffers[rank]->id);
        sums[rank] = post(
            members[rank]->wire, "all_reduce",
            "{'group': 'g', 'send': %s, 'recv': %s, 'count': %d, 'dtype': 'int64', 'op': 'sum'}",
            whole, whole, LARGE_WORDS);
        status_of(sums[rank]); /* so colld has read it */
    }
    assert_true(daemon_terminate(colld));
    for (int rank = 0; rank < 2; rank++) {
        assert_ok(reply_to(sums[rank]));
        assert_int_equal(((int64_t *)buffers[rank]->memory)[LARGE_WORDS - 1], 3);
    }
}

static void clients_of_a_killed_colld_are_released_and_reconnect(void **state) {
    coll_client *client = client_new();
    coll_group *group = seat(client, 0, 2), *groups[2];
    assert_succeeds(coll_barrier(group, NULL));
    daemon_kill(colld);
    assert_true(daemon_relaunch(colld));
    assert_status(coll_group_wait(group), COLL_UNAVAILABLE);
    assert_status(coll_call(client, "status", NULL, NULL), COLL_UNAVAILABLE);

    seat_all(client_new(), groups, 2);
    assert_succeeds(coll_barrier(groups[0], NULL));
    assert_succeeds(barrier(groups[1]));
}

static void set_limit(int resource, rlim_t value) {
    struct rlimit limit;
    assert_int_equal(prlimit(colld->pid, resource, NULL, &limit), 0);
    limit.rlim_cur = MIN(value, limit.rlim_max);
    assert_int_equal(prlimit(colld->pid, resource, &limit, NULL), 0);
}

static void make_memory_scarce(void) {
#ifdef SANITIZED
    skip(); /* their allocators end the program */
#endif
    /* The first operation allocates a large plan, which later ones use again. */
    assert_delivers(post_sum(join_on(0, "first", 1, 0), 1), 1);
    set_limit(RLIMIT_AS, usage_bytes(colld->pid, "VmSize") + SPARE_BYTES);
}

static json_t *try_to_register(struct wire *wire, size_t size) {
    int fd = sealed_memfd(size, NULL);
    int64_t id =
        wire_send_json(wire, "buffer.register",
                       json_incref(parse("{'memory': 'host', 'size': %zu}", size)), &fd, 1);
    close(fd);
    return keep(wire_reply(wire, id));
}

static void without_memory_a_registration_fails_alone(void **state) {
    struct member *members[2];
    join_all(members, 2);
    make_memory_scarce();
    assert_kind(try_to_register(members[0]->wire, LARGE_BYTES), "limit");
    assert_all_pair(members, 2);
    set_limit(RLIMIT_AS, RLIM_INFINITY);
    assert_ok(try_to_register(members[0]->wire, LARGE_BYTES));
}

static void without_memory_a_publication_fails_alone(void **state) {
    struct member *members[2];
    join_all(members, 2);
    struct buffer *large = buffer_new(members[0]->wire, LARGE_BYTES);
    assert_ok(publish(members[0], "v", "[5]"));
    make_memory_scarce();
    assert_kind(call(members[0]->wire, "value.publish",
                     "{'group': 'g', 'name': 'v', 'send': {'buffer': %" PRId64
                     "}, 'count': %d, 'dtype': 'int64'}",
                     large->id, LARGE_WORDS),
                "limit");
    assert_fetches(post_fetch(members[1], "[{'rank': 0, 'name': 'v'}]", ""), "[5]");
    assert_all_pair(members, 2);
}

static void without_memory_creating_a_group_fails_alone(void **state) {
    struct member *members[2];
    join_all(members, 2);
    struct wire *wire = connection();
    make_memory_scarce();
    json_t *reply;
    int n = 0;
    do
        reply = call(wire, "group.create", "{'group': 'many-%d', 'size': 100}", n);
    while (json_at(reply, "result") && ++n < MOST_ATTEMPTS);
    assert_kind(reply, "limit");
    assert_mentions(reply, "memory");
    while (n-- > 0)
        assert_ok(call(wire, "group.destroy", "{'group': 'many-%d'}", n));
    assert_all_pair(members, 2);
}

static void without_memory_a_long_queue_breaks_only_its_own_epoch(void **state) {
    struct member *members[2], *hoarder = join_on(0, "queue", 2, 0);
    join_all(members, 2);
    struct request waiting = post_sum(members[0], 1);
    assert_waits_for(waiting, "[1]");
    make_memory_scarce();
    for (int i = 0; i < MOST_ATTEMPTS / 2; i++)
        post_barrier(hoarder);
    /* Memory stays short for as long as colld holds replies that have not been read. */
    for (int i = 0; i < MOST_ATTEMPTS / 2; i++)
        assert_kind(next_line(hoarder->wire), "limit");
    assert_delivers(post_sum(members[1], 2), 3);
    assert_delivers(waiting, 3);
}

static int64_t send_long_bundle(struct wire *wire, int n_operations) {
    json_t *operation =
        parse("{'method': 'all_reduce', 'params': {'group': 'none', 'count': 1,"
              " 'dtype': 'float32', 'op': 'sum', 'send': {'buffer': 1, 'offset': 0},"
              " 'recv': {'buffer': 1, 'offset': 0}}}");
    json_t *operations = json_array();
    while (n_operations-- > 0)
        json_array_append(operations, operation);
    return wire_send_json(wire, "bundle", json_pack("{so}", "ops", operations), NULL, 0);
}

static void what_a_line_has_borrowed_returns_while_colld_stays_busy(void **state) {
    struct member *late = join(2, 0);
    struct wire *greedy = connection(), *modest = connection();
    assert_ok(call(late->wire, "ring.open", "{'buffer': %" PRId64 "}",
                   buffer_new(late->wire, sizeof(struct ring_memory))->id));
    post(late->wire, "barrier", "{'group': 'g', 'cell': 0}");
    make_memory_scarce();
    send_long_bundle(greedy, 12000);
    shutdown(greedy->fd, SHUT_WR);
    while (keep(wire_next(greedy, PATIENCE_MS)))
        continue;

    assert_ok(call(modest, "status", "{}"));
    assert_non_null(json_at(keep(wire_reply(modest, send_long_bundle(modest, 500))), "error"));
    assert_ok(call(modest, "status", "{}"));
}

static void without_memory_a_huge_line_fails_alone(void **state) {
    enum {
        N_ELEMENTS = 300000
    };
    struct member *members[2];
    join_all(members, 2);
    struct wire *wire = connection();
    json_t *elements = keep(json_array());
    for (int i = 0; i < N_ELEMENTS; i++)
        json_array_append_new(elements, json_array());
    make_memory_scarce();
    wire_send(wire, "bundle", "{s:O}", "ops", elements);
    assert_kind(next_line(wire), "limit");
    assert_all_pair(members, 2);
}

static void without_descriptors_only_what_needs_one_fails(void **state) {
    struct member *members[2];
    join_all(members, 2);
    struct wire *spare = connection();
    assert_ok(call(spare, "status", "{}"));
    rlim_t limit = usage_descriptors(colld->pid) + SPARE_DESCRIPTORS;
    set_limit(RLIMIT_NOFILE, limit);

    /* A connection takes two, so first one may be left and then none is. */
    for (int i = 0; i < 2; i++) {
        json_t *answer;
        int n = 0;
        do {
            struct wire *wire = connection();
            wire_send(wire, "status", NULL);
            answer = next_line(wire);
        } while (json_at(answer, "result") && ++n < SPARE_DESCRIPTORS);
        assert_kind(answer, "limit");
        set_limit(RLIMIT_NOFILE, limit - 1);
    }
    assert_status(coll_call(client_new(), "status", NULL, NULL), COLL_LIMIT);
    assert_kind(try_to_register(members[0]->wire, 1), "limit");
    assert_all_pair(members, 2);

    int64_t n_connections = integer_at(call(spare, "status", "{}"), "result.connections");
    shutdown(spare->fd, SHUT_RDWR);
    assert_within(PATIENCE_MS, call(members[0]->wire, "status", "{}"),
                  "{'result': {'connections': %" PRId64 "}}", n_connections - 1);
    assert_ok(try_to_register(members[0]->wire, 1));
    assert_ok(call(connection(), "status", "{}"));
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(sigterm_lets_a_running_operation_finish),
        CASE(clients_of_a_killed_colld_are_released_and_reconnect),
        CASE(without_memory_a_registration_fails_alone),
        CASE(without_memory_a_publication_fails_alone),
        CASE(without_memory_creating_a_group_fails_alone),
        CASE(without_memory_a_long_queue_breaks_only_its_own_epoch),
        CASE(without_memory_a_huge_line_fails_alone),
        CASE(what_a_line_has_borrowed_returns_while_colld_stays_busy),
        CASE(without_descriptors_only_what_needs_one_fails),
    };
    return cmocka_run_group_tests_name("daemon", cases, NULL, NULL);
}
