#include "libclient/src/messages.h"

#include <string.h>
#include <sys/socket.h>
#include <utlist.h>

#include "libclient/src/gpu/gpu.h"
#include "libclient/src/wait.h"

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
    return question->reply || question->error || question->client->error;
}

static bool nests_within(json_t *json, unsigned depth) {
    const char *key;
    json_t *child;
    size_t i;

    if (!depth)
        return false;
    json_object_foreach(json, key, child)
        if (!nests_within(child, depth - 1))
            return false;
    json_array_foreach(json, i, child)
        if (!nests_within(child, depth - 1))
            return false;
    return true;
}

/* colld could not say whose request it is refusing, and would break all the client's epochs. */
static bool check_readable(json_t *message, const char *method, struct error *error) {
    if (!message)
        return error_set(error, ERROR_INVALID, "a name given for %s is NULL or not UTF-8", method);
    if (!nests_within(message, JSON_PARSER_MAX_DEPTH))
        return error_set(error, ERROR_INVALID, "the request is nested more than %d deep",
                         JSON_PARSER_MAX_DEPTH);
    return json_dumpb(message, NULL, 0, JSON_COMPACT) <= MAX_LINE_BYTES ||
           error_set(error, ERROR_LIMIT, "the request is longer than %d MiB",
                     (int)(MAX_LINE_BYTES / MiB));
}

void question_post(struct question *question, coll_client *client, const char *method,
                   json_t *params, const int *fds, size_t n_fds) {
    struct error error;

    *question = (struct question){.client = client, .id = ++client->last_question};
    json_auto_t *message = json_pack("{ss so ss so}", "jsonrpc", "2.0", "id",
                                     json_uint(question->id), "method", method, "params", params);
    bool is_queued = check_kept(client->error, &error) && check_readable(message, method, &error) &&
                     (channel_queue(&client->channel, TAKE(message), fds, n_fds) ||
                      error_from_errno(&error, "send to colld"));
    if (!is_queued)
        question->error = error_keep(&error);
    client_flush(client);
    DL_APPEND(client->questions, question);
}

json_t *question_await(struct question *question, struct error *error) {
    coll_client *client = question->client;

    client_wait(client, is_answered, question, NO_DEADLINE);
    DL_DELETE(client->questions, question);
    json_auto_t *reply = question->reply;
    json_t *result = json_object_get(reply, "result");
    if (!reply)
        *error = question->error ? *question->error : *client->error;
    else if (!result)
        error_from_json(error, json_object_get(reply, "error"));
    error_free(question->error);
    return json_incref(result);
}

json_t *client_ask_with_fds(coll_client *client, const char *method, json_t *params, const int *fds,
                            size_t n_fds, struct error *error) {
    struct question question;
    HOLD(&client->lock);
    question_post(&question, client, method, params, fds, n_fds);
    return question_await(&question, error);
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
    if (question && !question->reply)
        question->reply = TAKE(line->json);
    if (!id && !client->refusal) {
        error_from_json(&line->error, json_object_get(line->json, "error"));
        client->refusal = error_keep(&line->error);
    }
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
