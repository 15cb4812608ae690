#include "libclient/src/client.h"

#include <string.h>
#include <unistd.h>
#include <utlist.h>

#include "ipc/address.h"
#include "libclient/src/gpu/gpu.h"
#include "libclient/src/group.h"
#include "libclient/src/household.h"
#include "libclient/src/messages.h"
#include "libclient/src/scale.h"
#include "libclient/src/wait.h"

/* How long a disconnect waits for streams to pass their last operations. */
#define RETIREMENT_NS SECOND

static pthread_mutex_t clients_lock = PTHREAD_MUTEX_INITIALIZER;
static coll_client *clients;

static void before_fork(void) {
    pthread_mutex_lock(&clients_lock);
    households_before_fork();
}

static void after_fork_in_parent(void) {
    households_after_fork(false);
    pthread_mutex_unlock(&clients_lock);
}

/* A child that kept the socket open would hide its parent's death from colld. */
static void after_fork_in_child(void) {
    for (coll_client *client = TAKE(clients); client; client = client->next) {
        client->is_inherited = true;
        close(client->channel.fd);
        bundle_discard(client);
    }
    households_after_fork(true);
    pthread_mutex_unlock(&clients_lock);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

bool client_check(const coll_client *client, struct error *error) {
    return check_given(client, "client", error) &&
           (!client->is_inherited ||
            error_set(error, ERROR_INVALID,
                      "this handle was inherited through fork(); the child must connect itself"));
}

void *client_allocate(coll_client *client, size_t size) {
    HOLD(&client->lock);
    return spares_take(&client->spares, size);
}

static void client_free(coll_client *client) {
    channel_close(&client->channel);
    if (client->lifeline_fd >= 0)
        close(client->lifeline_fd);
    ring_clear(&client->ring);
    staging_clear(&client->staging);
    allocations_free(client);
    spares_clear(&client->spares);
    free(client->scales);
    error_free(client->error);
    error_free(client->refusal);
    pthread_cond_destroy(&client->input_came);
    free(client);
}

coll_status coll_connect(const char *path, coll_client **client) {
    struct error error;
    if (!check_given(client, "client", &error))
        return failure_report(&error);
    coll_client *fresh = calloc(1, sizeof(*fresh));
    if (!fresh)
        return status_of(error_no_memory(&error), &error);

    pthread_mutex_init(&fresh->lock, NULL);
    pthread_mutex_init(&fresh->setup, NULL);
    pthread_cond_init(&fresh->input_came, NULL);
    fresh->lifeline_fd = -1;
    channel_init(&fresh->channel, address_connect(path, &error));
    fresh->channel.is_trusted = true;
    if (fresh->channel.fd < 0 || !ring_init(&fresh->ring, &error) ||
        !watcher_start(fresh, &error)) {
        client_free(fresh);
        return failure_report(&error);
    }
    HOLD(&clients_lock);
    DL_APPEND(clients, fresh);
    *client = fresh;
    return COLL_OK;
}

static bool has_no_flights(void *context) {
    coll_client *client = context;
    flights_poll_all(client);
    return !client->flights.all;
}

void coll_disconnect(coll_client *client) {
    if (!client || client->is_inherited)
        return;
    pthread_mutex_lock(&client->lock);
    bundle_discard(client);
    pthread_mutex_unlock(&client->lock);
    /* One group's stream may be behind an operation that ends only when another is left. */
    for (coll_group *group = client->groups; group; group = group->next)
        group_begin_leaving(group);
    while (client->groups)
        coll_group_leave(client->groups);
    while (client->requests)
        coll_request_free(client->requests);

    pthread_mutex_lock(&client->lock);
    bool streams_are_done = client_wait(client, has_no_flights, client, now_ns() + RETIREMENT_NS);
    while (client->flights.all)
        flight_free(client->flights.all);
    pthread_mutex_unlock(&client->lock);

    pthread_mutex_lock(&clients_lock);
    client->is_disconnecting = true;
    pthread_mutex_unlock(&clients_lock);
    gpu_close(client, streams_are_done);
    watcher_stop(client);
    pthread_mutex_lock(&clients_lock);
    DL_DELETE(clients, client);
    pthread_mutex_unlock(&clients_lock);
    client_free(client);
}

bool coll_unregister(const void *memory, size_t size) {
    bool is_unmapped = true;
    HOLD(&clients_lock);
    for (coll_client *client = clients; client; client = client->next)
        is_unmapped &= client->is_disconnecting || gpu_unregister(client, memory, size);
    return is_unmapped;
}

static json_t *parse_params(const char *text, struct error *error) {
    json_error_t problem;
    json_t *params = json_loads(text ? text : "{}", JSON_REJECT_DUPLICATES, &problem);
    if (!params)
        error_set(error, ERROR_INVALID, "\"params\" is not a JSON object: %s at byte %d",
                  problem.text, problem.position);
    return params;
}

coll_status coll_call(coll_client *client, const char *method, const char *params, char **result) {
    struct error error;
    json_t *parsed;

    if (!client_check(client, &error) || !check_given(method, "method", &error) ||
        !(parsed = parse_params(params, &error)))
        return failure_report(&error);
    json_auto_t *answer = client_ask(client, method, parsed, &error);
    if (!answer)
        return failure_report(&error);
    if (!result)
        return COLL_OK;
    /* Not json_dumps(): the application may have given jansson another allocator. */
    size_t size = json_dumpb(answer, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY);
    char *copy = calloc(1, size + 1);
    if (!copy)
        return status_of(error_no_memory(&error), &error);
    json_dumpb(answer, copy, size, JSON_COMPACT | JSON_ENCODE_ANY);
    *result = copy;
    return COLL_OK;
}
