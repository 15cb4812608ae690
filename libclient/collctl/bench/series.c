#include "series.h"

#include "libclient/collctl/method/device.h"

struct series {
    const struct backend *backend;
    const struct bench_options *options;
    struct method method;
    bool is_newcomer; /* it has replaced a rank, and has not connected yet */

    /* Of the current row: */
    const struct call *call;
    struct trial *trial;
};

static void connect_rank(void *context) {
    struct series *series = context;
    series->backend->connect(series->trial);
}

static void reconnect_rank(void *context) {
    struct series *series = context;

    if (!series->is_newcomer)
        series->backend->recover();
    series->is_newcomer = false;
    connect_rank(series);
}

static void leave(struct series *series, bool is_replaced) {
    /* colld must let go of GPU memory before it is freed; shared memory needs the connection. */
    if (series->method.arena.kind->needs_connection)
        arena_clear(&series->method.arena);
    if (series->backend->leave)
        series->backend->leave(is_replaced);
}

static void fill(void *context, size_t slot, char *input) {
    struct trial *trial = ((struct series *)context)->trial;
    (trial->operation->fill ? trial->operation->fill : trial_fill)(trial, slot, input);
}

static void prepare(void *context, const struct slot *slot) {
    struct trial *trial = ((struct series *)context)->trial;
    require_ok(trial->operation->prepare(trial, slot));
}

static void submit(void *context, const struct slot *slot) {
    struct series *series = context;

    if (series->call)
        series->call->submit(series->trial, slot);
    else
        require_ok(series->trial->operation->submit(series->trial, slot));
}

static void wait_for_all(void *context) {
    ((struct series *)context)->backend->wait();
}

static size_t count_wrong(void *context, size_t slot, const char *output) {
    struct trial *trial = ((struct series *)context)->trial;
    const struct operation *operation = trial->operation;
    return (operation->count_wrong ? operation->count_wrong : trial_count_wrong)(trial, slot,
                                                                                 output);
}

static struct trial *trial_new(const struct series *series, const struct row_spec *spec) {
    const struct bench_options *options = series->options;
    const struct operation *operation = spec->operation;
    struct team *team = series->method.team;
    struct trial *trial = team_allocate(1, sizeof(*trial));

    *trial = (struct trial){
        .operation = operation,
        .team = team,
        .stream = device_stream(),
        .rank = team->rank,
        .ranks = team->size,
        .root = (int)options->root,
        .dtype = spec->dtype,
        .op = operation->operator_use == OPERATOR_CHOSEN ? options->op : COLL_SUM,
        .element_size = coll_dtype_size(spec->dtype),
        .height = options->height,
        .width = options->width,
    };
    trial->pattern = pattern_new(trial->dtype, trial->op,
                                 operation->operator_use == OPERATOR_SCALED_SUM, trial->ranks);
    if (operation->plan) {
        trial->count = trial->total = divide_up(spec->size, trial->element_size);
        operation->plan(trial);
    }
    return trial;
}

static void trial_free(struct trial *trial) {
    pattern_free(trial->pattern);
    free(trial->spans);
    free(trial);
}

/* The group works once, loses its last rank, and is timed until it has worked again. */
static struct measurement measure_replacement(struct series *series,
                                              const struct workload *workload) {
    const struct team *team = series->method.team;

    if (!series->is_newcomer) {
        size_t wrong = measure_startup(&series->method, workload, connect_rank).wrong;
        series->trial->misreported += team->rank == 0 ? wrong : 0;
        if (team->rank == team->size - 1) {
            leave(series, true);
            team_retire();
        }
        if (series->backend->notice_loss)
            series->backend->notice_loss();
    }
    return measure_startup(&series->method, workload, reconnect_rank);
}

static struct measurement measure(struct series *series, const struct row_spec *spec) {
    const struct operation *operation = spec->operation;
    const struct workload workload = {
        .context = series,
        .input_bytes = series->trial->input_bytes,
        .output_bytes = series->trial->output_bytes,
        .offset = spec->offset,
        .depth = spec->depth,
        .is_busy = spec->is_busy,
        .without_data = !operation->plan,
        .waits_for_each = operation->waits_for_each,
        .fill = fill,
        .prepare = operation->prepare ? prepare : NULL,
        .submit = submit,
        .wait = series->backend->wait ? wait_for_all : NULL,
        .count_wrong = count_wrong,
    };

    if (operation->timing == TIMING_STARTUP)
        return measure_startup(&series->method, &workload, connect_rank);
    if (operation->timing == TIMING_REPLACEMENT)
        return measure_replacement(series, &workload);
    connect_rank(series);
    if (operation->timing == TIMING_SUBMISSION)
        return measure_submission(&series->method, &workload);
    return measure_repeated(&series->method, &workload);
}

static void run_row(struct series *series, const struct row_spec *spec, size_t index) {
    struct team *team = series->method.team;

    if (team->rank == 0 && series->backend->begin_row)
        series->backend->begin_row(spec);
    struct trial *trial = series->trial = trial_new(series, spec);
    struct row row = {*spec, index, trial->total * trial->element_size, trial->count};

    row.measurement = measure(series, spec);
    row.measurement.wrong += (size_t)team_sum(team, (double)trial->misreported);
    if (team->rank == 0)
        series->backend->end_row(&row);
    if (spec->operation->finish)
        spec->operation->finish(trial);
    trial_free(trial);
}

/* Returns whether the back end has the operation. */
static bool choose_call(struct series *series, const struct operation *operation) {
    const struct operation *wanted = operation->timing == TIMING_REPEATED ? operation : &all_reduce;

    if (operation == &replacement && !series->backend->recover)
        return false;
    for (series->call = series->backend->calls; series->call; series->call++) {
        if (series->call->operation == wanted)
            return true;
        if (!series->call->operation)
            return false;
    }
    return true;
}

void series_run(const struct backend *backend, const struct bench_options *options,
                struct team *team) {
    struct series series = {
        backend,
        options,
        {team, {backend->memory}, options->iterations, options->budget_ms},
        .is_newcomer = team->is_spare,
    };
    size_t first = team->is_spare ? bench_find_row(options, TIMING_REPLACEMENT) : 0;
    struct row_spec spec;

    team_assemble(team);
    for (size_t i = first; (spec = bench_row_at(options, i)).operation; i++)
        if (choose_call(&series, spec.operation))
            run_row(&series, &spec, i);
    team_barrier(team);
    leave(&series, false);
    arena_clear(&series.method.arena);
}
