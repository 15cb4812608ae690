/* One rank of collctl bench: runs each chosen operation at each size. */
#include "bench.h"
#include "libclient/collctl/method/device.h"

/* A process is one rank. */
static const struct bench *bench;
static coll_client *client;
static coll_group *group;

static void *allocate_shared(size_t bytes) {
    void *memory;
    require_ok(coll_alloc(client, bytes, &memory));
    return memory;
}

static void release_shared(void *memory) {
    require_ok(coll_free(client, memory));
}

static const struct memory_kind shared_memory = {allocate_shared, release_shared,
                                                 .needs_connection = true};

static const struct memory_kind *const memory_kinds[] = {
    [MEMORY_GPU] = &gpu_memory,
    [MEMORY_HOST] = &shared_memory,
    [MEMORY_MALLOC] = &malloc_memory,
};

/* Connects and joins the first time. */
static void take_seat(void *context) {
    struct trial *trial = context;
    const json_t *gpu = bench->gpus[trial->rank];
    coll_join_options options = {
        .size = sizeof(options),
        .gpu = gpu ? text_at(gpu, "name") : NULL,
        .timeout_ms = bench->options->timeout_ms,
        .route = bench->options->route,
    };

    if (!client) {
        require_ok(coll_connect(bench->node_of[trial->rank]->invocation.socket, &client));
        require_ok(
            coll_group_join(client, bench->group, trial->rank, trial->ranks, &options, &group));
    }
    trial->client = client;
    trial->group = group;
}

static void fill(void *context, size_t slot, char *input) {
    struct trial *trial = context;
    (trial->operation->fill ? trial->operation->fill : trial_fill)(trial, slot, input);
}

static void prepare(void *context, const struct slot *slot) {
    struct trial *trial = context;
    require_ok(trial->operation->prepare(trial, slot));
}

static void submit(void *context, const struct slot *slot) {
    struct trial *trial = context;
    require_ok(trial->operation->submit(trial, slot));
}

static void wait_for_group(void *context) {
    require_ok(coll_group_wait(group));
}

static size_t count_wrong(void *context, size_t slot, const char *output) {
    struct trial *trial = context;
    const struct operation *operation = trial->operation;
    return (operation->count_wrong ? operation->count_wrong : trial_count_wrong)(trial, slot,
                                                                                 output);
}

static struct trial *trial_new(const struct team *team, const struct operation *operation,
                               size_t size) {
    const struct bench_options *options = bench->options;
    struct trial *trial = team_allocate(1, sizeof(*trial));

    *trial = (struct trial){
        .operation = operation,
        .stream = device_stream(),
        .rank = team->rank,
        .ranks = team->size,
        .root = (int)options->root,
        .dtype = options->dtype,
        .op = operation->operator_use == OPERATOR_CHOSEN ? options->op : COLL_SUM,
        .element_size = coll_dtype_size(options->dtype),
        .height = options->height,
        .width = options->width,
    };
    trial->pattern = pattern_new(trial->dtype, trial->op,
                                 operation->operator_use == OPERATOR_SCALED_SUM, trial->ranks);
    if (operation->plan) {
        trial->count = trial->total = divide_up(size, trial->element_size);
        operation->plan(trial);
    }
    return trial;
}

static void trial_free(struct trial *trial) {
    pattern_free(trial->pattern);
    free(trial->spans);
    free(trial);
}

static struct measurement measure(struct method *method, struct trial *trial) {
    const struct workload workload = {
        .context = trial,
        .input_bytes = trial->input_bytes,
        .output_bytes = trial->output_bytes,
        .without_data = !trial->operation->plan,
        .waits_for_each = trial->operation->waits_for_each,
        .fill = fill,
        .prepare = trial->operation->prepare ? prepare : NULL,
        .submit = submit,
        .wait = wait_for_group,
        .count_wrong = count_wrong,
    };

    if (trial->operation->includes_connecting)
        return measure_startup(method, &workload, take_seat);
    take_seat(trial);
    return measure_repeated(method, &workload);
}

static void run_row(struct method *method, const struct operation *operation, size_t size) {
    if (method->team->rank == 0)
        report_progress(bench, operation, size);
    struct trial *trial = trial_new(method->team, operation, size);
    struct row row = {operation, trial->total * trial->element_size, trial->count};

    row.measurement = measure(method, trial);
    row.measurement.wrong += (size_t)team_sum(method->team, (double)trial->misreported);
    if (trial->rank == 0) {
        bench->rows->at[bench->rows->n] = row;
        bench->rows->n++;
        report_row(bench, &row);
    }
    if (operation->finish)
        operation->finish(trial);
    trial_free(trial);
}

void bench_run_rank(struct team *team, void *context) {
    bench = context;
    const struct bench_options *options = bench->options;
    struct method method = {
        team, {memory_kinds[bench->memory]}, options->iterations, options->budget_ms};

    if (bench->memory == MEMORY_GPU)
        device_open(text_at(bench->gpus[team->rank], "uuid"));
    for (size_t i = 0; bench_operations[i]; i++) {
        const struct operation *operation = bench_operations[i];
        size_t n_sizes = bench_count_sizes(options, operation);

        for (size_t size = 0; (options->operations >> i & 1) && size < n_sizes; size++)
            run_row(&method, operation, options->sizes.bytes[size]);
    }

    /* colld must let go of GPU memory before it is freed; coll_alloc memory needs the client. */
    if (method.arena.kind->needs_connection)
        arena_clear(&method.arena);
    coll_disconnect(client);
    arena_clear(&method.arena);
}
