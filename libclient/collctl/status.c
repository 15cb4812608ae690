/* collctl status: the node, its GPUs and its communicators. */
#include "collctl.h"
#include "table.h"

static void print_positions(FILE *out, const json_t *gpus) {
    for (size_t position = 0; position < json_array_size(gpus); position++) {
        fprintf(out, "%s%zu:", position > 0 ? " " : "", position);
        print_value(out, json_array_get(gpus, position));
    }
}

static const struct column gpu_columns[] = {
    {"GPU", "name"},          {"STATE", "state"}, {"PID", "pid"},   {"RESTARTS", "restarts"},
    {"LAUNCHES", "launches"}, {"MODEL", "model"}, {"UUID", "uuid"}, {0},
};

static const struct column communicator_columns[] = {
    {"COMMUNICATOR", "id"},
    {"STATE", "state"},
    {"EXCHANGES", "exchanges"},
    {"POSITION:GPU", "gpus", print_positions},
    {0},
};

static double mebibytes_at(const json_t *object, const char *key) {
    return (double)integer_at(object, key) / MiB;
}

static void print_node(const json_t *status) {
    const json_t *host = json_object_get(status, "host");

    printf("Node           %s\n", text_at(status, "node"));
    printf("Daemon         colld %s, protocol %lld, pid %lld, up %lld s\n",
           text_at(status, "version"), integer_at(status, "protocol"), integer_at(status, "pid"),
           integer_at(status, "uptime_s"));
    printf("Host threads   %lld (%s)\n", integer_at(host, "threads"), text_at(host, "vectors"));
}

static void print_counters(const json_t *status) {
    const json_t *buffers = json_object_get(status, "buffers");
    const json_t *values = json_object_get(status, "values");
    const json_t *operations = json_object_get(status, "operations");
    const json_t *batches = json_object_get(status, "batches");
    const json_t *link = json_object_get(status, "link");

    printf("Connections    %lld\n", integer_at(status, "connections"));
    printf("Groups         %lld\n", integer_at(status, "groups"));
    printf("Buffers        %lld (%.1f MiB host, %.1f MiB GPU)\n", integer_at(buffers, "count"),
           mebibytes_at(buffers, "host_bytes"), mebibytes_at(buffers, "gpu_bytes"));
    printf("Values         %lld (%.1f MiB)\n", integer_at(values, "count"),
           mebibytes_at(values, "bytes"));
    printf("Operations     %lld completed, %lld failed (%lld from a ring, %lld replayed)\n",
           integer_at(operations, "completed"), integer_at(operations, "failed"),
           integer_at(operations, "from_ring"), integer_at(operations, "replayed"));
    printf("Batches        %lld on the host, %lld on one GPU, %lld with NCCL, %lld with MPI\n",
           integer_at(batches, "host"), integer_at(batches, "gpu"), integer_at(batches, "nccl"),
           integer_at(batches, "mpi"));
    if (json_is_object(link))
        printf("Link           sent %lld control messages (%.1f MiB) and %.1f MiB of data\n",
               integer_at(link, "control_messages"), mebibytes_at(link, "control_bytes"),
               mebibytes_at(link, "data_bytes"));
}

static void print_section(const struct column *columns, const json_t *rows) {
    if (json_array_size(rows) == 0)
        return;
    putchar('\n');
    table_print(columns, rows);
}

static void print_status(const json_t *status) {
    const json_t *gpus = json_object_get(status, "gpus");
    const json_t *communicators = json_object_get(status, "communicators");

    print_node(status);
    print_counters(status);
    printf("GPUs           %zu\n", json_array_size(gpus));
    printf("Communicators  %zu (%lld ever created)\n", json_array_size(communicators),
           integer_at(status, "communicators_created"));
    print_section(gpu_columns, gpus);
    print_section(communicator_columns, communicators);
}

int command_status(const struct invocation *invocation) {
    return query_and_print(invocation, "status", NULL, print_status);
}
