#include "daemon/run/batch.h"

#include <utlist.h>

#include "daemon/cluster/span.h"
#include "daemon/run/chore.h"

/* Bytes read and written in one turn: about a millisecond on the host, and less within a GPU. */
#define HOST_TURN_BYTES (64 * MiB)
#define GPU_TURN_BYTES (1024 * MiB)

#define HOST_BATCHES 16

/* On the host and on each GPU. However much one user has queued, another's job then finds room, and
 * waits for only a few turns. */
#define BATCHES_PER_USER 3

static struct batch *batches, *spare_batches;
static struct batch *bridge_user;
static const void *next_on_bridge;
static uint64_t n_polls, bridge_claimed_at;
static unsigned n_host_batches;
static uint64_t n_spans_begun, n_spans_launched;
static uint64_t n_on_host, n_on_gpu, n_with_nccl, n_with_mpi;

bool batch_admits(const struct batch *batch, const struct job *job) {
    return batch && batch->family == job->family && batch->gpus == job->transfer.gpus &&
           batch->communicator == job->communicator && batch->n_jobs < JOBS_PER_BATCH;
}

/* Turns are shared out among users, with all that involves other nodes as one more. */
static const void *party_of(const struct job *job) {
    return job->span ? (const void *)&cluster : job->user;
}

/* A party that waits for another's batch is next, for as long as it keeps asking. */
static bool bridge_is_free(const struct batch *open, const struct job *job) {
    if (bridge_claimed_at + 1 < n_polls)
        next_on_bridge = NULL;
    if (bridge_user && party_of(bridge_user->jobs[0]) != party_of(job) && !next_on_bridge)
        next_on_bridge = party_of(job);
    if (next_on_bridge == party_of(job))
        bridge_claimed_at = n_polls;
    return bridge_user ? bridge_user == open : !next_on_bridge || next_on_bridge == party_of(job);
}

static bool has_had_share(const struct job *job) {
    gpu_set gpus = job->transfer.gpus;
    unsigned n = 0;
    for (const struct batch *batch = batches; batch; batch = batch->next)
        n +=
            party_of(batch->jobs[0]) == party_of(job) && (gpus ? batch->gpus & gpus : !batch->gpus);
    return n >= (job->span ? LINK_BATCHES : BATCHES_PER_USER);
}

bool batch_has_room(const struct batch *open, const struct job *job) {
    if (job->uses_bridge && !bridge_is_free(open, job))
        return false;
    if (open)
        return true;
    if (has_had_share(job))
        return false;
    FOR_EACH_GPU(gpu, job->transfer.gpus)
        if (workers[gpu].reserved == MAILBOX_BATCHES)
            return false;
    if (job->transfer.by_link)
        return relay_has_room();
    return job->transfer.gpus || n_host_batches < HOST_BATCHES;
}

/* Batches that wait for other nodes take no room from those that only need this one's host. */
static void reserve(const struct batch *batch, int amount) {
    FOR_EACH_GPU(gpu, batch->gpus)
        workers[gpu].reserved += (uint32_t)amount;
    if (!batch->gpus && !batch->span_number)
        n_host_batches += (unsigned)amount;
}

static bool reset_steps(struct steps **steps) {
    if (*steps || (*steps = malloc(sizeof(**steps))))
        steps_clear(*steps);
    return *steps;
}

struct batch *batch_open(const struct job *job) {
    if (!spare_batches && !(spare_batches = calloc(1, sizeof(*spare_batches))))
        return NULL;
    const struct transfer *transfer = &job->transfer;
    struct batch *batch = spare_batches;
    struct plan *plan = &batch->plan;
    if (!reset_steps(&plan->host))
        return NULL;
    FOR_EACH_GPU(gpu, transfer->gpus)
        if (!reset_steps(&plan->gpus[gpu]))
            return NULL;

    spare_batches = batch->next;
    batch->family = job->family;
    batch->gpus = transfer->gpus;
    batch->communicator = job->communicator ? communicator_ref(job->communicator) : NULL;
    batch->span_number = job->span ? ++n_spans_begun : 0;
    batch->stage = STAGE_NEW;
    batch->n_jobs = 0;
    if (transfer->by_link) {
        batch->parcel = parcel_take();
        plan->link_scratch = parcel_data(batch->parcel);
    }
    plan->workspace = &workspace;
    plan->communicator = job->communicator ? job->communicator->gpus : 0;
    plan->traffic_left = batch->gpus && !transfer->by_link ? GPU_TURN_BYTES : HOST_TURN_BYTES;
    plan->scratch_used = plan->bridge_used = plan->steps_bound = plan->words_bound = 0;
    reserve(batch, 1);
    return batch;
}

bool batch_add(struct batch *batch, struct job *job) {
    batch->jobs[batch->n_jobs++] = job;
    job->n_batches++;
    job->written = true;
    if (job->uses_bridge)
        bridge_user = batch;
    if (job->uses_bridge && next_on_bridge == party_of(job))
        next_on_bridge = NULL;
    do {
        if (!plan_add(&batch->plan, &job->transfer, &job->cursor))
            return false;
        job_finish_range(job);
    } while (job_prepare_rider(job));
    return true;
}

static bool is_wanted(const struct batch *batch) {
    for (uint32_t i = 0; i < batch->n_jobs; i++)
        if (!batch->jobs[i]->error)
            return true;
    return false;
}

/* Other nodes count on this one's part, unless it cannot be done. */
static bool is_owed(const struct batch *batch) {
    return batch->span_number && !batch->jobs[0]->has_lost_worker &&
           !(batch->communicator && batch->communicator->error);
}

static void start_on_host(struct batch *batch, enum phase phase) {
    const struct steps *steps = batch->plan.host;
    if (steps->n_combines[phase])
        batch->work = pool_combine(host_pool, steps->combines[phase], steps->n_combines[phase]);
}

/* True if any of them has an exchange. */
static bool start_on_gpus(struct batch *batch, enum phase left_out) {
    bool exchanges = false;
    FOR_EACH_GPU(gpu, batch->gpus) {
        const struct steps *steps = batch->plan.gpus[gpu];
        if (!steps->n_combines[left_out == PHASE_FOLD ? PHASE_FAN_OUT : PHASE_FOLD] &&
            !steps->n_exchanges)
            continue;
        exchanges |= steps->n_exchanges > 0;
        batch->tickets[gpu] = worker_post(&workers[gpu], steps, left_out,
                                          batch->communicator ? batch->communicator->slot : 0);
        batch->running |= GPU_BIT(gpu);
    }
    return exchanges;
}

static void start_exchange(struct batch *batch) {
    n_spans_launched += batch->span_number > 0;
    if (batch->parcel.relay) {
        parcel_post(batch->parcel, &batch->jobs[0]->span->nodes, batch->plan.host, !is_owed(batch));
        n_with_mpi++;
    } else if (!batch->gpus || is_owed(batch) || (!batch->span_number && is_wanted(batch))) {
        bool exchanges = start_on_gpus(batch, N_PHASES);
        ++*(exchanges ? &n_with_nccl : batch->running ? &n_on_gpu : &n_on_host);
        if (batch->communicator)
            batch->communicator->exchanges += exchanges;
    }
}

/* An exchange that has been aborted ends like any other. */
static void check_exchange(const struct batch *batch) {
    const struct error *failure = batch->communicator ? batch->communicator->error : NULL;
    struct error error;

    if (batch->parcel.relay && parcel_state(batch->parcel) == LINK_SPOILT) {
        error_set(&error, ERROR_UNAVAILABLE,
                  "another node has lost a GPU worker during the operation");
        failure = &error;
    }
    for (uint32_t i = 0; failure && i < batch->n_jobs; i++)
        job_fail(batch->jobs[i], failure);
}

static void batch_close(struct batch *batch) {
    for (uint32_t i = 0; i < batch->n_jobs; i++)
        batch->jobs[i]->n_batches--;
    if (bridge_user == batch)
        bridge_user = NULL;
    reserve(batch, -1);
    parcel_return(&batch->parcel);
    communicator_unref(batch->communicator);
    DL_DELETE(batches, batch);
    LL_PREPEND(spare_batches, batch);
}

static bool stage_is_over(struct batch *batch) {
    if (batch->work && pool_test(host_pool, batch->work))
        batch->work = NULL;
    FOR_EACH_GPU(gpu, batch->running)
        if (worker_has_finished(&workers[gpu], batch->tickets[gpu]))
            batch->running &= ~GPU_BIT(gpu);
    if (batch->stage == STAGE_FOLD && batch->span_number > n_spans_launched + 1)
        return false;
    if (batch->stage == STAGE_EXCHANGE && batch->parcel.relay &&
        parcel_state(batch->parcel) == LINK_RUNNING)
        return false;
    /* A worker whose creation has failed finishes a batch without the exchange, and says so later.
     */
    const struct communicator *communicator =
        batch->stage == STAGE_EXCHANGE ? batch->communicator : NULL;
    return !batch->work && !batch->running &&
           (!communicator || communicator->ready || communicator->error);
}

static void start_stage(struct batch *batch) {
    bool by_link = batch->parcel.relay;

    switch (batch->stage) {
    case STAGE_FROM_GPUS:
        if (by_link && is_owed(batch))
            start_on_gpus(batch, PHASE_FAN_OUT);
        break;
    case STAGE_FOLD:
        start_on_host(batch, PHASE_FOLD);
        break;
    case STAGE_EXCHANGE:
        start_exchange(batch);
        break;
    case STAGE_FAN_OUT:
        check_exchange(batch);
        /* After a failure the bridge may still hold another tenant's bytes. */
        if (is_wanted(batch))
            start_on_host(batch, PHASE_FAN_OUT);
        break;
    case STAGE_TO_GPUS:
        if (by_link && is_wanted(batch))
            start_on_gpus(batch, PHASE_FOLD);
        break;
    default:
        batch_close(batch);
    }
}

static bool batch_advance(struct batch *batch) {
    bool progress = false;
    while (batch->stage != STAGE_DONE && stage_is_over(batch)) {
        progress = true;
        batch->stage++;
        start_stage(batch);
    }
    return progress;
}

void batch_start(struct batch *batch) {
    if (!batch)
        return;
    DL_APPEND(batches, batch);
    batch_advance(batch);
}

bool batches_poll(void) {
    struct batch *batch, *next;
    bool progress = false;

    n_polls++;
    DL_FOREACH_SAFE(batches, batch, next)
        progress |= batch_advance(batch);
    return progress;
}

bool batches_have_launched_all_spans(void) {
    return n_spans_launched == n_spans_begun;
}

void batches_lose_worker(const struct worker *worker) {
    struct batch *batch;
    DL_FOREACH(batches, batch)
        batch->running &= ~GPU_BIT(worker->gpu);
}

json_t *batches_to_json(void) {
    return json_pack("{so so so so}", "host", json_uint(n_on_host), "gpu", json_uint(n_on_gpu),
                     "nccl", json_uint(n_with_nccl), "mpi", json_uint(n_with_mpi));
}
