/* What the daemons hold that a client can make them hold. */
#pragma once

#include "tests/support/cluster.h"

enum holding {
    HOLDING_CONNECTIONS,
    HOLDING_BUFFERS,
    HOLDING_DESCRIPTORS,
    HOLDING_MAPPINGS,
    HOLDING_WORKER_DESCRIPTORS,
    HOLDING_WORKER_MAPPINGS,
    N_HOLDINGS
};

struct holdings {
    int n_nodes;
    int64_t of_node[MAX_TEST_NODES][N_HOLDINGS];
    int64_t free_gpu_bytes; /* of the card; 0 unless it is watched */
};

/* Starts a process that asks CUDA for the free memory. */
void holdings_watch_gpu(void);

/* Adds the next node, given the result of its `status`. */
void holdings_add(struct holdings *holdings, const json_t *status);

bool holdings_exceed(const struct holdings *holdings, const struct holdings *baseline);
void holdings_print(const struct holdings *holdings, const struct holdings *baseline);
