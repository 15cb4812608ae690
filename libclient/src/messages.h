/* Requests, replies and notifications on the socket. Whichever thread waits reads it. Functions
 * take over their params, where NULL stands for a string that could not be put into JSON. */
#pragma once

#include "libclient/src/client.h"

struct question {
    struct question *prev, *next;
    coll_client *client;
    uint64_t id;
    json_t *reply;
    const struct error *error; /* why it was not sent */
};

/* Locked. The two halves of client_ask, for requests that must all be sent before any wait. */
void question_post(struct question *question, coll_client *client, const char *method,
                   json_t *params, const int *fds, size_t n_fds);
json_t *question_await(struct question *question, struct error *error);

/* Returns the result, or NULL with an error. */
json_t *client_ask(coll_client *client, const char *method, json_t *params, struct error *error);
json_t *client_ask_with_fds(coll_client *client, const char *method, json_t *params, const int *fds,
                            size_t n_fds, struct error *error);

/* The same where only success matters. */
bool client_request(coll_client *client, const char *method, json_t *params, struct error *error);

/* Locked. Queues a request that gets no reply; if that fails, the connection ends. */
void client_tell(coll_client *client, const char *method, json_t *params);

/* Locked. Sends what the socket takes now, and leaves the rest to the watcher. */
void client_flush(coll_client *client);

/* Locked. True if anything came. */
bool client_read(coll_client *client);
