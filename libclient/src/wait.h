/* Making progress. A thread that waits does the client's work itself; when none does, the client's
 * own thread, the watcher, takes over. */
#pragma once

#include "ipc/spin.h"
#include "libclient/src/client.h"

#define NO_DEADLINE UINT64_MAX

/* Before a waiter sleeps. Waking it takes a few percent of this. */
#define SPIN_NS (2 * MILLISECOND)

/* Locked. Returns false at the deadline. The condition is called with the lock held. */
bool client_wait(coll_client *client, bool (*condition)(void *context), void *context,
                 uint64_t deadline_ns);

/* Locked. Has colld wake the watcher if staged operations or descriptors need it. */
void client_hand_over(coll_client *client);

/* One that takes none of the application's signals. */
bool thread_start(pthread_t *thread, void *(*run)(void *), void *context, struct error *error);

bool watcher_start(coll_client *client, struct error *error);
void watcher_stop(coll_client *client);

/* Has it look again at what there is to do. */
void watcher_kick(coll_client *client);
