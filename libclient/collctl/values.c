/* collctl values [GROUP]. */
#include <err.h>

#include "collctl.h"
#include "table.h"

static const struct column columns[] = {
    {"GROUP", "group"},   {"RANK", "rank"},       {"WORKER", "worker"}, {"NAME", "name"},
    {"NODE", "node"},     {"VERSION", "version"}, {"TYPE", "dtype"},    {"COUNT", "count"},
    {"HEIGHT", "height"}, {"ROWS", "rows"},       {"WIDTH", "width"},   {0},
};

static coll_status append_values(coll_client *client, const char *group, json_t *all) {
    json_auto_t *params = group_params(group);
    AUTO_FREE char *request = json_dumps(params, JSON_COMPACT), *reply = NULL;
    json_t *value;
    size_t i;

    coll_status status = coll_call(client, "value.list", request, &reply);
    json_auto_t *list = status == COLL_OK ? json_loads(reply, 0, NULL) : NULL;
    json_array_foreach(json_object_get(list, "values"), i, value) {
        json_object_update(value, params);
        json_array_append(all, value);
    }
    return status;
}

/* The names of all groups, each once: every user has a `world`, and only one's own has that name.
 */
static int list_names(coll_client *client, json_t *names) {
    json_auto_t *list = NULL;
    json_t *group;
    size_t i;

    int status = query_on(client, "group.list", NULL, &list);
    json_array_foreach(json_object_get(list, "groups"), i, group)
        json_object_set(names, text_at(group, "group"), json_true());
    return status;
}

static int collect(coll_client *client, const char *only, json_t *all) {
    json_auto_t *names = json_object();
    coll_status status = only ? append_values(client, only, all) : COLL_OK;
    int listed = only ? EXIT_SUCCESS : list_names(client, names);

    for (void *at = json_object_iter(names); at && status == COLL_OK;
         at = json_object_iter_next(names, at)) {
        status = append_values(client, json_object_iter_key(at), all);
        if (status == COLL_NOT_FOUND || status == COLL_EXISTS) /* destroyed since, or in a clash */
            status = COLL_OK;
    }
    if (status != COLL_OK)
        warnx("%s", coll_last_error());
    return status == COLL_OK ? listed : exit_status_for(status);
}

int command_values(const struct invocation *invocation) {
    AUTO_DISCONNECT coll_client *client = NULL;
    json_auto_t *result = json_pack("{s[]}", "values");
    json_t *all = json_object_get(result, "values");

    int status = query_connect(invocation, &client);
    if (status == EXIT_SUCCESS)
        status = collect(client, invocation->operand, all);
    if (status != EXIT_SUCCESS)
        return status;
    if (invocation->json)
        print_json(result);
    else if (json_array_size(all))
        table_print(columns, all);
    else
        puts("No values.");
    return EXIT_SUCCESS;
}
