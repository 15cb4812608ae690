/* What groups have been doing, for those who watch. */
#include "daemon/groups/activity.h"
#include "daemon/service/commands.h"
#include "ipc/spin.h"

bool group_activity_command(struct command *command, struct error *error) {
    json_t *list = json_array();

    for (const struct group *group = groups; group; group = group->hh.next) {
        if (!identity_may_see(command->connection->holder.identity, group->owner) ||
            (!group->n_members && !group->activity))
            continue;
        json_t *entry = group_to_json(group, false);
        activity_describe(group, entry);
        json_array_append_new(list, entry);
    }
    return command_answer_as_node(
        command, json_pack("{so so}", "now_ns", json_uint(now_ns()), "groups", list));
}

bool group_trace_command(struct command *command, struct error *error) {
    const struct group *group =
        group_find_visible(command->params.group, command->connection->holder.identity, error);
    if (!group)
        return false;
    json_t *operations = activity_trace(group);
    return command_answer_as_node(command, json_pack("{ss si so so}", "group", group->name, "size",
                                                     group->size, "now_ns", json_uint(now_ns()),
                                                     "operations", operations));
}
