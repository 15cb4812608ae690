#include <inttypes.h>

#include "daemon/cluster/catalogue.h"
#include "daemon/cluster/ledger.h"
#include "daemon/groups/epoch.h"
#include "daemon/groups/world.h"
#include "daemon/service/changes.h"

static struct member *find_seat(struct command *command, struct error *error) {
    return holder_find(&command->connection->holder, command->params.group,
                       params_rank(&command->params), error);
}

static struct member *find_live_seat(struct command *command, struct error *error) {
    struct member *member = find_seat(command, error);
    if (member && member->group->destroyed)
        error_set(error, ERROR_NOT_FOUND, "group \"%s\" has been destroyed", member->group->name);
    else if (member && member_is_seated(member, error))
        return member;
    return NULL;
}

static struct group *find_group(struct command *command, struct error *error) {
    return group_find_visible(command->params.group, command->connection->holder.identity, error);
}

static json_t *extend(json_t *entry, json_t *more) {
    if (json_object_update_new(entry, more) < 0)
        json_decref(TAKE(entry));
    return entry;
}

/* For a command that creates the group if it is missing. */
static bool check_creation(const struct command *command, struct error *error) {
    const struct params *params = &command->params;
    struct identity identity = command->connection->holder.identity;

    if (!params->size || group_namesakes(params->group) || world_is_named(params->group))
        return true;
    if (params->present & P(SHARE) && identity.uid != 0 &&
        !identity_is_in(identity, (gid_t)params->share))
        return error_set(error, ERROR_DENIED,
                         "user %u is not in the Unix group %" PRIu64 " of \"share\"", identity.uid,
                         params->share);
    return reserve_check(error) && groups_have_room(identity.uid, 1, params->size, error);
}

bool group_join_command(struct command *command, struct error *error) {
    const struct params *params = &command->params;
    struct holder *holder = &command->connection->holder;
    struct worker *gpu = params->gpu ? worker_find(params->gpu, holder_gpus(holder), error) : NULL;
    struct member_labels labels = {cluster.self, holder->pid,    gpu ? gpu->gpu : NO_GPU,
                                   params->job,  params->worker, holder->identity.uid};
    uint32_t first = 0, n = MAX_RANKS;

    if ((params->gpu && !gpu) || !check_creation(command, error))
        return false;
    if (world_is_named(params->group)) {
        if (!world_choose_seats(params_rank(params), labels.gpu, &first, &n, error))
            return false;
        labels.gpu = gpu || !n_workers ? labels.gpu : 0; /* that of the first of those seats */
    }
    json_t *entry = json_pack("{ss ss so si si}", "kind", "join", "name", params->group, "size",
                              json_uint(params->size), "first_seat", first, "n_seats", n);
    entry = extend(entry, json_pack("{sb}", "transient", params->transient));
    return change_submit(command, extend(entry, member_to_entry(params_rank(params), labels)),
                         error);
}

bool group_seat_command(struct command *command, struct error *error) {
    struct member *member = find_live_seat(command, error);
    return member && command_answer(command, member_seat_to_json(member));
}

struct farewell {
    struct reply *reply;
    struct member *member; /* that is leaving, or NULL */
};

static void answer_leave(void *reply, const struct member *member) {
    reply_outcome(reply, NULL);
}

static void on_applied(void *context) {
    AUTO_FREE struct farewell *farewell = context;
    struct connection *connection = farewell->reply->connection;
    struct error error;

    if (!farewell->member)
        reply_outcome(farewell->reply, NULL);
    else if (!member_when_drained(farewell->member, answer_leave, farewell->reply, &error))
        reply_error(farewell->reply, &error);
    member_unref(farewell->member);
    connection_resume(connection);
}

/* For a command that has made its own entries. Takes over the farewell. */
static bool answer_when_applied(struct command *command, struct farewell *farewell) {
    farewell->reply = command->reply;
    connection_pause(command->connection);
    ledger_sync(on_applied, farewell);
    return true;
}

bool group_leave_command(struct command *command, struct error *error) {
    struct member *member = find_seat(command, error);
    struct farewell *farewell = member ? malloc(sizeof(*farewell)) : NULL;
    if (!farewell)
        return member && error_no_memory(error);
    farewell->member = member_ref(member);
    member_leave(member, "has left");
    return answer_when_applied(command, farewell);
}

bool group_recover_command(struct command *command, struct error *error) {
    struct member *member = find_live_seat(command, error);
    if (!member)
        return false;
    member_give_up(member, "has recovered");
    return change_submit(command, member_identify(member, "recover"), error);
}

static bool submit_with_cause(struct command *command, const char *kind, const struct error *cause,
                              struct error *error) {
    return change_submit(command,
                         json_pack("{ss ss so}", "kind", kind, "name", command->params.group,
                                   "error", error_to_json(cause)),
                         error);
}

bool group_abort_command(struct command *command, struct error *error) {
    const struct params *params = &command->params;
    struct holder *holder = &command->connection->holder;
    enum error_kind kind = params->present & P(KIND) ? params->kind : ERROR_ABORTED;
    const char *separator = params->reason ? ": " : "",
               *reason = params->reason ? params->reason : "";
    struct error cause;

    if (!holder_is_in(holder, params->group) && !(params->present & P(RANK))) {
        error_set(&cause, kind, "process %d aborted group \"%s\"%s%s", holder->pid, params->group,
                  separator, reason);
        return submit_with_cause(command, "abort", &cause, error);
    }
    struct member *member = find_seat(command, error);
    if (!member || !member_is_seated(member, error))
        return false;
    struct farewell *farewell = calloc(1, sizeof(*farewell));
    if (!farewell)
        return error_no_memory(error);
    error_set(&cause, kind, "rank %u aborted group \"%s\"%s%s", member->rank, params->group,
              separator, reason);
    rank_set_add(&cause.ranks, member->rank);
    epoch_break(member->epoch, &cause);
    return answer_when_applied(command, farewell);
}

bool decode_gpus(const json_t *list, gpu_set *gpus, struct error *error) {
    json_t *name;
    size_t i;

    json_array_foreach(list, i, name) {
        struct worker *worker = NULL;
        if (!json_c_string(name))
            error_set(error, ERROR_INVALID, "a GPU's name or UUID must be a string");
        else
            worker = worker_find(json_string_value(name), 0, error);
        if (!worker)
            return error_prefix(error, "entry %zu of \"gpus\": ", i);
        *gpus |= GPU_BIT(worker->gpu);
    }
    return true;
}

bool group_create_command(struct command *command, struct error *error) {
    const struct params *params = &command->params;
    gpu_set gpus = 0;
    return decode_gpus(params->gpus, &gpus, error) && check_creation(command, error) &&
           change_submit(command,
                         json_pack("{ss ss so so}", "kind", "create", "name", params->group, "size",
                                   json_uint(params->size), "gpus", json_uint(gpus)),
                         error);
}

bool group_destroy_command(struct command *command, struct error *error) {
    struct error cause;
    error_set(&cause, ERROR_ABORTED, "group \"%s\" has been destroyed by process %d",
              command->params.group, command->connection->holder.pid);
    return submit_with_cause(command, "destroy", &cause, error);
}

static bool check_ranks(const json_t *list, const char *name, const struct group *group,
                        bool allows_repeats, struct error *error) {
    struct rank_set seen = {0};
    for (size_t i = 0; i < json_array_size(list); i++) {
        uint64_t rank;
        if (!params_element(list, name, i, group->size - 1, &rank, error))
            return false;
        if (!allows_repeats && rank_set_has(&seen, (uint32_t)rank))
            return error_set(error, ERROR_INVALID, "\"%s\" has rank %" PRIu64 " twice", name, rank);
        rank_set_add(&seen, (uint32_t)rank);
    }
    return true;
}

static bool derive(struct command *command, const char *kind, json_t *list, bool excludes,
                   struct error *error) {
    struct member *member = find_live_seat(command, error);
    return member &&
           check_ranks(list, excludes ? "exclude" : "ranks", member->group, excludes, error) &&
           (group_namesakes(command->params.name) ||
            groups_have_room(member->group->owner.uid, 1,
                             excludes ? member->group->size : json_array_size(list), error)) &&
           change_submit(command,
                         extend(member_identify(member, kind),
                                json_pack("{ss sO*}", "name", command->params.name, "ranks", list)),
                         error);
}

bool group_subgroup_command(struct command *command, struct error *error) {
    return derive(command, "subgroup", command->params.ranks, false, error);
}

bool group_shrink_command(struct command *command, struct error *error) {
    return derive(command, "shrink", command->params.exclude, true, error);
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
    world_of(command->connection->holder.identity.uid, error);
    for (const struct group *group = groups; group; group = group->hh.next)
        if (identity_may_see(command->connection->holder.identity, group->owner))
            json_array_append_new(list, group_to_json(group, false));
    return command_answer(command, json_pack("{so}", "groups", list));
}

bool group_info_command(struct command *command, struct error *error) {
    const struct group *group = find_group(command, error);
    return group && command_answer_as_node(command, group_to_json(group, true));
}

static void answer_drop(void *reply) {
    reply_outcome(reply, NULL);
}

bool value_drop_command(struct command *command, struct error *error) {
    const struct member *member = find_live_seat(command, error);
    if (!member)
        return false;
    const struct value *value =
        value_find(member->group, &(struct wanted_value){member->rank, NULL, command->params.name});
    if (!value)
        return error_set(error, ERROR_NOT_FOUND, "rank %u has no value with the \"name\" \"%s\"",
                         member->rank, command->params.name);
    catalogue_withdraw(member->group, value, answer_drop, command->reply);
    return true;
}

struct listing {
    struct reply *reply;
    const struct group *group; /* which the inquiry keeps alive */
};

static void answer_listing(void *context) {
    AUTO_FREE struct listing *listing = context;
    reply_result(listing->reply, json_pack("{so}", "values", values_to_json(listing->group)));
}

bool value_list_command(struct command *command, struct error *error) {
    struct group *group = find_group(command, error);
    struct listing *listing = group ? malloc(sizeof(*listing)) : NULL;
    if (!listing)
        return group && error_no_memory(error);
    *listing = (struct listing){command->reply, group};
    catalogue_complete(group, answer_listing, listing);
    return true;
}
