#include "libclient/src/request.h"

#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

#include "libclient/src/messages.h"
#include "libclient/src/wait.h"

coll_request *request_new(coll_client *client) {
    coll_request *request = spares_take(&client->spares, sizeof(*request));
    if (request) {
        *request = (coll_request){.client = client, .fd = -1};
        DL_APPEND(client->requests, request);
    }
    return request;
}

void request_add_flight(coll_request *request, struct flight *flight) {
    flight->request = request;
    DL_APPEND2(request->flights, flight, request_prev, request_next);
}

static void stop_watching(coll_request *request) {
    if (request->is_watched)
        DL_DELETE2(request->client->watched_requests, request, watched_prev, watched_next);
    request->is_watched = false;
}

void request_settle_flight(struct flight *flight, const struct error *error) {
    coll_request *request = TAKE(flight->request);

    DL_DELETE2(request->flights, flight, request_prev, request_next);
    if (error && !request->error)
        request->error = error_keep(error);
    if (!request->flights && request->is_watched) {
        stop_watching(request);
        eventfd_write(request->fd, 1);
    }
}

static bool is_finished(void *context) {
    coll_request *request = context;
    while (request->flights)
        if (!flight_poll(request->flights))
            return false;
    return true;
}

void requests_poll_watched(coll_client *client) {
    coll_request *request, *next;
    DL_FOREACH_SAFE2(client->watched_requests, request, next, watched_next)
        is_finished(request);
}

static bool request_check(const coll_request *request, struct error *error) {
    return check_given(request, "request", error) && client_check(request->client, error);
}

coll_status coll_request_wait(coll_request *request, int64_t timeout_ms) {
    struct error error;
    if (!request_check(request, &error))
        return failure_report(&error);
    bool is_timed = timeout_ms >= 0 && (uint64_t)timeout_ms <= MAX_TIMEOUT_MS;
    uint64_t deadline_ns = is_timed ? now_ns() + (uint64_t)timeout_ms * MILLISECOND : NO_DEADLINE;

    HOLD(&request->client->lock);
    if (!client_wait(request->client, is_finished, request, deadline_ns))
        return COLL_PENDING;
    return status_of(!request->error, request->error);
}

coll_status coll_request_test(coll_request *request) {
    return coll_request_wait(request, 0);
}

/* The lowest cell from `first` on that the request is waiting on, or RING_CELLS. */
static uint32_t next_cell(coll_request *request, uint32_t first) {
    uint32_t lowest = RING_CELLS;
    struct flight *flight;

    HOLD(&request->client->lock);
    DL_FOREACH2(request->flights, flight, request_next)
        if (flight->cell_index >= first)
            lowest = MIN(lowest, flight->cell_index);
    return lowest;
}

coll_status coll_request_arrived(coll_request *request, bool *arrived) {
    struct error error;
    if (!request_check(request, &error) || !check_given(arrived, "arrived", &error))
        return failure_report(&error);

    *arrived = true;
    for (uint32_t cell = 0; *arrived && (cell = next_cell(request, cell)) < RING_CELLS; cell++) {
        json_auto_t *status = client_ask(request->client, "operation.status",
                                         json_pack("{si}", "cell", cell), &error);
        if (!status && error.kind != ERROR_NOT_FOUND)
            return failure_report(&error);
        /* Meanwhile the cell may have gone to another thread's operation. */
        *arrived =
            !json_is_false(json_object_get(status, "arrived")) || next_cell(request, cell) != cell;
    }
    return COLL_OK;
}

coll_status coll_request_fd(coll_request *request, int *fd) {
    struct error error;
    if (!request_check(request, &error) || !check_given(fd, "fd", &error))
        return failure_report(&error);

    HOLD(&request->client->lock);
    if (request->fd < 0) {
        request->fd = eventfd(is_finished(request), EFD_CLOEXEC | EFD_NONBLOCK);
        if (request->fd < 0)
            return status_of(error_from_errno(&error, "create an eventfd"), &error);
        request->is_watched = request->flights;
        if (request->is_watched) {
            DL_APPEND2(request->client->watched_requests, request, watched_prev, watched_next);
            watcher_kick(request->client);
        }
    }
    *fd = request->fd;
    return COLL_OK;
}

void coll_request_free(coll_request *request) {
    struct flight *flight;
    if (!request || request->client->is_inherited)
        return;

    HOLD(&request->client->lock);
    DL_FOREACH2(request->flights, flight, request_next)
        flight->request = NULL;
    stop_watching(request);
    DL_DELETE(request->client->requests, request);
    if (request->fd >= 0)
        close(request->fd);
    error_free(request->error);
    spares_give(&request->client->spares, request);
}
