#include "daemon/groups/group.h"

#include <inttypes.h>
#include <unistd.h>
#include <utlist.h>

#include "daemon/groups/epoch.h"
#include "daemon/groups/member.h"
#include "daemon/groups/value.h"
#include "daemon/log.h"

struct group *groups;

struct group *group_ref(struct group *group) {
    group->refs++;
    return group;
}

void group_unref(struct group *group) {
    if (!group || --group->refs)
        return;
    error_free(group->last_error);
    free(group->parent_ranks);
    free(group->parent_name);
    free(group->seats);
    free(group->name);
    free(group);
}

struct group *group_lookup(const char *name) {
    struct group *group;
    HASH_FIND_STR(groups, name, group);
    return group;
}

bool group_admits(const struct group *group, uid_t uid) {
    return uid == group->owner || uid == 0;
}

struct group *group_find(const char *name, uid_t uid, struct error *error) {
    struct group *group = group_lookup(name);
    if (!group)
        error_set(error, ERROR_NOT_FOUND, "there is no \"group\" called \"%s\"", name);
    else if (!group_admits(group, uid))
        error_set(error, ERROR_DENIED, "group \"%s\" belongs to another user", name);
    else
        return group;
    return NULL;
}

struct group *group_create(const char *name, uint64_t size, uid_t owner, struct error *error) {
    static uint64_t last_id;

    if (size > MAX_RANKS) {
        error_set(error, ERROR_LIMIT, "\"size\" is %" PRIu64 ", and the limit is %d", size,
                  MAX_RANKS);
        return NULL;
    }
    if (group_lookup(name)) {
        error_set(error, ERROR_EXISTS, "group \"%s\" exists already", name);
        return NULL;
    }
    struct group *group = malloc(sizeof(*group));
    if (group)
        *group = (struct group){.refs = 1,
                                .id = ++last_id,
                                .name = strdup(name),
                                .owner = owner,
                                .size = (uint32_t)size,
                                .seats = calloc(size, sizeof(struct seat))};
    if (!group || !group->name || !group->seats) {
        group_unref(group);
        error_no_memory(error);
        return NULL;
    }
    HASH_ADD_KEYPTR(hh, groups, group->name, strlen(group->name), group);
    return group;
}

void group_note_break(struct group *group, const struct error *error) {
    log_line(LOG_INFO, "epoch %" PRIu64 " of group \"%s\" is broken: %s", error->epoch, group->name,
             error->message);
    group->disturbed = true;
    if (error->epoch > group->broken_epoch) {
        group->broken_epoch = error->epoch;
        error_free(group->last_error);
        group->last_error = error_keep(error);
    }
}

/* Earliest first: a break makes earlier epochs lose ranks, which would hide the cause. */
void group_break_all(struct group *group, const struct error *cause) {
    for (struct epoch *epoch = group->epochs; epoch;) {
        if (epoch->error) {
            epoch = epoch->next;
        } else {
            epoch_break(epoch, cause); /* which can free any of them */
            epoch = group->epochs;
        }
    }
    if (group->latest_epoch > group->broken_epoch) { /* nobody is in it */
        struct error error = *cause;
        error.epoch = group->latest_epoch;
        group_note_break(group, &error);
    }
}

void group_destroy(struct group *group, const struct error *cause) {
    HASH_DEL(groups, group);
    group->destroyed = true;
    group_break_all(group, cause);
    value_store_free(TAKE(group->values));
    group_unref(group);
}

struct group *group_derive(struct group *parent, const char *name, const uint32_t *ranks,
                           uint32_t n, struct error *error) {
    struct group *group = group_lookup(name);
    if (group) {
        if (group->parent_id == parent->id && group->size == n &&
            memcmp(group->parent_ranks, ranks, n * sizeof(*ranks)) == 0)
            return group;
        error_set(error, ERROR_EXISTS, "group \"%s\" exists already, and stands for other ranks",
                  name);
        return NULL;
    }

    group = group_create(name, n, parent->owner, error);
    if (!group)
        return NULL;
    group->parent_id = parent->id;
    group->parent_name = strdup(parent->name);
    group->parent_ranks = calloc(n, sizeof(*ranks));
    if (!group->parent_name || !group->parent_ranks) {
        error_no_memory(error);
        group_destroy(group, error);
        return NULL;
    }
    memcpy(group->parent_ranks, ranks, n * sizeof(*ranks));
    return group;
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
    return seat->epoch > epoch || group->broken_epoch >= epoch;
}

void group_review(struct group *group) {
    struct epoch *epoch;
    /* A break reviews the group again, so the rest of the list is seen to. */
    DL_FOREACH(group->epochs, epoch)
        if (!group->destroyed && !epoch->error && !epoch_review(epoch))
            return;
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
                             "members", group->n_members, "owner", json_uint(group->owner), "epoch",
                             json_uint(group->latest_epoch), "broken", broken);
    if (!in_full)
        return json;

    json_t *seats = json_array();
    for (uint32_t rank = 0; rank < group->size; rank++) {
        const struct seat *seat = &group->seats[rank];
        json_t *entry = json_pack("{si sb so}", "rank", rank, "taken", seat->member != NULL,
                                  "epoch", json_uint(seat->epoch));
        if (seat->member)
            member_describe(seat->member, entry);
        json_array_append_new(seats, entry);
    }
    json_object_set_new(json, "seats", seats);
    if (group->last_error && group->last_error->epoch == group->latest_epoch)
        json_object_set_new(json, "error", error_to_json(group->last_error));
    group_describe_parent(group, json);
    return json;
}
