#include "options.h"

#include <limits.h>
#include <string.h>

#include "libclient/collctl/collctl.h"
#include "sparse.h"

#define DEFAULT_OPERATION "all_reduce"
#define DEFAULT_SIZES "64:64M:4"
#define MAX_OFFSET 4095
#define MAX_DEPTH 4096

struct bench_options bench_options = {
    .ranks = 2,
    .common.dtype = COLL_FLOAT32,
    .op = COLL_SUM,
    .height = 1000000,
    .width = 128,
    .budget_ms = 200,
    .timeout_ms = 60000,
    .memory = MEMORY_DEFAULT,
};

enum {
    OPTION_OP = 0x200,
    OPTION_ROOT,
    OPTION_HEIGHT,
    OPTION_WIDTH,
    OPTION_SOCKETS,
    OPTION_ROUTE,
    OPTION_BUDGET,
    OPTION_TIMEOUT,
    OPTION_OFFSET,
    OPTION_DEPTH,
    OPTION_BUSY,
    OPTION_ROW,
    OPTION_HOLD,
};

/* Parsed last, because the other options are their defaults. */
static char *row_texts[MAX_LISTED_ROWS];

static const struct argp_option option_table[] = {
    {.doc = "What to run:"},
    {"operation", 'o', "LIST", 0, "Operations, or all (default " DEFAULT_OPERATION ")"},
    {"sizes", 's', "LIST", 0,
     "Bytes, as SIZE or FIRST:LAST[:FACTOR], with K, M or G (default " DEFAULT_SIZES ")"},
    {"dtype", 'd', "TYPE", 0, "Data type (default float32)"},
    {"op", OPTION_OP, "OP", 0, "Operator of the reductions (default sum)"},
    {"root", OPTION_ROOT, "RANK", 0, "Root, where there is one (default 0)"},
    {"height", OPTION_HEIGHT, "ROWS", 0, "Height of sparse values (default 1000000)"},
    {"width", OPTION_WIDTH, "N", 0, "Elements in a sparse row (default 128)"},
    {"offset", OPTION_OFFSET, "BYTES", 0, "Distance of the buffers from alignment (default 0)"},
    {"depth", OPTION_DEPTH, "N", 0,
     "Operations between waits (default all on GPU memory, and 1 on host memory)"},
    {"busy", OPTION_BUSY, NULL, 0, "Keep another stream of each rank on a GPU busy"},
    {"row", OPTION_ROW, "ROW", 0,
     "One row, as OPERATION[,size=N][,dtype=TYPE][,offset=N][,depth=N][,busy], in place of "
     "--operation and --sizes; may be repeated"},
    {.doc = "Where:"},
    {"ranks", 'n', "N", 0, "Processes to start (default 2)"},
    {"sockets", OPTION_SOCKETS, "LIST", 0,
     "Daemons of one cluster on this machine to spread the ranks over, in place of --socket"},
    {"memory", 'm', "KIND", 0,
     "gpu, host (from coll_alloc), malloc, or mixed for rank 0 on gpu and the rest on host "
     "(default gpu if colld has one, otherwise host)"},
    {"gpus", 'g', "LIST", 0, "GPUs to spread the ranks over, by name or UUID (default all)"},
    {"route", OPTION_ROUTE, "ROUTE", 0, "auto, no_copy or staged (default auto)"},
    {.doc = "For how long:"},
    {"budget", OPTION_BUDGET, "MS", 0, "Time to spend on each row after warm-up (default 200)"},
    {"iterations", 'i', "N", 0, "Operations to time in each row, instead of a budget"},
    {"timeout", OPTION_TIMEOUT, "MS", 0, "Deadline of each operation (default 60000)"},
    {"hold", OPTION_HOLD, NULL, 0, "After a failure, keep the ranks alive until a signal comes"},
    {0},
};

const char *memory_name(int memory) {
    static const char *const names[] = {[MEMORY_GPU] = "gpu",
                                        [MEMORY_HOST] = "host",
                                        [MEMORY_MALLOC] = "malloc",
                                        [MEMORY_MIXED] = "mixed"};
    return (size_t)memory < ARRAY_LENGTH(names) ? names[memory] : NULL;
}

const char *route_name(int route) {
    static const char *const names[] = {[COLL_ROUTE_AUTO] = "auto",
                                        [COLL_ROUTE_NO_COPY] = "no_copy",
                                        [COLL_ROUTE_STAGED] = "staged"};
    return (size_t)route < ARRAY_LENGTH(names) ? names[route] : NULL;
}

static size_t count_sizes(const struct bench_options *options, const struct operation *operation) {
    bool runs_once = operation == &startup || operation == &replacement;
    return operation->plan && !runs_once ? options->sizes.n : 1;
}

struct row_spec bench_row_at(const struct bench_options *options, size_t index) {
    struct row_spec row = options->common;

    if (options->n_listed > 0)
        return index < options->n_listed ? options->listed[index] : row;
    for (size_t i = 0; bench_operations[i]; i++) {
        size_t n_sizes =
            options->operations >> i & 1 ? count_sizes(options, bench_operations[i]) : 0;
        if (index < n_sizes) {
            row.operation = bench_operations[i];
            row.size = options->sizes.bytes[index];
            break;
        }
        index -= n_sizes;
    }
    return row;
}

size_t bench_count_rows(const struct bench_options *options) {
    size_t count = 0;
    while (bench_row_at(options, count).operation)
        count++;
    return count;
}

size_t bench_find_row(const struct bench_options *options, enum timing timing) {
    const struct operation *operation;
    size_t index = 0;

    while ((operation = bench_row_at(options, index).operation) && operation->timing != timing)
        index++;
    return index;
}

struct team_plan bench_plan_team(const struct bench_options *options) {
    bool replaces = bench_find_row(options, TIMING_REPLACEMENT) < bench_count_rows(options);
    return (struct team_plan){(int)options->ranks, replaces, options->holds_on_failure};
}

static const char *dtype_name(int dtype) {
    return coll_dtype_name((coll_dtype)dtype);
}

static const char *op_name(int op) {
    return coll_op_name((coll_op)op);
}

static const char *operation_name(int index) {
    return bench_operations[index] ? bench_operations[index]->name : NULL;
}

/* The caller frees the result. */
static char *list_choices(const char *(*name_of)(int)) {
    char *list = NULL;
    size_t length;
    FILE *out = open_memstream(&list, &length);

    if (!out)
        team_fail(EXIT_FAILURE, "out of memory");
    for (int i = 0; name_of(i); i++)
        fprintf(out, "%s%s", i > 0 ? ", " : "", name_of(i));
    fclose(out);
    return list;
}

static int parse_choice(struct argp_state *state, const char *what, const char *text,
                        const char *(*name_of)(int)) {
    for (int i = 0; name_of(i); i++)
        if (strcmp(name_of(i), text) == 0)
            return i;
    AUTO_FREE char *choices = list_choices(name_of);
    argp_error(state, "unknown %s '%s'; choose from %s", what, text, choices);
    return 0;
}

static size_t parse_number(struct argp_state *state, const char *what, const char *text, size_t min,
                           size_t max) {
    size_t number = 0;
    if (!number_parse(text, min, max, &number))
        argp_error(state, "%s must be a number from %zu to %zu, not '%s'", what, min, max, text);
    return number;
}

static uint64_t parse_operations(struct argp_state *state, const char *text) {
    AUTO_FREE char *copy = strdup(text);
    uint64_t selected = 0;

    for (char *rest = copy; rest;) {
        const char *name = strsep(&rest, ",");
        selected |= strcmp(name, "all") == 0
                        ? UINT64_MAX
                        : UINT64_C(1) << parse_choice(state, "operation", name, operation_name);
    }
    return selected;
}

static void parse_sizes(struct argp_state *state, const char *text, struct sizes *sizes) {
    if (!sizes_parse(text, sizes))
        argp_error(state, "--sizes takes up to %d sizes, such as 4K,1M or 8:128M:2, not '%s'",
                   MAX_SIZES, text);
}

static void parse_sockets(struct argp_state *state, char *text, struct bench_options *chosen) {
    for (chosen->n_sockets = 0; text;) {
        const char *path = strsep(&text, ",");
        if (!*path || chosen->n_sockets == TEAM_MAX_RANKS)
            argp_error(state, "--sockets takes 1 to %d paths, separated by commas", TEAM_MAX_RANKS);
        chosen->sockets[chosen->n_sockets++] = path;
    }
}

/* Takes the options that are also fields of a row. */
static void parse_field(struct argp_state *state, int key, const char *text, struct row_spec *row) {
    if (key == 'd')
        row->dtype = parse_choice(state, "data type", text, dtype_name);
    else if (key == OPTION_OFFSET)
        row->offset = parse_number(state, "--offset", text, 0, MAX_OFFSET);
    else if (key == OPTION_DEPTH)
        row->depth = parse_number(state, "--depth", text, 1, MAX_DEPTH);
    else if (key == OPTION_BUSY)
        row->is_busy = true;
    else
        row->size = parse_number(state, "a row's size", text, 0, MiB * MiB);
}

static struct row_spec parse_row(struct argp_state *state, char *text,
                                 const struct bench_options *chosen) {
    static char *const names[] = {"size", "dtype", "offset", "depth", "busy", NULL};
    static const int keys[] = {'s', 'd', OPTION_OFFSET, OPTION_DEPTH, OPTION_BUSY};
    struct row_spec row = chosen->common;
    const char *name = strsep(&text, ",");

    row.operation = bench_operations[parse_choice(state, "operation", name, operation_name)];
    row.size = chosen->sizes.bytes[0];
    while (text && *text) {
        char *field = text, *value;
        int index = getsubopt(&text, names, &value);
        if (index < 0 || (keys[index] == OPTION_BUSY) != !value)
            argp_error(state, "a row has size=, dtype=, offset=, depth= and busy, not '%s'", field);
        else
            parse_field(state, keys[index], value ? value : "", &row);
    }
    return row;
}

static void check_rows(struct argp_state *state, const struct bench_options *chosen) {
    size_t replacing = bench_find_row(chosen, TIMING_REPLACEMENT);
    struct row_spec row;

    for (size_t i = 0; (row = bench_row_at(chosen, i)).operation; i++) {
        if (row.operation == &startup && i > 0)
            argp_error(state, "startup must be the first row");
        if (row.operation == &replacement && i > replacing)
            argp_error(state, "only one row can be a replacement");
        if (row.operation->fill == sparse_fill && row.offset % sizeof(int64_t) != 0)
            argp_error(state, "the offset of %s must be a multiple of 8", row.operation->name);
    }
}

static void check_together(struct argp_state *state, const struct bench_options *chosen) {
    if (chosen->root >= chosen->ranks)
        argp_error(state, "--root must be below --ranks");
    if (chosen->n_sockets > chosen->ranks)
        argp_error(state, "--ranks must be at least the number of --sockets");
    if (chosen->gpus && (chosen->memory == MEMORY_HOST || chosen->memory == MEMORY_MALLOC))
        argp_error(state, "--gpus needs --memory gpu or mixed");
    check_rows(state, chosen);
}

static error_t parse_option(int key, char *text, struct argp_state *state) {
    struct bench_options *chosen = &bench_options;

    switch (key) {
    case ARGP_KEY_INIT:
        chosen->operations = parse_operations(state, DEFAULT_OPERATION);
        parse_sizes(state, DEFAULT_SIZES, &chosen->sizes);
        break;
    case 'o':
        chosen->operations = parse_operations(state, text);
        break;
    case 's':
        parse_sizes(state, text, &chosen->sizes);
        break;
    case 'd':
    case OPTION_OFFSET:
    case OPTION_DEPTH:
    case OPTION_BUSY:
        parse_field(state, key, text, &chosen->common);
        break;
    case OPTION_ROW:
        if (chosen->n_listed == MAX_LISTED_ROWS)
            argp_error(state, "--row can be given %d times", MAX_LISTED_ROWS);
        else
            row_texts[chosen->n_listed++] = text;
        break;
    case OPTION_HOLD:
        chosen->holds_on_failure = true;
        break;
    case OPTION_OP:
        chosen->op = parse_choice(state, "operator", text, op_name);
        break;
    case OPTION_ROOT:
        chosen->root = parse_number(state, "--root", text, 0, TEAM_MAX_RANKS - 1);
        break;
    case OPTION_HEIGHT:
        chosen->height = parse_number(state, "--height", text, 1, MiB * MiB);
        break;
    case OPTION_WIDTH:
        chosen->width = parse_number(state, "--width", text, 1, MiB);
        break;
    case 'n':
        chosen->ranks = parse_number(state, "--ranks", text, 1, TEAM_MAX_RANKS);
        break;
    case OPTION_SOCKETS:
        parse_sockets(state, text, chosen);
        break;
    case 'm':
        chosen->memory = parse_choice(state, "kind of memory", text, memory_name);
        break;
    case 'g':
        chosen->gpus = text;
        break;
    case OPTION_ROUTE:
        chosen->route = parse_choice(state, "route", text, route_name);
        break;
    case OPTION_BUDGET:
        chosen->budget_ms = parse_number(state, "--budget", text, 1, INT_MAX);
        break;
    case 'i':
        chosen->iterations = parse_number(state, "--iterations", text, 1, INT_MAX);
        break;
    case OPTION_TIMEOUT:
        chosen->timeout_ms = parse_number(state, "--timeout", text, 1, INT_MAX);
        break;
    case ARGP_KEY_END:
        for (size_t i = 0; i < chosen->n_listed; i++)
            chosen->listed[i] = parse_row(state, row_texts[i], chosen);
        check_together(state, chosen);
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

static char *list_choices_in_help(int key, const char *text, void *input) {
    if (key != ARGP_KEY_HELP_EXTRA)
        return (char *)text;

    AUTO_FREE char *operations = list_choices(operation_name);
    AUTO_FREE char *dtypes = list_choices(dtype_name);
    AUTO_FREE char *ops = list_choices(op_name);
    char *help;
    if (asprintf(&help, "Operations: %s.\n\nData types: %s.\n\nOperators: %s.", operations, dtypes,
                 ops) < 0)
        return NULL;
    return help;
}

const struct argp bench_argp = {option_table, parse_option, .help_filter = list_choices_in_help};
