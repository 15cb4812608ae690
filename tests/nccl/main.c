/* nccl_calls host|gpu|gpu-pair [PATTERN...]: runs the programs, each against a daemon that it must
 * leave without groups or buffers. */
#include <fnmatch.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "tests/nccl/ranks.h"
#include "tests/support/wire.h"

enum {
    MAX_CASES = 64,
    TIDY_MS = 5000,
    EXIT_USAGE = 2,
    EXIT_SKIPPED = 77
};

#define WORKER(name)                                                                            \
    "{\"name\": \"" name "\", \"device\": 0, \"environment\": {\"NCCL_HOSTID\": \"" name "\", " \
    "\"NCCL_SOCKET_IFNAME\": \"lo\"}}"

static bool has_gpu(void) {
    struct daemon *probe = daemon_start(NULL);
    AUTO_JSON json_t *status = probe ? daemon_status(probe) : NULL;
    daemon_stop(probe);
    return json_at(status, "gpus.0");
}

static bool is_chosen(const char *name, char **patterns) {
    for (char **pattern = patterns; *pattern; pattern++)
        if (fnmatch(*pattern, name, 0) == 0)
            return true;
    return !*patterns;
}

static void run_program(void **state) {
    if (!daemon_runs(self.colld))
        assert_true(daemon_relaunch(self.colld));
    int64_t n_groups = daemon_number(self.colld, "groups");
    assert_true(ranks_run(*state));
    if (!daemon_runs(self.colld))
        return;
    assert_int_equal(daemon_await_number(self.colld, "groups", n_groups, TIDY_MS), n_groups);
    assert_int_equal(daemon_await_number(self.colld, "buffers.count", 0, TIDY_MS), 0);
}

int main(int argc, char **argv) {
    static const char *const placements[] = {"host", "gpu", "gpu-pair"};
    static const char *const configs[] = {
        HOST_ONLY_CONFIG, "{\"host_threads\": 2, \"gpus\": [" WORKER("a") "]}",
        "{\"host_threads\": 2, \"gpus\": [" WORKER("a") ", " WORKER("b") "]}"};
    const struct program *lists[] = {operation_programs, communicator_programs, stream_programs,
                                     failure_programs};
    struct CMUnitTest cases[MAX_CASES];
    size_t n = 0, n_workers = 0;

    while (argc > 1 && n_workers < ARRAY_LENGTH(placements) &&
           strcmp(argv[1], placements[n_workers]) != 0)
        n_workers++;
    if (argc < 2 || n_workers == ARRAY_LENGTH(placements)) {
        fprintf(stderr, "usage: %s host|gpu|gpu-pair [PATTERN...]\n", argv[0]);
        return EXIT_USAGE;
    }
    self = (struct self){.is_on_gpu = n_workers, .n_workers = (int)n_workers};
    if (!self.is_on_gpu)
        setenv("CUDA_VISIBLE_DEVICES", "", true);
    else if (!has_gpu())
        return EXIT_SKIPPED;
    if (!(self.colld = daemon_start(configs[n_workers])))
        return EXIT_FAILURE;
    setenv("COLLD_SOCKET", self.colld->socket, true);

    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++)
        for (const struct program *program = lists[i]; program->run; program++)
            if ((self.is_on_gpu || !program->needs_gpu) && is_chosen(program->name, argv + 2))
                cases[n++] = (struct CMUnitTest){program->name, run_program,
                                                 .initial_state = (void *)program};
    int n_failed = _cmocka_run_group_tests(argv[1], cases, n, NULL, NULL);
    return daemon_stop(self.colld) && !n_failed ? EXIT_SUCCESS : EXIT_FAILURE;
}
