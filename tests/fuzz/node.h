/* colld without its main(), in the fuzzer's process, and clients of it on socket pairs. Whatever is
 * not as it must be aborts. */
#pragma once

#include "ipc/ring.h"
#include "tests/support/wire.h"

enum {
    DATA_BYTES = 4096
};

/* Its data is buffer 1, and its ring buffer 2. */
struct client {
    struct wire *wire;
    uint8_t *data;
    struct ring_memory *ring;
    uint32_t n_entries;
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Starts the daemon if this is the first input, and seats the two in the group. */
void pair_open(struct client pair[2], const char *group);
void pair_close(struct client pair[2]);

/* Runs the daemon until it has nothing to do at once. */
void node_settle(void);

/* Runs the daemon until the request has been answered, and demands a result. */
void client_await(struct client *client, int64_t id);

/* Reads what has come, all of which must be JSON-RPC. */
void client_drain(struct client *client);

/* Once the clients are closed: destroys the groups, and demands that nothing is held any more. */
void node_reset(void);
