/* collctl create, abort, destroy and evict. They are silent when they succeed. */
#include <err.h>
#include <grp.h>
#include <string.h>

#include "collctl.h"
#include "protocol/limits.h"

static struct { char *gpus, *share, *reason; } chosen;

static error_t parse_option(int key, char *text, struct argp_state *state) {
    if (key == 'g')
        chosen.gpus = text;
    else if (key == 's')
        chosen.share = text;
    else if (key == 'r')
        chosen.reason = text;
    else
        return ARGP_ERR_UNKNOWN;
    return 0;
}

static const struct argp_option create_options[] = {
    {"gpus", 'g', "LIST", 0, "GPUs, by name or UUID, whose communicator is to be built now"},
    {"share", 's', "UNIX-GROUP", 0, "Let its members use the group too"},
    {0},
};

static const struct argp_option abort_options[] = {
    {"reason", 'r', "TEXT", 0, "What the ranks are told"},
    {0},
};

const struct argp create_argp = {create_options, parse_option};
const struct argp abort_argp = {abort_options, parse_option};
const struct argp evict_argp = {
    .doc = "\vCLIENT is a number from `collctl clients', not a pid. The process is not killed."};

static void print_nothing(const json_t *result) {
}

static json_t *gpu_list(char *names) {
    json_t *list = json_array();
    while (names)
        json_array_append_new(list, text_argument("a GPU's name", strsep(&names, ",")));
    return list;
}

static json_t *unix_group(const char *name) {
    const struct group *group = getgrnam(name);

    if (group)
        return json_integer(group->gr_gid);
    if (name[strspn(name, "0123456789")])
        errx(EXIT_USAGE, "there is no Unix group '%s'", name);
    return json_integer((json_int_t)number_argument("--share", name, 0, UINT32_MAX - 1));
}

int command_create(const struct invocation *invocation) {
    query_is_patient = true;
    size_t size = number_argument("SIZE", invocation->second_operand, 1, MAX_RANKS);
    json_auto_t *params = group_params(invocation->operand);

    json_object_set_new(params, "size", json_integer((json_int_t)size));
    if (chosen.gpus)
        json_object_set_new(params, "gpus", gpu_list(chosen.gpus));
    if (chosen.share)
        json_object_set_new(params, "share", unix_group(chosen.share));
    return query_and_print(invocation, "group.create", params, print_nothing);
}

int command_abort(const struct invocation *invocation) {
    json_auto_t *params = group_params(invocation->operand);

    if (chosen.reason)
        json_object_set_new(params, "reason", text_argument("--reason", chosen.reason));
    return query_and_print(invocation, "group.abort", params, print_nothing);
}

int command_destroy(const struct invocation *invocation) {
    json_auto_t *params = group_params(invocation->operand);
    return query_and_print(invocation, "group.destroy", params, print_nothing);
}

int command_evict(const struct invocation *invocation) {
    size_t id = number_argument("CLIENT", invocation->operand, 1, INT64_MAX);
    json_auto_t *params = json_pack("{sI}", "id", (json_int_t)id);
    return query_and_print(invocation, "client.evict", params, print_nothing);
}
