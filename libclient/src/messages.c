#include "libclient/src/messages.h"

#include <string.h>
#include <sys/socket.h>
#include <utlist.h>

#include "libclient/src/gpu/gpu.h"
#include "libclient/src/wait.h"

struct question {
    struct question *prev, *next;
    coll_client *client;
    uint64_t id;
    json_t *reply;
};

void client_flush(coll_client *client) {
    if (channel_flush(&client->channel) && channel_unsent(&client->channel))
        watcher_kick(client);
}

void client_tell(coll_client *client, const char *method, json_t *params) {
    json_t *message = json_pack("{ss ss so}", "jsonrpc", "2.0", "method", method, "params", params);
    if (client->error)
        json_decref(message);
    else if (!channel_queue(&client->channel, message, NULL, 0))
        shutdown(client->channel.fd, SHUT_RDWR);
}

static bool is_answered(void *context) {
    const struct question *question = context;
    return question->reply || question->client->error;
}

json_t *client_ask_with_fds(coll_client *client, const char *method, json_t *params, const int *fds,
                            size_t n_fds, struct error *error) {
    HOLD(&client->lock);
    struct question question = {.client = client, .id = ++client->last_question};
    json_auto_t *message = json_pack("{ss so ss so}", "jsonrpc", "2.0", "id",
                                     json_uint(question.id), "method", method, "params", params);
    if (!check_kept(client->error, error))
        return NULL;
    if (!message) {
        error_set(error, ERROR_INVALID, "a name given for %s is NULL or not UTF-8", method);
        return NULL;
    }
    if (!channel_queue(&client->channel, TAKE(message), fds, n_fds)) {
        error_from_errno(error, "send to colld");
        return NULL;
    }
    client_flush(client);
    DL_APPEND(client->questions, &question);
    client_wait(client, is_answered, &question, NO_DEADLINE);
    DL_DELETE(client->questions, &question);

    json_auto_t *reply = question.reply;
    json_t *result = json_object_get(reply, "result");
    if (!reply)
        *error = *client->error;
    else if (!result)
        error_from_json(error, json_object_get(reply, "error"));
    return json_incref(result);
}

json_t *client_ask(coll_client *client, const char *method, json_t *params, struct error *error) {
    return client_ask_with_fds(client, method, params, NULL, 0, error);
}

bool client_request(coll_client *client, const char *method, json_t *params, struct error *error) {
    json_auto_t *result = client_ask(client, method, params, error);
    return result;
}

static void take_reply(coll_client *client, struct line *line) {
    uint64_t id = json_member_uint(line->json, "id");
    struct question *question;

    DL_SEARCH_SCALAR(client->questions, question, id, id);
    /* colld cannot name a request that it could not read, and refuses it at once. */
    if (!id && client->questions)
        question = client->questions->prev;
    if (question && !question->reply)
        question->reply = TAKE(line->json);
    if (line->fds.n && client->lifeline_fd < 0)
        client->lifeline_fd = line->fds.fds[--line->fds.n];
}

static void take_notice(coll_client *client, const char *method, json_t *params) {
    uint64_t cell = json_member_uint(params, "cell"), replay = json_member_uint(params, "replay");
    struct flight *flight = replay ? gpu_find_replayed(client, replay, cell)
                                   : client->flights.by_cell[cell % RING_CELLS];
    struct error error;

    client->ring.notices++;
    if (flight && strcmp(method, "result") == 0) {
        flight_take_result(flight, json_member_uint(params, "index"),
                           json_object_get(params, "result"));
    } else if (flight) {
        error_from_json(&error, json_object_get(params, "error"));
        flight_fail(flight, &error);
    }
}

bool client_read(coll_client *client) {
    struct line line;

    if (!channel_receive(&client->channel))
        return false;
    while (channel_take(&client->channel, &line)) {
        const char *method = json_member_string(line.json, "method");
        if (method)
            take_notice(client, method, json_object_get(line.json, "params"));
        else if (line.json)
            take_reply(client, &line);
        line_clear(&line);
    }
    pthread_cond_broadcast(&client->input_came);
    return true;
}
