/* collctl top: the differences between two looks at the groups' totals. */
#include <limits.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "collctl.h"
#include "ipc/spin.h"
#include "table.h"
#include "units.h"

#define HEADING_LINES 4

static size_t interval_ms = 1000, n_frames;

static error_t parse_option(int key, char *text, struct argp_state *state) {
    if (key == 'i')
        interval_ms = number_argument("--interval", text, 10, INT_MAX);
    else if (key == 'n')
        n_frames = number_argument("--count", text, 1, INT_MAX);
    else
        return ARGP_ERR_UNKNOWN;
    return 0;
}

static const struct argp_option options[] = {
    {"interval", 'i', "MS", 0, "Time between updates (default 1000)"},
    {"count", 'n', "N", 0, "End after this many updates"},
    {0},
};

const struct argp top_argp = {
    options, parse_option,
    .doc =
        "\vLATENCY is from the first rank being ready to the end, and WAIT is its part until the "
        "last rank is. SLOWEST has kept the others waiting longest. STALLED is the age of an "
        "operation that has lasted the whole interval. With --json, each update is one line."};

static void print_rate(FILE *out, const json_t *rate) {
    fprintf(out, "%.*f", json_number_value(rate) < 100, json_number_value(rate));
}

static void print_bandwidth(FILE *out, const json_t *bytes_per_s) {
    print_bytes(out, bytes_per_s);
    fputs("/s", out);
}

static const struct column columns[] = {
    {"GROUP", "group"},
    {"MEMBERS", "members"},
    {"SIZE", "size"},
    {"BROKEN", "broken"},
    {"OPS/S", "operations_per_s", print_rate},
    {"BANDWIDTH", "bytes_per_s", print_bandwidth},
    {"LATENCY", "latency_ns", print_duration},
    {"WAIT", "wait_ns", print_duration},
    {"FAILED", "failed"},
    {"SLOWEST", "slowest_rank"},
    {"STALLED", "stalled_ns", print_duration},
    {"WAITING-FOR", "waiting_for"},
    {0},
};

static long long growth(const json_t *before, const json_t *after, const char *key) {
    return integer_at(after, key) - integer_at(before, key);
}

/* NULL if no rank has kept another waiting. */
static json_t *slowest_rank(const json_t *before, const json_t *after) {
    const json_t *earlier = json_object_get(before, "delays_ns");
    json_int_t longest = 0, slowest = 0;
    json_t *total;
    size_t rank;

    json_array_foreach(json_object_get(after, "delays_ns"), rank, total) {
        json_int_t delay =
            json_integer_value(total) - json_integer_value(json_array_get(earlier, rank));
        if (delay > longest) {
            longest = delay;
            slowest = (json_int_t)rank;
        }
    }
    return longest ? json_integer(slowest) : NULL;
}

/* `before` is NULL for a new group. */
static json_t *compare_group(const json_t *before, json_t *after, long long interval_ns) {
    double seconds = (double)interval_ns / SECOND;
    long long n = growth(before, after, "operations"), wait_ns = growth(before, after, "wait_ns");
    json_t *row =
        json_pack("{ss sI sI sb sf sf sI so*}", "group", text_at(after, "group"), "members",
                  integer_at(after, "members"), "size", integer_at(after, "size"), "broken",
                  flag_at(after, "broken"), "operations_per_s", (double)n / seconds, "bytes_per_s",
                  (double)growth(before, after, "bytes") / seconds, "failed",
                  growth(before, after, "failed"), "slowest_rank", slowest_rank(before, after));

    if (n > 0)
        json_object_update_new(row, json_pack("{sI sI}", "latency_ns",
                                              (wait_ns + growth(before, after, "transfer_ns")) / n,
                                              "wait_ns", wait_ns / n));
    if (integer_at(after, "pending_ns") >= interval_ns) {
        json_object_set(row, "stalled_ns", json_object_get(after, "pending_ns"));
        json_object_set(row, "waiting_for", json_object_get(after, "waiting_for"));
    }
    return row;
}

/* Stalled groups come first, so that a full screen still shows them. */
static json_t *compare(const json_t *before, const json_t *after) {
    long long interval_ns = MAX(growth(before, after, "now_ns"), 1);
    json_auto_t *by_id = json_object(), *others = json_array();
    json_t *rows = json_array(), *group;
    char id[24];
    size_t i;

    json_array_foreach(json_object_get(before, "groups"), i, group) {
        snprintf(id, sizeof(id), "%lld", integer_at(group, "id"));
        json_object_set(by_id, id, group);
    }
    json_array_foreach(json_object_get(after, "groups"), i, group) {
        snprintf(id, sizeof(id), "%lld", integer_at(group, "id"));
        const json_t *earlier = json_object_get(by_id, id);
        if (!integer_at(group, "members") && !growth(earlier, group, "operations") &&
            !growth(earlier, group, "failed"))
            continue;
        json_t *row = compare_group(earlier, group, interval_ns);
        json_array_append_new(json_object_get(row, "stalled_ns") ? rows : others, row);
    }
    json_array_extend(rows, others);
    return json_pack("{ss sI so}", "node", text_at(after, "node"), "interval_ns", interval_ns,
                     "groups", rows);
}

static void print_frame(const json_t *frame) {
    json_t *rows = json_object_get(frame, "groups");
    size_t n_groups = json_array_size(rows);
    struct winsize screen = {0};

    if (n_frames != 1 && ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) == 0)
        fputs("\033[H\033[J", stdout);
    while (screen.ws_row > HEADING_LINES && json_array_size(rows) + HEADING_LINES > screen.ws_row)
        json_array_remove(rows, json_array_size(rows) - 1);
    printf("Groups in use, as node %s sees them: %zu\n", text_at(frame, "node"), n_groups);
    if (n_groups)
        table_print(columns, rows);
    else
        note_hidden_groups();
    putchar('\n');
}

int command_top(const struct invocation *invocation) {
    AUTO_DISCONNECT coll_client *client = NULL;
    json_auto_t *before = NULL;

    int status = query_connect(invocation, &client);
    if (status == EXIT_SUCCESS)
        status = query_on(client, "group.activity", NULL, &before);
    for (size_t n = 0; status == EXIT_SUCCESS && (!n_frames || n < n_frames); n++) {
        struct timespec interval = timespec_from_ns(interval_ms * MILLISECOND);
        json_t *after;

        nanosleep(&interval, NULL);
        status = query_on(client, "group.activity", NULL, &after);
        if (status != EXIT_SUCCESS)
            break;
        json_auto_t *frame = compare(before, after);
        json_decref(before);
        before = after;
        (invocation->json ? print_json_line : print_frame)(frame);
        status = fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_REFUSED;
    }
    return status;
}
