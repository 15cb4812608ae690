/* collctl groups and collctl group NAME. */
#include <err.h>
#include <pwd.h>

#include "collctl.h"
#include "table.h"

static void print_user(FILE *out, const json_t *uid) {
    const struct passwd *user = getpwuid((uid_t)json_integer_value(uid));
    if (user)
        fputs(user->pw_name, out);
    else
        print_value(out, uid);
}

static const struct column group_columns[] = {
    {"GROUP", "group"},   {"SIZE", "size"},   {"MEMBERS", "members"},         {"EPOCH", "epoch"},
    {"BROKEN", "broken"}, {"CLASH", "clash"}, {"OWNER", "owner", print_user}, {0},
};

static const struct column seat_columns[] = {
    {"RANK", "rank"},
    {"TAKEN", "taken"},
    {"EPOCH", "epoch"},
    {"NODE", "node"},
    {"PID", "pid"},
    {"GPU", "gpu"},
    {"WORKER", "worker"},
    {"JOB", "job"},
    {"COMPLETED", "completed"},
    {"PENDING", "pending"},
    {"OPERATION", "operation"},
    {"WAITING-FOR", "waiting_for"},
    {0},
};

static void print_groups(const json_t *list) {
    const json_t *groups = json_object_get(list, "groups");

    if (json_array_size(groups) == 0)
        puts("No groups.");
    else
        table_print(group_columns, groups);
}

static void print_group(const json_t *group) {
    const json_t *error = json_object_get(group, "error");

    printf("Group    %s\nOwner    ", text_at(group, "group"));
    print_user(stdout, json_object_get(group, "owner"));
    if (json_is_string(json_object_get(group, "home")))
        printf("\nHome     %s", text_at(group, "home"));
    printf("\nMembers  %lld of %lld\n", integer_at(group, "members"), integer_at(group, "size"));
    printf("Epoch    %lld%s\n", integer_at(group, "epoch"),
           json_is_true(json_object_get(group, "broken")) ? ", broken" : "");
    if (error)
        printf("Error    %s\n", text_at(error, "message"));
    if (json_object_get(group, "parent")) {
        printf("Parent   %s, ranks ", text_at(group, "parent"));
        print_value(stdout, json_object_get(group, "parent_ranks"));
        putchar('\n');
    }
    putchar('\n');
    table_print(seat_columns, json_object_get(group, "seats"));
}

int command_groups(const struct invocation *invocation) {
    return query_and_print(invocation, "group.list", NULL, print_groups);
}

int command_group(const struct invocation *invocation) {
    json_auto_t *params = json_pack("{ss}", "group", invocation->operand);

    if (!params) {
        warnx("a group's name must be UTF-8");
        return EXIT_USAGE;
    }
    return query_and_print(invocation, "group.info", params, print_group);
}
