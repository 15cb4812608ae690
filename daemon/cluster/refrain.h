/* The parameters of a repeated operation cross to a node once, and then go by a number. Writing and
 * parsing them would otherwise be most of what its request costs. */
#pragma once

#include "daemon/cluster/cluster.h"

/* Adds the params, which never change, or their number. The caller must send the result to the
 * audience before any later one. Without an audience they are spelt out and not kept. Takes over
 * the message; NULL if memory has run out. */
json_t *refrain_add(json_t *message, json_t *params, const node_set *audience);

/* The params, valid until the next call. Must see every such message, wanted or not. NULL if this
 * node has to give up on the cluster. */
json_t *refrain_read(uint32_t from, const json_t *message);

/* When a cluster begins. */
void refrains_forget(void);
