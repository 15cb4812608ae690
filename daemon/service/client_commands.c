/* This node's clients and their buffers. An IPC handle gives access to the memory, so none is ever
 * listed. */
#include "daemon/log.h"
#include "daemon/service/commands.h"
#include "ipc/spin.h"

#define FOR_EACH_SEAT(member, holder)                                                   \
    for (const struct member *chain = (holder)->members; chain; chain = chain->hh.next) \
        for (const struct member *(member) = chain; (member); (member) = (member)->sibling)

static bool is_own(const struct connection *client, struct identity asker) {
    return client->holder.identity.uid == asker.uid || identity_is_operator(asker);
}

struct seat_count {
    size_t shared, others;
};

static struct seat_count count_seats(const struct connection *client, struct identity asker) {
    struct seat_count count = {0};
    FOR_EACH_SEAT(member, &client->holder) {
        if (group_admits(member->group, asker))
            count.shared++;
        else
            count.others++;
    }
    return count;
}

static bool is_visible(const struct connection *client, struct identity asker) {
    return is_own(client, asker) || count_seats(client, asker).shared;
}

static json_t *identify(const struct connection *client) {
    return json_pack("{so si so}", "client", json_uint(client->id), "pid", client->holder.pid,
                     "user", json_uint(client->holder.identity.uid));
}

static json_t *client_to_json(const struct connection *client, const struct connection *asker) {
    bool in_full = is_own(client, asker->holder.identity);
    json_t *json = identify(client), *seats = json_array();
    uint64_t bytes = 0;

    FOR_EACH_SEAT(member, &client->holder) {
        if (in_full || group_admits(member->group, asker->holder.identity))
            json_array_append_new(
                seats, json_pack("{ss si}", "group", member->group->name, "rank", member->rank));
    }
    json_object_update_new(json,
                           json_pack("{sb so so}", "self", client == asker, "age_ns",
                                     json_uint(now_ns() - client->opened_ns), "seats", seats));
    if (!in_full)
        return json;
    for (const struct registration *r = client->registrations; r; r = r->hh.next)
        bytes += r->buffer->size;
    json_object_update_new(json, json_pack("{si so si}", "buffers",
                                           HASH_COUNT(client->registrations), "buffer_bytes",
                                           json_uint(bytes), "pending", client->n_operations));
    return json;
}

bool client_list_command(struct command *command, struct error *error) {
    json_t *list = json_array();

    for (const struct connection *client = connections_first(); client; client = client->next)
        if (is_visible(client, command->connection->holder.identity))
            json_array_append_new(list, client_to_json(client, command->connection));
    return command_answer_as_node(command, json_pack("{so}", "clients", list));
}

static json_t *registration_to_json(const struct connection *client,
                                    const struct registration *registration) {
    const struct buffer *buffer = registration->buffer;
    const char *gpu = buffer->gpu == NO_GPU ? NULL : workers[buffer->gpu].name;
    enum memory on_gpu =
        json_object_get(buffer->import, "sizes") ? MEMORY_CUDA_VMM : MEMORY_CUDA_IPC;
    json_t *json = identify(client);

    json_object_update_new(json, json_pack("{so ss ss* so}", "buffer", json_uint(registration->id),
                                           "memory", memory_names[gpu ? on_gpu : MEMORY_HOST],
                                           "gpu", gpu, "size", json_uint(buffer->size)));
    return json;
}

bool buffer_list_command(struct command *command, struct error *error) {
    json_t *list = json_array();

    for (const struct connection *client = connections_first(); client; client = client->next)
        if (is_own(client, command->connection->holder.identity))
            for (const struct registration *r = client->registrations; r; r = r->hh.next)
                json_array_append_new(list, registration_to_json(client, r));
    return command_answer_as_node(command, json_pack("{so}", "buffers", list));
}

bool client_evict_command(struct command *command, struct error *error) {
    const struct holder *asker = &command->connection->holder;
    json_int_t id = json_integer_value(command->params.id);
    struct connection *client = connections_first();

    if (!json_is_integer(command->params.id))
        return error_set(error, ERROR_INVALID, "\"id\" must be a \"client\" of client.list");
    while (client && client->id != (uint64_t)id)
        client = client->next;
    if (!client || client->eviction || !is_visible(client, asker->identity))
        return error_set(error, ERROR_NOT_FOUND, "there is no client with the \"id\" %lld", id);
    if (client == command->connection)
        return error_set(error, ERROR_INVALID, "\"id\" is this very connection");
    if (!is_own(client, asker->identity) && count_seats(client, asker->identity).others)
        return error_set(error, ERROR_DENIED,
                         "client %lld also has seats in groups that are not shared with you", id);
    log_line(LOG_NOTICE, "process %d of user %u evicts process %d", asker->pid, asker->identity.uid,
             client->holder.pid);
    /* Not closed here, since one of its own requests may be further up the stack. */
    client->eviction = command->reply;
    connection_touch(client);
    return true;
}
