#include "daemon/cluster/reunion.h"

#include <stdio.h>
#include <unistd.h>
#include <utlist.h>

#include "daemon/cluster/catalogue.h"
#include "daemon/cluster/ledger.h"
#include "daemon/events.h"
#include "daemon/groups/epoch.h"
#include "daemon/groups/world.h"
#include "daemon/log.h"

static json_t *snapshots; /* for each node, a list of its groups */
static uint32_t n_complete;

static json_t *describe_breaks(const struct group *group) {
    json_t *breaks = json_array();
    for (const struct epoch *epoch = group->epochs; epoch; epoch = epoch->next)
        if (epoch->error)
            json_array_append_new(breaks, error_to_json(epoch->error));
    return breaks;
}

static json_t *describe_group(const struct group *group) {
    json_t *seats = json_array(), *members = json_array();

    for (uint32_t rank = 0; rank < group->size; rank++) {
        const struct seat *seat = &group->seats[rank];
        json_array_append_new(seats,
                              json_pack("[o o]", json_uint(seat->epoch), json_uint(seat->tenure)));
        if (seat->member)
            json_array_append_new(
                members, member_to_entry(seat->member->rank, member_labels_of(seat->member)));
    }
    json_t *json =
        json_pack("{so ss si so ss so so sb so* so sb so so}", "id", json_uint(group->id), "group",
                  group->name, "size", group->size, "owner",
                  json_pack("[o o]", json_uint(group->owner.uid), json_uint(group->owner.share)),
                  "home", group->home, "latest", json_uint(group->latest_epoch), "broken",
                  json_uint(group->broken_epoch), "disturbed", group->disturbed, "error",
                  group->last_error ? error_to_json(group->last_error) : NULL, "parent_id",
                  json_uint(group->parent_id), "has_values", values_are_held(group), "seats", seats,
                  "members", members);
    json_object_set_new(json, "breaks", describe_breaks(group));
    json_object_set_new(json, "transient", json_boolean(group->is_transient));
    group_describe_parent(group, json);
    return json;
}

static struct group *adopt_group(const json_t *json) {
    uint64_t size = json_member_uint(json, "size");
    json_t *parent_ranks = json_object_get(json, "parent_ranks");
    uint32_t ranks[MAX_RANKS];
    struct error error;

    json_t *ids = json_object_get(json, "owner");
    struct ownership owner = {(uid_t)json_element_uint(ids, 0), (gid_t)json_element_uint(ids, 1)};
    if (world_is_named(json_member_string(json, "group")))
        return world_of(owner.uid, &error);
    struct group *group = group_new(json_member_string(json, "group"), json_member_uint(json, "id"),
                                    size, owner, cluster.self, &error);
    for (size_t i = 0; i < json_array_size(parent_ranks); i++)
        ranks[i] = (uint32_t)json_element_uint(parent_ranks, i);
    return group && (!parent_ranks || group_set_parent(group, json_member_uint(json, "parent_id"),
                                                       json_member_string(json, "parent"), ranks))
               ? group
               : NULL;
}

/* Taking the highest of everything gives one result, whatever a node had before. */
static bool merge_group(uint32_t node, const json_t *json) {
    struct group *group = group_by_id(json_member_uint(json, "id"));
    json_t *seats = json_object_get(json, "seats"), *described = json_object_get(json, "error");
    struct error error;

    if (!group && !(group = adopt_group(json)))
        return false;
    if (!rank_set_size(&group->keepers))
        snprintf(group->home, sizeof(group->home), "%s", json_member_string(json, "home"));
    rank_set_add(&group->keepers, node);
    if (json_is_true(json_object_get(json, "has_values")))
        rank_set_add(&group->nodes, node);
    group->latest_epoch = MAX(group->latest_epoch, json_member_uint(json, "latest"));
    group->broken_epoch = MAX(group->broken_epoch, json_member_uint(json, "broken"));
    group->is_transient = json_is_true(json_object_get(json, "transient"));
    group->disturbed |= json_is_true(json_object_get(json, "disturbed"));
    error_from_json(&error, described);
    if (described && (!group->last_error || group->last_error->epoch < error.epoch)) {
        error_free(group->last_error);
        group->last_error = error_keep(&error);
    }
    for (uint32_t rank = 0; rank < group->size; rank++) {
        struct seat *seat = &group->seats[rank];
        seat->epoch = MAX(seat->epoch, json_element_uint(json_array_get(seats, rank), 0));
        seat->tenure = MAX(seat->tenure, json_element_uint(json_array_get(seats, rank), 1));
    }
    return true;
}

/* A seat stays with the member that it was granted to last; among equals, with the lowest node's.
 */
static bool merge_members(uint32_t node, const json_t *json) {
    struct group *group = group_by_id(json_member_uint(json, "id"));
    json_t *entry;
    size_t i;

    json_array_foreach(json_object_get(json, "members"), i, entry) {
        uint32_t rank = (uint32_t)json_member_uint(entry, "rank");
        const json_t *claim = json_array_get(json_object_get(json, "seats"), rank);
        struct seat *seat = &group->seats[rank];
        struct member *sitting = seat->member;
        bool stands = json_element_uint(claim, 1) == seat->tenure &&
                      (!sitting || member_node(sitting) >= node || sitting->tenure != seat->tenure);

        if (sitting && !sitting->is_remote && stands == (node != cluster.self))
            member_evict(sitting);
        group->has_evicted |= !stands;
        if (stands && !member_reinstate(group, rank, member_labels_from_entry(entry, node),
                                        json_element_uint(claim, 0)))
            return false;
    }
    return true;
}

/* An epoch that has broken on one node is broken on all. */
static bool merge_breaks(uint32_t node, const json_t *json) {
    struct group *group = group_by_id(json_member_uint(json, "id"));
    struct error error;
    json_t *entry;
    size_t i;

    json_array_foreach(json_object_get(json, "breaks"), i, entry) {
        error_from_json(&error, entry);
        struct epoch *epoch = epoch_find(group, error.epoch);
        if (epoch)
            epoch_fail(epoch, &error);
    }
    return true;
}

static bool merge_all(bool (*merge)(uint32_t node, const json_t *json)) {
    json_t *list, *json;
    size_t node, i;

    json_array_foreach(snapshots, node, list)
        json_array_foreach(list, i, json)
            if (!merge((uint32_t)node, json))
                return false;
    return true;
}

/* Of groups with one name, one that nobody has ever joined need not exist. */
static bool gives_way(const struct group *group) {
    for (const struct group *other = group_namesakes(group->name); other; other = other->namesake)
        if (!group->latest_epoch && (other->latest_epoch || other->id < group->id))
            return true;
    return false;
}

static void settle(struct group *group) {
    struct error cause;

    if (group_clashes(group) && gives_way(group)) {
        error_set(&cause, ERROR_ABORTED, "group \"%s\" has given way to another node's",
                  group->name);
        group_destroy(group, &cause);
        return;
    }
    if (group->has_evicted) {
        error_set(&cause, ERROR_PEER_LOST,
                  "a seat of group \"%s\" was given to another process while the nodes were apart",
                  group->name);
        group_break_all(group, &cause);
    }
    group->has_evicted = false;
    group_settle_home(group);
    group_review(group);
    if (rank_set_has(&group->nodes, cluster.self))
        catalogue_complete(group, NULL, NULL);
}

static void form(void) {
    struct group *group, *next;
    json_t *name;
    size_t i;

    ledger_begin();
    if (!merge_all(merge_group) || !merge_all(merge_members) || !merge_all(merge_breaks)) {
        cluster_give_up("it has run out of memory");
        return;
    }
    json_decref(TAKE(snapshots));
    cluster.state = CLUSTER_JOINED;
    HASH_ITER(hh, groups, group, next)
        settle(group);
    event_of_node("cluster_joined", "the cluster has %u nodes", cluster.n_nodes);
    log_line(LOG_INFO, "this is node %u of a cluster of %u", cluster.self, cluster.n_nodes);
    json_auto_t *clashes = reunion_clashes();
    json_array_foreach(clashes, i, name)
        log_line(LOG_WARNING, "several groups took the name \"%s\" while the nodes were apart",
                 json_string_value(name));
    ledger_resume();
}

void on_snapshot_message(uint32_t from, json_t *message) {
    if (json_array_append(json_array_get(snapshots, from), message) < 0)
        cluster_give_up("it has run out of memory");
}

void on_snapshots_end_message(uint32_t from, json_t *message) {
    if (++n_complete == cluster.n_nodes)
        form();
}

void reunion_begin(void) {
    n_complete = 0;
    snapshots = json_array();
    for (uint32_t node = 0; node < cluster.n_nodes; node++)
        json_array_append_new(snapshots, json_array());
    world_renew();
    world_of(geteuid(), &(struct error){0});
    for (struct group *group = groups; group; group = group->hh.next) {
        json_t *json = describe_group(group);
        group_forget_nodes(group);
        on_snapshot_message(cluster.self, json);
        cluster_send(NULL, "snapshot", json);
    }
    cluster_send(NULL, "snapshots_end", json_object());
    on_snapshots_end_message(cluster.self, NULL);
}

/* Names the group's other nodes, and blames the ranks on the lost one or else on all of them. */
static void explain_parting(const struct group *group, const struct error *cause,
                            uint32_t lost_node, struct error *error) {
    struct rank_set elsewhere = {0}, on_lost_node = {0};
    node_set nodes = {0};

    for (uint32_t rank = 0; rank < group->size; rank++) {
        const struct member *member = group->seats[rank].member;
        if (!member || !member->is_remote)
            continue;
        rank_set_add(&elsewhere, rank);
        rank_set_add(&nodes, member->node);
        if (member->node == lost_node)
            rank_set_add(&on_lost_node, rank);
    }
    *error = *cause;
    error->ranks = rank_set_size(&on_lost_node) ? on_lost_node : elsewhere;
    if (!rank_set_size(&nodes))
        return;
    FILE *text = fmemopen(error->message, sizeof(error->message) - 1, "a");
    if (!text)
        return;
    const char *separator = rank_set_size(&nodes) > 1 ? "s" : "";
    fprintf(text, "; group \"%s\" is cut off from node", group->name);
    FOR_EACH_NODE(node, &nodes) {
        fprintf(text, "%s \"%s\"", separator, node_name(node));
        separator = ",";
    }
    fclose(text);
}

/* A rank may have left while this node is still busy with an operation of its. */
static void fail_leftovers(struct group *group, const struct error *error) {
    for (struct epoch *epoch = group->epochs; epoch;) {
        const struct request *request = epoch->error ? NULL : epoch->requests;
        while (request && !request->member->is_remote)
            request = request->next;
        if (request)
            epoch_break(epoch, error);
        epoch = request ? group->epochs : epoch->next;
    }
}

static void part_group(struct group *group, const struct error *cause, uint32_t lost_node) {
    struct error error;

    explain_parting(group, cause, lost_node, &error);
    if (rank_set_size(&error.ranks))
        group_break_all(group, &error);
    fail_leftovers(group, &error);
    for (uint32_t rank = 0; rank < group->size; rank++)
        if (group->seats[rank].member && group->seats[rank].member->is_remote)
            member_vacate(group->seats[rank].member);
    values_forget_remote(group, true);
    group_forget_nodes(group);
    if (!group->n_members && !values_are_held(group) && !group->is_built_in &&
        (group->is_transient || strcmp(group->home, node_name(cluster.self)) != 0))
        group_destroy(group, &error);
}

void reunion_part(const struct error *cause, uint32_t lost_node) {
    struct group *group, *next;
    json_decref(TAKE(snapshots));
    HASH_ITER(hh, groups, group, next)
        part_group(group, cause, lost_node);
}

json_t *reunion_clashes(void) {
    json_t *names = json_array();
    for (const struct group *group = groups; group; group = group->hh.next)
        if (group_clashes(group) && group_namesakes(group->name) == group)
            json_array_append_new(names, json_string(group->name));
    return names;
}
