#include "daemon/service/reply.h"

#include <string.h>
#include <sys/socket.h>

#include "daemon/reserve.h"

#define BATCH_END "]\n"

struct reply_batch *reply_batch_new(void) {
    struct reply_batch *batch = malloc(sizeof(*batch));
    if (batch)
        *batch = (struct reply_batch){.refs = 1};
    return batch;
}

/* Kept as text, which is several times smaller and can be counted. */
static void add_to_batch(struct reply_batch *batch, struct connection *connection,
                         json_t *message) {
    size_t size = 1 + json_dumpb(message, NULL, 0, JSON_COMPACT);
    size_t needed = batch->size + size + strlen(BATCH_END);
    char *text = needed > batch->capacity ? realloc(batch->text, 2 * needed) : batch->text;

    if (text && needed > batch->capacity) {
        batch->text = text;
        batch->capacity = 2 * needed;
    }
    if (text && size > 1 && json_dumpb(message, text + batch->size + 1, size - 1, JSON_COMPACT)) {
        text[batch->size] = batch->size ? ',' : '[';
        batch->size += size;
        connection->n_batched_bytes += size;
    } else {
        shutdown(connection->channel.fd, SHUT_RDWR);
    }
    json_decref(message);
}

void reply_batch_unref(struct reply_batch *batch, struct connection *connection) {
    if (!batch || --batch->refs)
        return;
    if (batch->size && connection->source) {
        memcpy(batch->text + batch->size, BATCH_END, sizeof(BATCH_END) - 1);
        if (!channel_queue_text(&connection->channel, batch->text, batch->size + strlen(BATCH_END)))
            shutdown(connection->channel.fd, SHUT_RDWR);
        connection_touch(connection);
    }
    connection->n_batched_bytes -= batch->size;
    free(batch->text);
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

/* Most replies are this one, and building it as JSON would take longer than a small operation. */
static bool send_empty_result(const struct reply *reply, const json_t *result) {
    char text[80];

    if (!json_is_integer(reply->id) || !json_is_object(result) || json_object_size(result) ||
        reply->batch || reply->fd >= 0 || !reply->connection->source)
        return false;
    int length = snprintf(text, sizeof(text),
                          "{\"jsonrpc\":\"2.0\",\"id\":%" JSON_INTEGER_FORMAT ",\"result\":{}}\n",
                          json_integer_value(reply->id));
    return channel_queue_text(&reply->connection->channel, text, (size_t)length);
}

static void answer(struct reply *reply, const char *key, json_t *value) {
    struct connection *connection = reply->connection;

    if (reply->id) {
        json_t *message = json_pack("{ss so so}", "jsonrpc", "2.0", "id", reply->id, key, value);
        if (reply->batch)
            add_to_batch(reply->batch, connection, message);
        else
            connection_send(connection, message, reply->fd);
    } else {
        json_decref(value);
    }
    reply_batch_unref(reply->batch, connection);
    connection->n_unanswered--;
    connection_touch(connection);
    connection_unref(connection);
    reserve_free(reply);
}

void reply_result(struct reply *reply, json_t *result) {
    if (send_empty_result(reply, result))
        json_decref(TAKE(reply->id));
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
