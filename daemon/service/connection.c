#include "daemon/service/connection.h"

#include <inttypes.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

#include "daemon/log.h"
#include "daemon/service/dispatch.h"
#include "daemon/service/ring.h"

#define MOST_UNREAD_REPLY_BYTES (8 * MiB)

static struct connection *open_connections;
static unsigned n_open;
static struct connection *needing_attention; /* each with a reference */
static bool stopping;

/* Watches every connection for nothing but a hangup. */
static int hangups = -1;

struct connection *connection_ref(struct connection *connection) {
    connection->refs++;
    return connection;
}

void connection_unref(struct connection *connection) {
    if (--connection->refs)
        return;
    ring_free(connection->ring);
    free(connection);
}

void connection_touch(struct connection *connection) {
    if (!connection->source || connection->needs_attention)
        return;
    connection->needs_attention = true;
    connection->attention_next = needing_attention;
    needing_attention = connection_ref(connection);
}

void connection_send(struct connection *connection, json_t *message, int fd) {
    if (!connection->source) {
        json_decref(message);
        return;
    }
    /* A client must not wait for ever for a reply that could not be made. */
    if (!channel_queue(&connection->channel, message, &fd, fd >= 0))
        shutdown(connection->channel.fd, SHUT_RDWR);
    connection_touch(connection);
}

void connection_pause(struct connection *connection) {
    connection_ref(connection)->n_pauses++;
}

void connection_resume(struct connection *connection) {
    connection->n_pauses--;
    connection_touch(connection);
    connection_unref(connection);
}

bool connection_is_full(const struct connection *connection) {
    return stopping || connection->n_pauses || connection->n_operations >= MAX_UNFINISHED_OPS ||
           channel_unsent(&connection->channel) > MOST_UNREAD_REPLY_BYTES;
}

void connection_close(struct connection *connection, const char *how) {
    if (!connection->source)
        return;
    connection->source = sd_event_source_disable_unref(connection->source);
    epoll_ctl(hangups, EPOLL_CTL_DEL, connection->channel.fd, NULL);
    channel_close(&connection->channel);
    DL_DELETE(open_connections, connection);
    n_open--;

    holder_leave_all(&connection->holder, how);
    dispatch_end_batch(connection);
    ring_close(connection->ring);
    while (connection->registrations)
        buffer_unref(connection_remove_buffer(connection, connection->registrations));
    connection_unref(connection);
}

/* Ring entries and lines take effect in the order in which the client wrote them. */
static void serve(struct connection *connection) {
    struct line line;
    for (;;) {
        dispatch_rest_of_batch(connection);
        ring_drain(connection->ring);
        connection->is_stalled = connection_is_full(connection);
        if (connection->is_stalled || !channel_take(&connection->channel, &line))
            break;
        dispatch_line(connection, &line);
        line_clear(&line);
    }
    connection_touch(connection);
}

/* What a client sent before it went still counts. */
static void hang_up(struct connection *connection) {
    epoll_ctl(hangups, EPOLL_CTL_DEL, connection->channel.fd, NULL);
    do
        serve(connection);
    while (!connection->is_stalled && channel_receive(&connection->channel));
    serve(connection);
    connection_close(connection, "has disconnected");
}

static int on_socket(sd_event_source *source, int fd, uint32_t events, void *context) {
    struct connection *connection = connection_ref(context);
    if (events & (EPOLLHUP | EPOLLERR)) {
        hang_up(connection);
    } else {
        if (events & EPOLLIN && !connection->is_stalled)
            channel_receive(&connection->channel);
        ring_wake(connection->ring);
        serve(connection);
    }
    connection_unref(connection);
    return 0;
}

void connections_close_dead(const struct connection *except) {
    static bool running;
    struct epoll_event events[64];
    int n = ARRAY_LENGTH(events);

    if (running)
        return;
    running = true;
    while (n == ARRAY_LENGTH(events)) {
        n = epoll_wait(hangups, events, n, 0);
        for (int i = 0; i < n; i++) {
            struct connection *connection = connection_ref(events[i].data.ptr);
            if (connection != except)
                hang_up(connection);
            connection_unref(connection);
        }
    }
    running = false;
}

void connection_open(sd_event *event, int fd) {
    struct connection *connection = calloc(1, sizeof(*connection));
    struct ucred peer;
    socklen_t size = sizeof(peer);

    if (hangups < 0)
        hangups = epoll_create1(EPOLL_CLOEXEC);
    if (!connection || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 ||
        epoll_ctl(hangups, EPOLL_CTL_ADD, fd, &(struct epoll_event){.data.ptr = connection}) < 0 ||
        sd_event_add_io(event, &connection->source, fd, EPOLLIN, on_socket, connection) < 0) {
        log_line(LOG_WARNING, "turning a client away for lack of resources");
        free(connection);
        close(fd);
        return;
    }
    connection->refs = 1;
    connection->holder = (struct holder){.uid = peer.uid, .pid = peer.pid};
    connection->next_origin = FIRST_BUFFER_ORIGIN;
    channel_init(&connection->channel, fd);
    DL_APPEND(open_connections, connection);
    n_open++;
}

static void attend(struct connection *connection) {
    struct channel *channel = &connection->channel;

    if (!channel_flush(channel)) {
        hang_up(connection);
    } else if (connection->is_stalled && !connection_is_full(connection)) {
        serve(connection);
    } else if (channel->ended && !connection->is_stalled && !connection->n_unanswered &&
               !connection->n_operations && !channel_unsent(channel)) {
        connection_close(connection, "has disconnected");
    } else {
        bool reads = !channel->ended && !connection->is_stalled;
        sd_event_source_set_io_events(
            connection->source, (reads ? EPOLLIN : 0) | (channel_unsent(channel) ? EPOLLOUT : 0));
    }
}

bool connections_attend(void) {
    bool progress = needing_attention;
    while (needing_attention) {
        struct connection *connection = needing_attention;
        needing_attention = connection->attention_next;
        connection->needs_attention = false;
        if (connection->source)
            attend(connection);
        connection_unref(connection);
    }
    return progress;
}

void connections_stop_reading(void) {
    stopping = true;
}

void connections_close_all(void) {
    while (open_connections)
        connection_close(open_connections, "has lost colld");
}

unsigned connections_count(void) {
    return n_open;
}

struct registration *connection_find_buffer(const struct connection *connection, uint64_t id,
                                            struct error *error) {
    struct registration *registration;
    HASH_FIND(hh, connection->registrations, &id, sizeof(id), registration);
    if (!registration)
        error_set(error, ERROR_NOT_FOUND, "this connection has no \"buffer\" %" PRIu64, id);
    return registration;
}

uint64_t connection_add_buffer(struct connection *connection, struct buffer *buffer,
                               struct error *error) {
    struct registration *registration = malloc(sizeof(*registration));
    if (!registration) {
        buffer_unref(buffer);
        return error_no_memory(error);
    }
    *registration =
        (struct registration){++connection->last_buffer_id, buffer, connection->next_origin};
    connection->next_origin += buffer->size;
    HASH_ADD(hh, connection->registrations, id, sizeof(registration->id), registration);
    return registration->id;
}

struct buffer *connection_remove_buffer(struct connection *connection,
                                        struct registration *registration) {
    struct buffer *buffer = registration->buffer;
    HASH_DEL(connection->registrations, registration);
    free(registration);
    return buffer;
}
