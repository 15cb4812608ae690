#include "tests/service/fixture.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <utlist.h>

struct deferred {
    void (*release)(void *);
    void *object;
    struct deferred *next;
};

struct daemon *colld;
static struct deferred *deferred;

int fixture_setup(void **state) {
    colld = daemon_start(HOST_ONLY_CONFIG);
    return colld ? 0 : -1;
}

/* The daemon goes first, so that it must also exit cleanly with clients and unfinished work. */
int fixture_teardown(void **state) {
    bool clean = daemon_stop(TAKE(colld));
    struct deferred *entry, *next;
    LL_FOREACH_SAFE(deferred, entry, next) {
        entry->release(entry->object);
        free(entry);
    }
    deferred = NULL;
    return clean ? 0 : -1;
}

void restart_with(const char *config) {
    assert_true(daemon_stop(TAKE(colld)));
    colld = daemon_start(config);
    assert_non_null(colld);
}

void *defer(void (*release)(void *), void *object) {
    struct deferred *entry = malloc(sizeof *entry);
    assert(entry);
    *entry = (struct deferred){release, object};
    LL_PREPEND(deferred, entry);
    return object;
}

static void release_json(void *json) {
    json_decref(json);
}

json_t *keep(json_t *json) {
    return defer(release_json, json);
}

static PRINTF(1, 0) char *format_text(const char *format, va_list arguments) {
    char *result;
    if (vasprintf(&result, format, arguments) < 0)
        abort();
    for (char *quote = result; (quote = strchr(quote, '\''));)
        *quote = '"';
    return defer(free, result);
}

/* The text of the calling function's format and its arguments. */
#define FORMATTED(format)                                   \
    __extension__({                                         \
        va_list arguments;                                  \
        va_start(arguments, format);                        \
        char *formatted = format_text((format), arguments); \
        va_end(arguments);                                  \
        formatted;                                          \
    })

char *text(const char *format, ...) {
    return FORMATTED(format);
}

json_t *parse(const char *format, ...) {
    const char *source = FORMATTED(format);
    json_error_t error;
    json_t *json = json_loads(source, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
    if (!json)
        fail_msg("the test's own JSON is wrong: %s in %s", error.text, source);
    return keep(json);
}

static void release_wire(void *wire) {
    wire_close(wire);
}

struct wire *connection(void) {
    struct wire *wire = wire_connect(colld->socket);
    assert_non_null(wire);
    return defer(release_wire, wire);
}

/* A seat is free by the time its connection is no longer counted. */
void hang_up(struct wire *wire) {
    AUTO_JSON json_t *before = daemon_status(colld);
    int64_t remaining = integer_at(before, "connections") - 1;
    close(wire->fd);
    wire->fd = -1;
    assert_int_equal(daemon_await_number(colld, "connections", remaining, PATIENCE_MS), remaining);
}

struct request post(struct wire *wire, const char *method, const char *format, ...) {
    json_t *params = parse("%s", FORMATTED(format));
    return (struct request){wire, wire_send_json(wire, method, json_incref(params), NULL, 0)};
}

json_t *reply_to(struct request request) {
    return keep(wire_reply(request.wire, request.id));
}

void send_text(struct wire *wire, const char *format, ...) {
    const char *bytes = FORMATTED(format);
    assert_true(wire_send_bytes(wire, bytes, strlen(bytes), NULL, 0));
}

json_t *next_line(struct wire *wire) {
    return keep(wire_next(wire, PATIENCE_MS));
}

static void release_buffer(void *object) {
    struct buffer *buffer = object;
    munmap(buffer->memory, buffer->size);
    free(buffer);
}

struct buffer *buffer_new(struct wire *wire, size_t size) {
    struct buffer *buffer = calloc(1, sizeof *buffer);
    assert(buffer);
    defer(release_buffer, buffer);
    buffer->id = wire_host_buffer(wire, size, &buffer->memory);
    assert_true(buffer->id >= 0);
    buffer->size = size;
    return buffer;
}
