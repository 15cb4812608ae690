/* collctl bench, in the parent: places the ranks, starts them, and removes their groups. It never
 * touches CUDA and holds no connection while it forks. */
#include <err.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "bench.h"
#include "ipc/spin.h"
#include "libclient/collctl/method/device.h"

#define CLEAN_UP_SECONDS 5

static json_t *find_gpu(const json_t *gpus, const char *name) {
    json_t *gpu;
    size_t i;

    json_array_foreach(gpus, i, gpu)
        if (strcmp(text_at(gpu, "name"), name) == 0 || strcmp(text_at(gpu, "uuid"), name) == 0)
            return gpu;
    return NULL;
}

static bool is_ready(const json_t *gpu) {
    return strcmp(text_at(gpu, "state"), "ready") == 0;
}

static void append_ready_gpus(json_t *chosen, const json_t *gpus) {
    json_t *gpu;
    size_t i;

    json_array_foreach(gpus, i, gpu)
        if (is_ready(gpu))
            json_array_append(chosen, gpu);
}

static bool append_named_gpus(json_t *chosen, const json_t *gpus, const char *names) {
    AUTO_FREE char *copy = strdup(names);

    for (char *rest = copy; rest;) {
        const char *name = strsep(&rest, ",");
        json_t *gpu = find_gpu(gpus, name);
        if (!is_ready(gpu)) {
            warnx("colld has no GPU '%s' that is ready; see collctl status", name);
            return false;
        }
        json_array_append(chosen, gpu);
    }
    return true;
}

/* Gives neighbouring ranks the same GPU. The first node decides on the memory. */
static bool place_on_gpus(struct bench *bench, const struct node *node) {
    const struct bench_options *options = bench->options;
    const json_t *gpus = json_object_get(node->status, "gpus");
    json_auto_t *chosen = json_array();

    if (!options->gpus)
        append_ready_gpus(chosen, gpus);
    else if (!append_named_gpus(chosen, gpus, options->gpus))
        return false;
    size_t n_gpus = MIN(json_array_size(chosen), node->n_ranks);

    if (bench->memory == MEMORY_DEFAULT)
        bench->memory =
            options->gpus || (n_gpus > 0 && device_is_supported()) ? MEMORY_GPU : MEMORY_HOST;
    size_t n_placed = bench->memory == MEMORY_GPU     ? node->n_ranks
                      : bench->memory == MEMORY_MIXED ? node->first_rank == 0
                                                      : 0;
    if (n_placed == 0)
        return true;
    if (n_gpus == 0) {
        warnx("colld has no GPU that is ready; try --memory host");
        return false;
    }
    for (size_t i = 0; i < n_placed; i++)
        bench->gpus[node->first_rank + i] = json_array_get(chosen, i * n_gpus / node->n_ranks);
    return true;
}

static bool place_ranks(struct bench *bench) {
    size_t n_ranks = bench->options->ranks;

    for (size_t rank = 0; rank < n_ranks; rank++) {
        struct node *node = &bench->nodes[rank * bench->n_nodes / n_ranks];
        if (node->n_ranks++ == 0)
            node->first_rank = rank;
        bench->node_of[rank] = node;
    }
    bench->memory = bench->options->memory;
    for (size_t i = 0; i < bench->n_nodes; i++)
        if (!place_on_gpus(bench, &bench->nodes[i]))
            return false;
    return true;
}

static bool is_up_in(const json_t *cluster, const char *name) {
    json_t *node;
    size_t i;

    json_array_foreach(json_object_get(cluster, "nodes"), i, node)
        if (strcmp(text_at(node, "name"), name) == 0)
            return strcmp(text_at(node, "state"), "up") == 0;
    return false;
}

/* Ranks of daemons that are apart would only wait for each other until their deadline. */
static int check_cluster(const struct bench *bench) {
    const struct node *first = bench->nodes;
    json_auto_t *cluster = NULL;

    int status = query(&first->invocation, "node.list", NULL, &cluster);
    for (size_t i = 1; status == EXIT_SUCCESS && i < bench->n_nodes; i++) {
        if (strcmp(text_at(cluster, "state"), "joined") == 0 &&
            is_up_in(cluster, text_at(bench->nodes[i].status, "node")))
            continue;
        warnx("the daemons at %s and %s are not in one cluster; see collctl nodes",
              first->invocation.socket, bench->nodes[i].invocation.socket);
        status = EXIT_REFUSED;
    }
    return status;
}

static int find_nodes(struct bench *bench) {
    const struct bench_options *options = bench->options;
    int status = EXIT_SUCCESS;

    bench->n_nodes = MAX(options->n_sockets, 1);
    for (size_t i = 0; status == EXIT_SUCCESS && i < bench->n_nodes; i++) {
        struct node *node = &bench->nodes[i];
        node->invocation.socket =
            options->n_sockets ? options->sockets[i] : bench->invocation->socket;
        status = query(&node->invocation, "status", NULL, &node->status);
    }
    return status == EXIT_SUCCESS && bench->n_nodes > 1 ? check_cluster(bench) : status;
}

static void give_up_on_daemon(int signal_number) {
    static const char message[] = "collctl: colld does not answer; the bench's groups remain\n";
    ssize_t written = write(STDERR_FILENO, message, sizeof(message) - 1);
    (void)written;
    _exit(EXIT_NO_DAEMON);
}

static void remove_group(coll_client *client, const char *name) {
    coll_status status = coll_group_destroy(client, name);
    if (status != COLL_OK && status != COLL_NOT_FOUND)
        warnx("cannot remove the group %s: %s", name, coll_last_error());
}

static void remove_groups(const struct bench *bench) {
    coll_client *client;

    signal(SIGALRM, give_up_on_daemon);
    alarm(CLEAN_UP_SECONDS);
    if (coll_connect(bench->nodes[0].invocation.socket, &client) == COLL_OK) {
        for (int color = 0; color < SPLIT_COLORS; color++) {
            char name[sizeof(bench->group) + 16];
            snprintf(name, sizeof(name), "%s/%d", bench->group, color);
            remove_group(client, name);
        }
        remove_group(client, bench->group);
        coll_disconnect(client);
    }
    alarm(0);
}

static int run(struct bench *bench) {
    bench->n_rows = bench_count_rows(bench->options);
    bench->rows = team_share(sizeof(struct rows) + bench->n_rows * sizeof(struct row));
    /* Containers that share a daemon can have the same pid. */
    snprintf(bench->group, sizeof(bench->group), "collctl-bench-%d-%06x", (int)getpid(),
             (unsigned)(now_ns() & 0xffffff));
    report_heading(bench);

    int status = team_run(bench_plan_team(bench->options), bench_run_rank, bench);
    remove_groups(bench);
    if (report_end(bench, status == EXIT_SUCCESS))
        return EXIT_SUCCESS;
    return status == EXIT_NO_DAEMON ? status : EXIT_REFUSED;
}

static int set_up_and_run(struct bench *bench) {
    int status = find_nodes(bench);
    if (status == EXIT_SUCCESS)
        status = place_ranks(bench) ? run(bench) : EXIT_REFUSED;
    for (size_t i = 0; i < bench->n_nodes; i++)
        json_decref(bench->nodes[i].status);
    return status;
}

int command_bench(const struct invocation *invocation) {
    return set_up_and_run(&(struct bench){invocation, &bench_options});
}

int bench_run_quietly(const struct invocation *invocation, const struct bench_options *options,
                      struct row *last) {
    struct bench bench = {invocation, options, .is_quiet = true};

    int status = set_up_and_run(&bench);
    if (status == EXIT_SUCCESS)
        *last = bench.rows->at[bench.rows->n - 1];
    return status;
}
