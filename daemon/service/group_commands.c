#include <inttypes.h>

#include "daemon/groups/epoch.h"
#include "daemon/groups/value.h"
#include "daemon/service/commands.h"

static struct member *find_seat(struct command *command, struct error *error) {
    return holder_find(&command->connection->holder, command->params.group,
                       params_rank(&command->params), error);
}

static struct member *find_live_seat(struct command *command, struct error *error) {
    struct member *member = find_seat(command, error);
    if (!member || !member->group->destroyed)
        return member;
    error_set(error, ERROR_NOT_FOUND, "group \"%s\" has been destroyed", member->group->name);
    return NULL;
}

static struct group *find_group(struct command *command, struct error *error) {
    return group_find(command->params.group, command->connection->holder.uid, error);
}

/* Once every rank has named its GPU, the first operation need not wait for a communicator. */
static void warm_for_members(const struct group *group) {
    gpu_set gpus = 0;
    for (uint32_t rank = 0; group->n_members == group->size && rank < group->size; rank++)
        if (group->seats[rank].member->gpu != NO_GPU)
            gpus |= GPU_BIT(group->seats[rank].member->gpu);
    communicator_warm(gpus, NULL, NULL);
}

/* A refused join leaves no group behind that it has created. */
static bool answer_join(struct command *command, struct member *member, struct group *created,
                        const struct error *error) {
    if (!member && created)
        group_destroy(created, error);
    if (member)
        warm_for_members(member->group);
    return member && command_answer(command, member_seat_to_json(member));
}

bool group_join_command(struct command *command, struct error *error) {
    const struct params *params = &command->params;
    struct holder *holder = &command->connection->holder;
    struct worker *gpu = params->gpu ? worker_find(params->gpu, holder_gpus(holder), error) : NULL;
    bool creates = params->size && !group_lookup(params->group);

    if (params->gpu && !gpu)
        return false;
    struct group *group = creates ? group_create(params->group, params->size, holder->uid, error)
                                  : find_group(command, error);
    if (!group)
        return false;
    if (params->size && params->size != group->size)
        return error_set(error, ERROR_EXISTS, "group \"%s\" exists with \"size\" %u, not %" PRIu64,
                         group->name, group->size, params->size);
    struct member_labels labels = {gpu ? gpu->gpu : NO_GPU, params->job, params->worker};
    return answer_join(command, member_join(holder, group, params_rank(params), labels, error),
                       creates ? group : NULL, error);
}

static void answer_leave(void *reply, const struct member *member) {
    reply_outcome(reply, NULL);
}

bool group_leave_command(struct command *command, struct error *error) {
    struct member *member = find_seat(command, error);
    if (!member)
        return false;
    member_leave(member_ref(member), "has left");
    bool answers = member_when_drained(member, answer_leave, command->reply, error);
    member_unref(member);
    return answers;
}

static void answer_recovery(void *reply, const struct member *member) {
    uint64_t epoch = member->epoch ? member->epoch->number : 0;
    reply_result(reply, json_pack("{so so}", "epoch", json_uint(epoch), "completed",
                                  json_uint(member->completed)));
}

bool group_recover_command(struct command *command, struct error *error) {
    struct member *member = find_live_seat(command, error);
    return member && member_recover(member, error) &&
           member_when_drained(member, answer_recovery, command->reply, error);
}

bool group_abort_command(struct command *command, struct error *error) {
    const struct params *params = &command->params;
    struct holder *holder = &command->connection->holder;
    enum error_kind kind = params->present & P(KIND) ? params->kind : ERROR_ABORTED;
    const char *separator = params->reason ? ": " : "",
               *reason = params->reason ? params->reason : "";
    struct error cause;

    if (holder_is_in(holder, params->group) || params->present & P(RANK)) {
        struct member *member = find_seat(command, error);
        if (!member)
            return false;
        error_set(&cause, kind, "rank %u aborted group \"%s\"%s%s", member->rank, params->group,
                  separator, reason);
        rank_set_add(&cause.ranks, member->rank);
        epoch_break(member->epoch, &cause);
    } else {
        struct group *group = find_group(command, error);
        if (!group)
            return false;
        error_set(&cause, kind, "process %d aborted group \"%s\"%s%s", holder->pid, params->group,
                  separator, reason);
        group_break_all(group, &cause);
    }
    return command_answer(command, json_object());
}

struct group *group_declare(const struct params *params, uid_t owner, struct error *error) {
    gpu_set gpus = 0;
    json_t *name;
    size_t i;

    json_array_foreach(params->gpus, i, name) {
        struct worker *worker = NULL;
        if (!json_c_string(name))
            error_set(error, ERROR_INVALID, "a GPU's name or UUID must be a string");
        else
            worker = worker_find(json_string_value(name), 0, error);
        if (!worker) {
            error_prefix(error, "entry %zu of \"gpus\": ", i);
            return NULL;
        }
        gpus |= GPU_BIT(worker->gpu);
    }
    struct group *group = group_create(params->group, params->size, owner, error);
    if (group)
        group->gpus = gpus;
    return group;
}

struct creation {
    struct reply *reply;
    struct group *group;
};

static void on_warm(void *context, const struct error *error) {
    AUTO_FREE struct creation *creation = context;
    if (error && !creation->group->destroyed && !creation->group->latest_epoch)
        group_destroy(creation->group, error);
    group_unref(creation->group);
    reply_outcome(creation->reply, error);
}

bool group_create_command(struct command *command, struct error *error) {
    AUTO_FREE struct creation *creation = malloc(sizeof(*creation));
    if (!creation)
        return error_no_memory(error);
    struct group *group = group_declare(&command->params, command->connection->holder.uid, error);
    if (!group)
        return false;
    *creation = (struct creation){command->reply, group_ref(group)};
    communicator_warm(group->gpus, on_warm, TAKE(creation));
    return true;
}

bool group_destroy_command(struct command *command, struct error *error) {
    struct group *group = find_group(command, error);
    if (!group)
        return false;
    error_set(error, ERROR_ABORTED, "group \"%s\" has been destroyed by process %d", group->name,
              command->connection->holder.pid);
    group_destroy(group, error);
    return command_answer(command, json_object());
}

/* Fills the set, and the list unless it is NULL. */
static bool decode_ranks(const json_t *json, const char *name, const struct group *group,
                         struct rank_set *set, uint32_t *list, struct error *error) {
    for (size_t i = 0; i < json_array_size(json); i++) {
        uint64_t rank;
        if (!params_element(json, name, i, group->size - 1, &rank, error))
            return false;
        if (list && rank_set_has(set, (uint32_t)rank))
            return error_set(error, ERROR_INVALID, "\"%s\" has rank %" PRIu64 " twice", name, rank);
        rank_set_add(set, (uint32_t)rank);
        if (list)
            list[i] = (uint32_t)rank;
    }
    return true;
}

static bool join_derived(struct command *command, struct member *member, const uint32_t *ranks,
                         uint32_t n, struct error *error) {
    bool existed = group_lookup(command->params.name);
    struct group *group = group_derive(member->group, command->params.name, ranks, n, error);
    if (!group)
        return false;
    if (group_rank_from_parent(group, member->rank) < 0)
        return command_answer(command, json_object());
    return answer_join(command, member_join_derived(member, group, error), existed ? NULL : group,
                       error);
}

bool group_subgroup_command(struct command *command, struct error *error) {
    struct member *member = find_live_seat(command, error);
    const json_t *list = command->params.ranks;
    struct rank_set listed = {0};
    uint32_t ranks[MAX_RANKS];

    return member && decode_ranks(list, "ranks", member->group, &listed, ranks, error) &&
           join_derived(command, member, ranks, (uint32_t)json_array_size(list), error);
}

bool group_shrink_command(struct command *command, struct error *error) {
    struct member *member = find_live_seat(command, error);
    struct rank_set excluded = {0};
    uint32_t ranks[MAX_RANKS], n = 0;

    if (!member ||
        !decode_ranks(command->params.exclude, "exclude", member->group, &excluded, NULL, error))
        return false;
    if (rank_set_has(&excluded, member->rank))
        return command_answer(command, json_object());

    /* The first caller's survivors stand, whoever has come or gone since. */
    const struct group *parent = member->group, *earlier = group_lookup(command->params.name);
    struct rank_set survivors = {0};
    bool follows = earlier && earlier->parent_id == parent->id;
    for (uint32_t i = 0; follows && i < earlier->size; i++)
        rank_set_add(&survivors, earlier->parent_ranks[i]);
    for (uint32_t rank = 0; rank < parent->size; rank++)
        if (!rank_set_has(&excluded, rank) &&
            (rank == member->rank ||
             (follows ? rank_set_has(&survivors, rank) : parent->seats[rank].member != NULL)))
            ranks[n++] = rank;
    return join_derived(command, member, ranks, n, error);
}

bool group_lookup_command(struct command *command, struct error *error) {
    const struct params *params = &command->params;
    const struct member *member = NULL;

    if (!(params->present & P(RANK)) == !params->worker)
        return error_set(error, ERROR_INVALID, "give either \"rank\" or \"worker\"");
    const struct group *group = find_group(command, error);
    if (!group)
        return false;
    if (params->rank >= group->size)
        return error_set(error, ERROR_INVALID,
                         "\"rank\" is %" PRIu64 ", but the group has ranks 0 to %u", params->rank,
                         group->size - 1);
    if (params->worker && !(member = group_find_worker(group, params->worker)))
        return error_set(error, ERROR_NOT_FOUND, "group \"%s\" has no \"worker\" called \"%s\"",
                         group->name, params->worker);
    if (!member && (!(member = group->seats[params->rank].member) || !member->worker))
        return error_set(error, ERROR_NOT_FOUND,
                         "\"rank\" %" PRIu64 " of group \"%s\" has no worker name", params->rank,
                         group->name);
    return command_answer(command,
                          json_pack("{si ss}", "rank", member->rank, "worker", member->worker));
}

bool group_list_command(struct command *command, struct error *error) {
    json_t *list = json_array();
    for (const struct group *group = groups; group; group = group->hh.next)
        if (group_admits(group, command->connection->holder.uid))
            json_array_append_new(list, group_to_json(group, false));
    return command_answer(command, json_pack("{so}", "groups", list));
}

bool group_info_command(struct command *command, struct error *error) {
    const struct group *group = find_group(command, error);
    return group && command_answer(command, group_to_json(group, true));
}

bool value_drop_command(struct command *command, struct error *error) {
    const struct member *member = find_live_seat(command, error);
    return member && value_drop(member, command->params.name, error) &&
           command_answer(command, json_object());
}

bool value_list_command(struct command *command, struct error *error) {
    const struct group *group = find_group(command, error);
    return group && command_answer(command, json_pack("{so}", "values", values_to_json(group)));
}
