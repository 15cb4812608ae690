#include "daemon/service/dispatch.h"

#include "daemon/cluster/ledger.h"
#include "daemon/service/commands.h"

#define MAX_ID_BYTES 1024

static command_handler help;

enum trait {
    TAKES_FDS = 1,
    SEES_SEATS = 2,   /* so it must know who has died */
    READS_GROUPS = 8, /* so it must know what other nodes have changed */
    SUBMITS = 4       /* refusing it breaks epochs */
};

static const struct command_info {
    const char *method;
    command_handler *handler;
    struct signature signature;
    unsigned traits;
} commands[] = {
    {"status", node_status, {0}, SEES_SEATS},
    {"help", help},
    {"node.list", node_list_command},
    {"node.limits", node_limits_command},
    {"gpu.list", gpu_list_command},
    {"event.wait", event_wait_command, {0, P(OFFSET)}},
    {"client.list", client_list_command, {0}, SEES_SEATS},
    {"client.evict", client_evict_command, {P(ID)}, SEES_SEATS},
    {"link.attach", link_attach_command, {P(NODES) | P(POSITION)}, TAKES_FDS},
    {"buffer.register",
     buffer_register_command,
     {P(MEMORY), P(SIZE) | P(SIZES) | P(GPU) | P(HANDLE)},
     TAKES_FDS},
    {"buffer.release", buffer_release_command, {P(BUFFER)}},
    {"buffer.list", buffer_list_command, {0}, SEES_SEATS},
    {"group.join",
     group_join_command,
     {P(GROUP), P(SIZE) | P(RANK) | P(GPU) | P(JOB) | P(WORKER) | P(SHARE) | P(TRANSIENT)},
     SEES_SEATS},
    {"group.seat", group_seat_command, {P(GROUP), P(RANK)}, READS_GROUPS},
    {"group.leave", group_leave_command, {P(GROUP), P(RANK)}, SEES_SEATS},
    {"group.recover", group_recover_command, {P(GROUP), P(RANK)}, SEES_SEATS},
    {"group.abort", group_abort_command, {P(GROUP), P(RANK) | P(REASON) | P(KIND)}, SEES_SEATS},
    {"group.create", group_create_command, {P(GROUP) | P(SIZE), P(GPUS) | P(SHARE)}},
    {"group.destroy", group_destroy_command, {P(GROUP)}},
    {"group.subgroup",
     group_subgroup_command,
     {P(GROUP) | P(NAME) | P(RANKS), P(RANK)},
     SEES_SEATS},
    {"group.shrink", group_shrink_command, {P(GROUP) | P(NAME), P(RANK) | P(EXCLUDE)}, SEES_SEATS},
    {"group.lookup",
     group_lookup_command,
     {P(GROUP), P(RANK) | P(WORKER)},
     SEES_SEATS | READS_GROUPS},
    {"group.list", group_list_command, {0}, SEES_SEATS | READS_GROUPS},
    {"group.info", group_info_command, {P(GROUP)}, SEES_SEATS | READS_GROUPS},
    {"group.activity", group_activity_command, {0}, SEES_SEATS},
    {"group.trace", group_trace_command, {P(GROUP)}, SEES_SEATS},
    {"value.drop", value_drop_command, {P(GROUP) | P(NAME), P(RANK)}},
    {"value.list", value_list_command, {P(GROUP)}, READS_GROUPS},
    {"bundle", bundle_command, {P(OPS), P(TIMEOUT_MS) | P(CELL)}, SUBMITS},
    {"operation.status", operation_status_command, {0, P(ID) | P(CELL)}},
    {"ring.open", ring_open_command, {P(BUFFER)}},
    {"ring.prepare", ring_prepare_command, {P(SLOT) | P(METHOD) | P(PARAMS)}},
    {"replay.arm", replay_arm_command, {P(REPLAY) | P(TRIGGER) | P(OPS)}},
    {"replay.disarm", replay_disarm_command, {P(REPLAY)}},
};

static json_t *describe_method(const char *name, struct signature signature) {
    return json_pack("{ss so so}", "method", name, "required",
                     param_set_to_json(signature.required), "optional",
                     param_set_to_json(signature.optional));
}

static bool help(struct command *command, struct error *error) {
    json_t *list = json_array();
    for (size_t i = 0; i < ARRAY_LENGTH(commands); i++)
        json_array_append_new(list, describe_method(commands[i].method, commands[i].signature));
    for (size_t i = 0; i < N_METHODS; i++)
        json_array_append_new(list, describe_method(methods[i].name, methods[i].signature));
    return command_answer(command, json_pack("{so}", "methods", list));
}

static bool is_id(const json_t *id) {
    return (json_is_string(id) && json_string_length(id) <= MAX_ID_BYTES) || json_is_number(id) ||
           json_is_null(id);
}

static bool check_envelope(const json_t *request, struct error *error) {
    const char *version = json_member_string(request, "jsonrpc"), *problem = NULL;
    json_t *id = json_object_get(request, "id"), *params = json_object_get(request, "params");

    if (!json_is_object(request))
        problem = "a request must be an object";
    else if (!version || strcmp(version, "2.0") != 0)
        problem = "\"jsonrpc\" must be \"2.0\"";
    else if (!json_member_string(request, "method"))
        problem = "\"method\" must be a string";
    else if (id && !is_id(id))
        problem = "\"id\" must be a string of at most 1 KiB, a number or null";
    else if (params && !json_is_object(params) && !json_is_array(params))
        problem = "\"params\" must be an object";
    else if (json_object_size(request) > 2U + !!id + !!params)
        problem = "a request has only \"jsonrpc\", \"id\", \"method\" and \"params\"";
    else
        return true;
    error_set(error, ERROR_INVALID, "%s", problem);
    error->code = RPC_INVALID_REQUEST;
    return false;
}

/* Whatever this was, it may have been an operation of any of the connection's seats. */
static void refuse(struct connection *connection, struct reply *reply, struct error *error) {
    holder_refuse(&connection->holder, NULL, error);
    if (reply)
        reply_error(reply, error);
}

static bool check_no_fds(const struct fd_list *fds, const char *method, struct error *error) {
    return (!fds->n && !fds->incomplete) ||
           error_set(error, ERROR_INVALID, "%s takes no descriptor, but the line came with one",
                     method);
}

static void run_handler(const struct command_info *info, struct command *command, json_t *params) {
    struct error error;

    if ((info->traits & TAKES_FDS || check_no_fds(command->fds, info->method, &error)) &&
        params_decode(&command->params, params, info->signature, &error) &&
        info->handler(command, &error))
        return;
    if (info->traits & SUBMITS)
        bundle_refuse(command, params, &error);
    else
        reply_error(command->reply, &error);
}

struct delayed_command {
    const struct command_info *info;
    struct reply *reply;
    json_t *params;
};

static void run_delayed(void *context) {
    AUTO_FREE struct delayed_command *delayed = context;
    struct connection *connection = delayed->reply->connection;
    struct command command = {connection, .fds = &(struct fd_list){0}, .reply = delayed->reply};

    run_handler(delayed->info, &command, delayed->params);
    json_decref(delayed->params);
    connection_resume(connection);
}

static void run_command(const struct command_info *info, struct command *command, json_t *request) {
    json_t *params = json_object_get(request, "params");
    bool must_wait =
        info->traits & READS_GROUPS && cluster.state != CLUSTER_ALONE && !command->fds->n;
    struct delayed_command *delayed = must_wait ? malloc(sizeof(*delayed)) : NULL;

    if (info->traits & SEES_SEATS)
        connections_close_dead(command->connection);
    if (json_is_array(params) && !json_array_size(params))
        params = NULL;
    if (!delayed) {
        run_handler(info, command, params);
        return;
    }
    *delayed = (struct delayed_command){info, command->reply, json_incref(params)};
    connection_pause(command->connection);
    ledger_sync(run_delayed, delayed);
}

static void dispatch_request(struct connection *connection, json_t *request, struct fd_list *fds,
                             struct reply_batch *batch) {
    json_t *id = json_object_get(request, "id");
    struct error error;

    if (!check_envelope(request, &error)) {
        refuse(connection, reply_new(connection, is_id(id) ? id : json_null(), batch), &error);
        return;
    }
    if (batch && connection->n_batched_bytes > MOST_UNREAD_REPLY_BYTES) {
        error_set(&error, ERROR_LIMIT,
                  "the replies to this connection's unfinished batches exceed %d MiB",
                  (int)(MOST_UNREAD_REPLY_BYTES / MiB));
        refuse(connection, reply_new(connection, id, batch), &error);
        return;
    }
    const char *method = json_member_string(request, "method");
    struct command command = {connection, .fds = fds, .reply = reply_new(connection, id, batch)};
    if (!command.reply)
        return;
    if (method_find(method) != N_METHODS) {
        operation_command(connection, method, json_object_get(request, "params"),
                          check_no_fds(fds, method, &error) ? NULL : &error, command.reply);
        return;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(commands); i++) {
        if (strcmp(method, commands[i].method) == 0) {
            run_command(&commands[i], &command, request);
            return;
        }
    }
    error_set(&error, ERROR_INVALID, "unknown \"method\" \"%.100s\"; \"help\" lists them", method);
    error.code = RPC_METHOD_NOT_FOUND;
    refuse(connection, command.reply, &error);
}

static bool check_batch(const struct line *line, struct error *error) {
    if (!json_array_size(line->json))
        error_set(error, ERROR_INVALID, "a batch must not be empty");
    else if (json_array_size(line->json) > MAX_BUNDLE_OPS)
        error_set(error, ERROR_LIMIT, "a batch must not have more than %d requests",
                  MAX_BUNDLE_OPS);
    else if (check_no_fds(&line->fds, "a batch", error))
        return true;
    error->code = RPC_INVALID_REQUEST;
    return false;
}

void dispatch_end_batch(struct connection *connection) {
    json_decref(TAKE(connection->batch.requests));
    reply_batch_unref(TAKE(connection->batch.replies), connection);
}

bool dispatch_next_of_batch(struct connection *connection) {
    if (!connection->batch.requests || connection->n_pauses)
        return false;
    json_t *request = json_array_get(connection->batch.requests, connection->batch.next++);
    if (request)
        dispatch_request(connection, request, &(struct fd_list){0}, connection->batch.replies);
    else
        dispatch_end_batch(connection);
    return true;
}

void dispatch_line(struct connection *connection, struct line *line) {
    if (line->json && !json_is_array(line->json)) {
        dispatch_request(connection, line->json, &line->fds, NULL);
    } else if (line->json && check_batch(line, &line->error) &&
               ((connection->batch.replies = reply_batch_new()) || error_no_memory(&line->error))) {
        connection->batch.requests = TAKE(line->json);
        connection->batch.next = 0;
    } else {
        refuse(connection, reply_new(connection, json_null(), NULL), &line->error);
    }
}
