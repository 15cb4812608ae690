/* Creating, deriving and destroying groups, and looking up their members. */
#include <string.h>

#include "libclient/src/group.h"
#include "libclient/src/messages.h"
#include "libclient/src/submission.h"

static bool check_list(const void *list, size_t n, const char *name, struct error *error) {
    if (n > MAX_RANKS)
        return error_set(error, ERROR_LIMIT, "\"%s\" has more than %d entries", name, MAX_RANKS);
    return !n || check_given(list, name, error);
}

static json_t *rank_list(const int *ranks, size_t n) {
    json_t *list = json_array();
    for (size_t i = 0; i < n; i++)
        json_array_append_new(list, json_integer(ranks[i]));
    return list;
}

coll_status coll_group_create(coll_client *client, const char *name, int size,
                              const char *const *gpus, size_t n_gpus) {
    struct error error;
    if (!client_check(client, &error) || !check_list(gpus, n_gpus, "gpus", &error))
        return failure_report(&error);

    json_t *list = json_array();
    for (size_t i = 0; i < n_gpus; i++)
        if (json_array_append_new(list, json_string(gpus[i])) < 0)
            json_decref(TAKE(list));
    json_t *params = json_pack("{ss si so}", "group", name, "size", size, "gpus", list);
    return status_of(client_request(client, "group.create", params, &error), &error);
}

coll_status coll_group_destroy(coll_client *client, const char *name) {
    struct error error;
    return status_of(
        client_check(client, &error) &&
            client_request(client, "group.destroy", json_pack("{ss}", "group", name), &error),
        &error);
}

/* Takes over the seat, which is NULL after an error and empty if there is none for the caller. */
static coll_status adopt_child(coll_group *parent, json_t *seat, coll_group **out,
                               struct error *error) {
    coll_group *child = NULL;
    if (!seat)
        return failure_report(error);
    if (!json_object_size(seat))
        json_decref(seat);
    else if (!(child = group_adopt(parent->client, seat, parent, error)))
        return failure_report(error);
    *out = child;
    return COLL_OK;
}

static coll_status derive(coll_group *parent, const char *method, const char *name, const char *key,
                          const int *ranks, size_t n, coll_group **child) {
    struct error error;
    if (!group_check(parent, &error) || !check_given(child, "child", &error) ||
        !check_list(ranks, n, key, &error))
        return failure_report(&error);
    json_t *params =
        group_params(parent, json_pack("{ss so}", "name", name, key, rank_list(ranks, n)));
    return adopt_child(parent, group_ask(parent, method, params, &error), child, &error);
}

coll_status coll_group_subgroup(coll_group *parent, const char *name, const int *ranks,
                                size_t n_ranks, coll_group **child) {
    return derive(parent, "group.subgroup", name, "ranks", ranks, n_ranks, child);
}

coll_status coll_group_shrink(coll_group *parent, const char *name, const int *exclude,
                              size_t n_exclude, coll_group **child) {
    return derive(parent, "group.shrink", name, "exclude", exclude, n_exclude, child);
}

coll_status coll_group_split(coll_group *parent, const char *name, int color, int key,
                             coll_group **child) {
    struct draft draft;
    struct error error;
    coll_request *request;
    json_t *seat = NULL;

    if (draft_open(&draft, parent, METHOD_SPLIT, NULL)) {
        draft_name(&draft, name);
        draft_require(&draft, child, "child");
        draft.task->report.json = &seat;
        draft.task->extra = json_pack("{si so*}", "key", key, "color",
                                      color == COLL_NO_COLOR ? NULL : json_integer(color));
    }
    coll_status status = draft_submit(&draft, &request);
    if (status != COLL_OK)
        return status;
    status = coll_request_wait(request, COLL_FOREVER);
    coll_request_free(request);
    error_no_memory(&error);
    return status == COLL_OK ? adopt_child(parent, seat, child, &error) : status;
}

int coll_group_local_rank(coll_group *group) {
    struct error error;
    json_auto_t *seat =
        group_check(group, &error)
            ? group_ask(group, "group.seat", group_params(group, json_object()), &error)
            : NULL;
    return (int)json_member_uint(seat ? seat : group->seat, "local_rank");
}

coll_status coll_group_rank_of(coll_group *group, const char *worker, int *rank) {
    struct error error;
    if (!group_check(group, &error) || !check_given(rank, "rank", &error))
        return failure_report(&error);
    json_auto_t *member =
        group_ask(group, "group.lookup",
                  json_pack("{ss ss}", "group", group->name, "worker", worker), &error);
    if (member)
        *rank = (int)json_member_uint(member, "rank");
    return status_of(member, &error);
}

coll_status coll_group_worker_of(coll_group *group, int rank, char **worker) {
    struct error error;
    if (!group_check(group, &error) || !check_given(worker, "worker", &error))
        return failure_report(&error);
    json_auto_t *member = group_ask(
        group, "group.lookup", json_pack("{ss si}", "group", group->name, "rank", rank), &error);
    if (!member)
        return failure_report(&error);
    *worker = strdup(json_member_string(member, "worker"));
    return status_of(*worker || error_no_memory(&error), &error);
}

coll_status coll_drop(coll_group *group, const char *name) {
    struct error error;
    if (!group_check(group, &error))
        return failure_report(&error);
    json_auto_t *result = group_ask(group, "value.drop",
                                    group_params(group, json_pack("{ss}", "name", name)), &error);
    return status_of(result, &error);
}
