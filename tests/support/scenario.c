/* Runs scenarios under cmocka. Starting a process on a GPU is slow, so they share their daemons and
 * rank processes, and each must leave the daemon as it found it. */
#include "tests/support/scenario.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "protocol/util.h"
#include "tests/support/clock.h"
#include "tests/support/crew.h"
#include "tests/support/random.h"
#include "tests/support/wire.h"

enum {
    MAX_CASES = 512,
    MAX_WORKERS = 3,
    MAX_HANGS = 6, /* after these the watchdog's time is better saved */
    EXIT_USAGE = 2
};

struct test_case {
    char name[160];
    const struct scenario *scenario;
    char places[MAX_RANKS + 1];
};

static struct {
    const struct placement *placement;
    bool skipping;
    uint64_t seed;
    int n_hangs;
    /* By their number of workers on a single node; the first is for scenarios that kill a daemon.
     */
    struct cluster clusters[1 + MAX_WORKERS];
    bool cannot_start[1 + MAX_WORKERS];
} run;

static int count_workers(const char *places) {
    int n_workers = 1;
    for (const char *letter = places; *letter && !run.placement->processes; letter++)
        n_workers = MAX(n_workers, *letter - 'a' + 1);
    return n_workers;
}

static void print_reply(struct wire *wire, const char *method, const char *group) {
    AUTO_JSON json_t *reply = wire_call(wire, method, "{s:s*}", "group", group);
    AUTO_FREE char *text = json_dumps(json_at(reply, "result"), JSON_COMPACT);
    fprintf(stderr, "  %s: %s\n", method, text ? text : reply_kind(reply));
}

static bool destroy_group(struct wire *wire, const char *group) {
    AUTO_JSON json_t *reply = wire_call(wire, "group.destroy", "{s:s}", "group", group);
    return json_at(reply, "result") != NULL;
}

static bool print_group(struct wire *wire, const char *group) {
    AUTO_JSON json_t *reply = wire_call(wire, "group.info", "{s:s}", "group", group);
    /* The groups that the scenario has finished with are of no interest. */
    if (integer_at(reply, "result.members") != 0)
        print_reply(wire, "group.info", group);
    return reply != NULL;
}

static bool visit_groups(struct wire *wire, bool (*visit)(struct wire *, const char *)) {
    AUTO_JSON json_t *reply = wire_call(wire, "group.list", NULL);
    size_t index;
    json_t *group;
    json_array_foreach(json_at(reply, "result.groups"), index, group)
        if (!json_is_true(json_at(group, "built_in")) && !visit(wire, string_at(group, "group")))
            return false;
    return reply != NULL;
}

static void print_daemon(const struct daemon *colld) {
    struct wire *wire = wire_connect(colld->socket);
    if (!wire) {
        fprintf(stderr, "  colld does not listen\n");
        return;
    }
    wire->timeout_ms = 1000;
    print_reply(wire, "status", NULL);
    visit_groups(wire, print_group);
    wire_close(wire);
}

static void print_cluster(const struct cluster *cluster) {
    for (int i = 0; i < cluster->n_nodes; i++)
        print_daemon(cluster->nodes[i]);
}

/* With the ranks gone and the groups destroyed, colld must hold nothing. */
static bool tidy_cluster(const struct cluster *cluster) {
    struct wire *wire = wire_connect(cluster->nodes[0]->socket);
    bool tidy = wire && visit_groups(wire, destroy_group);
    wire_close(wire);
    for (int i = 0; tidy && i < cluster->n_nodes; i++)
        tidy = daemon_await_number(cluster->nodes[i], "buffers.count", 0, 5000) == 0 &&
               daemon_await_number(cluster->nodes[i], "values.count", 0, 1000) == 0;
    if (!tidy)
        print_cluster(cluster);
    return tidy;
}

static struct job job_for(const struct test_case *test, const struct cluster *cluster) {
    struct job job = {.scenario = test->scenario,
                      .placement = run.placement,
                      .seed = hash_bytes(run.seed, test->name, strlen(test->name)),
                      .n_nodes = cluster->n_nodes};
    memcpy(job.places, test->places, sizeof job.places);
    for (int i = 0; i < cluster->n_nodes; i++)
        job.nodes[i] = *cluster->nodes[i];
    return job;
}

static void run_case(void **state) {
    const struct test_case *test = *state;
    if (run.skipping)
        skip();
    if (run.n_hangs >= MAX_HANGS)
        fail_msg("not run, after %d hangs", run.n_hangs);

    int64_t start = now_ms();
    int n_workers = count_workers(test->places);
    int slot = test->scenario->flags & KILLS_DAEMON ? 0 : n_workers;
    struct cluster *cluster = &run.clusters[slot];
    if (cluster->n_nodes == 0 && !run.cannot_start[slot])
        run.cannot_start[slot] = !placement_start(run.placement, n_workers, cluster);
    if (run.cannot_start[slot]) {
        cluster_kill(cluster);
        fail_msg("the daemons for %s do not start", test->places);
    }

    struct job job = job_for(test, cluster);
    enum verdict verdict = crew_run(&job, cluster);
    if (verdict != VERDICT_PASSED)
        print_cluster(cluster);
    if (verdict == VERDICT_STOPPED || verdict == VERDICT_HUNG)
        crew_kill();
    run.n_hangs += verdict == VERDICT_HUNG;

    bool spent = slot == 0 || verdict == VERDICT_HUNG;
    bool tidy = spent || tidy_cluster(cluster);
    if (spent || !tidy)
        cluster_kill(cluster);
    if (now_ms() - start >= 1000)
        print_message("             took %.1f s\n", (double)(now_ms() - start) / 1000);
    if (verdict != VERDICT_PASSED)
        fail_msg("failed with COLLD_TEST_SEED=%" PRIu64, run.seed);
    if (!tidy)
        fail_msg("colld did not let go of what the ranks left behind");
}

/* A test and not a teardown, whose failure cmocka would not count. */
static void ranks_and_daemons_exit_cleanly(void **state) {
    if (run.skipping)
        skip();
    bool clean = crew_dismiss();
    for (size_t i = 0; i < ARRAY_LENGTH(run.clusters); i++)
        clean &= cluster_stop(&run.clusters[i]);
    assert_true(clean);
}

static bool is_selected(const char *name, char **patterns, int n_patterns) {
    for (int i = 0; i < n_patterns; i++) {
        char pattern[256];
        snprintf(pattern, sizeof pattern, "?(*/)%s*", patterns[i]);
        if (fnmatch(pattern, name, FNM_EXTMATCH) == 0)
            return true;
    }
    return n_patterns == 0;
}

static void name_case(struct test_case *test, const char *suite, const char *places) {
    static const char *const styles[] = {"plain", "no_copy", "staged", "bare", "mixed", "any"};
    const struct scenario *scenario = test->scenario;
    snprintf(test->name, sizeof test->name, "%s/%s/%s/%s%s", suite, scenario->name, places,
             styles[scenario->style], scenario->flags & ONE_HARDWARE_QUEUE ? "/one_queue" : "");
}

/* Scenarios that differ only in their workers may come to the same thing in a cluster. */
static bool is_repeat(const struct test_case *cases, const struct test_case *test) {
    while (strcmp(cases->name, test->name) != 0)
        cases++;
    return cases != test;
}

static int print_usage(const char *program) {
    fprintf(stderr, "usage: [COLLD_TEST_SEED=N] %s PLACEMENT [PATTERN...]\nplacements:", program);
    for (const struct placement *placement = placements; placement->name; placement++)
        fprintf(stderr, " %s", placement->name);
    fprintf(stderr, "\n");
    return EXIT_USAGE;
}

int run_suites(const struct suite *suites, size_t n_suites, int argc, char **argv) {
    for (const struct placement *placement = placements; placement->name && argc > 1; placement++)
        if (strcmp(placement->name, argv[1]) == 0)
            run.placement = placement;
    if (!run.placement)
        return print_usage(argv[0]);
    /* Keeps cmocka's lines in order with the ranks', and out of the buffers that a fork copies. */
    setvbuf(stdout, NULL, _IONBF, 0);
    const char *seed = getenv("COLLD_TEST_SEED");
    run.seed = seed ? strtoull(seed, NULL, 0) : 1;
    run.skipping = (run.placement->on_gpu && !crew_finds_gpu()) ||
                   (run.placement->processes && !cluster_is_possible());

    static struct test_case cases[MAX_CASES];
    static struct CMUnitTest tests[MAX_CASES];
    size_t n_tests = 0;
    for (const struct suite *suite = suites; suite < suites + n_suites; suite++)
        for (const struct scenario *scenario = suite->scenarios; scenario->name; scenario++) {
            struct test_case *test = &cases[n_tests];
            char places[MAX_RANKS + 1] = "";
            if (!placement_apply(run.placement, scenario, places))
                continue;
            test->scenario = scenario;
            memcpy(test->places, places, sizeof places);
            name_case(test, suite->name, places);
            if (!is_repeat(cases, test) && is_selected(test->name, argv + 2, argc - 2))
                tests[n_tests++] = (struct CMUnitTest){test->name, run_case, .initial_state = test};
            assert_true(n_tests < MAX_CASES);
        }
    if (n_tests == 0) {
        fprintf(stderr, "no scenario matches\n");
        return EXIT_USAGE;
    }
    tests[n_tests++] = (struct CMUnitTest)cmocka_unit_test(ranks_and_daemons_exit_cleanly);
    if (_cmocka_run_group_tests(argv[1], tests, n_tests, NULL, NULL) != 0)
        return EXIT_FAILURE;
    return run.skipping ? EXIT_SKIPPED : EXIT_SUCCESS;
}
