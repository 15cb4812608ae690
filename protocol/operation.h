/* What one rank says about an operation, apart from where its memory is. The daemon and the library
 * judge and measure operations by these same functions. */
#pragma once

#include "protocol/params.h"

/* Who sends, or who receives. */
enum side {
    SIDE_NONE,
    SIDE_ALL,  /* every rank, for the same elements: a reduction, or a copy for each */
    SIDE_EACH, /* every rank, with its own block of the other side's array */
    SIDE_ROOT
};

enum family {
    FAMILY_DENSE,
    FAMILY_PAIR, /* send and recv */
    FAMILY_SPARSE,
    FAMILY_SPLIT,
    FAMILY_VALUE /* needs no other rank */
};

#define P_DENSE (P(COUNT) | P(DTYPE))
#define P_BOTH (P(SEND) | P(RECV))
#define P_SCALED (P_BOTH | P(SCALE))
#define P_SPARSE (P_DENSE | P(HEIGHT) | P(WIDTH) | P(CAPACITY))
#define P_ROWS (P_BOTH | P(SEND_ROWS) | P(RECV_ROWS))

/* X(NAME, name, family, senders, receivers, required, optional). Buffers are optional here, because
 * they are needed only where they hold elements. */
#define METHOD_LIST(X)                                                                             \
    X(ALL_REDUCE, "all_reduce", DENSE, ALL, ALL, P_DENSE | P(OP), P_SCALED)                        \
    X(REDUCE, "reduce", DENSE, ALL, ROOT, P_DENSE | P(OP) | P(ROOT), P_SCALED)                     \
    X(REDUCE_SCATTER, "reduce_scatter", DENSE, ALL, EACH, P_DENSE | P(OP), P_SCALED)               \
    X(BROADCAST, "broadcast", DENSE, ROOT, ALL, P_DENSE | P(ROOT), P_BOTH)                         \
    X(SCATTER, "scatter", DENSE, ROOT, EACH, P_DENSE | P(ROOT), P_BOTH)                            \
    X(ALL_GATHER, "all_gather", DENSE, EACH, ALL, P_DENSE, P_BOTH)                                 \
    X(GATHER, "gather", DENSE, EACH, ROOT, P_DENSE | P(ROOT), P_BOTH)                              \
    X(ALL_TO_ALL, "all_to_all", DENSE, EACH, EACH, P_DENSE, P_BOTH)                                \
    X(ALL_GATHER_V, "all_gather_v", DENSE, EACH, ALL, P_DENSE | P(CAPACITY), P_BOTH)               \
    X(GATHER_V, "gather_v", DENSE, EACH, ROOT, P_DENSE | P(ROOT), P_BOTH | P(CAPACITY))            \
    X(SCATTER_V, "scatter_v", DENSE, ROOT, EACH, P_DENSE | P(ROOT), P_BOTH | P(COUNTS))            \
    X(REDUCE_SCATTER_V, "reduce_scatter_v", DENSE, ALL, EACH, P(COUNTS) | P(DTYPE) | P(OP),        \
      P_SCALED)                                                                                    \
    X(ALL_TO_ALL_V, "all_to_all_v", DENSE, EACH, EACH, P(SEND_COUNTS) | P(RECV_COUNTS) | P(DTYPE), \
      P_BOTH)                                                                                      \
    X(BARRIER, "barrier", DENSE, NONE, NONE, 0, 0)                                                 \
    X(SEND, "send", PAIR, ALL, NONE, P_DENSE | P(PEER), P(SEND) | P(TAG) | P(BUFFERED))            \
    X(RECV, "recv", PAIR, NONE, ALL, P_DENSE | P(PEER), P(RECV) | P(TAG))                          \
    X(SPARSE_ALL_GATHER, "sparse_all_gather", SPARSE, ALL, ALL, P_SPARSE, P_ROWS)                  \
    X(SPARSE_ALL_REDUCE, "sparse_all_reduce", SPARSE, ALL, ALL, P_SPARSE, P_ROWS)                  \
    X(SPLIT, "group.split", SPLIT, NONE, NONE, P(NAME), P(COLOR) | P(KEY))                         \
    X(PUBLISH, "value.publish", VALUE, ALL, NONE, P_DENSE | P(NAME),                               \
      P(SEND) | P(SEND_ROWS) | P(HEIGHT) | P(WIDTH))                                               \
    X(FETCH, "value.fetch", VALUE, NONE, ALL, P(VALUES) | P(CAPACITY), P(RECV))

enum method {
#define X(NAME, ...) METHOD_##NAME,
    METHOD_LIST(X)
#undef X
    N_METHODS
};

struct method_info {
    const char *name;
    enum family family;
    enum side senders, receivers;
    struct signature signature;
};

extern const struct method_info methods[N_METHODS];

enum method method_find(const char *name); /* N_METHODS if there is none */

static inline bool method_takes(enum method method, param_set params) {
    return (methods[method].signature.required | methods[method].signature.optional) & params;
}

/* Whether the length of the output is known only once the operation has been matched. */
static inline bool method_is_open_ended(enum method method) {
    return method_takes(method, P(CAPACITY));
}

static inline bool method_has_result(enum method method) {
    return method_takes(method, P(CAPACITY) | P(NAME));
}

/* An operation's arrays, in the order in which windows move them. */
enum role {
    ROLE_SCALE,
    ROLE_SEND_ROWS,
    ROLE_SEND,
    ROLE_RECV_ROWS,
    ROLE_RECV,
    N_ROLES
};

extern const enum param role_params[N_ROLES];

static inline bool role_is_output(enum role role) {
    return role >= ROLE_RECV_ROWS;
}

/* The arrays of a dense operation, apart from its scale. */
#define FOR_SEND_AND_RECV(role) \
    for (enum role(role) = ROLE_SEND; (role) <= ROLE_RECV; (role) += ROLE_RECV - ROLE_SEND)

enum scaling {
    SCALING_NONE,
    SCALING_NUMBER,
    SCALING_BUFFER
};

struct operation {
    enum method method;
    enum dtype dtype; /* uint8 where the method has none */
    enum op op;
    enum scaling scaling;
    uint32_t rank, size;
    uint32_t root; /* the peer of a send or receive */
    uint32_t tag;
    bool may_be_buffered; /* a send */
    uint64_t count, capacity;
    uint64_t height, width; /* width is 0 unless the operation is sparse */
    double scale;
    /* Where the blocks of an uneven array start, and where the last one ends; or NULL. */
    const uint64_t *send_starts, *recv_starts;
};

/* An array as blocks that lie back to back. */
struct layout {
    uint32_t n_blocks;
    uint64_t count;         /* elements in each block, unless... */
    const uint64_t *starts; /* ...this has n_blocks + 1 entries */
};

static inline uint64_t layout_start(const struct layout *layout, uint32_t block) {
    return layout->starts ? layout->starts[block] : block * layout->count;
}

static inline uint64_t layout_length(const struct layout *layout, uint32_t block) {
    return layout->starts ? layout->starts[block + 1] - layout->starts[block] : layout->count;
}

static inline uint64_t layout_total(const struct layout *layout) {
    return layout_start(layout, layout->n_blocks);
}

uint64_t layout_longest(const struct layout *layout);

/* An open-ended output is one block of its capacity. An array that the rank lacks has no blocks. */
struct layout operation_layout(const struct operation *operation, enum role role);
size_t operation_element_size(const struct operation *operation, enum role role);

/* The blocks that a window on the array shows a part of, side by side. */
uint32_t operation_window_blocks(const struct operation *operation, enum role role);

/* Checks the parameters against each other and the group, and gives the size of each array. */
bool operation_check(const struct operation *operation, uint64_t bytes[N_ROLES],
                     struct error *error);

/* Refuses overlaps of send and recv, here addresses in one space, other than the in-place forms. */
bool operation_check_overlap(const struct operation *operation, uint64_t send, uint64_t recv,
                             struct error *error);

/* Whether two operations of a seat are collectives with even shares and no scale in memory, which
 * differ at most in their counts, and both move something. */
bool operations_are_alike(const struct operation *a, const struct operation *b);

/* The parameters, without group, buffers and names. */
json_t *operation_to_json(const struct operation *operation);

json_t *starts_to_json(const uint64_t *starts, uint32_t n_blocks);

/* Turns a list of n_blocks counts into n_blocks + 1 starts, which the caller frees. */
uint64_t *starts_from_json(const json_t *counts, const char *name, uint32_t n_blocks,
                           struct error *error);
