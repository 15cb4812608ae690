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
    EXIT_USAGE = 2,
    EXIT_SKIPPED = 77
};

struct test_case {
    char name[160];
    const struct scenario *scenario;
};

static struct {
    bool on_gpu;
    bool skipping;
    uint64_t seed;
    int n_hangs;
    /* By their number of workers; the first is for scenarios that kill it. */
    struct daemon *daemons[1 + MAX_WORKERS];
    bool cannot_start[1 + MAX_WORKERS];
} run;

static int count_workers(const struct scenario *scenario) {
    int n_workers = 1;
    for (const char *letter = scenario->workers; *letter; letter++)
        n_workers = MAX(n_workers, *letter - 'a' + 1);
    return n_workers;
}

static struct daemon *start_daemon(int n_workers) {
    if (!run.on_gpu)
        return daemon_start(HOST_ONLY_CONFIG);
    json_t *gpus = json_array();
    for (int i = 0; i < n_workers; i++) {
        /* NCCL accepts several ranks on a card if it takes them for different hosts. */
        const char name[] = {(char)('a' + i), '\0'};
        json_array_append_new(gpus, json_pack("{s:s, s:i, s:{s:s, s:s}}", "name", name, "device", 0,
                                              "environment", "NCCL_HOSTID", name,
                                              "NCCL_SOCKET_IFNAME", "lo"));
    }
    AUTO_JSON json_t *config = json_pack("{s:i, s:o}", "host_threads", 4, "gpus", gpus);
    AUTO_FREE char *text = json_dumps(config, 0);
    return daemon_start(text);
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
        if (!visit(wire, string_at(group, "group")))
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

/* With the ranks gone and the groups destroyed, colld must hold nothing. */
static bool tidy_daemon(const struct daemon *colld) {
    struct wire *wire = wire_connect(colld->socket);
    bool tidy = wire && visit_groups(wire, destroy_group);
    wire_close(wire);
    tidy = tidy && daemon_await_number(colld, "buffers.count", 0, 5000) == 0 &&
           daemon_await_number(colld, "values.count", 0, 1000) == 0;
    if (!tidy)
        print_daemon(colld);
    return tidy;
}

static void discard_daemon(struct daemon **colld) {
    daemon_kill(*colld);
    daemon_stop(TAKE(*colld));
}

static void run_case(void **state) {
    const struct test_case *test = *state;
    const struct scenario *scenario = test->scenario;
    if (run.skipping)
        skip();
    if (run.n_hangs >= MAX_HANGS)
        fail_msg("not run, after %d hangs", run.n_hangs);

    int64_t start = now_ms();
    int n_workers = count_workers(scenario);
    int slot = scenario->flags & KILLS_DAEMON ? 0 : n_workers;
    struct daemon **colld = &run.daemons[slot];
    if (!*colld && !run.cannot_start[slot])
        *colld = start_daemon(n_workers);
    run.cannot_start[slot] = !*colld;
    if (!*colld) {
        fail_msg("colld does not start with %d worker(s)", n_workers);
        return;
    }

    struct job job = {.scenario = scenario,
                      .on_gpu = run.on_gpu,
                      .across_workers = n_workers > 1,
                      .seed = hash_bytes(run.seed, test->name, strlen(test->name)),
                      .colld = **colld};
    enum verdict verdict = crew_run(&job);
    if (verdict != VERDICT_PASSED)
        print_daemon(*colld);
    if (verdict == VERDICT_STOPPED || verdict == VERDICT_HUNG)
        crew_kill();
    run.n_hangs += verdict == VERDICT_HUNG;

    bool spent = slot == 0 || verdict == VERDICT_HUNG;
    bool tidy = spent || tidy_daemon(*colld);
    if (spent || !tidy)
        discard_daemon(colld);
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
    for (size_t i = 0; i < ARRAY_LENGTH(run.daemons); i++)
        clean &= daemon_stop(TAKE(run.daemons[i]));
    assert_true(clean);
}

static bool fits_memory(const struct scenario *scenario) {
    if (run.on_gpu)
        return !(scenario->flags & HOST_ONLY);
    return !(scenario->flags & (GPU_ONLY | ONE_HARDWARE_QUEUE)) &&
           scenario->style != STYLE_NO_COPY && count_workers(scenario) == 1;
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

static void name_case(struct test_case *test, const char *suite) {
    static const char *const styles[] = {"plain", "no_copy", "staged", "bare", "mixed", "any"};
    const struct scenario *scenario = test->scenario;
    snprintf(test->name, sizeof test->name, "%s/%s/%s/%s%s", suite, scenario->name,
             scenario->workers, styles[scenario->style],
             scenario->flags & ONE_HARDWARE_QUEUE ? "/one_queue" : "");
}

int run_suites(const struct suite *suites, size_t n_suites, int argc, char **argv) {
    if (argc < 2 || (strcmp(argv[1], "host") != 0 && strcmp(argv[1], "gpu") != 0)) {
        fprintf(stderr, "usage: [COLLD_TEST_SEED=N] %s host|gpu [PATTERN...]\n", argv[0]);
        return EXIT_USAGE;
    }
    /* Keeps cmocka's lines in order with the ranks', and out of the buffers that a fork copies. */
    setvbuf(stdout, NULL, _IONBF, 0);
    const char *seed = getenv("COLLD_TEST_SEED");
    run.seed = seed ? strtoull(seed, NULL, 0) : 1;
    run.on_gpu = strcmp(argv[1], "gpu") == 0;
    run.skipping = run.on_gpu && !crew_finds_gpu();

    static struct test_case cases[MAX_CASES];
    static struct CMUnitTest tests[MAX_CASES];
    size_t n_tests = 0;
    for (const struct suite *suite = suites; suite < suites + n_suites; suite++)
        for (const struct scenario *scenario = suite->scenarios; scenario->name; scenario++) {
            struct test_case *test = &cases[n_tests];
            test->scenario = scenario;
            name_case(test, suite->name);
            if (fits_memory(scenario) && is_selected(test->name, argv + 2, argc - 2))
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
