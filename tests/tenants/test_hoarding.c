/* What a client leaves with colld is counted, and giving it up holds nobody up. */
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/tenants/tenants.h"

static void close_fd(void *fd) {
    close((int)(intptr_t)fd);
}

static int closed_later(int fd) {
    assert_true(fd >= 0);
    defer(close_fd, (void *)(intptr_t)fd);
    return fd;
}

/* A socket whose last close waits for far longer than a reply may take. */
static int lingering_socket(void) {
    static const char filling[64 << 10];
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    int server = closed_later(socket(AF_INET, SOCK_STREAM, 0));
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    assert_int_equal(bind(server, &address, size), 0);
    assert_int_equal(getsockname(server, &address, &size), 0);
    assert_int_equal(listen(server, 1), 0);
    assert_int_equal(connect(fd, &address, size), 0);
    while (send(fd, filling, sizeof(filling), MSG_DONTWAIT) > 0)
        continue;
    assert_int_equal(
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 600}, sizeof(struct linger)), 0);
    return fd;
}

static void a_descriptor_that_is_slow_to_close_holds_nobody_up(void **state) {
    struct wire *wire = connection();
    int fd = lingering_socket();
    assert_true(wire_send_bytes(wire, "{", 1, &fd, 1));
    close(fd);
    send_text(wire, "\n");
    assert_kind(next_line(wire), "invalid");
    assert_ok(call(connection(), "status", "{}"));
}

static void descriptors_of_an_unfinished_line_count_as_buffers(void **state) {
    restart_with(config_with("'limits': {'buffers': 2}"));
    struct wire *hoarder = connection(), *other = connection();
    int null = closed_later(open("/dev/null", O_RDONLY));

    assert_true(wire_send_bytes(hoarder, "{", 1, (int[]){null, null}, 2));
    assert_silent(hoarder);
    assert_ok(call(other, "status", "{}"));
    assert_kind(register_memfd(other, KiB), "limit");
    hang_up(hoarder);
    assert_ok(register_memfd(other, KiB));
}

static void send_batch(struct wire *wire, const char *method, int n, bool wants_replies) {
    json_t *batch = keep(json_array());
    for (int i = 0; i < n; i++)
        json_array_append_new(batch, json_pack("{ss ss s{ss} so*}", "jsonrpc", "2.0", "method",
                                               method, "params", "group", "g", "id",
                                               wants_replies ? json_integer(i) : NULL));
    send_text(wire, "%s\n", (char *)defer(free, json_dumps(batch, JSON_COMPACT)));
}

static void the_replies_of_a_batch_are_limited(void **state) {
    struct wire *wire = join(1024, 0)->wire;
    send_batch(wire, "group.info", 1024, true);
    json_t *replies = next_line(wire);
    assert_int_equal(json_array_size(replies), 1024);
    assert_ok(json_array_get(replies, 0));
    assert_kind(json_array_get(replies, 1023), "limit");
    send_batch(wire, "group.info", 1, true);
    assert_ok(json_array_get(next_line(wire), 0));
}

static void a_client_that_has_gone_gets_little_more_time(void **state) {
    struct wire *wire = connection(), *other = connection();
    assert_ok(call(wire, "group.create", "{'group': 'g', 'size': 4096}"));
    send_batch(wire, "group.info", 2048, false);
    send_text(wire, "{'jsonrpc': '2.0', 'method': 'group.destroy', 'params': {'group': 'g'}}\n");
    hang_up(wire);
    assert_ok(call(other, "group.info", "{'group': 'g'}"));
}

static void a_long_id_is_refused(void **state) {
    struct wire *wire = connection();
    send_text(wire, "{'jsonrpc': '2.0', 'method': 'status', 'id': '%01024d'}\n", 0);
    assert_ok(next_line(wire));
    send_text(wire, "{'jsonrpc': '2.0', 'method': 'status', 'id': '%01025d'}\n", 0);
    assert_matches(next_line(wire), "{'error': {'code': -32600}}");
}

static void a_fetch_counts_once_for_each_value(void **state) {
#define WANTED "{'rank': 0, 'name': 'v'}"
    restart_with(config_with("'limits': {'operations': 2}"));
    json_t *reply =
        call(join(1, 0)->wire, "value.fetch",
             "{'group': 'g', 'capacity': 0, 'values': [" WANTED ", " WANTED ", " WANTED "]}");
    assert_kind(reply, "limit");
}

static void a_child_does_not_hide_a_death_before_the_connection_is_accepted(void **state) {
    int shared[2];
    assert_int_equal(pipe(shared), 0);
    closed_later(shared[1]);
    kill(colld->pid, SIGSTOP);
    pid_t parent = fork();
    if (parent == 0) {
        close(shared[1]);
        wire_send(wire_connect(colld->socket), "group.create", "{ss si}", "group", "g", "size", 1);
        /* The child keeps the socket open until the case ends. */
        _exit(fork() == 0 && read(shared[0], &(char){0}, 1) != 0);
    }
    close(shared[0]);
    waitpid(parent, NULL, 0);
    kill(colld->pid, SIGCONT);

    struct wire *wire = connection();
    assert_within(PATIENCE_MS, call(wire, "group.info", "{'group': 'g'}"), "{'result': {}}");
    assert_result(call(wire, "status", "{}"), "{'connections': 1}");
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(a_descriptor_that_is_slow_to_close_holds_nobody_up),
        CASE(descriptors_of_an_unfinished_line_count_as_buffers),
        CASE(the_replies_of_a_batch_are_limited),
        CASE(a_client_that_has_gone_gets_little_more_time),
        CASE(a_long_id_is_refused),
        CASE(a_fetch_counts_once_for_each_value),
        CASE(a_child_does_not_hide_a_death_before_the_connection_is_accepted),
    };
    return cmocka_run_group_tests_name("tenants_hoarding", cases, NULL, NULL);
}
