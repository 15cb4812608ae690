#include "tests/support/operation.h"

#include <string.h>

#include "protocol/util.h"
#include "tests/support/random.h"

/* Keep the things that are derived from one seed apart. */
enum {
    KEY_SHARES = 1 << 16,
    KEY_SCALE_FORMS = 2 << 16,
    KEY_SCALES = 3 << 16,
    KEY_INPUTS = 4 << 16
};

static const struct {
    const char *name;
    unsigned traits;
} methods[N_METHODS] = {
    [ALL_REDUCE] = {"all_reduce", FOLDS},
    [REDUCE] = {"reduce", FOLDS | TO_ROOT},
    [REDUCE_SCATTER] = {"reduce_scatter", FOLDS | SPLITS},
    [BROADCAST] = {"broadcast", FROM_ROOT},
    [ALL_GATHER] = {"all_gather", 0},
    [GATHER] = {"gather", TO_ROOT},
    [SCATTER] = {"scatter", FROM_ROOT | SPLITS},
    [ALL_TO_ALL] = {"all_to_all", SPLITS | NEVER_IN_PLACE},
    [SEND_RECV] = {"send and recv", NEVER_IN_PLACE},
    [ALL_GATHER_V] = {"all_gather_v", BY_SENDER},
    [GATHER_V] = {"gather_v", TO_ROOT | BY_SENDER},
    [SCATTER_V] = {"scatter_v", FROM_ROOT | SPLITS | BY_RECEIVER},
    [REDUCE_SCATTER_V] = {"reduce_scatter_v", FOLDS | SPLITS | BY_RECEIVER},
    [ALL_TO_ALL_V] = {"all_to_all_v", SPLITS | BY_SENDER | BY_RECEIVER | NEVER_IN_PLACE},
};

const char *method_name(enum method method) {
    return methods[method].name;
}

bool operation_has(const struct operation *operation, unsigned traits) {
    return methods[operation->method].traits & traits;
}

void operation_set_arithmetic(struct operation *operation, coll_dtype dtype, coll_op op,
                              bool scaled, bool exact) {
    bool divides_exactly = (operation->size & (operation->size - 1)) == 0;
    if (scaled || (exact && op == COLL_AVG && type_is_float(dtype) && !divides_exactly))
        op = COLL_SUM;
    operation->dtype = dtype;
    operation->op = op;
    operation->scaled = scaled && operation_has(operation, FOLDS);

    /* Whether multiplying or dividing one rank's NaN by 1 keeps its bits is left open. */
    bool nan_is_open = operation->size == 1 && (scaled || op == COLL_AVG);
    if (!operation_has(operation, FOLDS))
        operation->data = DATA_ANY_BITS;
    else if (exact)
        operation->data = DATA_EXACT;
    else
        operation->data = operation->seed % 4 == 0 && !nan_is_open ? DATA_ANY_BITS : DATA_ORDINARY;
}

struct operation operation_draw(enum method method, int size, size_t max_bytes, bool exact,
                                uint64_t seed) {
    struct operation operation = {.method = method, .size = size, .seed = seed};
    uint64_t random = seed;
    operation.root = (int)random_below(&random, size);
    operation.distance = (int)random_below(&random, size);
    operation.tag = (int)random_below(&random, 3);
    operation.in_place = one_in(&random, 4) ? ~0u : (unsigned)random_next(&random);
    if (one_in(&random, 3))
        operation.in_place = 0;
    coll_dtype dtype = (coll_dtype)random_below(&random, N_TYPES);
    coll_op op = (coll_op)random_below(&random, N_OPERATORS);
    operation_set_arithmetic(&operation, dtype, op, one_in(&random, 4), exact);

    bool one_share =
        method == ALL_REDUCE || method == REDUCE || method == BROADCAST || method == SEND_RECV;
    size_t max_count = MAX(max_bytes / type_size(dtype) / (one_share ? 1 : size), 1);
    if (one_in(&random, 6))
        operation.count = max_count - random_below(&random, (max_count + 1) / 2);
    else if (!one_in(&random, 12))
        operation.count = random_size(&random, max_count);
    return operation;
}

bool operation_sends(const struct operation *operation, int rank) {
    return !operation_has(operation, FROM_ROOT) || rank == operation->root;
}

bool operation_receives(const struct operation *operation, int rank) {
    return !operation_has(operation, TO_ROOT) || rank == operation->root;
}

size_t operation_share(const struct operation *operation, int from, int to) {
    if (!operation_sends(operation, from) || !operation_receives(operation, to))
        return 0;
    if (operation->method == SEND_RECV && to != (from + operation->distance) % operation->size)
        return 0;
    if (!operation_has(operation, BY_SENDER | BY_RECEIVER))
        return operation->count;
    int key = (operation_has(operation, BY_SENDER) ? from * MAX_RANKS : 0) +
              (operation_has(operation, BY_RECEIVER) ? to : 0);
    uint64_t random = derive_seed(operation->seed, KEY_SHARES + key);
    return one_in(&random, 4) ? 0 : random_below(&random, operation->count + 1);
}

size_t operation_send_offset(const struct operation *operation, int from, int to) {
    size_t offset = 0;
    for (int earlier = 0; earlier < to && operation_has(operation, SPLITS); earlier++)
        offset += operation_share(operation, from, earlier);
    return offset;
}

size_t operation_recv_offset(const struct operation *operation, int from, int to) {
    size_t offset = 0;
    for (int earlier = 0; earlier < from && !operation_has(operation, FOLDS); earlier++)
        offset += operation_share(operation, earlier, to);
    return offset;
}

size_t operation_send_count(const struct operation *operation, int rank) {
    size_t count = 0;
    for (int to = 0; to < operation->size; to++)
        count = MAX(count, operation_send_offset(operation, rank, to) +
                               operation_share(operation, rank, to));
    return count;
}

size_t operation_recv_count(const struct operation *operation, int rank) {
    int last = operation->size - 1;
    return operation_recv_offset(operation, last, rank) + operation_share(operation, last, rank);
}

enum scale_form operation_scale_form(const struct operation *operation, int rank) {
    uint64_t random = derive_seed(operation->seed, KEY_SCALE_FORMS + rank);
    if (!operation->scaled || one_in(&random, 6))
        return SCALE_NONE;
    return one_in(&random, 2) ? SCALE_NUMBER : SCALE_IN_MEMORY;
}

double operation_scale(const struct operation *operation, int rank) {
    enum scale_form form = operation_scale_form(operation, rank);
    if (form == SCALE_NONE)
        return 1;
    uint64_t seed = derive_seed(operation->seed, KEY_SCALES + rank);
    /* One in memory is read each time the operation runs. */
    return reference_scale(operation->dtype, operation->data,
                           derive_seed(seed, form == SCALE_IN_MEMORY ? operation->generation : 0));
}

void operation_input(const struct operation *operation, int rank, void *input) {
    uint64_t seed = derive_seed(operation->seed, KEY_INPUTS + rank);
    reference_fill(input, operation_send_count(operation, rank), operation->dtype, operation->op,
                   operation->data, derive_seed(seed, operation->generation));
}

void operation_output(const struct operation *operation, int rank, uint8_t *const *inputs,
                      uint8_t *output) {
    const size_t size = type_size(operation->dtype);
    const uint8_t *shares[MAX_RANKS];
    double scales[MAX_RANKS];
    for (int from = 0; from < operation->size; from++) {
        shares[from] = inputs[from] + operation_send_offset(operation, from, rank) * size;
        scales[from] = operation_scale(operation, from);
        if (!operation_has(operation, FOLDS))
            memcpy(output + operation_recv_offset(operation, from, rank) * size, shares[from],
                   operation_share(operation, from, rank) * size);
    }
    if (operation_has(operation, FOLDS))
        reference_fold(output, shares, operation->scaled ? scales : NULL, operation->size,
                       operation_recv_count(operation, rank), operation->dtype, operation->op);
}
