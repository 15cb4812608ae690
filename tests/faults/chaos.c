/* Clients on overlapping groups run random operations while they are killed, stopped and replaced.
 * It fails on a wrong result, an error without a cause, a hang, a lost worker or a leak.
 *
 * The seed fixes the groups, their operations and the victims, but not the moment that a signal
 * strikes. Signals are paced by completed operations, so a kill does not resolve a hang. */
#include <argp.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/faults/holdings.h"
#include "tests/faults/troupe.h"
#include "tests/support/rank.h"

enum {
    GPU_CLIENTS = 6,
    HOST_ACTS = 4, /* each ends with all clients killed, and a return to the baseline */
    WARM_UP_OPERATIONS = 400,
    SETTLING_MS = 1000,
    PATIENCE_MS = 20000,
    STATUS_PERIOD_US = 2000,
    LONGEST_STOP_US = 10000,
    NOBODY = -1
};

static struct options {
    bool on_gpu;
    int64_t n_nodes, n_operations, n_kills, seed; /* -1 for the memory's default */
} options = {.n_nodes = 1, .n_operations = -1, .n_kills = -1, .seed = 1};

static struct stage *stage;
static struct cluster cluster;
static struct wire *wires[MAX_TEST_NODES];
static struct holdings baseline, latest;
static uint64_t lots;

static struct {
    int64_t n_kills, n_early_kills, n_stops;
    int64_t worst_status_us, worst_return_us;
} tally;

static void print_groups(void) {
    for (int node = 0; node < cluster.n_nodes; node++) {
        wires[node]->timeout_ms = 100;
        for (int number = 0; number < stage->n_clients; number++) {
            AUTO_JSON json_t *reply = wire_call(wires[node], "group.info", "{s:o}", "group",
                                                json_sprintf("group-%d", number));
            AUTO_FREE char *text = json_dumps(json_at(reply, "result"), JSON_COMPACT);
            fprintf(stderr, "  node%d: %s\n", node, text ? text : reply_kind(reply));
        }
    }
}

static _Noreturn void fail(const char *reason) {
    fprintf(stderr, "chaos fails with seed %" PRId64 " after %" PRId64 " operations: %s\n",
            options.seed, stage->n_operations, reason);
    troupe_print_whereabouts();
    print_groups();
    cluster_kill(&cluster);
    exit(EXIT_FAILURE);
}

static json_t *ask_for_status(int node) {
    int64_t start = now_us();
    AUTO_JSON json_t *reply = wire_call(wires[node], "status", NULL);
    tally.worst_status_us = MAX(tally.worst_status_us, now_us() - start);
    if (!json_at(reply, "result"))
        fail("status is not answered");
    if (integer_at(reply, "result.gpus.0.restarts") > 0)
        fail("a worker has been lost");
    return json_incref(json_at(reply, "result"));
}

static void pass_time(void) {
    static int64_t due_us, n_asked;
    usleep(200);
    if (now_us() < due_us)
        return;
    json_decref(ask_for_status((int)(n_asked++ % cluster.n_nodes)));
    due_us = now_us() + STATUS_PERIOD_US;
}

static struct holdings measure_holdings(void) {
    struct holdings holdings = {0};
    for (int node = 0; node < cluster.n_nodes; node++) {
        AUTO_JSON json_t *status = ask_for_status(node);
        holdings_add(&holdings, status);
    }
    return holdings;
}

static void require_health(void) {
    static int64_t n_operations = -1, deadline;
    if (!troupe_is_well())
        fail("a client has failed");
    if (stage->n_operations != n_operations)
        deadline = now_ms() + PATIENCE_MS;
    else if (now_ms() > deadline)
        fail("no operation completes");
    n_operations = stage->n_operations;
}

static void wait_us(int64_t duration) {
    for (int64_t end = now_us() + duration; now_us() < end; pass_time())
        require_health();
}

static void await_operations(int64_t n_operations) {
    for (; stage->n_operations < n_operations; pass_time())
        require_health();
}

static int draw_client(void) {
    return (int)random_below(&lots, stage->n_clients);
}

static void await_entrance(int client) {
    for (; stage->clients[client].connecting_us == 0; pass_time())
        require_health();
}

/* While it connects, joins or registers its first memory. */
static void kill_newcomer(int client) {
    await_entrance(client);
    wait_us((int64_t)random_size(&lots, options.on_gpu ? 50000 : 3000));
    troupe_replace(client);
    tally.n_early_kills++;
    tally.n_kills++;
}

/* A stop leaves the others waiting in colld, which is one of the moments to be killed in. */
static void strike(int64_t n_kills_due) {
    int stopped = one_in(&lots, 2) ? draw_client() : NOBODY, victim = draw_client();
    int64_t stop_us = (int64_t)random_size(&lots, LONGEST_STOP_US);
    await_entrance(victim);
    if (stopped != NOBODY) {
        troupe_stop(stopped);
        tally.n_stops++;
        wait_us(stop_us);
    }
    /* A GPU process takes long to go, and its death must not hide behind another's. */
    bool resumes_first = one_in(&lots, 2) || options.on_gpu;
    if (stopped != NOBODY && stopped != victim && resumes_first)
        troupe_resume(stopped);
    troupe_replace(victim);
    if (stopped != NOBODY && stopped != victim && !resumes_first)
        troupe_resume(stopped);
    if (++tally.n_kills < n_kills_due && one_in(&lots, 4))
        kill_newcomer(victim);
}

static void await_baseline(void) {
    int64_t start = now_us();
    troupe_kill_all();
    for (; latest = measure_holdings(), holdings_exceed(&latest, &baseline); sleep_ms(1))
        if (now_us() - start > PATIENCE_MS * 1000) {
            holdings_print(&latest, &baseline);
            fail("something has leaked");
        }
    tally.worst_return_us = MAX(tally.worst_return_us, now_us() - start);
    if (!troupe_is_well())
        fail("a client has failed");
}

/* Runs until the totals are reached. */
static void run_act(int64_t n_operations, int64_t n_kills) {
    troupe_start_all();
    while (tally.n_kills < n_kills) {
        int64_t share = (n_operations - stage->n_operations) / (n_kills - tally.n_kills + 1);
        await_operations(stage->n_operations + MAX(share, 1));
        strike(n_kills);
    }
    await_operations(MAX(n_operations, stage->n_operations + 1));
    await_baseline();
}

/* The driver and NCCL keep what they set up at first use, so on a GPU that comes first. */
static void take_baseline(void) {
    if (options.on_gpu) {
        holdings_watch_gpu();
        troupe_start_all();
        await_operations(WARM_UP_OPERATIONS);
        troupe_kill_all();
        options.n_operations += stage->n_operations;
        sleep_ms(SETTLING_MS);
    }
    baseline = measure_holdings();
    for (int node = 0; node < cluster.n_nodes; node++)
        baseline.of_node[node][HOLDING_BUFFERS] = 0;
}

static void add_member(struct stage_group *group, int client) {
    for (int rank = 0; rank < group->size; rank++)
        if (group->clients[rank] == client)
            return;
    group->clients[group->size++] = client;
}

/* Each group links two neighbours in a circle, so a hang anywhere stops all. Those that are next to
 * each other in the order of turns share neither, and so work at the same time. */
static void create_groups(void) {
    const int n = stage->n_clients;
    for (int number = 0; number < n; number++) {
        struct stage_group *group = &stage->groups[number];
        int first = 2 * number % n + 2 * number / n;
        int size = number == n - 1 ? 6 : 2 + (int)random_below(&lots, 2);
        add_member(group, first);
        add_member(group, (first + 1) % n);
        while (group->size < size)
            add_member(group, draw_client());
        AUTO_JSON json_t *reply =
            wire_call(wires[number % cluster.n_nodes], "group.create", "{s:o, s:i}", "group",
                      json_sprintf("group-%d", number), "size", size);
        if (!json_at(reply, "result"))
            fail(reply_message(reply));
    }
}

static bool start_daemons(void) {
    static const char *const places[2][MAX_TEST_NODES] = {{"0", "1", "2"}, {"a", "b", "c"}};
    struct placement placement = {.on_gpu = options.on_gpu, .processes = ""};
    memcpy(placement.nodes, places[options.on_gpu], options.n_nodes * sizeof(char *));
    bool started = placement_start(&placement, 1, &cluster);
    for (int node = 0; started && node < cluster.n_nodes; node++)
        started = (wires[node] = wire_connect(cluster.nodes[node]->socket)) != NULL;
    return started;
}

static void print_report(int64_t duration_ms) {
    static const char *const mischiefs[N_MISCHIEFS] = {"mismatches", "aborts", "short deadlines",
                                                       "recoveries", "rejoins"};
    printf("seed %" PRId64 ", %s memory, %d nodes, %d clients, %.1f s\n", options.seed,
           options.on_gpu ? "GPU" : "host", cluster.n_nodes, stage->n_clients,
           (double)duration_ms / 1000);
    printf("%" PRId64 " operations succeeded, and %" PRId64 " ranks' results were checked\n",
           stage->n_operations, stage->n_results);
    printf("%" PRId64 " kills (%" PRId64 " of newcomers), %" PRId64 " stops", tally.n_kills,
           tally.n_early_kills, tally.n_stops);
    for (int i = 0; i < N_MISCHIEFS; i++)
        printf(", %" PRId64 " %s", stage->n_mischiefs[i], mischiefs[i]);
    printf("\nerrors:");
    for (coll_status status = COLL_MISMATCH; status <= COLL_ABORTED; status++)
        printf(" %" PRId64 " %s%s", stage->n_failures[status], coll_status_name(status),
               status < COLL_ABORTED ? "," : "\n");
    holdings_print(&latest, &baseline);
    printf("worst time from a kill to a survivor's error: %.1f ms\n"
           "worst time from killing all clients to the baseline: %.1f ms\n"
           "worst time for status: %.1f ms\n",
           (double)stage->worst_news_us / 1000, (double)tally.worst_return_us / 1000,
           (double)tally.worst_status_us / 1000);
}

static int64_t parse_number(const char *text, int64_t lowest, int64_t highest,
                            struct argp_state *state) {
    char *end;
    int64_t number = strtoll(text, &end, 10);
    if (end == text || *end || number < lowest || number > highest)
        argp_error(state, "\"%s\" is no number from %" PRId64 " to %" PRId64, text, lowest,
                   highest);
    return number;
}

static error_t parse_option(int key, char *argument, struct argp_state *state) {
    switch (key) {
    case 'n':
        options.n_nodes = parse_number(argument, 1, MAX_TEST_NODES, state);
        return 0;
    case 'o':
        options.n_operations = parse_number(argument, 0, INT32_MAX, state);
        return 0;
    case 'k':
        options.n_kills = parse_number(argument, 0, INT32_MAX, state);
        return 0;
    case 's':
        options.seed = parse_number(argument, 0, INT64_MAX, state);
        return 0;
    case ARGP_KEY_ARG:
        options.on_gpu = strcmp(argument, "gpu") == 0;
        return options.on_gpu || strcmp(argument, "host") == 0 ? 0 : ARGP_ERR_UNKNOWN;
    case ARGP_KEY_NO_ARGS:
        argp_usage(state);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp parser = {
    (const struct argp_option[]){
        {"nodes", 'n', "N", 0, "Daemons, joined under mpirun (1)"},
        {"operations", 'o', "N", 0, "Operations that must succeed (30000; on a GPU 2000)"},
        {"kills", 'k', "N", 0, "Clients to kill meanwhile (60; on a GPU 8)"},
        {"seed", 's', "N", 0, "(1)"},
        {0}},
    parse_option, "host|gpu",
    "Kill and stop the clients of private daemons, and check every result."};

int main(int argc, char **argv) {
    argp_parse(&parser, argc, argv, 0, NULL, NULL);
    if (options.n_operations < 0)
        options.n_operations = options.on_gpu ? 2000 : 30000;
    if (options.n_kills < 0)
        options.n_kills = options.on_gpu ? 8 : 60;
    if ((options.on_gpu && !crew_finds_gpu()) || (options.n_nodes > 1 && !cluster_is_possible()))
        return EXIT_SKIPPED;
    setvbuf(stdout, NULL, _IONBF, 0);
    if (!start_daemons()) {
        cluster_kill(&cluster);
        return EXIT_FAILURE;
    }

    int64_t start = now_ms();
    stage = shared_memory(sizeof *stage);
    stage->seed = lots = (uint64_t)options.seed;
    stage->on_gpu = options.on_gpu;
    stage->n_clients = options.on_gpu ? GPU_CLIENTS : MAX_CLIENTS;
    troupe_prepare(stage, &cluster, pass_time);
    create_groups();
    take_baseline();
    for (int act = 1, n_acts = options.on_gpu ? 1 : HOST_ACTS; act <= n_acts; act++)
        run_act(options.n_operations * act / n_acts, options.n_kills * act / n_acts);
    print_report(now_ms() - start);
    return cluster_stop(&cluster) ? EXIT_SUCCESS : EXIT_FAILURE;
}
