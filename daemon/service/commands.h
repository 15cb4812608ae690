/* The handlers of the methods in dispatch.c's table. Each either fails, leaving the reply alone, or
 * takes the reply over, to send now or later. */
#pragma once

#include "daemon/service/reply.h"

struct command {
    struct connection *connection;
    struct params params;
    struct fd_list *fds;
    struct reply *reply;
};

typedef bool command_handler(struct command *command, struct error *error);

command_handler node_status, node_list_command, link_attach_command;
command_handler buffer_register_command, buffer_release_command;
command_handler group_join_command, group_leave_command, group_recover_command, group_abort_command;
command_handler group_seat_command, group_create_command, group_destroy_command,
    group_subgroup_command;
command_handler group_shrink_command, group_lookup_command, group_list_command, group_info_command;
command_handler node_limits_command, gpu_list_command, event_wait_command;
command_handler client_list_command, client_evict_command, buffer_list_command;
command_handler group_activity_command, group_trace_command;
command_handler value_drop_command, value_list_command;
command_handler bundle_command, operation_status_command;
command_handler ring_open_command, ring_prepare_command, replay_arm_command, replay_disarm_command;

/* Takes over the reply in every case. */
void operation_command(struct connection *connection, const char *method, json_t *params,
                       const struct error *refusal, struct reply *reply);

/* Takes over the reply. */
void bundle_refuse(struct command *command, const json_t *params, struct error *error);

/* The workers that a list of `gpus` names. */
bool decode_gpus(const json_t *list, gpu_set *gpus, struct error *error);

void node_note_start(void);

/* Answers the connection's event.wait, if it has one. */
void event_wait_end(struct connection *connection);

static inline bool command_answer(struct command *command, json_t *result) {
    reply_result(command->reply, result);
    return true;
}

/* For a result that another node of the cluster would give differently. */
static inline bool command_answer_as_node(struct command *command, json_t *result) {
    json_object_set_new(result, "node", json_string(node_name(cluster.self)));
    return command_answer(command, result);
}
