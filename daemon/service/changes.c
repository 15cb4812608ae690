#include "daemon/service/changes.h"

#include <inttypes.h>

#include "daemon/cluster/catalogue.h"
#include "daemon/cluster/joint.h"
#include "daemon/cluster/ledger.h"
#include "daemon/groups/epoch.h"
#include "daemon/groups/world.h"
#include "daemon/operations/split.h"

struct change {
    const json_t *entry;
    uint32_t origin;
    struct reply *reply; /* NULL on the other nodes */
};

/* Either fails, or answers now or later. */
typedef bool applier(const struct change *change, struct error *error);

static bool answer(const struct change *change) {
    if (change->reply)
        reply_outcome(change->reply, NULL);
    return true;
}

static struct identity identity_of(const struct change *change) {
    return (struct identity){(uid_t)json_member_uint(change->entry, "uid"),
                             json_object_get(change->entry, "gids")};
}

static struct group *find_group(const struct change *change, struct error *error) {
    return group_find(json_member_string(change->entry, "name"), change->origin,
                      identity_of(change), error);
}

static struct group *create_group(const struct change *change, struct error *error) {
    const json_t *entry = change->entry;
    return group_create(
        json_member_string(entry, "name"), json_member_uint(entry, "id"),
        json_member_uint(entry, "size"),
        (struct ownership){identity_of(change).uid, (gid_t)json_member_uint(entry, "share")},
        change->origin, error);
}

static struct member *find_member(const struct change *change, struct error *error) {
    struct member *member = member_identified(change->entry, change->origin);
    if (!member)
        error_set(error, ERROR_NOT_FOUND, "the \"group\" has been destroyed");
    return member;
}

/* Once every rank has named its GPU, the first operation need not wait for a communicator. */
static void warm_for_members(const struct group *group) {
    place list[MAX_RANKS];
    struct places places = {.list = list};

    for (uint32_t rank = 0; group->n_members == group->size && rank < group->size; rank++) {
        const struct member *member = group->seats[rank].member;
        if (member->gpu != NO_GPU)
            list[places.n++] = place_at(member_node(member), member->gpu);
    }
    bool all_have_gpus = places.n == group->size;
    places_sort(&places);
    if (all_have_gpus && places.n > (uint32_t)gpu_set_size(places_here(&places)))
        communicator_unref(joint_get(&places));
    else
        communicator_warm(places_here(&places), NULL, NULL);
}

struct grant {
    struct reply *reply;
    json_t *seat;
};

static void answer_with_seat(void *context) {
    AUTO_FREE struct grant *grant = context;
    struct connection *connection = grant->reply->connection;
    reply_result(grant->reply, grant->seat);
    connection_resume(connection);
}

/* A refused join leaves no group behind that it has created. */
static bool finish_join(const struct change *change, struct member *member, struct group *created,
                        struct error *error) {
    if (!member && created)
        group_destroy(created, error);
    if (!member || !change->reply)
        return member;
    warm_for_members(member->group);

    struct grant *grant = malloc(sizeof(*grant));
    if (!grant) {
        reply_result(change->reply, member_seat_to_json(member));
        return true;
    }
    /* The member must know the versions that the seat has published on other nodes. */
    *grant = (struct grant){change->reply, member_seat_to_json(member)};
    connection_pause(change->reply->connection);
    catalogue_complete(member->group, answer_with_seat, grant);
    return true;
}

static int first_free_seat(const struct group *group, uint32_t first, uint32_t n) {
    for (uint32_t rank = first; rank < MIN(first + n, group->size); rank++)
        if (!group->seats[rank].member)
            return (int)rank;
    return -1;
}

static bool apply_join(const struct change *change, struct error *error) {
    const json_t *entry = change->entry;
    struct member_labels labels = member_labels_from_entry(entry, change->origin);
    uint64_t size = json_member_uint(entry, "size");
    uint32_t first = (uint32_t)json_member_uint(entry, "first_seat");
    int rank = (int)json_integer_value(json_object_get(entry, "rank"));
    const char *name = json_member_string(entry, "name");
    bool creates = size && !group_namesakes(name) && !world_is_named(name);
    struct group *group = creates ? create_group(change, error) : find_group(change, error);

    if (!group)
        return false;
    if (creates)
        group->is_transient = json_is_true(json_object_get(entry, "transient"));
    if (size && size != group->size)
        return error_set(error, ERROR_EXISTS, "group \"%s\" exists with \"size\" %u, not %" PRIu64,
                         group->name, group->size, size);
    if (json_member_uint(entry, "share") != NOT_SHARED &&
        json_member_uint(entry, "share") != group->owner.share)
        return error_set(error, ERROR_EXISTS, "group \"%s\" exists without that \"share\"", name);
    /* A latecomer would wait alone in the next epoch. */
    if (group->is_transient && group->last_error && group->broken_epoch >= group->latest_epoch) {
        *error = *group->last_error;
        return false;
    }
    if (rank < 0)
        rank = first_free_seat(group, first, (uint32_t)json_member_uint(entry, "n_seats"));
    if (group->is_built_in && labels.gpu != NO_GPU)
        labels.gpu += rank - (int)first;
    struct connection *connection = change->reply ? change->reply->connection : NULL;
    struct holder *holder = connection && connection->source ? &connection->holder : NULL;
    return finish_join(change, member_join(holder, group, rank, labels, error),
                       creates ? group : NULL, error);
}

static bool join_derived(const struct change *change, struct member *member, const uint32_t *ranks,
                         uint32_t n, struct error *error) {
    const char *name = json_member_string(change->entry, "name");
    bool existed = group_namesakes(name);
    struct group *group =
        group_derive(member->group, name, ranks, n, json_member_uint(change->entry, "id"),
                     change->origin, error);
    if (!group)
        return false;
    if (group_rank_from_parent(group, member->rank) < 0)
        return answer(change);
    return finish_join(change, member_join_derived(member, group, error), existed ? NULL : group,
                       error);
}

static bool apply_subgroup(const struct change *change, struct error *error) {
    struct member *member = find_member(change, error);
    const json_t *list = json_object_get(change->entry, "ranks");
    uint32_t ranks[MAX_RANKS], n = (uint32_t)json_array_size(list);

    for (uint32_t i = 0; i < n; i++)
        ranks[i] = (uint32_t)json_element_uint(list, i);
    return member && join_derived(change, member, ranks, n, error);
}

static bool apply_shrink(const struct change *change, struct error *error) {
    struct member *member = find_member(change, error);
    const json_t *list = json_object_get(change->entry, "ranks");
    struct rank_set excluded = {0}, survivors = {0};
    uint32_t ranks[MAX_RANKS], n = 0;

    if (!member)
        return false;
    for (size_t i = 0; i < json_array_size(list); i++)
        rank_set_add(&excluded, (uint32_t)json_element_uint(list, i));
    if (rank_set_has(&excluded, member->rank))
        return answer(change);

    /* The first caller's survivors stand, whoever has come or gone since. */
    const struct group *parent = member->group;
    const struct group *earlier =
        group_lookup(json_member_string(change->entry, "name"), change->origin);
    bool follows = earlier && earlier->parent_id == parent->id;
    for (uint32_t i = 0; follows && i < earlier->size; i++)
        rank_set_add(&survivors, earlier->parent_ranks[i]);
    for (uint32_t rank = 0; rank < parent->size; rank++)
        if (!rank_set_has(&excluded, rank) &&
            (rank == member->rank ||
             (follows ? rank_set_has(&survivors, rank) : parent->seats[rank].member != NULL)))
            ranks[n++] = rank;
    return join_derived(change, member, ranks, n, error);
}

static bool apply_split(const struct change *change, struct error *error) {
    split_apply(change->entry, change->origin);
    return true;
}

static bool apply_leave(const struct change *change, struct error *error) {
    struct member *member = find_member(change, error);
    if (!member)
        return false;
    struct group *group = member->group;
    member_vacate(member);
    group_settle_home(group);
    if (group->is_transient && !group->n_members) {
        error_set(error, ERROR_ABORTED, "group \"%s\" has lost its last member", group->name);
        group_destroy(group, error);
    } else if (change->origin == cluster.self) {
        catalogue_retire_if_idle(group);
    }
    return true;
}

static void answer_recovery(void *reply, const struct member *member) {
    uint64_t epoch = member->epoch ? member->epoch->number : 0;
    reply_result(reply, json_pack("{so so}", "epoch", json_uint(epoch), "completed",
                                  json_uint(member->completed)));
}

static bool apply_recover(const struct change *change, struct error *error) {
    struct member *member = find_member(change, error);
    return member && member_recover(member, error) &&
           (!change->reply || member_when_drained(member, answer_recovery, change->reply, error));
}

static bool apply_break(const struct change *change, struct error *error) {
    struct group *group = group_by_id(json_member_uint(change->entry, "group"));
    error_from_json(error, json_object_get(change->entry, "error"));
    if (group)
        group_note_break(group, error);
    return true;
}

static bool apply_abort(const struct change *change, struct error *error) {
    struct group *group = find_group(change, error);
    if (!group)
        return false;
    error_from_json(error, json_object_get(change->entry, "error"));
    group_break_all(group, error);
    return answer(change);
}

static bool apply_destroy(const struct change *change, struct error *error) {
    struct group *group = find_group(change, error);
    if (!group)
        return false;
    if (group->is_built_in)
        return error_set(error, ERROR_DENIED, "group \"%s\" is built in", group->name);
    error_from_json(error, json_object_get(change->entry, "error"));
    group_destroy(group, error);
    return answer(change);
}

static bool apply_discard(const struct change *change, struct error *error) {
    struct group *group = group_by_id(json_member_uint(change->entry, "group"));
    error_set(error, ERROR_ABORTED, "the group could not be created");
    if (group && !group->latest_epoch)
        group_destroy(group, error);
    return true;
}

struct creation {
    struct reply *reply;
    uint64_t id;
};

static void on_warm(void *context, const struct error *error) {
    AUTO_FREE struct creation *creation = context;
    if (error)
        ledger_submit(json_pack("{ss so}", "kind", "discard", "group", json_uint(creation->id)),
                      NULL);
    reply_outcome(creation->reply, error);
}

static bool apply_create(const struct change *change, struct error *error) {
    struct group *group = create_group(change, error);
    if (!group || !change->reply)
        return group;
    struct creation *creation = malloc(sizeof(*creation));
    if (!creation)
        return error_no_memory(error);
    *creation = (struct creation){change->reply, group->id};
    group->gpus = (gpu_set)json_member_uint(change->entry, "gpus");
    communicator_warm(group->gpus, on_warm, creation);
    return true;
}

void ledger_apply(json_t *entry, uint32_t origin, void *context) {
    static const struct {
        const char *kind;
        applier *apply;
    } appliers[] = {
        {"join", apply_join},       {"subgroup", apply_subgroup}, {"shrink", apply_shrink},
        {"split", apply_split},     {"leave", apply_leave},       {"recover", apply_recover},
        {"break", apply_break},     {"abort", apply_abort},       {"destroy", apply_destroy},
        {"discard", apply_discard}, {"create", apply_create},
    };
    struct change change = {entry, origin, context};
    struct connection *connection = change.reply ? change.reply->connection : NULL;
    const char *kind = json_member_string(entry, "kind");
    struct error error;
    bool succeeded = error_no_memory(&error); /* for an entry that could not be made */

    for (size_t i = 0; kind && i < ARRAY_LENGTH(appliers); i++)
        if (strcmp(kind, appliers[i].kind) == 0)
            succeeded = appliers[i].apply(&change, &error);
    /* The other nodes will have succeeded. */
    if (!succeeded && error_is_no_memory(&error))
        cluster_give_up("it has run out of memory");
    if (!succeeded && change.reply)
        reply_error(change.reply, &error);
    if (connection)
        connection_resume(connection);
}

bool change_submit(struct command *command, json_t *entry, struct error *error) {
    const struct params *params = &command->params;
    struct identity identity = command->connection->holder.identity;
    json_t *origin = json_pack("{so sO so so}", "uid", json_uint(identity.uid), "gids",
                               identity.gids, "id", json_uint(group_draw_id()), "share",
                               json_uint(params->present & P(SHARE) ? params->share : NOT_SHARED));
    if (json_object_update_new(entry, origin) < 0) {
        json_decref(entry);
        return error_no_memory(error);
    }
    connection_pause(command->connection);
    ledger_submit(entry, command->reply);
    return true;
}
