/* One rank of collctl bench: the back end for libcollclient. */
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

/* For a rank without a GPU. */
static const struct memory_kind *const memory_kinds[] = {
    [MEMORY_HOST] = &shared_memory,
    [MEMORY_MALLOC] = &malloc_memory,
    [MEMORY_MIXED] = &shared_memory,
};

static void take_seat(struct trial *trial) {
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

static void wait_for_group(void) {
    require_ok(coll_group_wait(group));
}

static void leave(bool is_replaced) {
    coll_disconnect(client);
}

static void notice_loss(void) {
    coll_status status = coll_barrier(group, NULL);

    if (status == COLL_OK)
        status = coll_group_wait(group);
    if (status == COLL_OK)
        team_fail(EXIT_FAILURE, "a barrier was passed without the rank that has left");
    if (status != COLL_PEER_LOST)
        require_ok(status);
}

static void recover(void) {
    require_ok(coll_group_recover(group));
}

static void begin_row(const struct row_spec *spec) {
    report_progress(bench, spec->operation, spec->size);
}

static void end_row(const struct row *row) {
    bench->rows->at[bench->rows->n] = *row;
    bench->rows->n++;
    report_row(bench, row);
}

void bench_run_rank(struct team *team, void *context) {
    bench = context;
    const json_t *gpu = bench->gpus[team->rank];
    const struct backend library = {
        .memory = gpu ? &gpu_memory : memory_kinds[bench->memory],
        .connect = take_seat,
        .wait = wait_for_group,
        .leave = leave,
        .notice_loss = notice_loss,
        .recover = recover,
        .begin_row = begin_row,
        .end_row = end_row,
    };

    if (gpu)
        device_open(text_at(gpu, "uuid"));
    series_run(&library, bench->options, team);
}
