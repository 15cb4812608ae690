/* Which connections use which cards. A kernel that waits keeps its card from other processes, so
 * only a client that has one to itself may wait that way. */
#pragma once

#include "daemon/run/worker.h"

/* `used` is the connection's, and has the first worker of each of its cards. */
void cards_add(gpu_set *used, const struct worker *worker);
void cards_give_up(gpu_set *used);
bool cards_are_exclusive(gpu_set used);
