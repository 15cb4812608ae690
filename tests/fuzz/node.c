#include "tests/fuzz/node.h"

#include <assert.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/groups/epoch.h"
#include "daemon/groups/world.h"
#include "daemon/run/chore.h"
#include "daemon/run/scheduler.h"
#include "daemon/service/commands.h"
#include "daemon/service/config.h"
#include "daemon/service/ring.h"

static sd_event *event;

static void node_start(void) {
    json_auto_t *no_workers = json_array();
    struct error error;

    signal(SIGPIPE, SIG_IGN);
    if (sd_event_new(&event) < 0 || !config_load(NULL, &error) || !(host_pool = pool_new(1)) ||
        !workers_start(event, no_workers, NULL, &error))
        abort();
    config.node = "fuzz";
    /* Low enough for a short input to reach. */
    buffers_limit_storage(MiB);
    user_limits[RESOURCE_GROUPS] = 8;
    user_limits[RESOURCE_BUFFERS] = 12;
    user_limits[RESOURCE_OPERATIONS] = 64;
    epochs_use_event_loop(event);
    cluster_start(event, config.node);
    world_renew();
}

void node_settle(void) {
    for (bool progress = true; progress;) {
        progress = sd_event_run(event, 0) > 0;
        progress |= rings_poll();
        progress |= members_poll();
        progress |= scheduler_poll();
        progress |= connections_attend();
        progress |= cluster_poll();
        progress |= connections_need_attention();
    }
}

void client_await(struct client *client, int64_t id) {
    for (;;) {
        node_settle();
        json_auto_t *reply = wire_next(client->wire, 0);
        assert(!client->wire->closed);
        if (integer_at(reply, "id") == id) {
            assert(json_at(reply, "result"));
            return;
        }
    }
}

static void check_message(const json_t *message) {
    assert(strcmp(string_at(message, "jsonrpc"), "2.0") == 0);
    assert(json_at(message, "method") || json_at(message, "result") ||
           (*reply_kind(message) && *reply_message(message)));
}

void client_drain(struct client *client) {
    for (json_t *line; (line = wire_next(client->wire, 0)); json_decref(line)) {
        if (!json_is_array(line))
            check_message(line);
        for (size_t i = 0; i < json_array_size(line); i++)
            check_message(json_array_get(line, i));
    }
}

static void *register_memory(struct client *client, size_t size) {
    void *memory = NULL;
    int fd = sealed_memfd(size, &memory);
    json_t *params = json_pack("{ss sI}", "memory", "host", "size", (json_int_t)size);
    client_await(client, wire_send_json(client->wire, "buffer.register", params, &fd, 1));
    close(fd);
    return memory;
}

void pair_open(struct client pair[2], const char *group) {
    if (!event)
        node_start();
    for (int rank = 0; rank < 2; rank++) {
        struct client *client = &pair[rank];
        int ends[2];
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0)
            abort();
        connection_open(event, ends[0]);
        *client = (struct client){wire_new(ends[1])};
        client->data = register_memory(client, DATA_BYTES);
        client->ring = register_memory(client, sizeof(*client->ring));
        wire_send(client->wire, "ring.open", "{si}", "buffer", 2);
        client_await(client, wire_send(client->wire, "group.join", "{ss si si}", "group", group,
                                       "size", 2, "rank", rank));
    }
}

void pair_close(struct client pair[2]) {
    for (int rank = 0; rank < 2; rank++) {
        client_drain(&pair[rank]);
        wire_close(pair[rank].wire);
        munmap(pair[rank].data, DATA_BYTES);
        munmap(pair[rank].ring, sizeof(*pair[rank].ring));
        node_settle();
    }
}

void node_reset(void) {
    struct error cause;

    assert(connections_count() == 0);
    error_set(&cause, ERROR_ABORTED, "the input has ended");
    while (groups)
        group_destroy(groups, &cause);
    do
        node_settle();
    while (scheduler_is_busy());
    for (enum resource resource = 0; resource < N_RESOURCES; resource++)
        assert(user_get(geteuid())->held[resource] == 0);
}
