#include "protocol/operation.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define METHOD_INFO(NAME, name, family, senders, receivers, required, optional) \
    {name,                                                                      \
     FAMILY_##family,                                                           \
     SIDE_##senders,                                                            \
     SIDE_##receivers,                                                          \
     {(required) | P(GROUP), (optional) | P(RANK) | P(TIMEOUT_MS) | P(CELL)}},

const struct method_info methods[] = {METHOD_LIST(METHOD_INFO)};

const enum param role_params[] = {[ROLE_SCALE] = PARAM_SCALE,
                                  [ROLE_SEND_ROWS] = PARAM_SEND_ROWS,
                                  [ROLE_SEND] = PARAM_SEND,
                                  [ROLE_RECV_ROWS] = PARAM_RECV_ROWS,
                                  [ROLE_RECV] = PARAM_RECV};

enum method method_find(const char *name) {
    enum method method = 0;
    while (method < N_METHODS && strcmp(name, methods[method].name) != 0)
        method++;
    return method;
}

uint64_t layout_longest(const struct layout *layout) {
    if (!layout->starts)
        return layout->n_blocks ? layout->count : 0;
    uint64_t longest = 0;
    for (uint32_t block = 0; block < layout->n_blocks; block++)
        longest = MAX(longest, layout_length(layout, block));
    return longest;
}

static bool takes_part(const struct operation *operation, enum side side) {
    return side != SIDE_NONE && (side != SIDE_ROOT || operation->rank == operation->root);
}

struct layout operation_layout(const struct operation *operation, enum role role) {
    const struct method_info *info = &methods[operation->method];
    bool output = role_is_output(role);

    if (role == ROLE_SCALE)
        return (struct layout){operation->scaling == SCALING_BUFFER, 1};
    if (!takes_part(operation, output ? info->receivers : info->senders))
        return (struct layout){0};

    const uint64_t *starts = output ? operation->recv_starts : operation->send_starts;
    bool open_ended = output && !starts && method_is_open_ended(operation->method);
    uint64_t count = open_ended ? operation->capacity : operation->count;
    if (role == ROLE_SEND_ROWS || role == ROLE_RECV_ROWS)
        return (struct layout){operation->width > 0, count};
    if (operation->width)
        return (struct layout){1, count * operation->width};
    if (open_ended || (output ? info->senders : info->receivers) != SIDE_EACH)
        return (struct layout){1, count};
    return (struct layout){operation->size, count, starts};
}

size_t operation_element_size(const struct operation *operation, enum role role) {
    bool rows = role == ROLE_SEND_ROWS || role == ROLE_RECV_ROWS;
    return rows ? sizeof(int64_t) : dtype_size(operation->dtype);
}

uint32_t operation_window_blocks(const struct operation *operation, enum role role) {
    bool gathers = role == ROLE_RECV && methods[operation->method].senders == SIDE_EACH;
    return gathers ? operation->size : operation_layout(operation, role).n_blocks;
}

static bool check_scale(const struct operation *operation, struct error *error) {
    double scale = operation->scale;
    if (operation->op != OP_SUM)
        return error_set(error, ERROR_INVALID, "\"scale\" works only with the operator sum");
    if (operation->scaling != SCALING_NUMBER)
        return true;
    if (!isfinite(scale))
        return error_set(error, ERROR_INVALID, "\"scale\" must be finite");
    /* Beyond 2^53 a double no longer says which integer was meant. */
    if (!dtype_is_float(operation->dtype) &&
        (scale <= -0x1p53 || scale >= 0x1p53 || scale != (double)(int64_t)scale))
        return error_set(error, ERROR_INVALID, "\"scale\" must be a whole number below 2^53 for %s",
                         dtype_names[operation->dtype]);
    return true;
}

static bool check_count(const char *name, uint64_t count, uint64_t width, struct error *error) {
    return count <= MAX_BYTES / MAX(width, 1) ||
           error_set(error, ERROR_INVALID, "\"%s\" is too large: %" PRIu64, name, count);
}

bool operation_check(const struct operation *operation, uint64_t bytes[N_ROLES],
                     struct error *error) {
    enum method method = operation->method;

    if (operation->root >= operation->size)
        return error_set(error, ERROR_INVALID, "\"%s\" is %d, but the group has ranks 0 to %u",
                         method_takes(method, P(PEER)) ? "peer" : "root", (int)operation->root,
                         operation->size - 1);
    if (operation->scaling != SCALING_NONE && !check_scale(operation, error))
        return false;
    if (!check_count("count", operation->count, operation->width, error) ||
        !check_count("capacity", operation->capacity, operation->width, error))
        return false;
    if (operation->width && operation->count > MAX_SPARSE_ROWS)
        return error_set(error, ERROR_LIMIT, "\"count\" is above the limit of %d rows",
                         MAX_SPARSE_ROWS);
    for (enum role role = 0; role < N_ROLES; role++) {
        struct layout layout = operation_layout(operation, role);
        bytes[role] = layout_total(&layout) * operation_element_size(operation, role);
    }
    return true;
}

bool operation_check_overlap(const struct operation *operation, uint64_t send, uint64_t recv,
                             struct error *error) {
    const struct method_info *info = &methods[operation->method];
    struct layout in = operation_layout(operation, ROLE_SEND);
    struct layout out = operation_layout(operation, ROLE_RECV);
    uint64_t size = dtype_size(operation->dtype);
    uint64_t send_end = send + layout_total(&in) * size,
             recv_end = recv + layout_total(&out) * size;

    if (info->family != FAMILY_DENSE || MAX(send, recv) >= MIN(send_end, recv_end))
        return true;
    /* Where an uneven gather puts this rank's share is known only when it has been matched. */
    if (method_is_open_ended(operation->method) && !operation->recv_starts)
        return true;
    if (in.n_blocks > 1 && out.n_blocks > 1)
        return error_set(error, ERROR_INVALID,
                         "\"send\" overlaps \"recv\", and %s has no in-place form", info->name);
    uint64_t own_in = send + layout_start(&in, in.n_blocks > 1 ? operation->rank : 0) * size;
    uint64_t own_out = recv + layout_start(&out, out.n_blocks > 1 ? operation->rank : 0) * size;
    return own_in == own_out ||
           error_set(error, ERROR_INVALID,
                     "\"send\" overlaps \"recv\" other than in place, where the rank's own share "
                     "is at the same address in both");
}

bool operations_are_alike(const struct operation *a, const struct operation *b) {
    return methods[a->method].family == FAMILY_DENSE &&
           !method_takes(a->method, P(CAPACITY) | P(COUNTS) | P(SEND_COUNTS)) &&
           a->scaling != SCALING_BUFFER && a->count && b->count && a->method == b->method &&
           a->dtype == b->dtype && a->op == b->op && a->root == b->root &&
           a->scaling == b->scaling &&
           (a->scaling == SCALING_NONE ||
            (a->scale == b->scale && signbit(a->scale) == signbit(b->scale)));
}

json_t *starts_to_json(const uint64_t *starts, uint32_t n_blocks) {
    json_t *counts = json_array();
    for (uint32_t block = 0; block < n_blocks; block++)
        json_array_append_new(counts, json_uint(starts[block + 1] - starts[block]));
    return counts;
}

uint64_t *starts_from_json(const json_t *counts, const char *name, uint32_t n_blocks,
                           struct error *error) {
    if (json_array_size(counts) != n_blocks) {
        error_set(error, ERROR_INVALID, "\"%s\" must have %u entries, one for each rank", name,
                  n_blocks);
        return NULL;
    }
    AUTO_FREE uint64_t *starts = calloc(n_blocks + 1, sizeof(*starts));
    if (!starts) {
        error_no_memory(error);
        return NULL;
    }
    for (uint32_t block = 0; block < n_blocks; block++) {
        if (!params_element(counts, name, block, MAX_BYTES, &starts[block + 1], error))
            return NULL;
        starts[block + 1] += starts[block];
    }
    return TAKE(starts);
}

json_t *operation_to_json(const struct operation *operation) {
    const struct {
        enum param param;
        uint64_t value;
        bool given;
    } numbers[] = {
        {PARAM_RANK, operation->rank, true},
        {PARAM_COUNT, operation->count, true},
        {PARAM_CAPACITY, operation->capacity, true},
        {PARAM_ROOT, operation->root, true},
        {PARAM_PEER, operation->root, true},
        {PARAM_TAG, operation->tag, true},
        {PARAM_HEIGHT, operation->height, operation->width > 0},
        {PARAM_WIDTH, operation->width, operation->width > 0},
    };
    enum method method = operation->method;
    json_t *json = json_object();

    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++)
        if (numbers[i].given && method_takes(method, (param_set)1 << numbers[i].param))
            json_object_set_new(json, param_name(numbers[i].param), json_uint(numbers[i].value));
    if (method_takes(method, P(DTYPE)))
        json_object_set_new(json, "dtype", json_string(dtype_names[operation->dtype]));
    if (method_takes(method, P(OP)))
        json_object_set_new(json, "op", json_string(op_names[operation->op]));
    if (operation->may_be_buffered)
        json_object_set_new(json, "buffered", json_true());
    if (operation->scaling == SCALING_NUMBER)
        json_object_set_new(json, "scale", json_real(operation->scale));
    if (operation->send_starts)
        json_object_set_new(json, method_takes(method, P(COUNTS)) ? "counts" : "send_counts",
                            starts_to_json(operation->send_starts, operation->size));
    if (operation->recv_starts)
        json_object_set_new(json, "recv_counts",
                            starts_to_json(operation->recv_starts, operation->size));
    return json;
}
