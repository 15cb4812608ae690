#include "daemon/run/scheduler.h"

#include <utlist.h>

#include "daemon/cluster/span.h"
#include "daemon/run/batch.h"
#include "daemon/run/chore.h"

/* A job's next turn is queued while one runs, and the remaining room is left to other jobs. With
 * the link there are more stages to keep busy. */
#define BATCHES_PER_JOB 2
#define LINK_BATCHES_PER_JOB 4

static struct job *jobs;

void scheduler_add(struct job *job) {
    DL_APPEND(jobs, job);
}

bool scheduler_is_busy(void) {
    return jobs || chores_are_running();
}

bool scheduler_run_turn(struct job *job) {
    if (!batch_has_room(NULL, job))
        return false;
    struct batch *batch = batch_open(job);
    if (!batch) {
        cluster_give_up("it has run out of memory");
        return false;
    }
    batch_add(batch, job);
    batch_start(batch);
    return true;
}

/* Gives the job a turn if it can take one, in the open batch or in a new one. */
static bool take_turn(struct job *job, struct batch **open) {
    if (!job_has_more(job) ||
        job->n_batches == (job->transfer.by_link ? LINK_BATCHES_PER_JOB : BATCHES_PER_JOB))
        return false;
    if (job->span)
        return span_step(job);
    if (!job_prepare(job))
        return false;
    if (!batch_admits(*open, job))
        batch_start(TAKE(*open));
    if (!batch_has_room(*open, job))
        return false;
    if (!*open && !(*open = batch_open(job))) {
        struct error error;
        error_no_memory(&error);
        job_fail(job, &error);
        return false;
    }
    if (!batch_add(*open, job))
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
        if (job->n_batches || job_has_more(job) ||
            (job->span && ballot_is_binding(job->span->ballot)))
            continue;
        DL_DELETE(jobs, job);
        span_close(job);
        job->callback(job->context, job->error, job->written);
        job_free(job);
        progress = true;
    }
    return progress;
}

bool scheduler_poll(void) {
    bool progress = chores_poll();
    progress |= batches_poll();
    progress |= ballots_poll();
    progress |= start_turns();
    return end_jobs() || progress;
}

void scheduler_lose_worker(const struct worker *worker) {
    struct job *job;
    struct error error;

    worker_lost_error(worker, &error);
    DL_FOREACH(jobs, job) {
        gpu_set used = job->communicator ? job->communicator->gpus : job->transfer.gpus;
        if (job->resolved && used & GPU_BIT(worker->gpu)) {
            job->has_lost_worker = true;
            job_fail(job, &error);
        }
    }
    batches_lose_worker(worker);
}
