#include "daemon/run/scheduler.h"

#include <utlist.h>

#include "daemon/run/chore.h"

/* Bytes read and written in one turn: about a millisecond on the host, and less within a GPU. */
#define HOST_TURN_BYTES (64 * MiB)
#define GPU_TURN_BYTES (1024 * MiB)

/* A job's next turn is queued while one runs, and the remaining room is left to other jobs. */
#define BATCHES_PER_JOB 2
#define HOST_BATCHES 8
#define JOBS_PER_BATCH MAX_BUNDLE_OPS

enum stage {
    STAGE_BEFORE,
    STAGE_GPUS,
    STAGE_AFTER
};

struct batch {
    struct batch *prev, *next;
    struct plan plan;
    const void *family;
    gpu_set gpus;
    struct communicator *communicator;
    enum stage stage;
    struct pool_work *work;
    gpu_set running;
    uint32_t tickets[MAX_GPUS];
    uint32_t n_jobs;
    struct job *jobs[JOBS_PER_BATCH];
};

static struct job *jobs;
static struct batch *batches, *spare_batches;
static struct batch *bridge_user;
static unsigned n_host_batches;
static uint64_t n_on_host, n_on_gpu, n_with_nccl;

void scheduler_add(struct job *job) {
    DL_APPEND(jobs, job);
}

bool scheduler_is_busy(void) {
    return jobs || chores_are_running();
}

static bool have_room(const struct job *job) {
    FOR_EACH_GPU(gpu, job->transfer.gpus)
        if (workers[gpu].reserved == MAILBOX_BATCHES)
            return false;
    return job->transfer.gpus || n_host_batches < HOST_BATCHES;
}

static void reserve(const struct batch *batch, int amount) {
    FOR_EACH_GPU(gpu, batch->gpus)
        workers[gpu].reserved += (uint32_t)amount;
    if (!batch->gpus)
        n_host_batches += (unsigned)amount;
}

static bool reset_steps(struct steps **steps) {
    if (*steps || (*steps = malloc(sizeof(**steps))))
        steps_clear(*steps);
    return *steps;
}

static struct batch *batch_open(const struct job *job) {
    if (!spare_batches && !(spare_batches = calloc(1, sizeof(*spare_batches))))
        return NULL;
    struct batch *batch = spare_batches;
    struct plan *plan = &batch->plan;
    if (!reset_steps(&plan->host))
        return NULL;
    FOR_EACH_GPU(gpu, job->transfer.gpus)
        if (!reset_steps(&plan->gpus[gpu]))
            return NULL;

    spare_batches = batch->next;
    batch->family = job->family;
    batch->gpus = job->transfer.gpus;
    batch->communicator = job->communicator;
    batch->n_jobs = 0;
    plan->workspace = &workspace;
    plan->communicator = job->communicator ? job->communicator->gpus : 0;
    plan->traffic_left = batch->gpus ? GPU_TURN_BYTES : HOST_TURN_BYTES;
    plan->scratch_used = plan->bridge_used = plan->steps_bound = plan->words_bound = 0;
    reserve(batch, 1);
    return batch;
}

static void start_on_host(struct batch *batch, enum stage stage, enum phase phase) {
    const struct steps *steps = batch->plan.host;
    batch->stage = stage;
    batch->work = steps->n_combines[phase]
                      ? pool_combine(host_pool, steps->combines[phase], steps->n_combines[phase])
                      : NULL;
}

static bool batch_is_wanted(const struct batch *batch) {
    for (uint32_t i = 0; i < batch->n_jobs; i++)
        if (!batch->jobs[i]->error)
            return true;
    return false;
}

static void start_on_gpus(struct batch *batch) {
    bool exchanges = false;
    batch->stage = STAGE_GPUS;
    if (batch->gpus && !batch_is_wanted(batch))
        return;
    FOR_EACH_GPU(gpu, batch->gpus) {
        const struct steps *steps = batch->plan.gpus[gpu];
        if (!steps->n_combines[PHASE_FOLD] && !steps->n_exchanges)
            continue;
        exchanges |= steps->n_exchanges > 0;
        batch->tickets[gpu] =
            worker_post(&workers[gpu], steps, batch->communicator ? batch->communicator->slot : 0);
        batch->running |= GPU_BIT(gpu);
    }
    ++*(exchanges ? &n_with_nccl : batch->running ? &n_on_gpu : &n_on_host);
    if (batch->communicator)
        batch->communicator->exchanges += exchanges;
}

static void batch_close(struct batch *batch) {
    for (uint32_t i = 0; i < batch->n_jobs; i++)
        batch->jobs[i]->n_batches--;
    if (bridge_user == batch)
        bridge_user = NULL;
    reserve(batch, -1);
    DL_DELETE(batches, batch);
    LL_PREPEND(spare_batches, batch);
}

static bool stage_is_over(struct batch *batch) {
    if (batch->work && pool_test(host_pool, batch->work))
        batch->work = NULL;
    FOR_EACH_GPU(gpu, batch->running)
        if (worker_has_finished(&workers[gpu], batch->tickets[gpu]))
            batch->running &= ~GPU_BIT(gpu);
    return !batch->work && !batch->running;
}

static bool batch_advance(struct batch *batch) {
    bool progress = false;
    while (stage_is_over(batch)) {
        progress = true;
        if (batch->stage == STAGE_BEFORE) {
            start_on_gpus(batch);
        } else if (batch->stage == STAGE_GPUS && batch_is_wanted(batch)) {
            /* After a lost worker the bridge may still hold another tenant's bytes. */
            start_on_host(batch, STAGE_AFTER, PHASE_FAN_OUT);
        } else {
            batch_close(batch);
            break;
        }
    }
    return progress;
}

static void batch_start(struct batch *batch) {
    if (!batch)
        return;
    DL_APPEND(batches, batch);
    start_on_host(batch, STAGE_BEFORE, PHASE_FOLD);
    batch_advance(batch);
}

static bool batch_admits(const struct batch *batch, const struct job *job) {
    return batch && batch->family == job->family && batch->gpus == job->transfer.gpus &&
           batch->communicator == job->communicator && batch->n_jobs < JOBS_PER_BATCH;
}

/* Gives the job a turn if it can take one, in the open batch or in a new one. */
static bool take_turn(struct job *job, struct batch **open) {
    if (!job_has_more(job) || job->n_batches == BATCHES_PER_JOB || !job_prepare(job))
        return false;
    if (!batch_admits(*open, job))
        batch_start(TAKE(*open));
    if ((job->uses_bridge && bridge_user && bridge_user != *open) || (!*open && !have_room(job)))
        return false;
    if (!*open && !(*open = batch_open(job))) {
        struct error error;
        error_no_memory(&error);
        job_fail(job, &error);
        return false;
    }

    struct batch *batch = *open;
    batch->jobs[batch->n_jobs++] = job;
    job->n_batches++;
    job->written = true;
    if (job->uses_bridge)
        bridge_user = batch;
    if (plan_add(&batch->plan, &job->transfer, &job->cursor))
        job_finish_range(job);
    else
        batch_start(TAKE(*open));
    return true;
}

static bool start_turns(void) {
    struct job *job, *next, *served = NULL;
    struct batch *open = NULL;

    DL_FOREACH_SAFE(jobs, job, next) {
        if (take_turn(job, &open)) {
            DL_DELETE(jobs, job);
            DL_APPEND(served, job);
        }
    }
    batch_start(open);
    DL_CONCAT(jobs, served);
    return served;
}

static bool end_jobs(void) {
    struct job *job, *next;
    bool progress = false;

    /* Callbacks add and fail jobs, but never remove one. */
    DL_FOREACH_SAFE(jobs, job, next) {
        if (job->n_batches || job_has_more(job))
            continue;
        DL_DELETE(jobs, job);
        job->callback(job->context, job->error, job->written);
        job_free(job);
        progress = true;
    }
    return progress;
}

bool scheduler_poll(void) {
    struct batch *batch, *next;
    bool progress = chores_poll();

    DL_FOREACH_SAFE(batches, batch, next)
        progress |= batch_advance(batch);
    progress |= start_turns();
    return end_jobs() || progress;
}

void scheduler_lose_worker(const struct worker *worker) {
    gpu_set lost = GPU_BIT(worker->gpu);
    struct batch *batch;
    struct job *job;
    struct error error;

    worker_lost_error(worker, &error);
    DL_FOREACH(jobs, job) {
        gpu_set used = job->communicator ? job->communicator->gpus : job->transfer.gpus;
        if (job->resolved && used & lost)
            job_fail(job, &error);
    }
    DL_FOREACH(batches, batch)
        batch->running &= ~lost;
}

json_t *scheduler_to_json(void) {
    return json_pack("{so so so}", "host", json_uint(n_on_host), "gpu", json_uint(n_on_gpu), "nccl",
                     json_uint(n_with_nccl));
}
