#include "daemon/groups/group.h"

#include <inttypes.h>
#include <stdio.h>
#include <systemd/sd-id128.h>
#include <unistd.h>
#include <utlist.h>

#include "daemon/events.h"
#include "daemon/groups/activity.h"
#include "daemon/groups/epoch.h"
#include "daemon/groups/member.h"
#include "daemon/groups/value.h"
#include "daemon/groups/world.h"
#include "daemon/log.h"
#include "daemon/operations/match.h"

struct group *groups;
static struct group *groups_by_name;

struct group *group_ref(struct group *group) {
    group->refs++;
    return group;
}

void group_unref(struct group *group) {
    if (!group || --group->refs)
        return;
    for (size_t i = 0; i < ARRAY_LENGTH(group->charges); i++)
        charge_refund(&group->charges[i]);
    activity_free(group->activity);
    error_free(group->last_error);
    free(group->parent_ranks);
    free(group->parent_name);
    free(group->seats);
    free(group->name);
    free(group);
}

uint64_t group_draw_id(void) {
    sd_id128_t random;
    sd_id128_randomize(&random);
    return hash_data(0, &random, sizeof(random)) % MAX_GROUP_ID + 1;
}

struct group *group_by_id(uint64_t id) {
    struct group *group;
    HASH_FIND(hh, groups, &id, sizeof(id), group);
    return group;
}

struct group *group_namesakes(const char *name) {
    struct group *first;
    HASH_FIND(by_name, groups_by_name, name, strlen(name), first);
    return first;
}

static void set_namesakes(struct group *old, struct group *new) {
    if (old)
        HASH_DELETE(by_name, groups_by_name, old);
    if (new)
        HASH_ADD_KEYPTR(by_name, groups_by_name, new->name, strlen(new->name), new);
}

struct group *group_lookup(const char *name, uint32_t node) {
    struct group *group = group_namesakes(name);
    if (group && group->namesake)
        while (group && !rank_set_has(&group->keepers, node))
            group = group->namesake;
    return group;
}

bool group_clashes(const struct group *group) {
    return !group->is_built_in && group_namesakes(group->name)->namesake;
}

bool identity_is_in(struct identity identity, gid_t gid) {
    for (size_t i = 0; i < json_array_size(identity.gids); i++)
        if (json_element_uint(identity.gids, i) == gid)
            return true;
    return false;
}

bool identity_is_operator(struct identity identity) {
    return identity.uid == 0 || identity.uid == geteuid();
}

bool identity_may_see(struct identity identity, struct ownership owner) {
    return identity.uid == owner.uid || identity_is_in(identity, owner.share) ||
           identity_is_operator(identity);
}

bool group_admits(const struct group *group, struct identity identity) {
    return identity.uid == group->owner.uid || identity.uid == 0 ||
           identity_is_in(identity, group->owner.share);
}

bool groups_have_room(uid_t owner, uint32_t n_groups, uint64_t n_seats, struct error *error) {
    return user_has_room(user_get(owner), RESOURCE_GROUPS, n_groups, error) &&
           user_has_room(user_get(owner), RESOURCE_SEATS, MIN(n_seats, MAX_RANKS), error);
}

struct group *group_find(const char *name, uint32_t node, struct identity identity,
                         struct error *error) {
    if (world_is_named(name))
        return world_of(identity.uid, error);
    struct group *group = group_lookup(name, node);
    if (!group && group_namesakes(name))
        error_set(error, ERROR_EXISTS,
                  "several groups took the name \"%s\" while the nodes were apart", name);
    else if (!group)
        error_set(error, ERROR_NOT_FOUND, "there is no \"group\" called \"%s\"", name);
    else if (!group_admits(group, identity))
        error_set(error, ERROR_DENIED, "group \"%s\" belongs to another user", name);
    else
        return group;
    return NULL;
}

struct group *group_find_visible(const char *name, struct identity identity, struct error *error) {
    if (identity_is_operator(identity) && !world_is_named(name)) /* each user has its own */
        identity.uid = 0;
    return group_find(name, cluster.self, identity, error);
}

static void set_home(struct group *group, uint32_t node) {
    snprintf(group->home, sizeof(group->home), "%s", node_name(node));
}

struct group *group_new(const char *name, uint64_t id, uint64_t size, struct ownership owner,
                        uint32_t home, struct error *error) {
    struct group *group = malloc(sizeof(*group));
    if (group)
        *group = (struct group){.refs = 1,
                                .id = id,
                                .name = strdup(name),
                                .owner = owner,
                                .size = (uint32_t)size,
                                .seats = calloc(size, sizeof(struct seat))};
    if (!group || !group->name || !group->seats) {
        group_unref(group);
        error_no_memory(error);
        return NULL;
    }
    set_home(group, home);
    if (!world_is_named(name)) {
        event_of_group(group, "create", "the group has %u seats", group->size);
        group->charges[0] = charge_force(user_get(owner.uid), RESOURCE_GROUPS, 1);
        group->charges[1] = charge_force(user_get(owner.uid), RESOURCE_SEATS, size);
    }
    struct group *namesakes = group_namesakes(name), *first = namesakes, **link = &first;
    while (*link && (*link)->id < id) /* in one order on every node */
        link = &(*link)->namesake;
    group->namesake = *link;
    *link = group;
    set_namesakes(namesakes, first);
    HASH_ADD(hh, groups, id, sizeof(id), group);
    return group;
}

struct group *group_create(const char *name, uint64_t id, uint64_t size, struct ownership owner,
                           uint32_t home, struct error *error) {
    if (size > MAX_RANKS)
        error_set(error, ERROR_LIMIT, "\"size\" is %" PRIu64 ", and the limit is %d", size,
                  MAX_RANKS);
    else if (group_namesakes(name) || world_is_named(name) || group_by_id(id))
        error_set(error, ERROR_EXISTS, "group \"%s\" exists already", name);
    else
        return group_new(name, id, size, owner, home, error);
    return NULL;
}

static bool is_in_cluster(const char *name) {
    for (uint32_t node = 0; node < cluster.n_nodes; node++)
        if (strcmp(name, node_name(node)) == 0)
            return true;
    return false;
}

void group_settle_home(struct group *group) {
    uint32_t first = MAX_NODES, last = MAX_NODES;

    if (cluster.state == CLUSTER_ALONE)
        return;
    for (uint32_t rank = 0; rank < group->size; rank++) {
        const struct member *member = group->seats[rank].member;
        if (!member || member_node(member) == last)
            continue;
        last = member_node(member);
        if (strcmp(group->home, node_name(last)) == 0)
            return;
        first = first == MAX_NODES ? last : first;
    }
    if (first == MAX_NODES && !is_in_cluster(group->home))
        first = rank_set_next(&group->keepers, 0);
    if (first < MAX_NODES)
        set_home(group, first);
}

void group_forget_nodes(struct group *group) {
    group->nodes = group->keepers = (node_set){0};
    group->knows_all_values = false;
    for (struct epoch *epoch = group->epochs; epoch; epoch = epoch->next) {
        epoch->nodes = (node_set){0};
        epoch->has_other_nodes = false;
    }
}

void group_note_break(struct group *group, const struct error *error) {
    struct epoch *epoch = epoch_find(group, error->epoch);

    group->disturbed = true;
    if (error->epoch > group->broken_epoch) {
        log_line(LOG_INFO, "epoch %" PRIu64 " of group \"%s\" is broken: %s", error->epoch,
                 group->name, error->message);
        event_of_group(group, "failure", "epoch %" PRIu64 " is broken: %s", error->epoch,
                       error->message);
        group->broken_epoch = error->epoch;
        error_free(group->last_error);
        group->last_error = error_keep(error);
    }
    if (epoch)
        epoch_fail(epoch, error);
    group_review(group);
}

static void fail_epochs(struct group *group, const struct error *cause) {
    for (struct epoch *epoch = group->epochs; epoch;) {
        if (epoch->error) {
            epoch = epoch->next;
        } else {
            epoch_fail(epoch, cause); /* which can free any of them */
            epoch = group->epochs;
        }
    }
}

void group_break_all(struct group *group, const struct error *cause) {
    struct error error = *cause;
    error.epoch = group->latest_epoch;
    fail_epochs(group, cause);
    if (group->latest_epoch > group->broken_epoch)
        group_note_break(group, &error);
}

void group_destroy(struct group *group, const struct error *cause) {
    struct group *namesakes = group_namesakes(group->name), *rest = namesakes;

    event_of_group(group, "destroy", "%s", cause->message);
    LL_DELETE2(rest, group, namesake);
    set_namesakes(namesakes, rest);
    HASH_DEL(groups, group);
    group->destroyed = true;
    for (struct epoch *epoch = group->epochs; epoch; epoch = epoch->next)
        if (epoch->has_other_nodes && !epoch->error)
            matches_spare(epoch);
    fail_epochs(group, cause);
    /* The others stay until they leave, to be told what has happened. */
    for (uint32_t rank = 0; rank < group->size; rank++)
        if (group->seats[rank].member && !group->seats[rank].member->holder)
            member_vacate(group->seats[rank].member);
    value_store_free(TAKE(group->values));
    group_unref(group);
}

bool group_set_parent(struct group *group, uint64_t id, const char *name, const uint32_t *ranks) {
    group->parent_id = id;
    group->parent_name = strdup(name);
    group->parent_ranks = calloc(group->size, sizeof(*ranks));
    if (group->parent_ranks)
        memcpy(group->parent_ranks, ranks, group->size * sizeof(*ranks));
    return group->parent_name && group->parent_ranks;
}

struct group *group_derive(struct group *parent, const char *name, const uint32_t *ranks,
                           uint32_t n, uint64_t id, uint32_t node, struct error *error) {
    struct group *group = group_lookup(name, node);
    if (group) {
        if (group->parent_id == parent->id && group->size == n &&
            memcmp(group->parent_ranks, ranks, n * sizeof(*ranks)) == 0)
            return group;
        error_set(error, ERROR_EXISTS, "group \"%s\" exists already, and stands for other ranks",
                  name);
        return NULL;
    }

    group = group_create(name, id, n, parent->owner, node, error);
    if (group)
        group->is_transient = parent->is_transient;
    if (!group || group_set_parent(group, parent->id, parent->name, ranks))
        return group;
    error_no_memory(error);
    group_destroy(group, error);
    return NULL;
}

int group_rank_from_parent(const struct group *group, uint32_t parent_rank) {
    for (uint32_t rank = 0; rank < group->size; rank++)
        if (group->parent_ranks[rank] == parent_rank)
            return (int)rank;
    return -1;
}

struct member *group_find_worker(const struct group *group, const char *worker) {
    for (uint32_t rank = 0; rank < group->size; rank++) {
        struct member *member = group->seats[rank].member;
        if (member && member->worker && strcmp(member->worker, worker) == 0)
            return member;
    }
    return NULL;
}

bool group_has_lost(const struct group *group, uint32_t rank, uint64_t epoch) {
    const struct seat *seat = &group->seats[rank];
    if (seat->epoch == epoch)
        return !seat->member;
    /* Nobody comes to replace a rank of a transient group. */
    if (group->is_transient && seat->epoch && !seat->member)
        return true;
    return seat->epoch > epoch || group->broken_epoch >= epoch;
}

void group_review(struct group *group) {
    /* A break can free any of them. */
    for (struct epoch *epoch = group->destroyed ? NULL : group->epochs; epoch;)
        epoch = epoch->error || epoch_review(epoch) ? epoch->next : group->epochs;
}

void group_describe_parent(const struct group *group, json_t *json) {
    if (!group->parent_ranks)
        return;
    json_t *ranks = json_array();
    for (uint32_t rank = 0; rank < group->size; rank++)
        json_array_append_new(ranks, json_uint(group->parent_ranks[rank]));
    json_object_set_new(json, "parent", json_string(group->parent_name));
    json_object_set_new(json, "parent_ranks", ranks);
}

json_t *group_to_json(const struct group *group, bool in_full) {
    bool broken = group->latest_epoch && group->broken_epoch == group->latest_epoch;
    json_t *json = json_pack("{ss si si so so sb}", "group", group->name, "size", group->size,
                             "members", group->n_members, "owner", json_uint(group->owner.uid),
                             "epoch", json_uint(group->latest_epoch), "broken", broken);
    json_object_update_new(json, json_pack("{so ss sb sb}", "id", json_uint(group->id), "home",
                                           group->home, "built_in", group->is_built_in, "clash",
                                           group_clashes(group)));
    if (group->owner.share != NOT_SHARED)
        json_object_set_new(json, "share", json_uint(group->owner.share));
    if (!in_full)
        return json;

    json_t *seats = json_array();
    for (uint32_t rank = 0; rank < group->size; rank++) {
        const struct seat *seat = &group->seats[rank];
        json_t *entry = json_pack("{si sb so}", "rank", rank, "taken", seat->member != NULL,
                                  "epoch", json_uint(seat->epoch));
        if (seat->member)
            member_describe(seat->member, entry);
        else if (group->is_built_in)
            json_object_set_new(entry, "node", json_string(world_node_of(rank)));
        activity_describe_seat(group, rank, entry);
        json_array_append_new(seats, entry);
    }
    json_object_set_new(json, "seats", seats);
    if (group->last_error && group->last_error->epoch == group->latest_epoch)
        json_object_set_new(json, "error", error_to_json(group->last_error));
    group_describe_parent(group, json);
    return json;
}
