/* Requests of ranks on other nodes. Each node tells the nodes that a request needs about it, and
 * they hold a proxy without memory. So all of them match the same requests by the same code. */
#pragma once

#include "daemon/groups/request.h"

/* For a request of this node, whose data is not ready or which is about to be admitted. */
void proxy_announce(struct request *request, bool is_admitted);

/* Tells the node of a member that has just entered its epoch what it has missed. */
void proxy_catch_up(const struct member *newcomer, bool is_first_of_node);
