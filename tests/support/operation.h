/* The model of a dense operation: what each rank sends and what it must receive. Everything follows
 * from the fields below, which all ranks of an operation share. */
#pragma once

#include "tests/support/reference.h"
#include "tests/support/scenario.h"

enum method {
    ALL_REDUCE,
    REDUCE,
    REDUCE_SCATTER,
    BROADCAST,
    ALL_GATHER,
    GATHER,
    SCATTER,
    ALL_TO_ALL,
    SEND_RECV, /* each rank sends to the one `distance` further on, which may be itself */
    ALL_GATHER_V,
    GATHER_V,
    SCATTER_V,
    REDUCE_SCATTER_V,
    ALL_TO_ALL_V,
    N_METHODS
};

enum method_trait {
    FOLDS = 1 << 0,  /* a rank's shares are folded, and not laid back to back */
    SPLITS = 1 << 1, /* each receiver gets another part of the input */
    FROM_ROOT = 1 << 2,
    TO_ROOT = 1 << 3,
    BY_SENDER = 1 << 4, /* the size of a share depends on it */
    BY_RECEIVER = 1 << 5,
    NEVER_IN_PLACE = 1 << 6
};

enum scale_form {
    SCALE_NONE,
    SCALE_NUMBER,
    SCALE_IN_MEMORY
};

struct operation {
    enum method method;
    int size;
    size_t count; /* of a share; the most if they are uneven */
    coll_dtype dtype;
    coll_op op;
    bool scaled;
    int root;
    int distance;
    int tag;
    unsigned in_place; /* a bit for each rank that works in place if it can */
    enum data data;
    uint64_t seed;       /* for the uneven shares, the scales and each rank's memory */
    unsigned generation; /* each has other inputs */
};

const char *method_name(enum method method);
bool operation_has(const struct operation *operation, unsigned traits);

/* A random operation whose buffers hold at most max_bytes. With exact, its result is the same in
 * any order of folding. */
struct operation operation_draw(enum method method, int size, size_t max_bytes, bool exact,
                                uint64_t seed);

/* Sets the type and operator of a drawn operation, and data that suit them. */
void operation_set_arithmetic(struct operation *operation, coll_dtype dtype, coll_op op,
                              bool scaled, bool exact);

bool operation_sends(const struct operation *operation, int rank);
bool operation_receives(const struct operation *operation, int rank);

/* All in elements: what one rank gives another, where it lies, and the sizes of the buffers. */
size_t operation_share(const struct operation *operation, int from, int to);
size_t operation_send_offset(const struct operation *operation, int from, int to);
size_t operation_recv_offset(const struct operation *operation, int from, int to);
size_t operation_send_count(const struct operation *operation, int rank);
size_t operation_recv_count(const struct operation *operation, int rank);

enum scale_form operation_scale_form(const struct operation *operation, int rank);
double operation_scale(const struct operation *operation, int rank);

void operation_input(const struct operation *operation, int rank, void *input);

/* What a rank receives, given every rank's input. */
void operation_output(const struct operation *operation, int rank, uint8_t *const *inputs,
                      uint8_t *output);
