/* The nodes that colld-link has joined this one to, and messages among their daemons.
 *
 * An MPI job ends as a whole, so a cluster does too: after any loss each daemon is alone, as node 0
 * of one. Node numbers hold only in between. Messages from one node arrive in order, and none is
 * handled before this node has got as far in the ledger as its sender had. */
#pragma once

#include <systemd/sd-event.h>

#include "ipc/channel.h"
#include "protocol/params.h"

typedef struct rank_set node_set;

#define FOR_EACH_NODE(node, set)                                    \
    for (uint32_t node = rank_set_next(set, 0); (node) < MAX_NODES; \
         (node) = rank_set_next(set, (node) + 1))

enum cluster_state {
    CLUSTER_ALONE,
    CLUSTER_FORMING, /* the nodes are telling each other of their groups */
    CLUSTER_JOINED
};

extern struct cluster {
    enum cluster_state state;
    uint32_t n_nodes, self;
    json_t *nodes; /* each one's name, version and gpus */
} cluster;

static inline const char *node_name(uint32_t node) {
    return json_string_value(json_object_get(json_array_get(cluster.nodes, node), "name"));
}

static inline json_t *node_gpus(uint32_t node) {
    return json_object_get(json_array_get(cluster.nodes, node), "gpus");
}

/* NULL for NO_GPU. */
static inline const char *node_gpu_name(uint32_t node, int gpu) {
    return json_member_string(json_array_get(node_gpus(node), (size_t)gpu), "name");
}

/* Once the workers are known. */
void cluster_start(sd_event *event, const char *name);

/* Takes over the link's socket and the board's memfd. */
bool cluster_attach(json_t *nodes, uint32_t self, struct fd_list *fds, struct error *error);

/* Comes apart now, with this cause for every operation that needs another node. */
void cluster_leave(const struct error *cause);

/* For a node that cannot do what the others count on. It comes apart at the next poll. */
void cluster_give_up(const char *reason);

#define MESSAGE_LIST(X)  \
    X(snapshot)          \
    X(snapshots_end)     \
    X(entry)             \
    X(order)             \
    X(sync)              \
    X(request)           \
    X(admit)             \
    X(vote)              \
    X(refusal)           \
    X(communicator_gone) \
    X(value)             \
    X(value_gone)        \
    X(values_wanted)     \
    X(values_unwanted)   \
    X(pull)

#define X(type) void on_##type##_message(uint32_t from, json_t *message);
MESSAGE_LIST(X)
#undef X

/* These take over the message. `to` is NULL for all nodes; this node is always left out. */
void cluster_send(const node_set *to, const char *type, json_t *message);
void cluster_send_to(uint32_t node, const char *type, json_t *message);

/* May wait a moment for others to travel with. */
void cluster_send_lazily(const node_set *to, const char *type, json_t *message);

/* Calls back when those nodes have handled the message or are lost; at once if there are none. */
void cluster_call(const node_set *to, const char *type, json_t *message, void (*done)(void *),
                  void *context);

bool cluster_poll(void); /* true if anything moved */
bool cluster_has_unsent(void);
json_t *cluster_to_json(void);
