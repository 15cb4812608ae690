#include "daemon/service/call.h"

#include <inttypes.h>
#include <utlist.h>

#include "daemon/groups/convoy.h"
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

static void finish_ops(struct call *call, uint32_t n, const struct error *error) {
    /* A broken epoch is what the client must hear about. */
    if (error && (!call->error || (error->epoch && !call->error->epoch))) {
        error_free(call->error);
        call->error = error_keep(error);
    }
    *(error ? &n_failed : &n_completed) += n;
    call->n_finished += n;
    if (call->n_finished == call->n_ops)
        call_end(call);
}

void call_expect_success(struct call *call, const struct request *request) {
    if (call->cell < 0 || call->error || call->n_finished + request_n_ops(request) < call->n_ops)
        return;
    ring_release_cell(call, NULL);
    call->is_released = true;
}

void call_finish_request(struct call *call, struct request *request, const struct error *error,
                         bool written) {
    struct connection *connection = call->connection;

    DL_DELETE2(call->requests, request, call_prev, call_next);
    call->written |= written;
    if (!error && !call->member)
        request->member->completed += request_n_ops(request);
    connection->n_operations -= request_n_ops(request);
    if (connection->is_stalled || connection->channel.ended)
        connection_touch(connection);
    finish_ops(call, request_n_ops(request), error);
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

static inline bool find_array(const struct call *call, const struct description *description,
                              enum role role, const uint64_t offsets[N_ROLES],
                              struct located_array *array, struct error *error) {
    const struct operand *operand = &description->operands[role];
    uint64_t bytes = description->bytes[role], offset = offsets ? offsets[role] : operand->offset;
    const struct registration *registration =
        connection_find_buffer(call->connection, operand->buffer, error);

    if (!registration) {
        error_prefix(error, "in \"%s\": ", param_name(role_params[role]));
        return false;
    }
    struct buffer *buffer = registration->buffer;
    *array = (struct located_array){buffer, offset, registration->origin + offset};
    return (offset <= buffer->size && bytes <= buffer->size - offset) ||
           error_set(error, ERROR_INVALID,
                     "\"%s\" needs %" PRIu64 " bytes at \"offset\" %" PRIu64
                     " for this \"%s\", but buffer %" PRIu64 " has %" PRIu64,
                     param_name(role_params[role]), bytes, offset,
                     role_is_output(role) && method_is_open_ended(description->operation.method)
                         ? "capacity"
                         : "count",
                     operand->buffer, buffer->size);
}

static bool resolve_operand(struct request *request, enum role role,
                            const uint64_t offsets[N_ROLES], struct error *error) {
    const struct operand *operand = &request->description->operands[role];
    const char *name = param_name(role_params[role]);
    struct located_array array = {0};

    if (!find_array(request->call, request->description, role, offsets, &array, error))
        return false;
    struct buffer *buffer = array.buffer;
    if (buffer->gpu != NO_GPU && request->gpu != NO_GPU && buffer->gpu != request->gpu)
        return error_set(error, ERROR_INVALID, "\"%s\" is on another GPU than the other buffers",
                         name);
    if (operand->window && (!request->rounds.cell || request->call->n_ops > 1))
        return error_set(error, ERROR_INVALID,
                         "the \"window\" of \"%s\" needs a \"cell\" of its own", name);

    if (buffer->gpu != NO_GPU)
        request->gpu = buffer->gpu;
    request->member->epoch->gpus |= buffer->origin;
    request->ports[role] = (struct port){buffer_ref(buffer), array.offset, operand->window,
                                         operand->window ? &request->rounds : NULL};
    request->extents[role] =
        (struct extent){array.start, array.start + request->description->bytes[role]};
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

    for (enum role role = 0; role < N_ROLES; role++)
        if (description->operands[role].buffer && !resolve_operand(request, role, offsets, error))
            return false;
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
    finish_ops(call, 1, error);
}

/* The call's request that holds its latest operation, if that is the seat's latest too. */
static struct request *latest_request(const struct call *call) {
    struct request *last = call->requests ? call->requests->call_prev : NULL;
    return last && last->index + request_n_ops(last) == call->n_added &&
                   (!last->queue_next || last->serial == requests_so_far())
               ? last
               : NULL;
}

/* If not, the operation gets a request of its own, or the reason why it cannot have one. */
static bool let_ride(struct call *call, struct description *description,
                     const uint64_t offsets[N_ROLES], enum origin origin) {
    struct request *request = latest_request(call);
    struct rider rider = {description};
    struct error ignored;

    if (!request || request->came_ready != call->came_ready || !description ||
        !check_seat(call, description, &ignored) || !convoy_suits(request, description) ||
        !reserve_check(&ignored))
        return false;
    FOR_SEND_AND_RECV(role)
        if (description->operands[role].buffer &&
            !find_array(call, description, role, offsets, &rider.arrays[role_is_output(role)],
                        &ignored))
            return false;
    if (!operation_check_overlap(&description->operation, rider.arrays[0].start,
                                 rider.arrays[1].start, &ignored) ||
        !convoy_add(request, &rider))
        return false;
    n_by_origin[origin]++;
    call->connection->n_operations++;
    call->n_added++;
    return true;
}

void call_start(struct call *call, struct description *description, const uint64_t offsets[N_ROLES],
                enum origin origin, uint64_t armed_at) {
    struct error error;
    if (let_ride(call, description, offsets, origin))
        return;
    struct request *request = call_make_request(call, description, offsets, &error);
    if (request)
        call_submit(call, request, origin, armed_at);
    else
        call_refuse(call, description, &error);
}

void call_abandon(struct call *call, const struct error *error) {
    uint32_t missing = call->n_ops - call->n_added;
    call->n_added = call->n_ops;
    if (missing)
        finish_ops(call, missing, error);
}

json_t *calls_to_json(void) {
    return json_pack("{so so so so}", "completed", json_uint(n_completed), "failed",
                     json_uint(n_failed), "from_ring", json_uint(n_by_origin[ORIGIN_RING]),
                     "replayed", json_uint(n_by_origin[ORIGIN_REPLAY]));
}
