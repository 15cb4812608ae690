#include <unistd.h>

#include "daemon/groups/value.h"
#include "daemon/run/batch.h"
#include "daemon/run/chore.h"
#include "daemon/service/call.h"
#include "daemon/service/commands.h"
#include "daemon/service/config.h"
#include "ipc/spin.h"

static uint64_t started_ns;

void node_note_start(void) {
    started_ns = now_ns();
}

bool node_status(struct command *command, struct error *error) {
    json_t *status = json_pack("{ss si ss si so si si}", "version", COLLD_VERSION, "protocol",
                               PROTOCOL_VERSION, "node", config.node, "pid", getpid(), "uptime_s",
                               json_uint((now_ns() - started_ns) / SECOND), "connections",
                               connections_count(), "groups", HASH_COUNT(groups));

    json_object_set_new(status, "buffers", buffers_to_json());
    json_object_set_new(status, "values", values_summary());
    json_object_set_new(status, "host",
                        json_pack("{si ss}", "threads", pool_threads(host_pool), "vectors",
                                  pool_vector_instructions(host_pool)));
    json_object_set_new(status, "gpus", workers_to_json());
    json_object_set_new(status, "communicators", communicators_to_json());
    json_object_set_new(status, "communicators_created", json_uint(communicators_created()));
    json_object_set_new(status, "operations", calls_to_json());
    json_object_set_new(status, "batches", batches_to_json());
    json_object_set_new(status, "link", relay_to_json());
    return command_answer(command, status);
}

bool node_list_command(struct command *command, struct error *error) {
    return command_answer(command, cluster_to_json());
}

bool link_attach_command(struct command *command, struct error *error) {
    uid_t uid = command->connection->holder.identity.uid;
    if (uid != 0 && uid != geteuid())
        return error_set(error, ERROR_DENIED, "only colld's own user or root may attach a link");
    if (command->fds->n != 2 || command->fds->incomplete)
        return error_set(error, ERROR_INVALID,
                         "link.attach takes two descriptors: a socket and a memfd");
    return cluster_attach(command->params.nodes, (uint32_t)command->params.position, command->fds,
                          error) &&
           command_answer(command, json_object());
}
