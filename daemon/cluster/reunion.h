/* What becomes of groups when a cluster forms and when it comes apart.
 *
 * Apart, a node keeps the groups in which it has members or values or whose home it is, and only
 * the home grants seats. On forming, every node tells all others what it has kept, and each puts
 * that together in the same way. */
#pragma once

#include "daemon/cluster/cluster.h"

void reunion_begin(void);

/* While the node numbers still hold. `lost_node` may be none of them. */
void reunion_part(const struct error *cause, uint32_t lost_node);

/* The names that several groups have. */
json_t *reunion_clashes(void);
