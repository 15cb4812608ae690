#include "peer.h"

#include <err.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

#include "libclient/collctl/method/pattern.h"

struct trial {
    const struct peer *peer;
    struct team *team;
    struct pattern *pattern;
    size_t count;
};

void peer_parse_options(int argc, char **argv, struct peer_options *options) {
    *options = (struct peer_options){0};
    if (argc < 4 || argc > 5 || !number_parse(argv[1], 1, TEAM_MAX_RANKS, &options->ranks) ||
        !number_parse(argv[2], 1, INT_MAX, &options->budget_ms) ||
        !number_parse(argv[3], 0, INT_MAX, &options->startup_size) ||
        (argc == 5 && !sizes_parse(argv[4], &options->sizes)))
        errx(2, "usage: %s RANKS BUDGET_MS STARTUP_SIZE [SIZES]", argv[0]);
}

void peer_report_version(const char *format, ...) {
    char version[64];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(version, sizeof(version), format, arguments);
    va_end(arguments);
    printf("{\"version\": \"%s\"}\n", version);
    fflush(stdout);
}

static void report(const struct trial *trial, const char *operation, struct measurement result) {
    if (trial->team->rank != 0)
        return;
    printf("{\"operation\": \"%s\", \"ranks\": %d, \"size\": %zu, \"time_us\": %.3f, "
           "\"wrong\": %zu, \"iterations\": %zu}\n",
           operation, trial->team->size, trial->count * sizeof(float), result.time_us, result.wrong,
           result.iterations);
    fflush(stdout);
}

static void connect_peer(void *context) {
    struct trial *trial = context;
    trial->peer->connect(trial->team);
}

static void fill(void *context, size_t slot, char *input) {
    struct trial *trial = context;
    pattern_fill(trial->pattern, trial->team->rank, slot, input, trial->count);
}

static void submit(void *context, const struct slot *slot) {
    struct trial *trial = context;
    trial->peer->all_reduce(slot->input, slot->output, trial->count);
}

static size_t count_wrong(void *context, size_t slot, const char *output) {
    struct trial *trial = context;
    return pattern_count_wrong(trial->pattern, PATTERN_REDUCED, slot, output, trial->count);
}

static struct workload plan(struct trial *trial, size_t size) {
    trial->count = divide_up(size, sizeof(float));
    return (struct workload){
        .context = trial,
        .input_bytes = trial->count * sizeof(float),
        .output_bytes = trial->count * sizeof(float),
        .fill = fill,
        .submit = submit,
        .count_wrong = count_wrong,
    };
}

void peer_run(const struct peer *peer, const struct peer_options *options, struct team *team) {
    struct method method = {team, {peer->memory}, .budget_ms = options->budget_ms};
    struct trial trial = {peer, team, pattern_new(COLL_FLOAT32, COLL_SUM, false, team->size)};

    if (peer->connect) {
        struct workload workload = plan(&trial, options->startup_size);
        report(&trial, "startup", measure_startup(&method, &workload, connect_peer));
    }
    for (size_t i = 0; i < options->sizes.n; i++) {
        struct workload workload = plan(&trial, options->sizes.bytes[i]);
        report(&trial, "all_reduce", measure_repeated(&method, &workload));
    }
    pattern_free(trial.pattern);
    arena_clear(&method.arena);
}
