#include "libclient/src/wait.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "libclient/src/messages.h"
#include "libclient/src/request.h"

/* Longer than colld-gpu takes to end once colld has. */
#define LIFELINE_MS 3000

static bool advance(coll_client *client) {
    bool progress = (client->questions || !ring_is_current(&client->ring)) && client_read(client);
    progress |= flights_pump(client);
    requests_poll_watched(client);
    return progress;
}

void client_hand_over(coll_client *client) {
    if (!client->flights.pumped && !client->watched_requests)
        return;
    atomic_store(&client->ring.memory->client_asleep, 1);
    advance(client);
    /* colld has sent its one wakeup already, and this thread may have read it. */
    if (!atomic_load(&client->ring.memory->client_asleep))
        watcher_kick(client);
}

/* True if there was input. It is timed, since nothing announces what a GPU has written. */
static bool sleep_until(coll_client *client, uint64_t time_ns) {
    struct timespec time = timespec_from_ns(time_ns);
    client->n_sleepers++;
    int status = pthread_cond_clockwait(&client->input_came, &client->lock, CLOCK_MONOTONIC, &time);
    client->n_sleepers--;
    return status == 0;
}

bool client_wait(coll_client *client, bool (*condition)(void *context), void *context,
                 uint64_t deadline_ns) {
    _Atomic uint32_t *asleep = &client->ring.memory->client_asleep;
    if (condition(context))
        return true;
    if (!client->n_sleepers && !client->watched_requests && atomic_load(asleep))
        atomic_store(asleep, 0);

    for (uint64_t active_ns = now_ns();;) {
        bool will_be_woken = atomic_load(asleep), progress = advance(client);
        bool holds = condition(context);
        uint64_t now = holds ? 0 : now_ns();
        if (holds || now >= deadline_ns) {
            client_hand_over(client);
            return holds;
        }
        if (progress)
            active_ns = now;
        if (now - active_ns < SPIN_NS) {
            pthread_mutex_unlock(&client->lock);
            spin_relax(now - active_ns);
            pthread_mutex_lock(&client->lock);
        } else if (!will_be_woken) {
            atomic_store(asleep, 1);
        } else if (sleep_until(client, MIN(deadline_ns, now + poll_interval_ns(now - active_ns)))) {
            active_ns = now_ns();
        }
    }
}

/* Until the lifeline hangs up, a worker may still be writing to the application's memory. */
static void lose_daemon(coll_client *client) {
    struct pollfd lifeline = {client->lifeline_fd, POLLIN};
    struct error error;

    pthread_mutex_unlock(&client->lock);
    if (lifeline.fd >= 0)
        poll(&lifeline, 1, LIFELINE_MS);
    pthread_mutex_lock(&client->lock);

    error_set(&error, ERROR_UNAVAILABLE, "colld has gone away");
    client->error = error_keep(client->refusal && !client->ring.is_open ? client->refusal : &error);
    error.written = true; /* nobody is left to say otherwise */
    holds_abandon_others(client);
    flights_fail_unfinished(client, &error);
    requests_poll_watched(client);
    pthread_cond_broadcast(&client->input_came);
}

/* It never calls CUDA, where it could be stuck behind a stream that only it can release. */
static void *watch(void *context) {
    coll_client *client = context;
    uint64_t active_ns = 0;

    HOLD(&client->lock);
    while (!client->is_closing) {
        client_read(client);
        if (client->channel.ended) {
            lose_daemon(client);
            break;
        }
        channel_flush(&client->channel);
        client_hand_over(client);

        struct timespec timeout = timespec_from_ns(poll_interval_ns(now_ns() - active_ns));
        bool is_timed = client->watched_requests && client->gpu;
        struct pollfd fds[] = {
            {client->channel.fd, POLLIN | (channel_unsent(&client->channel) ? POLLOUT : 0)},
            {client->kick_fd, POLLIN}};

        pthread_mutex_unlock(&client->lock);
        if (ppoll(fds, ARRAY_LENGTH(fds), is_timed ? &timeout : NULL, NULL) > 0)
            active_ns = now_ns();
        if (fds[1].revents)
            eventfd_read(client->kick_fd, &(eventfd_t){0});
        pthread_mutex_lock(&client->lock);
    }
    return NULL;
}

bool thread_start(pthread_t *thread, void *(*run)(void *), void *context, struct error *error) {
    pthread_attr_t attributes;
    sigset_t all;

    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setsigmask_np(&attributes, &all);
    int failure = pthread_create(thread, &attributes, run, context);
    pthread_attr_destroy(&attributes);
    errno = failure;
    return !failure || error_from_errno(error, "start a thread");
}

bool watcher_start(coll_client *client, struct error *error) {
    client->kick_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (client->kick_fd < 0)
        return error_from_errno(error, "create an eventfd");
    if (thread_start(&client->watcher, watch, client, error))
        return true;
    close(client->kick_fd);
    return false;
}

void watcher_kick(coll_client *client) {
    eventfd_write(client->kick_fd, 1);
}

void watcher_stop(coll_client *client) {
    pthread_mutex_lock(&client->lock);
    client->is_closing = true;
    pthread_mutex_unlock(&client->lock);
    watcher_kick(client);
    pthread_join(client->watcher, NULL);
    close(client->kick_fd);
}
