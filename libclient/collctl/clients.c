/* collctl clients and collctl buffers. */
#include "collctl.h"
#include "table.h"
#include "units.h"

static void print_seats(FILE *out, const json_t *seats) {
    json_t *seat;
    size_t i;

    json_array_foreach(seats, i, seat)
        fprintf(out, "%s%s:%lld", i > 0 ? " " : "", text_at(seat, "group"),
                integer_at(seat, "rank"));
}

static const struct column client_columns[] = {
    {"CLIENT", "client"},
    {"PID", "pid"},
    {"USER", "user", print_user},
    {"SELF", "self"},
    {"AGE", "age_ns", print_duration},
    {"BUFFERS", "buffers"},
    {"MEMORY", "buffer_bytes", print_bytes},
    {"PENDING", "pending"},
    {"GROUP:RANK", "seats", print_seats},
    {0},
};

static const struct column buffer_columns[] = {
    {"CLIENT", "client"}, {"PID", "pid"}, {"USER", "user", print_user},  {"BUFFER", "buffer"},
    {"MEMORY", "memory"}, {"GPU", "gpu"}, {"SIZE", "size", print_bytes}, {0},
};

static void print_clients(const json_t *list) {
    table_print_of_node(client_columns, list, "clients");
}

static void print_buffers(const json_t *list) {
    table_print_of_node(buffer_columns, list, "buffers");
}

int command_clients(const struct invocation *invocation) {
    return query_and_print(invocation, "client.list", NULL, print_clients);
}

int command_buffers(const struct invocation *invocation) {
    return query_and_print(invocation, "buffer.list", NULL, print_buffers);
}
