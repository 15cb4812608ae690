#include <sys/resource.h>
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

static json_t *soft_limit(int resource) {
    struct rlimit limit = {0};
    getrlimit(resource, &limit);
    return json_uint(MIN(limit.rlim_cur, INT64_MAX));
}

bool node_limits_command(struct command *command, struct error *error) {
    const struct user *user = command->connection->holder.user;
    json_t *quotas = json_array();
    cpu_set_t cores = {0};

    sched_getaffinity(0, sizeof(cores), &cores);
    for (enum resource resource = 0; resource < N_RESOURCES; resource++)
        json_array_append_new(quotas, json_pack("{ss so so}", "resource", resource_names[resource],
                                                "held", json_uint(user->held[resource]), "limit",
                                                json_uint(user_limits[resource])));
    return command_answer_as_node(
        command, json_pack("{so si so so so}", "user", json_uint(geteuid()), "cores",
                           CPU_COUNT(&cores), "open_files", soft_limit(RLIMIT_NOFILE),
                           "address_space", soft_limit(RLIMIT_AS), "quotas", quotas));
}

bool gpu_list_command(struct command *command, struct error *error) {
    json_t *list = workers_to_json();

    for (int gpu = 0; json_array_size(list) == (size_t)n_workers && gpu < n_workers; gpu++)
        json_object_update(json_array_get(list, (size_t)gpu), workers[gpu].facts);
    return command_answer_as_node(command, json_pack("{so}", "gpus", list));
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
