/* A handle on the flights of one submission. Everything here is locked. */
#pragma once

#include "libclient/src/client.h"

struct coll_request {
    coll_client *client;
    struct flight *flights; /* that are not settled */
    const struct error *error;
    int fd;
    bool is_watched;
    coll_request *prev, *next;
    coll_request *watched_prev, *watched_next;
};

coll_request *request_new(coll_client *client);
void request_add_flight(coll_request *request, struct flight *flight);

/* error is NULL if the flight has succeeded. */
void request_settle_flight(struct flight *flight, const struct error *error);

void requests_poll_watched(coll_client *client);
