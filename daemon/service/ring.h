/* colld's side of a connection's shared memory (ipc/ring.h): prepared operations, their starts, the
 * cells and graph replays. Whatever is read from it is copied and checked first. Functions that
 * take a ring accept NULL, unless they are about a claimed cell. */
#pragma once

#include "daemon/service/call.h"

void ring_close(struct ring *ring);
void ring_free(struct ring *ring);
bool ring_is_in(const struct ring *ring, const struct buffer *buffer);

/* Starts some of the entries that were written before the connection's next line. True if there
 * were any.
 */
bool ring_drain(struct ring *ring);

/* Has rings_poll watch it again. */
void ring_wake(struct ring *ring);

bool ring_claim_cell(struct ring *ring, uint64_t cell, struct call *call, struct error *error);
struct rounds ring_rounds(struct ring *ring, uint32_t cell);

/* Releases the stream that waits on the cell. error is NULL on success. */
void ring_release_cell(const struct call *call, const struct error *error);

/* Queues a wakeup for a client that sleeps although a cell has changed. */
void ring_pass_on_news(struct ring *ring);

/* About a call with a cell, which is added to the parameters. */
void ring_notify(const struct call *call, const char *method, json_t *params);

bool rings_poll(void); /* true if anything was started */

/* Asks clients to send a wakeup line with their next entry. False if one came meanwhile. */
bool rings_sleep(void);

/* Graphs cannot send wakeups. */
bool rings_have_replays(void);
