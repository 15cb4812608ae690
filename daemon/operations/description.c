#include "daemon/operations/description.h"

#include <inttypes.h>

#include "ipc/cell.h"

struct description *description_ref(struct description *description) {
    description->refs++;
    return description;
}

void description_unref(struct description *description) {
    if (!description || --description->refs)
        return;
    charge_refund(&description->charge);
    error_free(description->error);
    member_unref(description->member);
    json_decref(description->json);
    free((void *)description->operation.send_starts);
    free((void *)description->operation.recv_starts);
    free(description->values);
    free(description);
}

bool description_needs_peers(const struct description *description) {
    enum method method = description->operation.method;
    return method == N_METHODS || methods[method].family != FAMILY_VALUE;
}

static bool decode_counts(struct operation *operation, const struct params *params,
                          struct error *error) {
    bool is_root = operation->rank == operation->root;
    json_t *send_counts = params->send_counts;

    if (operation->method == METHOD_GATHER_V && is_root)
        return params_require(params, P(CAPACITY), error);
    if (operation->method == METHOD_REDUCE_SCATTER_V ||
        (operation->method == METHOD_SCATTER_V && is_root)) {
        if (!params_require(params, P(COUNTS), error))
            return false;
        send_counts = params->counts;
    }
    if (send_counts &&
        !(operation->send_starts = starts_from_json(
              send_counts, params->counts ? "counts" : "send_counts", operation->size, error)))
        return false;
    if (params->recv_counts && !(operation->recv_starts = starts_from_json(
                                     params->recv_counts, "recv_counts", operation->size, error)))
        return false;
    if (operation->method == METHOD_REDUCE_SCATTER_V)
        operation->count =
            operation->send_starts[operation->rank + 1] - operation->send_starts[operation->rank];
    return true;
}

static bool decode_wanted(struct wanted_value *wanted, json_t *json, uint32_t size,
                          struct error *error) {
    struct params params;
    if (!params_decode(&params, json,
                       (struct signature){P(NAME), P(RANK) | P(WORKER) | P(MIN_VERSION)}, error))
        return false;
    if (!(params.present & P(RANK)) == !params.worker)
        return error_set(error, ERROR_INVALID, "give either \"rank\" or \"worker\"");
    if (params.rank >= size)
        return error_set(error, ERROR_INVALID,
                         "\"rank\" is %" PRIu64 ", but the group has ranks 0 to %u", params.rank,
                         size - 1);
    *wanted = (struct wanted_value){(uint32_t)params.rank, params.worker, params.name,
                                    params.min_version};
    return true;
}

static bool decode_values(struct description *description, json_t *list, struct error *error) {
    description->n_values = (uint32_t)json_array_size(list);
    if (description->n_values &&
        !(description->values = calloc(description->n_values, sizeof(*description->values))))
        return error_no_memory(error);
    for (uint32_t i = 0; i < description->n_values; i++)
        if (!decode_wanted(&description->values[i], json_array_get(list, i),
                           description->operation.size, error))
            return error_prefix(error, "entry %u of \"values\": ", i);
    return true;
}

static bool decode_operand(struct description *description, enum role role, struct error *error) {
    const struct operation *operation = &description->operation;
    const char *name = param_name(role_params[role]);
    json_t *json = json_object_get(description->json, name);
    uint64_t *bytes = &description->bytes[role];
    struct params params;

    if (!json_is_object(json))
        return !*bytes || error_set(error, ERROR_INVALID, "\"%s\" is missing", name);
    struct signature signature = {P(BUFFER), P(OFFSET) | (role == ROLE_SCALE ? 0 : P(WINDOW))};
    if (!params_decode(&params, json, signature, error))
        return error_prefix(error, "in \"%s\": ", name);
    if (!*bytes)
        return true;
    description->operands[role] = (struct operand){params.buffer, params.offset, params.window};
    if (!params.window)
        return true;

    struct layout layout = operation_layout(operation, role);
    if (layout_longest(&layout) / params.window >= CELL_FINISHED / N_ROLES)
        return error_set(error, ERROR_LIMIT, "the \"window\" of \"%s\" is too small", name);
    *bytes = params.window * operation_window_blocks(operation, role) *
             operation_element_size(operation, role);
    return true;
}

static bool decode_operands(struct description *description, struct error *error) {
    for (enum role role = 0; role < N_ROLES; role++)
        if (!decode_operand(description, role, error))
            return false;
    uint64_t send = description->operands[ROLE_SEND].window;
    uint64_t recv = description->operands[ROLE_RECV].window;
    if (send && recv && send != recv &&
        methods[description->operation.method].family == FAMILY_DENSE)
        return error_set(error, ERROR_INVALID,
                         "\"send\" and \"recv\" must have the same \"window\"");
    return true;
}

static bool decode(struct description *description, struct holder *holder, struct error *error) {
    struct operation *operation = &description->operation;
    struct params params;

    if (!params_decode(&params, description->json, methods[operation->method].signature, error))
        return false;
    if (!description->member)
        return holder_find(holder, params.group, params_rank(&params), error);
    if (params.scale && !json_is_number(params.scale) && !json_is_object(params.scale))
        return error_set(error, ERROR_INVALID, "\"scale\" must be a number, or buffer and offset");
    if (params.present & (P(HEIGHT) | P(WIDTH) | P(SEND_ROWS)) &&
        !params_require(&params, P(HEIGHT) | P(WIDTH), error))
        return false;

    *operation = (struct operation){.method = operation->method,
                                    .dtype = params.present & P(DTYPE) ? params.dtype : DTYPE_UINT8,
                                    .op = params.op,
                                    .scaling = !params.scale                  ? SCALING_NONE
                                               : json_is_number(params.scale) ? SCALING_NUMBER
                                                                              : SCALING_BUFFER,
                                    .rank = description->member->rank,
                                    .size = description->member->group->size,
                                    .root = (uint32_t)(params.root | params.peer),
                                    .tag = (uint32_t)params.tag,
                                    .may_be_buffered = params.buffered,
                                    .count = params.count,
                                    .capacity = params.capacity,
                                    .height = params.height,
                                    .width = params.width,
                                    .scale = json_number_value(params.scale)};
    /* Only the root's are checked and weighed, so no other rank's may be kept. */
    if (operation->method == METHOD_SCATTER_V && operation->rank != operation->root) {
        json_object_del(description->json, "counts");
        params.counts = NULL;
    }
    if (params.timeout_ms)
        description->timeout_ms = params.timeout_ms;
    description->name = params.name;
    description->color = params.present & P(COLOR) ? (int64_t)params.color : -1;
    description->key = params.key;
    description->cell = params.present & P(CELL) ? (int64_t)params.cell : -1;
    if (!decode_counts(operation, &params, error) ||
        !operation_check(operation, description->bytes, error))
        return false;
    /* The capacity of an open-ended output says nothing about what will be moved. */
    description->payload =
        MAX(description->bytes[ROLE_SEND],
            method_is_open_ended(operation->method) ? 0 : description->bytes[ROLE_RECV]);
    return decode_values(description, params.values, error) && decode_operands(description, error);
}

/* Roughly what a description keeps in memory. A client can have many kept for it. */
static uint64_t weigh(const struct description *description) {
    const struct operation *operation = &description->operation;
    uint64_t n_lists = !!operation->send_starts + !!operation->recv_starts;
    return 2 * KiB + n_lists * operation->size * 64 + description->n_values * KiB;
}

static struct description *describe(struct holder *holder, struct member *member,
                                    const char *method, json_t *params,
                                    uint64_t default_timeout_ms) {
    struct description *description = malloc(sizeof(*description));
    struct error error;

    if (!description)
        return NULL;
    *description = (struct description){.refs = 1,
                                        .member = member ? member_ref(member) : NULL,
                                        .operation.method = method_find(method),
                                        .timeout_ms = default_timeout_ms,
                                        .cell = -1,
                                        .json = json_incref(params)};
    if (description->operation.method == N_METHODS)
        error_set(&error, ERROR_INVALID, "the \"method\" \"%.100s\" is no operation", method);
    else if (decode(description, holder, &error) &&
             (!holder || charge_take(&description->charge, holder->user, RESOURCE_STORED_BYTES,
                                     weigh(description), &error)))
        return description;
    json_decref(TAKE(description->json));
    free((void *)TAKE(description->operation.send_starts));
    free((void *)TAKE(description->operation.recv_starts));
    free(TAKE(description->values));
    description->error = error_keep(&error);
    return description;
}

struct description *description_new(struct holder *holder, const char *method, json_t *params,
                                    uint64_t default_timeout_ms) {
    return describe(holder, holder_find_named(holder, params), method, params, default_timeout_ms);
}

struct description *description_for_member(struct member *member, const char *method,
                                           json_t *params) {
    return describe(NULL, member, method, params, MAX_TIMEOUT_MS);
}

struct description *description_from_entry(struct holder *holder, json_t *entry,
                                           uint64_t default_timeout_ms) {
    const char *method = json_member_string(entry, "method");
    struct description *description = description_new(
        holder, method ? method : "", json_object_get(entry, "params"), default_timeout_ms);
    struct params params;
    struct error error;

    if (description &&
        !params_decode(&params, entry, (struct signature){P(METHOD) | P(PARAMS), 0}, &error)) {
        error_free(description->error);
        description->error = error_keep(&error);
    }
    return description;
}
