/* collctl trace GROUP: a table, or a file in the Trace Event Format that Perfetto opens. */
#include <err.h>
#include <limits.h>
#include <string.h>

#include "collctl.h"
#include "table.h"
#include "units.h"

#define DEFAULT_ROWS 40

static size_t n_last;
static const char *path;

static error_t parse_option(int key, char *text, struct argp_state *state) {
    if (key == 'n')
        n_last = number_argument("--last", text, 1, INT_MAX);
    else if (key == 'o')
        path = text;
    else
        return ARGP_ERR_UNKNOWN;
    return 0;
}

static const struct argp_option options[] = {
    {"last", 'n', "N", 0, "Only the last N rows (default 40 in the table, otherwise all)"},
    {"output", 'o', "FILE", 0, "Write a file for ui.perfetto.dev; - is standard output"},
    {0},
};

const struct argp trace_argp = {
    options, parse_option,
    .doc =
        "\vA row is one rank's side of an operation. WAIT is from its data being ready until the "
        "LAST rank's is, and TRANSFER from then to the end."};

static const struct column columns[] = {
    {"AGO", "ago_ns", print_duration},
    {"EPOCH", "epoch"},
    {"RANK", "rank"},
    {"OPERATION", "operation"},
    {"SIZE", "bytes", print_bytes},
    {"WAIT", "wait_ns", print_duration},
    {"TRANSFER", "transfer_ns", print_duration},
    {"LAST", "last_rank"},
    {"OUTCOME", "outcome"},
    {0},
};

static void print_table(const json_t *trace) {
    json_t *row;
    size_t i;

    json_array_foreach(json_object_get(trace, "operations"), i, row)
        json_object_set_new(
            row, "ago_ns", json_integer(integer_at(trace, "now_ns") - integer_at(row, "ready_ns")));
    table_print_of_node(columns, trace, "operations");
}

/* Slices of one track must not overlap, so a rank's concurrent operations get further tracks. */
struct track {
    long long rank, free_ns;
};

struct timeline {
    json_t *events;
    long long start_ns;
    struct track *tracks;
    size_t n_tracks;
};

static void add_metadata(struct timeline *timeline, const char *name, size_t track, json_t *args) {
    json_array_append_new(timeline->events, json_pack("{ss ss si si so}", "ph", "M", "name", name,
                                                      "pid", 1, "tid", (int)track, "args", args));
}

/* Tracks count from 1. */
static size_t take_track(struct timeline *timeline, long long rank, long long from_ns,
                         long long until_ns) {
    size_t n_busy = 0;

    for (size_t i = 0; i < timeline->n_tracks; i++) {
        struct track *track = &timeline->tracks[i];
        if (track->rank == rank && track->free_ns <= from_ns) {
            track->free_ns = until_ns;
            return i + 1;
        }
        n_busy += track->rank == rank;
    }
    timeline->tracks[timeline->n_tracks++] = (struct track){rank, until_ns};
    json_t *name = n_busy ? json_sprintf("rank %lld (%zu)", rank, n_busy + 1)
                          : json_sprintf("rank %lld", rank);
    add_metadata(timeline, "thread_name", timeline->n_tracks, json_pack("{so}", "name", name));
    add_metadata(timeline, "thread_sort_index", timeline->n_tracks,
                 json_pack("{sI}", "sort_index", rank));
    return timeline->n_tracks;
}

static void add_slice(struct timeline *timeline, size_t track, const char *category,
                      const char *name, long long from_ns, long long ns, json_t *row) {
    json_array_append_new(timeline->events,
                          json_pack("{ss ss ss si si sf sf sO}", "ph", "X", "cat", category, "name",
                                    name, "pid", 1, "tid", (int)track, "ts",
                                    (double)(from_ns - timeline->start_ns) / 1e3, "dur",
                                    (double)ns / 1e3, "args", row));
}

static void add_operation(struct timeline *timeline, json_t *row) {
    long long ready_ns = integer_at(row, "ready_ns"), wait_ns = integer_at(row, "wait_ns"),
              transfer_ns = integer_at(row, "transfer_ns");
    bool matched = json_object_get(row, "transfer_ns");
    size_t track =
        take_track(timeline, integer_at(row, "rank"), ready_ns, ready_ns + wait_ns + transfer_ns);

    if (wait_ns || !matched)
        add_slice(timeline, track, "wait", "waiting for peers", ready_ns, wait_ns, row);
    if (matched)
        add_slice(timeline, track, "transfer", text_at(row, "operation"), ready_ns + wait_ns,
                  transfer_ns, row);
}

static json_t *to_trace_events(const json_t *trace) {
    const json_t *rows = json_object_get(trace, "operations");
    AUTO_FREE struct track *tracks = calloc(json_array_size(rows) + 1, sizeof(*tracks));
    struct timeline timeline = {json_array(), LLONG_MAX, tracks};
    json_t *row;
    size_t i;

    if (!tracks)
        errx(EXIT_FAILURE, "out of memory");
    add_metadata(&timeline, "process_name", 0,
                 json_pack("{so}", "name",
                           json_sprintf("%s, as node %s saw it", text_at(trace, "group"),
                                        text_at(trace, "node"))));
    json_array_foreach(rows, i, row)
        timeline.start_ns = MIN(timeline.start_ns, integer_at(row, "ready_ns"));
    json_array_foreach(rows, i, row)
        add_operation(&timeline, row);
    return json_pack("{so ss}", "traceEvents", timeline.events, "displayTimeUnit", "ns");
}

static int write_file(const json_t *trace) {
    const size_t flags = JSON_COMPACT | JSON_REAL_PRECISION(15);
    json_auto_t *events = to_trace_events(trace);

    if ((strcmp(path, "-") == 0 ? json_dumpf(events, stdout, flags)
                                : json_dump_file(events, path, flags)) == 0)
        return EXIT_SUCCESS;
    warn("cannot write %s", path);
    return EXIT_REFUSED;
}

int command_trace(const struct invocation *invocation) {
    json_auto_t *params = group_params(invocation->operand), *trace = NULL;
    size_t most = n_last ? n_last : path || invocation->json ? SIZE_MAX : DEFAULT_ROWS;

    int status = query(invocation, "group.trace", params, &trace);
    if (status != EXIT_SUCCESS)
        return status;
    json_t *rows = json_object_get(trace, "operations");
    while (json_array_size(rows) > most)
        json_array_remove(rows, 0);
    if (path)
        return write_file(trace);
    (invocation->json ? print_json : print_table)(trace);
    return EXIT_SUCCESS;
}
