/* The results, as a table that grows row by row or as one JSON text at the end. */
#include <string.h>
#include <unistd.h>

#include "bench.h"

/* A row in the terms of nccl-tests. */
struct description {
    const char *type;
    const char *redop;
    int root;
    double algbw; /* GB/s */
    double busbw;
};

static double traffic_factor(enum traffic traffic, double ranks) {
    switch (traffic) {
    case TRAFFIC_SHARES:
        return (ranks - 1) / ranks;
    case TRAFFIC_SHARES_TWICE:
        return 2 * (ranks - 1) / ranks;
    case TRAFFIC_EACH_PEER:
        return ranks - 1;
    default:
        return 1;
    }
}

static struct description describe(const struct bench_options *options, const struct row *row) {
    const struct operation *operation = row->spec.operation;
    const char *redops[] = {
        [OPERATOR_NONE] = "none",
        [OPERATOR_CHOSEN] = coll_op_name(options->op),
        [OPERATOR_SUM] = "sum",
        [OPERATOR_SCALED_SUM] = "mulsum",
    };
    double algbw = (double)row->size / row->measurement.time_us / 1e3;

    return (struct description){
        .type = operation->plan ? coll_dtype_name(row->spec.dtype) : "none",
        .redop = redops[operation->operator_use],
        .root = operation->has_root ? (int)options->root : -1,
        .algbw = algbw,
        .busbw = algbw * traffic_factor(operation->traffic, (double)options->ranks),
    };
}

static bool shows_progress(const struct bench *bench) {
    const char *terminal = getenv("TERM");
    return !bench->is_quiet && isatty(STDERR_FILENO) &&
           !(terminal && strcmp(terminal, "dumb") == 0);
}

/* The cursor returns to the start, so that an error takes the line's place. */
void report_progress(const struct bench *bench, const struct operation *operation, size_t size) {
    if (shows_progress(bench))
        fprintf(stderr, "\033[K[%zu/%zu] %s, %zu B\r", bench->rows->n + 1, bench->n_rows,
                operation->name, operation->plan ? size : 0);
}

void report_clear_progress(const struct bench *bench) {
    if (shows_progress(bench))
        fputs("\033[K", stderr);
}

void report_heading(const struct bench *bench) {
    static const char columns[] = "# %-15s %12s %11s %11s %6s %4s %11s %8s %8s %7s %7s\n";

    if (bench->invocation->json || bench->is_quiet)
        return;
    printf("# colld %s on ", text_at(bench->nodes[0].status, "version"));
    for (size_t i = 0; i < bench->n_nodes; i++)
        printf("%s%s", i > 0 ? ", " : "", text_at(bench->nodes[i].status, "node"));
    printf(": %zu ranks, %s memory, route %s\n", bench->options->ranks, memory_name(bench->memory),
           route_name(bench->options->route));
    for (size_t rank = 0; rank < bench->options->ranks && bench->gpus[rank]; rank++)
        printf("#   rank %zu on %s: %s\n", rank, text_at(bench->gpus[rank], "name"),
               text_at(bench->gpus[rank], "model"));
    puts("#");
    printf(columns, "operation", "size", "count", "type", "redop", "root", "time", "algbw", "busbw",
           "#wrong", "iters");
    printf(columns, "", "(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "", "");
}

void report_row(const struct bench *bench, const struct row *row) {
    struct description description = describe(bench->options, row);

    report_clear_progress(bench);
    if (bench->invocation->json || bench->is_quiet)
        return;
    printf("%-17s %12zu %11zu %11s %6s %4d %11.2f %8.2f %8.2f %7zu %7zu", row->spec.operation->name,
           row->size, row->count, description.type, description.redop, description.root,
           row->measurement.time_us, description.algbw, description.busbw, row->measurement.wrong,
           row->measurement.iterations);
    if (row->spec.offset > 0)
        printf("  offset %zu", row->spec.offset);
    if (row->spec.depth > 0)
        printf("  depth %zu", row->spec.depth);
    puts(row->spec.is_busy ? "  busy" : "");
    fflush(stdout);
}

static json_t *row_to_json(const struct bench_options *options, const struct row *row) {
    struct description description = describe(options, row);
    json_t *object = json_object();

    json_object_set_new(object, "operation", json_string(row->spec.operation->name));
    json_object_set_new(object, "size", json_integer((json_int_t)row->size));
    json_object_set_new(object, "count", json_integer((json_int_t)row->count));
    json_object_set_new(object, "type", json_string(description.type));
    json_object_set_new(object, "redop", json_string(description.redop));
    json_object_set_new(object, "root", json_integer(description.root));
    json_object_set_new(object, "time_us", json_real(row->measurement.time_us));
    json_object_set_new(object, "algbw", json_real(description.algbw));
    json_object_set_new(object, "busbw", json_real(description.busbw));
    json_object_set_new(object, "wrong", json_integer((json_int_t)row->measurement.wrong));
    json_object_set_new(object, "iterations",
                        json_integer((json_int_t)row->measurement.iterations));
    json_object_set_new(object, "offset", json_integer((json_int_t)row->spec.offset));
    json_object_set_new(object, "depth", json_integer((json_int_t)row->spec.depth));
    json_object_set_new(object, "busy", json_boolean(row->spec.is_busy));
    if (row->measurement.has_allocations)
        json_object_set_new(object, "allocations", json_real(row->measurement.allocations));
    return object;
}

static void print_as_json(const struct bench *bench, bool ok) {
    json_t *gpus = json_array(), *nodes = json_array(), *rows = json_array();

    for (size_t rank = 0; rank < bench->options->ranks; rank++)
        json_array_append(nodes, json_object_get(bench->node_of[rank]->status, "node"));
    for (size_t rank = 0; rank < bench->options->ranks && bench->gpus[rank]; rank++)
        json_array_append_new(gpus, json_string(text_at(bench->gpus[rank], "name")));
    for (size_t i = 0; i < bench->rows->n; i++)
        json_array_append_new(rows, row_to_json(bench->options, &bench->rows->at[i]));

    json_auto_t *report =
        json_pack("{sb si ss ss so so so}", "ok", ok, "ranks", (int)bench->options->ranks, "memory",
                  memory_name(bench->memory), "route", route_name(bench->options->route), "nodes",
                  nodes, "gpus", gpus, "rows", rows);
    print_json(report);
}

bool report_end(const struct bench *bench, bool finished) {
    size_t wrong = 0;

    for (size_t i = 0; i < bench->rows->n; i++)
        wrong += bench->rows->at[i].measurement.wrong;
    bool ok = finished && wrong == 0;

    report_clear_progress(bench);
    if (bench->is_quiet)
        return ok;
    if (bench->invocation->json)
        print_as_json(bench, ok);
    else
        printf("# Wrong values: %zu %s\n", wrong, ok ? "OK" : finished ? "FAILED" : "UNFINISHED");
    return ok;
}
