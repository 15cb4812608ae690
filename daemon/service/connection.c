#include "daemon/service/connection.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <utlist.h>

#include "daemon/log.h"
#include "daemon/service/cards.h"
#include "daemon/service/commands.h"
#include "daemon/service/dispatch.h"
#include "daemon/service/ring.h"
#include "ipc/peer.h"
#include "ipc/spin.h"

/* A connection gives way after this long. One that could not, since a single line took far longer,
 * then rests for several times that. */
#define TURN_NS (10 * MICROSECOND)
#define LONG_TURN_NS (10 * MILLISECOND)
#define REST_FACTOR 9
#define TURNS_PER_FLUSH 8

/* Of this thread's own time, so that a busy machine loses none of them. */
#define LAST_WORDS_NS (50 * MILLISECOND)

static struct connection *open_connections;
static unsigned n_open;
static uint64_t last_id;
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
    json_decref(connection->holder.identity.gids);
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
    bool queued;
    do
        queued = channel_queue(&connection->channel, json_incref(message), &fd, fd >= 0);
    while (!queued && errno == ENOMEM && reserve_lend());
    json_decref(message);
    /* A client must not wait for ever for a reply that could not be made. */
    if (!queued)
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
    connection->process = sd_event_source_disable_unref(connection->process);
    charge_refund(&connection->charge);
    epoll_ctl(hangups, EPOLL_CTL_DEL, connection->channel.fd, NULL);
    charge_refund(&connection->waiting_fds);
    channel_shut_down(&connection->channel);
    channel_close(&connection->channel);
    DL_DELETE(open_connections, connection);
    n_open--;

    event_wait_end(connection);
    cards_give_up(&connection->cards);
    holder_leave_all(&connection->holder, how);
    dispatch_end_batch(connection);
    ring_close(connection->ring);
    while (connection->registrations)
        buffer_unref(connection_remove_buffer(connection, connection->registrations));
    if (connection->eviction)
        reply_outcome(TAKE(connection->eviction), NULL);
    connection_unref(connection);
}

/* Ring entries and lines take effect in the order in which the client wrote them. */
static bool serve_one(struct connection *connection) {
    struct line line;

    if (dispatch_next_of_batch(connection) || ring_drain(connection->ring))
        return true;
    if (connection_is_full(connection) || !channel_take(&connection->channel, &line))
        return false;
    dispatch_line(connection, &line);
    line_clear(&line);
    return true;
}

static void charge_waiting_fds(struct connection *connection) {
    size_t n = channel_count_fds(&connection->channel);
    struct error error;
    if (n && !charge_take(&connection->waiting_fds, connection->holder.user, RESOURCE_BUFFERS, n,
                          &error))
        channel_drop_fds(&connection->channel);
}

static void serve(struct connection *connection) {
    uint64_t start = now_ns(), spent = 0;
    bool has_more = true;

    charge_refund(&connection->waiting_fds);
    while (start >= connection->rests_until_ns && spent < TURN_NS &&
           (has_more = serve_one(connection)))
        spent = now_ns() - start;
    if (spent > LONG_TURN_NS && n_open > 1)
        connection->rests_until_ns = start + (1 + REST_FACTOR) * spent;
    charge_waiting_fds(connection);
    connection->is_stalled = has_more || connection_is_full(connection);
    connection_touch(connection);
}

static uint64_t thread_time_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

/* What a client sent before it went still counts. */
static void hang_up(struct connection *connection) {
    epoll_ctl(hangups, EPOLL_CTL_DEL, connection->channel.fd, NULL);
    shutdown(connection->channel.fd, SHUT_RD);
    for (uint64_t end = thread_time_ns() + LAST_WORDS_NS;
         thread_time_ns() < end && !connection_is_full(connection);)
        if (!serve_one(connection) && !channel_receive(&connection->channel) &&
            !channel_has_line(&connection->channel))
            break;
    connection_close(connection, "has disconnected");
}

/* A forked child may still hold the socket open. */
static int on_process_exit(sd_event_source *source, int fd, uint32_t events, void *context) {
    struct connection *connection = connection_ref(context);
    hang_up(connection);
    connection_unref(connection);
    return 0;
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
        /* Its next turn comes from connections_attend, after everyone else's. */
        if (connection->is_stalled && connection->source)
            sd_event_source_set_io_events(connection->source, 0);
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

static bool watch_process(sd_event *event, struct connection *connection, bool *has_exited) {
    int pidfd =
        connection->holder.pid ? (int)syscall(SYS_pidfd_open, connection->holder.pid, 0) : -1;
    *has_exited = connection->holder.pid && pidfd < 0 && errno == ESRCH;
    if (pidfd < 0)
        return !connection->holder.pid || (errno != EMFILE && errno != ENFILE);
    if (sd_event_add_io(event, &connection->process, pidfd, EPOLLIN, on_process_exit, connection) <
        0) {
        close(pidfd);
        return false;
    }
    sd_event_source_set_io_fd_own(connection->process, true);
    return true;
}

static bool admit(sd_event *event, struct connection *connection, int fd, bool *has_exited,
                  struct error *error) {
    struct ucred peer;

    if (hangups < 0)
        hangups = epoll_create1(EPOLL_CLOEXEC);
    if (!peer_credentials(fd, &peer))
        return error_from_errno(error, "identify the client");
    connection->holder =
        (struct holder){{peer.uid, peer_groups(fd, peer.gid)}, user_get(peer.uid), peer.pid};
    if (!charge_take(&connection->charge, connection->holder.user, RESOURCE_CONNECTIONS, 1, error))
        return false;
    return (connection->holder.identity.gids && watch_process(event, connection, has_exited) &&
            epoll_ctl(hangups, EPOLL_CTL_ADD, fd, &(struct epoll_event){.data.ptr = connection}) ==
                0 &&
            sd_event_add_io(event, &connection->source, fd, EPOLLIN, on_socket, connection) >= 0) ||
           error_set(error, ERROR_LIMIT,
                     "colld lacks the memory or the descriptors for another client");
}

void connection_turn_away(int fd, const struct error *error) {
    struct channel channel;
    channel_init(&channel, fd);
    channel_queue(&channel,
                  json_pack("{ss sn so}", "jsonrpc", "2.0", "id", "error", error_to_json(error)),
                  NULL, 0);
    channel_flush(&channel);
    channel_shut_down(&channel);
    channel_close(&channel);
}

void connection_open(sd_event *event, int fd) {
    struct connection *connection = calloc(1, sizeof(*connection));
    struct error error;
    bool has_exited = false;

    if (!connection) {
        error_no_memory(&error);
    } else if (admit(event, connection, fd, &has_exited, &error)) {
        connection->refs = 1;
        connection->id = ++last_id;
        connection->opened_ns = now_ns();
        connection->next_origin = FIRST_BUFFER_ORIGIN;
        channel_init(&connection->channel, fd);
        DL_APPEND(open_connections, connection);
        n_open++;
        if (has_exited)
            on_process_exit(NULL, -1, 0, connection);
        return;
    } else {
        sd_event_source_disable_unref(connection->process);
        charge_refund(&connection->charge);
        json_decref(connection->holder.identity.gids);
    }
    free(connection);
    connection_turn_away(fd, &error);
}

/* While it has more requests to serve, several replies can share a system call. */
static bool collects_replies(struct connection *connection) {
    if (connection->is_stalled && !connection_is_full(connection) && !connection->rests_until_ns &&
        ++connection->n_turns_unflushed < TURNS_PER_FLUSH)
        return true;
    connection->n_turns_unflushed = 0;
    return false;
}

static void attend(struct connection *connection) {
    struct channel *channel = &connection->channel;

    ring_pass_on_news(connection->ring);
    if (connection->eviction) {
        connection_close(connection, "has been evicted");
    } else if (collects_replies(connection)) {
        serve(connection);
    } else if (!channel_flush(channel)) {
        hang_up(connection);
    } else if (channel->ended && !connection->is_stalled && !connection->n_unanswered &&
               !connection->n_operations && !channel_unsent(channel)) {
        connection_close(connection, "has disconnected");
    } else {
        if (connection->is_stalled && !connection_is_full(connection))
            serve(connection);
        bool reads = !channel->ended && !connection->is_stalled;
        sd_event_source_set_io_events(
            connection->source, (reads ? EPOLLIN : 0) | (channel_unsent(channel) ? EPOLLOUT : 0));
    }
}

/* Each gets one turn, and one that has more to do is looked at again next time. */
bool connections_attend(void) {
    bool progress = false;

    for (struct connection *next = TAKE(needing_attention), *connection; (connection = next);) {
        next = connection->attention_next;
        connection->needs_attention = false;
        if (connection->rests_until_ns && connection->rests_until_ns <= now_ns())
            connection->rests_until_ns = 0;
        progress |= !connection->rests_until_ns;
        if (connection->source)
            attend(connection);
        connection_unref(connection);
    }
    return progress;
}

bool connections_need_attention(void) {
    return needing_attention;
}

void connections_stop_reading(void) {
    stopping = true;
}

void connections_close_all(void) {
    while (open_connections)
        connection_close(open_connections, "has lost colld");
}

struct connection *connections_first(void) {
    return open_connections;
}

unsigned connections_count(void) {
    return n_open;
}

struct registration *connection_find_buffer(struct connection *connection, uint64_t id,
                                            struct error *error) {
    struct registration **recent = &connection->recent[id % ARRAY_LENGTH(connection->recent)];
    if (*recent && (*recent)->id == id)
        return *recent;
    HASH_FIND(hh, connection->registrations, &id, sizeof(id), *recent);
    if (!*recent)
        error_set(error, ERROR_NOT_FOUND, "this connection has no \"buffer\" %" PRIu64, id);
    return *recent;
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
    connection->recent[registration->id % ARRAY_LENGTH(connection->recent)] = NULL;
    free(registration);
    return buffer;
}
