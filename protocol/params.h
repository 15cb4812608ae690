/* Every named parameter of the protocol and the configuration file, listed once with its type and
 * range. A method says which of them it requires and which it allows. */
#pragma once

#include <string.h>

#include "protocol/error.h"
#include "protocol/types.h"

#define MEMORY_LIST(X) X(HOST, host) X(CUDA_IPC, cuda_ipc) X(CUDA_VMM, cuda_vmm)

enum memory {
#define X(NAME, name) MEMORY_##NAME,
    MEMORY_LIST(X)
#undef X
};

extern const char *const memory_names[];

/* X(NAME, name, TYPE, lowest, highest or choices) */
#define PARAM_LIST(X)                                   \
    X(BUFFER, buffer, UINT, 1, INT64_MAX)               \
    X(BUFFERED, buffered, BOOL, 0, 0)                   \
    X(CAPACITY, capacity, UINT, 0, MAX_BYTES)           \
    X(CELL, cell, UINT, 0, INT32_MAX)                   \
    X(COLOR, color, UINT, 0, INT32_MAX)                 \
    X(COUNT, count, UINT, 0, MAX_BYTES)                 \
    X(COUNTS, counts, ARRAY, 0, MAX_RANKS)              \
    X(DEVICE, device, ANY, 0, 0)                        \
    X(DTYPE, dtype, CHOICE, 0, dtype_names)             \
    X(ENVIRONMENT, environment, OBJECT, 0, 0)           \
    X(EXCLUDE, exclude, ARRAY, 0, MAX_RANKS)            \
    X(GPU, gpu, NAME, 0, 0)                             \
    X(GPUS, gpus, ARRAY, 0, MAX_RANKS)                  \
    X(GROUP, group, NAME, 0, 0)                         \
    X(GROUPS, groups, ARRAY, 0, INT32_MAX)              \
    X(HANDLE, handle, STRING, 0, 0)                     \
    X(HEIGHT, height, UINT, 0, INT64_MAX)               \
    X(HOST_THREADS, host_threads, UINT, 1, 64)          \
    X(ID, id, ANY, 0, 0)                                \
    X(JOB, job, NAME, 0, 0)                             \
    X(KEY, key, INT, INT32_MIN, INT32_MAX)              \
    X(KIND, kind, CHOICE, 0, error_kind_names)          \
    X(LIMITS, limits, OBJECT, 0, 0)                     \
    X(MEMORY, memory, CHOICE, 0, memory_names)          \
    X(METHOD, method, STRING, 0, 0)                     \
    X(MIN_VERSION, min_version, UINT, 0, INT64_MAX)     \
    X(NAME, name, NAME, 0, 0)                           \
    X(NODE, node, NAME, 0, 0)                           \
    X(NODES, nodes, ARRAY, 1, MAX_NODES)                \
    X(OFFSET, offset, UINT, 0, MAX_BYTES)               \
    X(OP, op, CHOICE, 0, op_names)                      \
    X(OPS, ops, ARRAY, 0, MAX_BUNDLE_OPS)               \
    X(OWNER, owner, UINT, 0, UINT32_MAX - 1)            \
    X(PARAMS, params, OBJECT, 0, 0)                     \
    X(PEER, peer, UINT, 0, MAX_RANKS - 1)               \
    X(POSITION, position, UINT, 0, MAX_NODES - 1)       \
    X(RANK, rank, UINT, 0, MAX_RANKS - 1)               \
    X(RANKS, ranks, ARRAY, 1, MAX_RANKS)                \
    X(REASON, reason, STRING, 0, 0)                     \
    X(RECV, recv, OBJECT, 0, 0)                         \
    X(RECV_COUNTS, recv_counts, ARRAY, 0, MAX_RANKS)    \
    X(RECV_ROWS, recv_rows, OBJECT, 0, 0)               \
    X(REPLAY, replay, UINT, 1, UINT32_MAX)              \
    X(ROOT, root, UINT, 0, MAX_RANKS - 1)               \
    X(SCALE, scale, ANY, 0, 0)                          \
    X(SEND, send, OBJECT, 0, 0)                         \
    X(SEND_COUNTS, send_counts, ARRAY, 0, MAX_RANKS)    \
    X(SEND_ROWS, send_rows, OBJECT, 0, 0)               \
    X(SHARE, share, UINT, 0, UINT32_MAX - 1)            \
    X(SIZE, size, UINT, 1, MAX_BYTES)                   \
    X(SIZES, sizes, ARRAY, 1, MAX_LINE_FDS)             \
    X(SLOT, slot, UINT, 0, INT32_MAX)                   \
    X(SOCKET, socket, STRING, 0, 0)                     \
    X(SOCKET_GROUP, socket_group, NAME, 0, 0)           \
    X(STORAGE_BYTES, storage_bytes, UINT, 0, MAX_BYTES) \
    X(TAG, tag, UINT, 0, INT32_MAX)                     \
    X(TIMEOUT_MS, timeout_ms, UINT, 1, MAX_TIMEOUT_MS)  \
    X(TRANSIENT, transient, BOOL, 0, 0)                 \
    X(TRIGGER, trigger, UINT, 0, INT32_MAX)             \
    X(VALUES, values, ARRAY, 0, MAX_FETCH_VALUES)       \
    X(WIDTH, width, UINT, 1, MAX_BYTES)                 \
    X(WINDOW, window, UINT, 1, MAX_BYTES)               \
    X(WORKER, worker, NAME, 0, 0)

enum param {
#define X(NAME, ...) PARAM_##NAME,
    PARAM_LIST(X)
#undef X
    N_PARAMS
};

typedef uint64_t param_set;
#define P(NAME) ((param_set)1 << PARAM_##NAME)

struct signature {
    param_set required;
    param_set optional;
};

typedef bool param_BOOL;
typedef uint64_t param_UINT;
typedef int64_t param_INT;
typedef uint64_t param_CHOICE;
typedef const char *param_NAME;
typedef const char *param_STRING;
typedef json_t *param_ARRAY;
typedef json_t *param_OBJECT;
typedef json_t *param_ANY;

/* Absent parameters are zero. Strings and JSON are borrowed from the decoded object. */
struct params {
    param_set present;
#define X(NAME, name, TYPE, ...) param_##TYPE name;
    PARAM_LIST(X)
#undef X
};

const char *param_name(enum param param);
json_t *param_set_to_json(param_set set);

/* object may be NULL. The error names the parameter. */
bool params_decode(struct params *params, const json_t *object, struct signature signature,
                   struct error *error);
bool params_require(const struct params *params, param_set required, struct error *error);

static inline int params_rank(const struct params *params) {
    return params->present & P(RANK) ? (int)params->rank : -1;
}

/* One element of a list of integers from 0 to highest. */
bool params_element(const json_t *list, const char *name, size_t index, uint64_t highest,
                    uint64_t *value, struct error *error);

bool name_is_valid(const char *name);

static inline json_t *json_uint(uint64_t value) {
    return json_integer((json_int_t)value);
}

/* 0 if the member is missing. For what a trusted peer has sent. */
static inline uint64_t json_member_uint(const json_t *object, const char *key) {
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

static inline uint64_t json_element_uint(const json_t *array, size_t index) {
    return (uint64_t)json_integer_value(json_array_get(array, index));
}

/* NULL unless it is a string without a NUL, which JSON allows and C would take for the end. */
static inline const char *json_c_string(const json_t *json) {
    const char *string = json_string_value(json);
    return string && strlen(string) == json_string_length(json) ? string : NULL;
}

static inline const char *json_member_string(const json_t *object, const char *key) {
    return json_c_string(json_object_get(object, key));
}
