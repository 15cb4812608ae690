/* collctl groups and collctl group NAME. */
#include <unistd.h>

#include "collctl.h"
#include "table.h"
#include "units.h"

#define MOST_AWAITED_SHOWN 8

static void print_last(FILE *out, const json_t *last) {
    fprintf(out, "%s (%s, ", text_at(last, "operation"), text_at(last, "outcome"));
    print_duration(out, json_object_get(last, "ago_ns"));
    fputs(" ago)", out);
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
    {"USER", "user", print_user},
    {"GPU", "gpu"},
    {"WORKER", "worker"},
    {"JOB", "job"},
    {"COMPLETED", "completed"},
    {"LAST", "last", print_last},
    {"PENDING", "pending"},
    {"OPERATION", "operation"},
    {"SINCE", "pending_ns", print_duration},
    {"WAITING-FOR", "waiting_for"},
    {0},
};

void note_hidden_groups(void) {
    if (geteuid() != 0)
        puts("Other users' groups are shown only to root and to colld's own user.");
}

static void print_groups(const json_t *list) {
    const json_t *groups = json_object_get(list, "groups");

    if (json_array_size(groups) == 0)
        puts("No groups.");
    else
        table_print(group_columns, groups);
    note_hidden_groups();
}

static bool waits_for(const json_t *seat, size_t rank) {
    const json_t *ranks = json_object_get(seat, "waiting_for");
    size_t low = 0, high = json_array_size(ranks);

    while (low < high) {
        size_t middle = (low + high) / 2;
        size_t found = (size_t)json_integer_value(json_array_get(ranks, middle));
        if (found == rank)
            return true;
        if (found < rank)
            low = middle + 1;
        else
            high = middle;
    }
    return false;
}

static bool is_awaited(const json_t *seats, size_t rank) {
    for (size_t i = 0; i < json_array_size(seats); i++)
        if (waits_for(json_array_get(seats, i), rank))
            return true;
    return false;
}

static void print_awaited(const json_t *seats) {
    json_t *seat;
    size_t rank, n = 0;

    json_array_foreach(seats, rank, seat) {
        if (!is_awaited(seats, rank))
            continue;
        if (n++ == MOST_AWAITED_SHOWN) {
            puts("Awaited  and more");
            return;
        }
        printf("Awaited  rank %zu: ", rank);
        if (!flag_at(seat, "taken")) {
            puts("nobody is in the seat");
            continue;
        }
        printf("pid %lld on %s, ", integer_at(seat, "pid"), text_at(seat, "node"));
        if (!*text_at(seat, "operation"))
            puts("which has not made the call");
        else if (json_object_get(seat, "pending_ns"))
            printf("which is itself in %s\n", text_at(seat, "operation"));
        else
            printf("whose data for %s is not ready\n", text_at(seat, "operation"));
    }
}

static void print_group(const json_t *group) {
    const json_t *error = json_object_get(group, "error");

    printf("Group    %s\nOwner    ", text_at(group, "group"));
    print_user(stdout, json_object_get(group, "owner"));
    if (json_is_string(json_object_get(group, "home")))
        printf("\nHome     %s", text_at(group, "home"));
    printf("\nSeen by  %s", text_at(group, "node"));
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
    print_awaited(json_object_get(group, "seats"));
    putchar('\n');
    table_print(seat_columns, json_object_get(group, "seats"));
}

int command_groups(const struct invocation *invocation) {
    return query_and_print(invocation, "group.list", NULL, print_groups);
}

int command_group(const struct invocation *invocation) {
    json_auto_t *params = group_params(invocation->operand);
    return query_and_print(invocation, "group.info", params, print_group);
}
