/* The answer that a JSON-RPC request is owed. Sending it frees it; a notification's goes nowhere.
 */
#pragma once

#include "daemon/service/connection.h"

/* The replies to a batch, which go out together. */
struct reply_batch {
    unsigned refs;
    char *text; /* the array so far, without its end */
    size_t size, capacity;
};

struct reply {
    struct connection *connection;
    json_t *id; /* NULL for a notification */
    struct reply_batch *batch;
    int fd; /* to send along, or -1 */
};

/* batch may be NULL. Without memory, closes the socket and returns NULL. */
struct reply *reply_new(struct connection *connection, json_t *id, struct reply_batch *batch);

void reply_result(struct reply *reply, json_t *result); /* takes over the result */
void reply_error(struct reply *reply, const struct error *error);

/* The error, or else {}. Its type suits the callbacks of other modules. */
void reply_outcome(void *reply, const struct error *error);

struct reply_batch *reply_batch_new(void);
void reply_batch_unref(struct reply_batch *batch, struct connection *connection);
