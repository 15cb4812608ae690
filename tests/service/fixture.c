#include "tests/service/fixture.h"

#include <assert.h>
#include <grp.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utlist.h>

struct deferred {
    void (*release)(void *);
    void *object;
    struct deferred *next;
};

struct cluster cluster;
struct daemon *colld;
static struct deferred *deferred;
static int n_connections;
static bool acts_as_one_node;

long number_from_environment(const char *name, long otherwise) {
    const char *value = getenv(name);
    return value ? strtol(value, NULL, 10) : otherwise;
}

static bool start_nodes(int n_nodes, const char *config) {
    bool started = true;
    while (started && cluster.n_nodes < n_nodes)
        started = cluster_add(&cluster, config);
    if (!started || (n_nodes > 0 && !cluster_form(&cluster))) {
        cluster_kill(&cluster);
        return false;
    }
    colld = cluster.nodes[0];
    n_connections = 0;
    return true;
}

int fixture_setup_nodes(int n_nodes) {
    return start_nodes(n_nodes, HOST_ONLY_CONFIG) ? 0 : -1;
}

int fixture_setup(void **state) {
    int n_nodes = (int)number_from_environment("COLLD_TEST_NODES", 1);
    if (n_nodes > 1 && !cluster_is_possible())
        exit(EXIT_SKIPPED);
    acts_as_one_node = n_nodes > 1;
    return fixture_setup_nodes(n_nodes);
}

/* The daemons go first, so that they must also exit cleanly with clients and unfinished work. */
int fixture_teardown(void **state) {
    bool clean = cluster_stop(&cluster);
    struct deferred *entry, *next;
    LL_FOREACH_SAFE(deferred, entry, next) {
        entry->release(entry->object);
        free(entry);
    }
    deferred = NULL;
    return clean ? 0 : -1;
}

bool try_restart_with(const char *config) {
    int n_nodes = cluster.n_nodes;
    return cluster_stop(&cluster) && start_nodes(n_nodes, config);
}

void restart_with(const char *config) {
    assert_true(try_restart_with(config));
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

struct wire *connection_to(int node) {
    struct wire *wire = wire_connect(cluster.nodes[node]->socket);
    assert_non_null(wire);
    return defer(release_wire, wire);
}

struct wire *connection(void) {
    return connection_to(n_connections++ % cluster.n_nodes);
}

void require_root(void) {
    if (geteuid() != 0)
        skip();
}

/* The kernel notes a socket's credentials when it connects, so the test can be root again after. */
struct wire *try_connection_as(const struct account *account, const struct daemon *node) {
    static gid_t own_groups[NGROUPS_MAX];
    gid_t own_gid = getegid();
    int n_own = getgroups(NGROUPS_MAX, own_groups);

    require_root();
    assert_int_equal(chmod(node->directory, 0711), 0);
    bool became = setgroups(1, &account->also_in) == 0 && setegid(account->gid) == 0 &&
                  seteuid(account->uid) == 0;
    struct wire *wire = became ? wire_connect(node->socket) : NULL;
    bool returned = seteuid(0) == 0 && setegid(own_gid) == 0 && setgroups(n_own, own_groups) == 0;
    if (!became) /* as root of a user namespace */
        skip();
    assert_true(returned);
    return defer(release_wire, wire);
}

static struct wire *connection_as_to(const struct account *account, int node) {
    assert_int_equal(chmod(cluster.nodes[node]->socket, 0666), 0);
    struct wire *wire = try_connection_as(account, cluster.nodes[node]);
    assert_non_null(wire);
    return wire;
}

struct wire *connection_as(const struct account *account) {
    return connection_as_to(account, n_connections++ % cluster.n_nodes);
}

struct wire *stranger_to(int node) {
    static const struct account nobody = {65534, 65534, 65534};
    return connection_as_to(&nobody, node);
}

int node_of(const struct wire *wire) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    assert_int_equal(getsockopt(wire->fd, SOL_SOCKET, SO_PEERCRED, &peer, &size), 0);
    int node = cluster.n_nodes - 1;
    while (node > 0 && cluster.nodes[node]->pid != peer.pid)
        node--;
    return node;
}

/* A read sees what has been answered anywhere, and the first is that answer. */
static void settle_from(int node) {
    for (int i = 0; cluster.mpirun && i < cluster.n_nodes; i++)
        json_decref(daemon_ask(cluster.nodes[(node + i) % cluster.n_nodes], "group.list"));
}

void settle(const struct wire *wire) {
    settle_from(node_of(wire));
}

/* A seat is free by the time its connection is no longer counted. */
void hang_up(struct wire *wire) {
    int node = node_of(wire);
    int64_t remaining = daemon_number(cluster.nodes[node], "connections") - 1;
    close(wire->fd);
    wire->fd = -1;
    assert_int_equal(
        daemon_await_number(cluster.nodes[node], "connections", remaining, PATIENCE_MS), remaining);
    settle_from(node);
}

struct request post(struct wire *wire, const char *method, const char *format, ...) {
    json_t *params = parse("%s", FORMATTED(format));
    return (struct request){wire, wire_send_json(wire, method, json_incref(params), NULL, 0),
                            .changes_groups =
                                strstr(method, "group.") && strcmp(method, "group.info") != 0};
}

json_t *reply_to(struct request request) {
    json_t *reply = keep(wire_reply(request.wire, request.id));
    if (acts_as_one_node && (request.changes_groups || json_at(reply, "error")))
        settle(request.wire);
    return reply;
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
