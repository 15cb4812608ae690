#include "daemon/service/reply.h"

#include <sys/socket.h>

#include "daemon/reserve.h"

struct reply_batch *reply_batch_new(void) {
    struct reply_batch *batch = malloc(sizeof(*batch));
    if (batch)
        *batch = (struct reply_batch){1, json_array()};
    return batch;
}

void reply_batch_unref(struct reply_batch *batch, struct connection *connection) {
    if (!batch || --batch->refs)
        return;
    if (json_array_size(batch->replies))
        connection_send(connection, TAKE(batch->replies), -1);
    json_decref(batch->replies);
    free(batch);
}

struct reply *reply_new(struct connection *connection, json_t *id, struct reply_batch *batch) {
    struct reply *reply = reserve_try_malloc(sizeof(*reply));
    if (!reply) {
        shutdown(connection->channel.fd, SHUT_RDWR);
        return NULL;
    }
    *reply = (struct reply){connection_ref(connection), json_incref(id), batch, -1};
    connection->n_unanswered++;
    if (batch)
        batch->refs++;
    return reply;
}

static void answer(struct reply *reply, const char *key, json_t *value) {
    struct connection *connection = reply->connection;

    if (reply->id) {
        json_t *message = json_pack("{ss so so}", "jsonrpc", "2.0", "id", reply->id, key, value);
        if (reply->batch)
            json_array_append_new(reply->batch->replies, message);
        else
            connection_send(connection, message, reply->fd);
    } else {
        json_decref(value);
    }
    reply_batch_unref(reply->batch, connection);
    connection->n_unanswered--;
    connection_touch(connection);
    connection_unref(connection);
    free(reply);
}

void reply_result(struct reply *reply, json_t *result) {
    answer(reply, "result", result);
}

void reply_error(struct reply *reply, const struct error *error) {
    answer(reply, "error", error_to_json(error));
}

void reply_outcome(void *reply, const struct error *error) {
    if (error)
        reply_error(reply, error);
    else
        reply_result(reply, json_object());
}
