/* Changes to groups and seats, which every node applies in one order and by the same code.
 *
 * A node sends its entries to all others, and node 0 says whose comes next. So an entry also
 * arrives behind everything else that its origin had sent. A node that is alone applies its entries
 * at once. */
#pragma once

#include "daemon/cluster/cluster.h"

/* Takes over the entry. `context` is for the applying function on this node, and may be NULL. */
void ledger_submit(json_t *entry, void *context);

/* Supplied by the service. context is NULL on every node but the entry's origin. */
void ledger_apply(json_t *entry, uint32_t origin, void *context);

/* Calls back, perhaps at once, when this node has applied all that any node had. */
void ledger_sync(void (*done)(void *), void *context);

/* 0 while a cluster is forming, and then one more than the entries applied. */
uint64_t ledger_position(void);

void ledger_find_awaited(node_set *nodes);

/* Around a change of the cluster. In between, entries are only collected. */
void ledger_suspend(void);
void ledger_begin(void); /* the new cluster's messages may be handled from now on */
void ledger_resume(void);
