#include "options.h"

#include <limits.h>
#include <string.h>

#include "libclient/collctl/collctl.h"

#define DEFAULT_OPERATION "all_reduce"
#define DEFAULT_SIZES "64:64M:4"

struct bench_options bench_options = {
    .ranks = 2,
    .dtype = COLL_FLOAT32,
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
};

static const struct argp_option options[] = {
    {.doc = "What to run:"},
    {"operation", 'o', "LIST", 0, "Operations, or all (default " DEFAULT_OPERATION ")"},
    {"sizes", 's', "LIST", 0,
     "Bytes, as SIZE or FIRST:LAST[:FACTOR], with K, M or G (default " DEFAULT_SIZES ")"},
    {"dtype", 'd', "TYPE", 0, "Data type (default float32)"},
    {"op", OPTION_OP, "OP", 0, "Operator of the reductions (default sum)"},
    {"root", OPTION_ROOT, "RANK", 0, "Root, where there is one (default 0)"},
    {"height", OPTION_HEIGHT, "ROWS", 0, "Height of sparse values (default 1000000)"},
    {"width", OPTION_WIDTH, "N", 0, "Elements in a sparse row (default 128)"},
    {.doc = "Where:"},
    {"ranks", 'n', "N", 0, "Processes to start (default 2)"},
    {"sockets", OPTION_SOCKETS, "LIST", 0,
     "Daemons of one cluster on this machine to spread the ranks over, in place of --socket"},
    {"memory", 'm', "KIND", 0,
     "gpu, host (from coll_alloc) or malloc (default gpu if colld has one, otherwise host)"},
    {"gpus", 'g', "LIST", 0, "GPUs to spread the ranks over, by name or UUID (default all)"},
    {"route", OPTION_ROUTE, "ROUTE", 0, "auto, no_copy or staged (default auto)"},
    {.doc = "For how long:"},
    {"budget", OPTION_BUDGET, "MS", 0, "Time to spend on each row after warm-up (default 200)"},
    {"iterations", 'i', "N", 0, "Operations to time in each row, instead of a budget"},
    {"timeout", OPTION_TIMEOUT, "MS", 0, "Deadline of each operation (default 60000)"},
    {0},
};

const char *memory_name(int memory) {
    static const char *const names[] = {
        [MEMORY_GPU] = "gpu", [MEMORY_HOST] = "host", [MEMORY_MALLOC] = "malloc"};
    return (size_t)memory < ARRAY_LENGTH(names) ? names[memory] : NULL;
}

const char *route_name(int route) {
    static const char *const names[] = {[COLL_ROUTE_AUTO] = "auto",
                                        [COLL_ROUTE_NO_COPY] = "no_copy",
                                        [COLL_ROUTE_STAGED] = "staged"};
    return (size_t)route < ARRAY_LENGTH(names) ? names[route] : NULL;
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

static void check_together(struct argp_state *state, const struct bench_options *chosen) {
    if (chosen->root >= chosen->ranks)
        argp_error(state, "--root must be below --ranks");
    if (chosen->n_sockets > chosen->ranks)
        argp_error(state, "--ranks must be at least the number of --sockets");
    if (chosen->gpus && chosen->memory != MEMORY_GPU && chosen->memory != MEMORY_DEFAULT)
        argp_error(state, "--gpus needs --memory gpu");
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
        chosen->dtype = parse_choice(state, "data type", text, dtype_name);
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

const struct argp bench_argp = {options, parse_option, .help_filter = list_choices_in_help};
