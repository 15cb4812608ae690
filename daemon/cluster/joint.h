/* Communicators over the GPUs of several nodes. Creating one keeps its workers waiting for each
 * other, so that is a round on a ballot like any exchange. */
#pragma once

#include "daemon/cluster/places.h"
#include "daemon/run/communicator.h"

struct joint {
    struct places places;
    node_set nodes;
    uint64_t name; /* the same on all its nodes; 0 until its creation has been launched */
    struct ballot *ballot;
    json_t *unique_id;
    bool is_quiet; /* the other nodes need not be told when it is dropped */
};

/* A reference to the smallest that covers the places, or NULL. */
struct communicator *joint_find(const struct places *places, bool exact);

/* A reference to the one over exactly these, which is started if there is none. It may have failed
 * already. NULL if memory has run out. */
struct communicator *joint_get(const struct places *places);

/* Another node has started one. */
void joint_join(json_t *json);

/* For communicator.c. If it has only been evicted, other nodes may finish using it. */
void joint_note_drop(struct communicator *communicator, bool is_evicted);
void joint_free(struct joint *joint);
json_t *joint_gpus_to_json(const struct joint *joint);

void joints_drop_all(const struct error *cause);
