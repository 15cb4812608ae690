#include "tests/support/wire.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "protocol/util.h"
#include "tests/support/clock.h"

enum {
    MAX_FDS = 253,
    READ_SIZE = 65536
};

struct wire *wire_connect(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return NULL;
    if (connect(fd, (struct sockaddr *)&address, sizeof address) != 0) {
        close(fd);
        return NULL;
    }
    return wire_new(fd);
}

struct wire *wire_new(int fd) {
    struct wire *wire = malloc(sizeof *wire);
    assert(wire);
    *wire = (struct wire){.fd = fd, .timeout_ms = 10000, .early = json_array()};
    return wire;
}

void wire_close(struct wire *wire) {
    if (!wire)
        return;
    close(wire->fd);
    json_decref(wire->early);
    free(wire->input);
    free(wire);
}

bool wire_send_bytes(struct wire *wire, const void *bytes, size_t size, const int *fds,
                     size_t n_fds) {
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(MAX_FDS * sizeof(int))];
    } control;
    struct iovec rest = {(void *)bytes, size};
    struct msghdr message = {.msg_iov = &rest, .msg_iovlen = 1};
    assert(n_fds <= MAX_FDS);
    if (n_fds > 0) {
        memset(&control, 0, sizeof control);
        control.header.cmsg_len = CMSG_LEN(n_fds * sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(control.space + CMSG_LEN(0), fds, n_fds * sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(n_fds * sizeof(int));
    }
    while (rest.iov_len > 0) {
        ssize_t sent = sendmsg(wire->fd, &message, MSG_NOSIGNAL);
        if (sent < 0 && errno == EINTR)
            continue;
        if (sent < 0)
            return false;
        rest = (struct iovec){(char *)rest.iov_base + sent, rest.iov_len - sent};
        message.msg_control = NULL;
        message.msg_controllen = 0;
    }
    return true;
}

int64_t wire_send_json(struct wire *wire, const char *method, json_t *params, const int *fds,
                       size_t n_fds) {
    int64_t id = ++wire->last_id;
    AUTO_JSON json_t *request = json_pack("{s:s, s:I, s:s, s:o*}", "jsonrpc", "2.0", "id",
                                          (json_int_t)id, "method", method, "params", params);
    AUTO_FREE char *line = json_dumps(request, JSON_COMPACT);
    assert(line);
    size_t length = strlen(line);
    line[length] = '\n';
    return wire_send_bytes(wire, line, length + 1, fds, n_fds) ? id : -1;
}

static int64_t send_packed(struct wire *wire, const char *method, const char *format,
                           va_list arguments) {
    json_error_t error;
    json_t *params = format ? json_vpack_ex(&error, 0, format, arguments) : NULL;
    if (format && !params) {
        fprintf(stderr, "cannot pack %s for %s: %s\n", format, method, error.text);
        abort();
    }
    return wire_send_json(wire, method, params, NULL, 0);
}

int64_t wire_send(struct wire *wire, const char *method, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int64_t id = send_packed(wire, method, format, arguments);
    va_end(arguments);
    return id;
}

json_t *wire_call(struct wire *wire, const char *method, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int64_t id = send_packed(wire, method, format, arguments);
    va_end(arguments);
    return wire_reply(wire, id);
}

static bool read_more(struct wire *wire, int64_t deadline) {
    struct pollfd readable = {.fd = wire->fd, .events = POLLIN};
    int n_ready;
    do
        n_ready = poll(&readable, 1, (int)MAX(deadline - now_ms(), 0));
    while (n_ready < 0 && errno == EINTR);
    if (n_ready <= 0)
        return false;
    char *input = realloc(wire->input, wire->n_input + READ_SIZE);
    assert(input);
    wire->input = input;
    ssize_t size = read(wire->fd, input + wire->n_input, READ_SIZE);
    wire->closed = size <= 0;
    wire->n_input += MAX(size, 0);
    return !wire->closed;
}

static json_t *read_line(struct wire *wire, int64_t deadline) {
    const char *end;
    while (!wire->input || !(end = memchr(wire->input, '\n', wire->n_input)))
        if (!read_more(wire, deadline))
            return NULL;
    size_t length = end - wire->input;
    json_t *line = json_loadb(wire->input, length, 0, NULL);
    if (!line)
        fprintf(stderr, "colld sent a line that is not JSON: %.*s\n", (int)length, wire->input);
    wire->n_input -= length + 1;
    memmove(wire->input, end + 1, wire->n_input);
    return line;
}

static json_t *take_early(struct wire *wire, size_t index) {
    json_t *reply = json_incref(json_array_get(wire->early, index));
    json_array_remove(wire->early, index);
    return reply;
}

json_t *wire_next(struct wire *wire, int timeout_ms) {
    if (json_array_size(wire->early) > 0)
        return take_early(wire, 0);
    return read_line(wire, now_ms() + timeout_ms);
}

json_t *wire_reply(struct wire *wire, int64_t id) {
    if (id < 0) {
        fprintf(stderr, "a request could not be sent\n");
        return NULL;
    }
    size_t index;
    json_t *reply;
    json_array_foreach(wire->early, index, reply)
        if (integer_at(reply, "id") == id)
            return take_early(wire, index);

    int64_t deadline = now_ms() + wire->timeout_ms;
    while ((reply = read_line(wire, deadline))) {
        if (integer_at(reply, "id") == id)
            return reply;
        json_array_append_new(wire->early, reply);
    }
    fprintf(stderr, "no reply to request %" PRId64 ": %s\n", id,
            wire->closed ? "colld closed the connection" : "timed out");
    return NULL;
}

const char *reply_kind(const json_t *reply) {
    if (!reply)
        return "no reply";
    return json_at(reply, "result") ? "ok" : string_at(reply, "error.data.kind");
}

const char *reply_message(const json_t *reply) {
    return string_at(reply, "error.message");
}

json_t *json_at(const json_t *json, const char *path) {
    while (json && *path) {
        char step[256];
        size_t length = strcspn(path, ".");
        snprintf(step, sizeof step, "%.*s", (int)length, path);
        json = json_is_array(json) ? json_array_get(json, strtoul(step, NULL, 10))
                                   : json_object_get(json, step);
        path += length + (path[length] == '.');
    }
    return (json_t *)json;
}

int64_t integer_at(const json_t *json, const char *path) {
    const json_t *member = json_at(json, path);
    return json_is_integer(member) ? json_integer_value(member) : -1;
}

const char *string_at(const json_t *json, const char *path) {
    const json_t *member = json_at(json, path);
    return json_is_string(member) ? json_string_value(member) : "";
}

int sealed_memfd(size_t size, void **memory) {
    int fd = memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return -1;
    bool made = ftruncate(fd, (off_t)size) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0;
    if (made && memory) {
        *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        made = *memory != MAP_FAILED;
    }
    if (made)
        return fd;
    close(fd);
    return -1;
}

int64_t wire_host_buffer(struct wire *wire, size_t size, void **memory) {
    int fd = sealed_memfd(size, memory);
    if (fd < 0)
        return -1;
    json_t *params = json_pack("{s:s, s:I}", "memory", "host", "size", (json_int_t)size);
    int64_t id = wire_send_json(wire, "buffer.register", params, &fd, 1);
    close(fd);
    AUTO_JSON json_t *reply = wire_reply(wire, id);
    return integer_at(reply, "result.buffer");
}
