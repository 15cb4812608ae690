/* The planner: turns any movement of data into steps for the host and the GPUs. It only computes
 * addresses, and touches no memory but the plan.
 *
 * A transfer is a set of flows. A flow folds one or all of the sources into one or all of the
 * targets: fold within each place, exchange between places, fan out within each place. Host memory
 * in a flow with GPU memory crosses the bridge, pinned memory that colld and the workers share, and
 * is folded on a GPU in its rank's turn. So routes can be mixed at will. Where the places are
 * the nodes' host memory, it is GPU memory that crosses the bridge.
 *
 * In a transfer among several nodes each plans its own steps, and all stop at the same point. */
#pragma once

#include "daemon/plan/steps.h"
#include "protocol/operation.h"

#define MAX_GPUS 32
#define NO_GPU (-1)

#define SCRATCH_BYTES (64 * MiB) /* on each GPU */
#define LINK_SCRATCH_BYTES (2 * MiB)
#define BRIDGE_BYTES (8 * MiB)

typedef uint32_t gpu_set;

#define GPU_BIT(gpu) ((gpu_set)1 << (gpu))
#define FOR_EACH_GPU(gpu, set) \
    for (int(gpu) = gpu_set_next(set, 0); (gpu) != NO_GPU; (gpu) = gpu_set_next(set, (gpu) + 1))

static inline int gpu_set_next(gpu_set set, int from) {
    uint64_t rest = (uint64_t)set >> from;
    return rest ? from + __builtin_ctzll(rest) : NO_GPU;
}

static inline int gpu_set_size(gpu_set set) {
    return __builtin_popcount(set);
}

/* A GPU's position in the communicator over a set. */
static inline int gpu_set_position(gpu_set set, int gpu) {
    return gpu_set_size(set & (GPU_BIT(gpu) - 1));
}

struct endpoint {
    char *address; /* colld's if on_host, and otherwise the GPU worker's */
    bool on_host;
    int gpu; /* its place; NO_GPU only if the whole transfer is on the host */
    struct layout layout;
    uint64_t window; /* if not 0, memory holds only this many elements of each block at a time */
    union scale scale;

    bool is_remote;    /* then the address only tells its alignment, and `gpu` is that node's */
    uint32_t position; /* of its place in the exchange, if there are several nodes */
};

/* Where a flow has several sources or several targets, they cover every GPU of the transfer. */
struct transfer {
    enum dtype dtype;
    enum op op;
    bool scaled;
    bool gathers;  /* each source has its own flows, and its own block of the targets */
    bool scatters; /* each target has its own flows, and its own block of the sources */
    bool packs;    /* a gather whose one target has its window run across the blocks */
    uint32_t n_sources, n_targets;
    struct endpoint *sources, *targets;
    gpu_set gpus; /* of this node */

    uint32_t n_nodes, n_places; /* both 0 on one node */
    bool by_link;               /* each node's host memory is its one place */
};

/* Flows advance together through positions: the index within a block or, if the transfer packs, in
 * the target. A cursor covers the positions from low to high, which no window's edge divides. */
struct cursor {
    uint64_t low, high;
    uint64_t flow;
    uint64_t position; /* reached in that flow, or 0 */
};

/* Each GPU's view of the memory that plans may use. */
struct workspace {
    char *bridge;
    struct {
        char *bridge, *scratch;
    } gpus[MAX_GPUS];
};

struct plan {
    const struct workspace *workspace;
    gpu_set communicator;
    char *link_scratch;
    uint64_t traffic_left; /* bytes read plus bytes written */
    uint64_t scratch_used, bridge_used;
    uint32_t steps_bound, words_bound; /* no place has used more */
    struct steps *host, *gpus[MAX_GPUS];
};

/* The position at which the endpoint, or the whole transfer, ends. */
uint64_t endpoint_extent(const struct transfer *transfer, const struct endpoint *endpoint);
uint64_t transfer_extent(const struct transfer *transfer);

/* The longest range that is worth planning at once: all nodes should have something to send. */
uint64_t transfer_stride(const struct transfer *transfer);

/* Whether all of the transfer's GPUs, and no others, must be in the communicator. */
bool transfer_is_collective(const struct transfer *transfer);

/* Adds steps until the cursor's range is done (true) or the plan is full (false). An empty plan
 * always takes some. */
bool plan_add(struct plan *plan, const struct transfer *transfer, struct cursor *cursor);
