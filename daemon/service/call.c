#include "daemon/service/call.h"

#include <inttypes.h>
#include <utlist.h>

#include "daemon/groups/epoch.h"
#include "daemon/service/ring.h"

static uint64_t n_completed, n_failed, n_by_origin[3];

struct call *call_new(struct connection *connection, struct reply *reply, int64_t cell,
                      uint32_t n_ops, struct error *error) {
    AUTO_FREE struct call *call = spares_take(&spares, sizeof(*call));
    if (!call) {
        error_no_memory(error);
        return NULL;
    }
    if (cell >= 0 && !ring_claim_cell(connection->ring, (uint64_t)cell, call, error))
        return NULL;
    *call = (struct call){
        .connection = connection_ref(connection), .reply = reply, .cell = cell, .n_ops = n_ops};
    DL_APPEND(connection->calls, call);
    return TAKE(call);
}

static json_t *take_result(struct call *call) {
    if (!call->is_bundle)
        return call->results ? json_incref(json_array_get(call->results, 0)) : json_object();
    json_t *results = call->results ? json_incref(call->results) : json_array();
    while (json_array_size(results) < call->n_ops)
        json_array_append_new(results, json_object());
    return json_pack("{so}", "results", results);
}

static void call_end(struct call *call) {
    struct connection *connection = call->connection;
    struct error error;

    if (call->error) {
        error = *call->error;
        error.written = call->written;
    }
    /* A stream copies its slots out only if the whole call succeeds, so only then does any count.
     */
    if (call->member && !call->error)
        call->member->completed += call->n_ops;
    if (call->cell >= 0 && !call->is_released)
        ring_release_cell(call, call->error ? &error : NULL);
    if (call->reply && call->error)
        reply_error(call->reply, &error);
    else if (call->reply)
        reply_result(call->reply, take_result(call));

    DL_DELETE(connection->calls, call);
    member_unref(call->member);
    json_decref(call->results);
    error_free(call->error);
    spares_give(&spares, call);
    connection_unref(connection);
}

static void finish_one(struct call *call, const struct error *error) {
    /* A broken epoch is what the client must hear about. */
    if (error && (!call->error || (error->epoch && !call->error->epoch))) {
        error_free(call->error);
        call->error = error_keep(error);
    }
    ++*(error ? &n_failed : &n_completed);
    if (++call->n_finished == call->n_ops)
        call_end(call);
}

void call_expect_success(struct call *call) {
    if (call->cell < 0 || call->error || call->n_finished + 1 < call->n_ops)
        return;
    ring_release_cell(call, NULL);
    call->is_released = true;
}

void call_finish_request(struct call *call, struct request *request, const struct error *error,
                         bool written) {
    struct connection *connection = call->connection;

    DL_DELETE2(call->requests, request, call_prev, call_next);
    call->written |= written;
    request->member->completed += !error && !call->member;
    connection->n_operations--;
    if (connection->is_stalled || connection->channel.ended)
        connection_touch(connection);
    finish_one(call, error);
}

void call_report(struct call *call, uint32_t index, json_t *result) {
    if (call->cell >= 0)
        ring_notify(call, "result", json_pack("{si sO}", "index", index, "result", result));
    if (!call->reply)
        return;
    if (!call->results)
        call->results = json_array();
    while (call->results && json_array_size(call->results) <= index)
        if (json_array_append_new(call->results, json_object()) < 0)
            return;
    json_array_set(call->results, index, result);
}

static bool resolve_operand(struct request *request, enum role role, uint64_t offset,
                            struct error *error) {
    const struct operand *operand = &request->description->operands[role];
    const char *name = param_name(role_params[role]);
    uint64_t bytes = request->description->bytes[role];
    struct registration *registration =
        connection_find_buffer(request->call->connection, operand->buffer, error);

    if (!registration)
        return error_prefix(error, "in \"%s\": ", name);
    struct buffer *buffer = registration->buffer;
    if (offset > buffer->size || bytes > buffer->size - offset)
        return error_set(error, ERROR_INVALID,
                         "\"%s\" needs %" PRIu64 " bytes at \"offset\" %" PRIu64
                         " for this \"%s\", but buffer %" PRIu64 " has %" PRIu64,
                         name, bytes, offset,
                         role_is_output(role) && method_is_open_ended(request->operation->method)
                             ? "capacity"
                             : "count",
                         operand->buffer, buffer->size);
    if (buffer->gpu != NO_GPU && request->gpu != NO_GPU && buffer->gpu != request->gpu)
        return error_set(error, ERROR_INVALID, "\"%s\" is on another GPU than the other buffers",
                         name);
    if (operand->window && (!request->rounds.cell || request->call->n_ops > 1))
        return error_set(error, ERROR_INVALID,
                         "the \"window\" of \"%s\" needs a \"cell\" of its own", name);

    if (buffer->gpu != NO_GPU)
        request->gpu = buffer->gpu;
    request->member->epoch->gpus |= buffer->origin;
    request->ports[role] = (struct port){buffer_ref(buffer), offset, operand->window,
                                         operand->window ? &request->rounds : NULL};
    request->extents[role] =
        (struct extent){registration->origin + offset, registration->origin + offset + bytes};
    return true;
}

static bool check_seat(struct call *call, const struct description *description,
                       struct error *error) {
    struct member *member = description->member;

    if (description->error) {
        *error = *description->error;
        return false;
    }
    if (!member_is_seated(member, error))
        return false;
    if (description->cell >= 0 && description->cell != call->cell)
        return error_set(error, ERROR_INVALID, "\"cell\" belongs to the bundle or the ring entry");
    if (call->cell >= 0 && !call->member)
        call->member = member_ref(member);
    return call->cell < 0 || call->member == member ||
           error_set(error, ERROR_INVALID, "operations that share a \"cell\" must be of one seat");
}

static bool resolve_operands(struct request *request, const uint64_t offsets[N_ROLES],
                             struct error *error) {
    const struct description *description = request->description;
    const struct port *ports = request->ports;

    for (enum role role = 0; role < N_ROLES; role++) {
        const struct operand *operand = &description->operands[role];
        if (operand->buffer &&
            !resolve_operand(request, role, offsets ? offsets[role] : operand->offset, error))
            return false;
    }
    for (enum role role = 0; role < N_ROLES; role++)
        request->ports[role].gpu = request->gpu;

    /* Publishing writes to its name, as it were, which keeps a value's versions in order. */
    if (request->operation->method == METHOD_PUBLISH) {
        unsigned hash;
        HASH_VALUE(description->name, strlen(description->name), hash);
        request->extents[ROLE_RECV] = (struct extent){hash, (uint64_t)hash + 1};
    }
    return !ports[ROLE_SEND].buffer || !ports[ROLE_RECV].buffer || ports[ROLE_SEND].window ||
           ports[ROLE_RECV].window ||
           operation_check_overlap(request->operation, request->extents[ROLE_SEND].start,
                                   request->extents[ROLE_RECV].start, error);
}

struct request *call_make_request(struct call *call, struct description *description,
                                  const uint64_t offsets[N_ROLES], struct error *error) {
    if (!description) {
        error_no_memory(error);
        return NULL;
    }
    if (!check_seat(call, description, error) || !reserve_check(error))
        return NULL;
    struct request *request = spares_take(&spares, sizeof(*request));
    if (!request) {
        error_no_memory(error);
        return NULL;
    }
    *request = (struct request){.description = description_ref(description),
                                .operation = &description->operation,
                                .member = description->member,
                                .call = call,
                                .came_ready = call->came_ready,
                                .gpu = NO_GPU};
    if (call->cell >= 0)
        request->rounds = ring_rounds(call->connection->ring, (uint32_t)call->cell);
    if (!charge_take(&request->charge, call->connection->holder.user, RESOURCE_OPERATIONS,
                     description_parts(description), error) ||
        !resolve_operands(request, offsets, error))
        request_free(TAKE(request));
    return request;
}

void call_submit(struct call *call, struct request *request, enum origin origin,
                 uint64_t armed_at) {
    n_by_origin[origin]++;
    call->connection->n_operations++;
    request->index = call->n_added++;
    DL_APPEND2(call->requests, request, call_prev, call_next);
    request_submit(request, armed_at);
}

void call_refuse(struct call *call, const struct description *description, struct error *error) {
    if (!description || description_needs_peers(description))
        holder_refuse(&call->connection->holder, description ? description->member : NULL, error);
    call->n_added++;
    finish_one(call, error);
}

void call_start(struct call *call, struct description *description, const uint64_t offsets[N_ROLES],
                enum origin origin, uint64_t armed_at) {
    struct error error;
    struct request *request = call_make_request(call, description, offsets, &error);
    if (request)
        call_submit(call, request, origin, armed_at);
    else
        call_refuse(call, description, &error);
}

void call_abandon(struct call *call, const struct error *error) {
    uint32_t missing = call->n_ops - call->n_added;
    call->n_added = call->n_ops;
    while (missing--)
        finish_one(call, error);
}

json_t *calls_to_json(void) {
    return json_pack("{so so so so}", "completed", json_uint(n_completed), "failed",
                     json_uint(n_failed), "from_ring", json_uint(n_by_origin[ORIGIN_RING]),
                     "replayed", json_uint(n_by_origin[ORIGIN_REPLAY]));
}
