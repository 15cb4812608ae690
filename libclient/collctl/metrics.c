/* collctl metrics: Prometheus's text format, or the same families as JSON. */
#include <string.h>

#include "collctl.h"

const struct argp metrics_argp = {
    .doc = "\vFor node_exporter's textfile collector, write to a temporary file and rename it."};

enum scope {
    OF_NODE, /* the key is in `status`, or in an object of it */
    OF_GPU,
    OF_GROUP,
    OF_RANK /* the key is a list in a group */
};

/* A name that ends in _total is a counter's, and a key that ends in _ns becomes seconds. */
static const struct metric {
    const char *name;
    enum scope scope;
    const char *section, *key, *help;
} metrics[] = {
    {"uptime_seconds", OF_NODE, NULL, "uptime_s", "Time since colld started."},
    {"connections", OF_NODE, NULL, "connections", "Open connections."},
    {"groups", OF_NODE, NULL, "groups", "Groups of all users."},
    {"buffers", OF_NODE, "buffers", "count", "Registered buffers."},
    {"buffer_host_bytes", OF_NODE, "buffers", "host_bytes", "Registered host memory."},
    {"buffer_gpu_bytes", OF_NODE, "buffers", "gpu_bytes", "Registered GPU memory."},
    {"values", OF_NODE, "values", "count", "Values that this node stores."},
    {"value_bytes", OF_NODE, "values", "bytes", "Size of the values that this node stores."},
    {"operations_completed_total", OF_NODE, "operations", "completed",
     "Operations that succeeded, per rank."},
    {"operations_failed_total", OF_NODE, "operations", "failed",
     "Operations that failed, per rank."},
    {"communicators_created_total", OF_NODE, NULL, "communicators_created",
     "NCCL communicators created."},
    {"link_control_messages_total", OF_NODE, "link", "control_messages",
     "Control messages sent to other nodes."},
    {"link_data_bytes_total", OF_NODE, "link", "data_bytes", "Data sent through MPI."},
    {"cluster_joined", OF_NODE, NULL, "joined", "Whether the node is part of a cluster."},
    {"gpu_ready", OF_GPU, NULL, "ready", "Whether the GPU's worker is ready."},
    {"gpu_restarts_total", OF_GPU, NULL, "restarts", "Restarts of the GPU's worker."},
    {"group_seats", OF_GROUP, NULL, "size", "Seats of the group."},
    {"group_members", OF_GROUP, NULL, "members", "Seats that are taken."},
    {"group_epoch", OF_GROUP, NULL, "epoch", "The latest epoch."},
    {"group_broken", OF_GROUP, NULL, "broken", "Whether the latest epoch is broken."},
    {"group_operations_total", OF_GROUP, NULL, "operations",
     "Operations that succeeded, once for all their ranks."},
    {"group_failures_total", OF_GROUP, NULL, "failed", "Operations that failed, per rank."},
    {"group_bytes_total", OF_GROUP, NULL, "bytes", "Size of the operations that succeeded."},
    {"group_wait_seconds_total", OF_GROUP, NULL, "wait_ns",
     "Time from the first rank being ready to the last."},
    {"group_transfer_seconds_total", OF_GROUP, NULL, "transfer_ns",
     "Time from the last rank being ready to the end."},
    {"group_pending_seconds", OF_GROUP, NULL, "pending_ns",
     "Age of the oldest unfinished operation."},
    {"rank_delay_seconds_total", OF_RANK, NULL, "delays_ns",
     "Time for which others waited because this rank came last."},
};

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* Takes over the labels. */
static void add_sample(json_t *samples, const struct metric *metric, json_t *labels,
                       const json_t *value) {
    json_int_t number = json_is_true(value) ? 1 : json_integer_value(value);
    json_array_append_new(samples,
                          json_pack("{so so}", "labels", labels, "value",
                                    ends_with(metric->key, "_ns") ? json_real((double)number / 1e9)
                                                                  : json_integer(number)));
}

/* The owner tells the users' `world`s apart. */
static json_t *group_labels(const json_t *group, json_t *rank) {
    return json_pack("{ss so so*}", "group", text_at(group, "group"), "owner",
                     json_sprintf("%lld", integer_at(group, "owner")), "rank", rank);
}

static void add_group(json_t *samples, const struct metric *metric, const json_t *group) {
    const json_t *value = json_object_get(group, metric->key);

    if (flag_at(group, "clash")) /* two series with the same labels would spoil the scrape */
        return;
    if (metric->scope == OF_GROUP)
        add_sample(samples, metric, group_labels(group, NULL), value);
    for (size_t rank = 0; rank < json_array_size(value); rank++)
        add_sample(samples, metric, group_labels(group, json_sprintf("%zu", rank)),
                   json_array_get(value, rank));
}

static json_t *collect_family(const struct metric *metric, const json_t *status,
                              const json_t *activity) {
    const json_t *section = metric->section ? json_object_get(status, metric->section) : status;
    json_t *samples = json_array(), *item;
    size_t i;

    if (metric->scope == OF_NODE) {
        add_sample(samples, metric, json_object(), json_object_get(section, metric->key));
    } else if (metric->scope == OF_GPU) {
        json_array_foreach(json_object_get(status, "gpus"), i, item)
            add_sample(
                samples, metric,
                json_pack("{ss ss}", "gpu", text_at(item, "name"), "uuid", text_at(item, "uuid")),
                json_object_get(item, metric->key));
    } else {
        json_array_foreach(json_object_get(activity, "groups"), i, item)
            add_group(samples, metric, item);
    }
    return json_pack("{ss+ ss ss so}", "name", "colld_", metric->name, "type",
                     ends_with(metric->name, "_total") ? "counter" : "gauge", "help", metric->help,
                     "samples", samples);
}

static void print_label(const char *name, const char *value) {
    printf("%s=\"", name);
    for (; *value; value++) {
        if (strchr("\\\"\n", *value))
            putchar('\\');
        putchar(*value == '\n' ? 'n' : *value);
    }
    putchar('"');
}

static void print_family(const json_t *family, const char *node) {
    const char *name = text_at(family, "name"), *label;
    json_t *sample, *value;
    size_t i;

    json_array_foreach(json_object_get(family, "samples"), i, sample) {
        if (i == 0)
            printf("# HELP %s %s\n# TYPE %s %s\n", name, text_at(family, "help"), name,
                   text_at(family, "type"));
        printf("%s{", name);
        print_label("node", node);
        json_object_foreach(json_object_get(sample, "labels"), label, value) {
            putchar(',');
            print_label(label, json_string_value(value));
        }
        fputs("} ", stdout);
        json_dumpf(json_object_get(sample, "value"), stdout,
                   JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
        putchar('\n');
    }
}

static void turn_states_into_flags(json_t *status, const json_t *cluster) {
    json_t *gpu;
    size_t i;

    json_object_set(status, "joined",
                    json_boolean(strcmp(text_at(cluster, "state"), "joined") == 0));
    json_array_foreach(json_object_get(status, "gpus"), i, gpu)
        json_object_set(gpu, "ready", json_boolean(strcmp(text_at(gpu, "state"), "ready") == 0));
}

int command_metrics(const struct invocation *invocation) {
    AUTO_DISCONNECT coll_client *client = NULL;
    json_auto_t *node = NULL, *cluster = NULL, *activity = NULL, *families = json_array();

    int status = query_connect(invocation, &client);
    if (status == EXIT_SUCCESS)
        status = query_on(client, "status", NULL, &node);
    if (status == EXIT_SUCCESS)
        status = query_on(client, "node.list", NULL, &cluster);
    if (status == EXIT_SUCCESS)
        status = query_on(client, "group.activity", NULL, &activity);
    if (status != EXIT_SUCCESS)
        return status;
    turn_states_into_flags(node, cluster);
    for (size_t i = 0; i < ARRAY_LENGTH(metrics); i++)
        json_array_append_new(families, collect_family(&metrics[i], node, activity));

    json_auto_t *all = json_pack("{ss sO}", "node", text_at(node, "node"), "metrics", families);
    if (invocation->json)
        print_json(all);
    for (size_t i = 0; !invocation->json && i < json_array_size(families); i++)
        print_family(json_array_get(families, i), text_at(node, "node"));
    return EXIT_SUCCESS;
}
