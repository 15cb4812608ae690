/* Descriptors, and the host buffers that they become. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/service/member.h"

enum {
    SIZE = 4096,
    MAX_FDS = 253
};

static json_t *call_with_fds(struct wire *wire, const char *method, json_t *params, const int *fds,
                             size_t n_fds) {
    return keep(wire_reply(wire, wire_send_json(wire, method, json_incref(params), fds, n_fds)));
}

static json_t *host_memory(int64_t size) {
    return parse("{'memory': 'host', 'size': %" PRId64 "}", size);
}

/* Closes the descriptor. */
static json_t *register_fd(struct wire *wire, int fd, int64_t size) {
    assert_true(fd >= 0);
    json_t *reply = call_with_fds(wire, "buffer.register", host_memory(size), &fd, 1);
    close(fd);
    return reply;
}

static struct request post_release(struct wire *wire, const struct buffer *buffer) {
    return post(wire, "buffer.release", "{'buffer': %" PRId64 "}", buffer->id);
}

/* Copies count bytes within a buffer, in a group of one. */
static json_t *copy(struct wire *wire, int64_t buffer, int64_t from, int64_t to, int64_t count) {
    return call(wire, "all_gather",
                "{'group': 'g', 'send': {'buffer': %" PRId64 ", 'offset': %" PRId64 "},"
                " 'recv': {'buffer': %" PRId64 ", 'offset': %" PRId64 "},"
                " 'count': %" PRId64 ", 'dtype': 'uint8'}",
                buffer, from, buffer, to, count);
}

static void registered_memory_is_counted_until_it_is_released(void **state) {
    struct wire *wire = connection();
    struct buffer *small = buffer_new(wire, SIZE), *large = buffer_new(wire, 2 * SIZE);
    assert_int_not_equal(small->id, large->id);
    assert_result(call(wire, "status", "{}"),
                  "{'buffers': {'count': 2, 'host_bytes': %d, 'gpu_bytes': 0}}", 3 * SIZE);
    assert_ok(reply_to(post_release(wire, large)));
    assert_result(call(wire, "status", "{}"), "{'buffers': {'count': 1, 'host_bytes': %d}}", SIZE);
    assert_kind(reply_to(post_release(wire, large)), "not_found");
}

static void closing_a_connection_releases_its_buffers(void **state) {
    struct member *member = join(2, 0);
    assert_waits_for(post_sum(member, 1), "[1]");
    hang_up(member->wire);
    assert_int_equal(daemon_await_number(colld, "buffers.host_bytes", 0, PATIENCE_MS), 0);
}

static void a_buffer_means_nothing_to_another_connection(void **state) {
    struct buffer *buffer = buffer_new(connection(), SIZE);
    char *bytes = buffer->memory;
    bytes[0] = 'x';
    struct wire *other = connection();
    assert_ok(call(other, "group.join", "{'group': 'g', 'size': 1}"));
    assert_kind(reply_to(post_release(other, buffer)), "not_found");
    assert_kind(copy(other, buffer->id, 0, 1, 1), "not_found");
    assert_int_equal(bytes[1], 0);
}

static void a_release_is_answered_once_nothing_uses_the_buffer(void **state) {
    struct member *first = join(2, 0), *second = join(2, 1);
    struct request sum = post_sum(first, 1), release = post_release(first->wire, first->buffer);
    assert_silent(first->wire);
    assert_delivers(post_sum(second, 2), 3);
    assert_delivers(sum, 3);
    assert_ok(reply_to(release));
}

static void a_failure_ends_the_use_that_a_release_waits_for(void **state) {
    struct member *member = join(2, 0);
    struct request sum = post_sum(member, 1), release = post_release(member->wire, member->buffer);
    assert_kind(reply_to(post_sum(member, 2)), "not_found");
    assert_kind(reply_to(sum), "not_found");
    assert_ok(reply_to(release));
}

static void memory_that_could_shrink_is_refused(void **state) {
    struct wire *wire = connection();
    int unsealed = memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    assert_int_equal(ftruncate(unsealed, SIZE), 0);
    json_t *reply = register_fd(wire, unsealed, SIZE);
    assert_kind(reply, "invalid");
    assert_mentions(reply, "seal");

    int file = open(text("%s/file", colld->directory), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    assert_int_equal(ftruncate(file, SIZE), 0);
    assert_kind(register_fd(wire, file, SIZE), "invalid");
    assert_int_equal(daemon_number(colld, "buffers.count"), 0);
}

static void memory_that_cannot_be_written_is_refused(void **state) {
    int fd = sealed_memfd(SIZE, NULL);
    assert_int_equal(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE), 0);
    assert_kind(register_fd(connection(), fd, SIZE), "invalid");
}

static void a_size_beyond_the_memfd_is_refused(void **state) {
    static const int64_t sizes[] = {SIZE + 1, INT64_MAX, -1};
    struct wire *wire = connection();
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        json_t *reply = register_fd(wire, sealed_memfd(SIZE, NULL), sizes[i]);
        assert_kind(reply, "invalid");
        assert_mentions(reply, "size");
    }
}

static void the_registered_size_bounds_a_buffer_to_the_byte(void **state) {
    struct member *member = join(1, 0);
    json_t *registered = register_fd(member->wire, sealed_memfd(SIZE, NULL), 100);
    int64_t buffer = integer_at(registered, "result.buffer");
    assert_ok(copy(member->wire, buffer, 0, 90, 10));
    assert_ok(copy(member->wire, buffer, 90, 0, 10));
    assert_ok(copy(member->wire, buffer, 100, 100, 0));
    assert_kind(copy(member->wire, buffer, 0, 91, 10), "invalid");
    assert_ok(recover(member));
    assert_kind(copy(member->wire, buffer, 91, 0, 10), "invalid");
}

static void a_missing_descriptor_is_refused(void **state) {
    json_t *reply = call_with_fds(connection(), "buffer.register", host_memory(SIZE), NULL, 0);
    assert_kind(reply, "invalid");
    assert_mentions(reply, "descriptor");
}

static void a_stray_descriptor_does_not_serve_a_later_line(void **state) {
    struct wire *wire = connection();
    int fd = sealed_memfd(SIZE, NULL);
    assert_non_null(call_with_fds(wire, "status", NULL, &fd, 1));
    assert_true(wire_send_bytes(wire, "\n", 1, &fd, 1));
    close(fd);
    assert_kind(call_with_fds(wire, "buffer.register", host_memory(SIZE), NULL, 0), "invalid");
}

/* Sends each piece with copies of a pipe's writing end, whose closing shows at the other end. */
static void assert_descriptors_are_closed(const char *const *pieces, size_t n_pieces,
                                          size_t n_fds) {
    struct wire *wire = connection();
    int ends[2], fds[MAX_FDS];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    for (size_t i = 0; i < n_fds; i++)
        fds[i] = ends[1];
    for (size_t i = 0; i < n_pieces; i++)
        assert_true(wire_send_bytes(wire, pieces[i], strlen(pieces[i]), fds, n_fds));
    close(ends[1]);
    struct pollfd hung_up = {.fd = ends[0]};
    int n_ready = poll(&hung_up, 1, PATIENCE_MS);
    close(ends[0]);
    assert_int_equal(n_ready, 1);
}

static const char *register_line(int id) {
    return text("{'jsonrpc': '2.0', 'id': %d, 'method': 'buffer.register',"
                " 'params': {'memory': 'host', 'size': %d}}\n",
                id, SIZE);
}

static void descriptors_that_nothing_uses_are_closed(void **state) {
    const char *lines[] = {"\n", "nonsense\n", register_line(1),
                           text("{'jsonrpc': '2.0', 'id': 1, 'method': 'status'}\n")};
    for (size_t i = 0; i < ARRAY_LENGTH(lines); i++) {
        assert_descriptors_are_closed(&lines[i], 1, 1);
        assert_descriptors_are_closed(&lines[i], 1, MAX_FDS);
    }
    const char *too_many[] = {" ", register_line(1)};
    assert_descriptors_are_closed(too_many, ARRAY_LENGTH(too_many), MAX_FDS);
}

static void a_second_memfd_is_refused(void **state) {
    int fd = sealed_memfd(SIZE, NULL), both[] = {fd, fd};
    assert_kind(call_with_fds(connection(), "buffer.register", host_memory(SIZE), both, 2),
                "invalid");
    close(fd);
}

static void a_descriptor_may_come_with_any_piece_of_its_line(void **state) {
    enum {
        CUT = 20
    };
    struct wire *wire = connection();
    const char *line = register_line(1);
    int fd = sealed_memfd(SIZE, NULL);
    for (size_t with_head = 0; with_head <= 1; with_head++) {
        assert_true(wire_send_bytes(wire, line, CUT, &fd, with_head));
        assert_silent(wire);
        assert_true(wire_send_bytes(wire, line + CUT, strlen(line) - CUT, &fd, !with_head));
        assert_ok(next_line(wire));
    }
    close(fd);
}

/* One read returns a line without descriptors together with the next one that has some. */
static void descriptors_stay_with_their_lines_in_a_backlog(void **state) {
    enum {
        N_LINES = 9
    };
    struct wire *wire = connection();
    int fd = sealed_memfd(SIZE, NULL);
    assert_int_equal(kill(colld->pid, SIGSTOP), 0);
    assert_int_equal(waitpid(colld->pid, NULL, WUNTRACED), colld->pid);
    for (int id = 0; id < N_LINES; id++)
        wire_send_bytes(wire, register_line(id), strlen(register_line(id)), &fd, id % 3 != 0);
    assert_int_equal(kill(colld->pid, SIGCONT), 0);
    close(fd);
    for (int id = 0; id < N_LINES; id++)
        assert_string_equal(reply_kind(keep(wire_reply(wire, id))), id % 3 ? "ok" : "invalid");
}

int main(void) {
    const struct CMUnitTest cases[] = {
        CASE(registered_memory_is_counted_until_it_is_released),
        CASE(closing_a_connection_releases_its_buffers),
        CASE(a_buffer_means_nothing_to_another_connection),
        CASE(a_release_is_answered_once_nothing_uses_the_buffer),
        CASE(a_failure_ends_the_use_that_a_release_waits_for),
        CASE(memory_that_could_shrink_is_refused),
        CASE(memory_that_cannot_be_written_is_refused),
        CASE(a_size_beyond_the_memfd_is_refused),
        CASE(the_registered_size_bounds_a_buffer_to_the_byte),
        CASE(a_missing_descriptor_is_refused),
        CASE(a_stray_descriptor_does_not_serve_a_later_line),
        CASE(descriptors_that_nothing_uses_are_closed),
        CASE(a_second_memfd_is_refused),
        CASE(a_descriptor_may_come_with_any_piece_of_its_line),
        CASE(descriptors_stay_with_their_lines_in_a_backlog),
    };
    return cmocka_run_group_tests_name("buffers", cases, NULL, NULL);
}
