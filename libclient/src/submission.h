/* Operations that are submitted together: a bundle, or a single call. */
#pragma once

#include "libclient/src/client.h"

struct submission {
    coll_client *client;
    struct task *tasks;
    uint32_t n_ops; /* with their riders */
    bool wants_request;
    coll_request *request;

    bool orders_by_hand; /* its operations touch each other's memory where colld cannot see it */
    bool is_driven;      /* the caller pumps the flights that have streams */
    struct flight *flights;
    uint32_t n_flights;
    bool is_launched;
};

/* Sorts the operations into flights, which own them from then on. */
bool submission_form_flights(struct submission *submission, struct error *error);

/* Waits until there is room, and starts them. */
bool submission_launch(struct submission *submission, struct error *error);

/* Locked. Drops the bundle that the calling thread has open on this client, if any. */
void bundle_discard(const coll_client *client);

/* A call whose arguments are being taken. The first fault is kept for draft_submit to report. */
struct draft {
    struct task *task; /* NULL if it could not be opened */
    bool is_sound;
    struct error error;
};

bool draft_open(struct draft *draft, coll_group *group, enum method method, coll_stream stream);
void draft_name(struct draft *draft, const char *name);
bool draft_require(struct draft *draft, const void *argument, const char *name);

/* Submits it, or adds it to the thread's bundle. */
coll_status draft_submit(struct draft *draft, coll_request **request);
