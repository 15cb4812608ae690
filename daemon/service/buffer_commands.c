#include "daemon/service/cards.h"
#include "daemon/service/commands.h"
#include "daemon/service/ring.h"
#include "protocol/base64.h"

#define IPC_HANDLE_BYTES 64

static const param_set params_by_memory[] = {[MEMORY_HOST] = P(MEMORY) | P(SIZE),
                                             [MEMORY_CUDA_IPC] =
                                                 P(MEMORY) | P(GPU) | P(HANDLE) | P(SIZE),
                                             [MEMORY_CUDA_VMM] = P(MEMORY) | P(GPU) | P(SIZES)};

struct import {
    struct reply *reply;
    struct buffer *buffer;
};

/* Takes over the buffer's reference, and the reply. */
static void answer_with_buffer(struct reply *reply, struct buffer *buffer) {
    struct error error;
    uint64_t id = connection_add_buffer(reply->connection, buffer, &error);
    if (id)
        reply_result(reply, json_pack("{so}", "buffer", json_uint(id)));
    else
        reply_error(reply, &error);
}

static void on_imported(void *context, const struct error *error) {
    AUTO_FREE struct import *import = context;
    if (!error && import->reply->connection->source) {
        answer_with_buffer(import->reply, import->buffer);
    } else {
        buffer_unref(import->buffer);
        reply_outcome(import->reply, error);
    }
}

static json_t *describe_import(const struct params *params, struct error *error) {
    uint64_t total = 0, size;
    char handle[IPC_HANDLE_BYTES], text[BASE64_TEXT_SIZE(IPC_HANDLE_BYTES)];

    if (params->handle && !base64_decode(params->handle, handle, sizeof(handle))) {
        error_set(error, ERROR_INVALID, "\"handle\" must be %d bytes in base64", IPC_HANDLE_BYTES);
        return NULL;
    }
    if (params->handle) /* one spelling, so that handles can be compared */
        base64_encode(handle, sizeof(handle), text);
    for (size_t i = 0; i < json_array_size(params->sizes); i++, total += size)
        if (!params_element(params->sizes, "sizes", i, MAX_BYTES / MAX_LINE_FDS, &size, error))
            return NULL;
    return json_pack("{so ss* sO*}", "size", json_uint(params->size + total), "handle",
                     params->handle ? text : NULL, "sizes", params->sizes);
}

static bool register_gpu_memory(struct command *command, struct error *error) {
    json_auto_t *description = describe_import(&command->params, error);
    if (!description)
        return false;
    struct worker *worker =
        worker_find(command->params.gpu, holder_gpus(&command->connection->holder), error);
    if (!worker)
        return false;
    cards_add(&command->connection->cards, worker);
    struct import *import = malloc(sizeof(*import));
    if (!import)
        return error_no_memory(error);
    import->reply = command->reply;
    import->buffer = buffer_import(command->connection->holder.user, worker->gpu, TAKE(description),
                                   command->fds, on_imported, import, error);
    if (!import->buffer) {
        free(import);
        return false;
    }
    import->buffer->origin = GPU_BIT(worker->gpu);
    return true;
}

bool buffer_register_command(struct command *command, struct error *error) {
    const struct params *params = &command->params;
    const char *memory = memory_names[params->memory];
    param_set unwanted = params->present & ~(params_by_memory[params->memory] | P(GPU));
    size_t n_fds = params->memory == MEMORY_HOST ? 1 : json_array_size(params->sizes);

    if (unwanted)
        return error_set(error, ERROR_INVALID, "\"%s\" does not go with \"memory\": \"%s\"",
                         param_name(__builtin_ctzll(unwanted)), memory);
    if (!params_require(params, params_by_memory[params->memory], error))
        return false;
    if (command->fds->incomplete)
        return error_set(error, ERROR_LIMIT,
                         "colld could not receive every descriptor of the line");
    if (command->fds->n != n_fds)
        return error_set(error, ERROR_INVALID,
                         "this \"%s\" buffer takes %zu descriptor%s, but the line came with %zu",
                         memory, n_fds, n_fds == 1 ? "" : "s", command->fds->n);
    if (params->memory != MEMORY_HOST)
        return register_gpu_memory(command, error);

    /* A slot needs no worker, so its GPU may be one that colld does not serve. */
    const struct worker *worker = params->gpu ? worker_find(params->gpu, 0, error) : NULL;
    if (worker)
        cards_add(&command->connection->cards, worker);
    struct buffer *buffer =
        buffer_map(command->connection->holder.user, command->fds->fds[0], params->size, error);
    if (!buffer)
        return false;
    buffer->origin = worker ? GPU_BIT(worker->gpu) : 0;
    answer_with_buffer(command->reply, buffer);
    return true;
}

bool buffer_release_command(struct command *command, struct error *error) {
    struct connection *connection = command->connection;
    struct registration *registration =
        connection_find_buffer(connection, command->params.buffer, error);
    if (!registration)
        return false;
    /* The reply would wait for the ring, and keep alive the connection that the ring ends with. */
    if (ring_is_in(connection->ring, registration->buffer))
        return error_set(error, ERROR_INVALID,
                         "that \"buffer\" holds the ring, which lasts as long as the connection");
    buffer_release(connection_remove_buffer(connection, registration), reply_outcome,
                   command->reply);
    return true;
}
