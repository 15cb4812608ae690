/* collctl nodes: the cluster as this node sees it. */
#include "collctl.h"
#include "table.h"

static void print_names(FILE *out, const json_t *gpus) {
    for (size_t i = 0; i < json_array_size(gpus); i++)
        fprintf(out, "%s%s", i > 0 ? "," : "", text_at(json_array_get(gpus, i), "name"));
}

static const struct column node_columns[] = {
    {"NODE", "name"},
    {"STATE", "state"},
    {"SELF", "self"},
    {"VERSION", "version"},
    {"GPUS", "gpus", print_names},
    {0},
};

static void print_nodes(const json_t *list) {
    const json_t *error = json_object_get(list, "error");
    json_t *group;
    size_t i;

    printf("State  %s\n", text_at(list, "state"));
    if (error)
        printf("Error  %s\n",
               json_is_string(error) ? json_string_value(error) : text_at(error, "message"));
    json_array_foreach(json_object_get(list, "clashes"), i, group)
        printf("Clash  %s\n", json_string_value(group));
    putchar('\n');
    table_print(node_columns, json_object_get(list, "nodes"));
}

int command_nodes(const struct invocation *invocation) {
    return query_and_print(invocation, "node.list", NULL, print_nodes);
}
