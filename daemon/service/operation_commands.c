/* Operations that come as JSON requests. */
#include <utlist.h>

#include "daemon/service/call.h"
#include "daemon/service/commands.h"
#include "daemon/service/config.h"
#include "daemon/service/ring.h"

void operation_command(struct connection *connection, const char *method, json_t *params,
                       const struct error *refusal, struct reply *reply) {
    struct description *description =
        description_new(&connection->holder, method, params, config.timeout_ms);
    json_t *cell = json_object_get(params, "cell");
    struct error error;

    /* Even a refused operation must release the stream that waits on its cell. */
    struct call *call = call_new(connection, reply,
                                 json_is_integer(cell) ? json_integer_value(cell) : -1, 1, &error);
    if (!call) {
        if (!description || description_needs_peers(description))
            holder_refuse(&connection->holder, holder_find_named(&connection->holder, params),
                          &error);
        reply_error(reply, &error);
    } else if (refusal) {
        error = *refusal;
        call_refuse(call, description, &error);
    } else {
        call_start(call, description, NULL, ORIGIN_SOCKET, UINT64_MAX);
    }
    description_unref(description);
}

void bundle_refuse(struct command *command, const json_t *params, struct error *error) {
    json_t *cell = json_object_get(params, "cell");
    struct error unusable;
    struct call *call =
        call_new(command->connection, command->reply,
                 json_is_integer(cell) ? json_integer_value(cell) : -1, 1, &unusable);
    if (call) {
        call_refuse(call, NULL, error);
        return;
    }
    holder_refuse(&command->connection->holder, NULL, error);
    reply_error(command->reply, error);
}

struct bundle_entry {
    struct description *description;
    struct request *request;
};

bool bundle_command(struct command *command, struct error *error) {
    const struct params *params = &command->params;
    struct connection *connection = command->connection;
    uint32_t n = (uint32_t)json_array_size(params->ops), refused = n;
    int64_t cell = params->present & P(CELL) ? (int64_t)params->cell : -1;

    if (!n && cell >= 0)
        return error_set(error, ERROR_INVALID, "a bundle with a \"cell\" needs \"ops\"");
    if (!n)
        return command_answer(command, json_pack("{s[]}", "results"));
    AUTO_FREE struct bundle_entry *entries = calloc(n, sizeof(*entries));
    if (!entries)
        return error_no_memory(error);
    struct call *call = call_new(connection, command->reply, cell, n, error);
    if (!call)
        return false;

    call->is_bundle = true;
    for (uint32_t i = 0; i < n; i++) {
        struct bundle_entry *entry = &entries[i];
        entry->description =
            description_from_entry(&connection->holder, json_array_get(params->ops, i),
                                   params->timeout_ms ? params->timeout_ms : config.timeout_ms);
        if (refused == n &&
            !(entry->request = call_make_request(call, entry->description, NULL, error))) {
            error_prefix(error, "entry %u of \"ops\": ", i);
            refused = i;
        }
    }

    /* The entry at fault goes first, so that the reply names its seat. */
    for (uint32_t step = 0; step < n; step++) {
        struct bundle_entry *entry = &entries[(refused + step) % n];
        if (refused == n) {
            call_submit(call, entry->request, ORIGIN_SOCKET, UINT64_MAX);
        } else {
            struct error own = *error;
            request_free(entry->request);
            call_refuse(call, entry->description, &own);
        }
        description_unref(entry->description);
    }
    return true;
}

bool operation_status_command(struct command *command, struct error *error) {
    const struct params *params = &command->params;
    const struct request *request;
    struct rank_set awaited = {0};
    struct call *call;

    if (!(params->present & P(CELL)) == !params->id)
        return error_set(error, ERROR_INVALID, "give either \"id\" or \"cell\"");
    DL_FOREACH(command->connection->calls, call)
        if (params->id ? call->reply && json_equal(call->reply->id, params->id)
                       : call->cell == (int64_t)params->cell)
            break;
    if (!call)
        return error_set(error, ERROR_NOT_FOUND, "no unfinished operation has that \"%s\"",
                         params->id ? "id" : "cell");

    bool arrived = true;
    DL_FOREACH2(call->requests, request, call_next) {
        request_find_awaited(request, false, &awaited);
        /* A value may be awaited from a worker that has no rank yet. */
        arrived &= request->operation->method != METHOD_FETCH || request->state != REQUEST_WAITING;
    }
    return command_answer(command,
                          json_pack("{sb so}", "arrived", arrived && !rank_set_size(&awaited),
                                    "waiting_for", rank_set_to_json(&awaited)));
}
