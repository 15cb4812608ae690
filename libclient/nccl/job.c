#include "libclient/nccl/job.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "libclient/nccl/batch.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t job_ended = PTHREAD_COND_INITIALIZER;

ncclResult_t thread_detach(void *(*run)(void *context), void *context) {
    pthread_attr_t attributes;
    pthread_t thread;
    sigset_t all;

    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setsigmask_np(&attributes, &all);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    int failure = pthread_create(&thread, &attributes, run, context);
    pthread_attr_destroy(&attributes);
    return failure ? fail(ncclSystemError, "cannot start a thread: %s", strerror(failure))
                   : ncclSuccess;
}

static void await_turn(ncclComm_t comm, unsigned turn) {
    if (comm->n_jobs_ended >= turn)
        return;
    pthread_mutex_lock(&lock);
    while (comm->n_jobs_ended < turn)
        pthread_cond_wait(&job_ended, &lock);
    pthread_mutex_unlock(&lock);
}

static void end_for(ncclComm_t comm, ncclResult_t result) {
    if (!comm)
        return;
    pthread_mutex_lock(&lock);
    if (result != ncclSuccess && comm->job_result == ncclSuccess) {
        comm->job_failure = strdup(failure_text());
        comm->job_result = result;
    }
    comm->n_jobs_ended++;
    pthread_cond_broadcast(&job_ended);
    pthread_mutex_unlock(&lock);
    comm_unref(comm);
}

/* The child first: whoever sees the parent finish may use it. */
static ncclResult_t end(const struct job *job, ncclResult_t result) {
    if (job->child)
        comm_unref(atomic_exchange(&job->child->splitting, NULL));
    end_for(job->child, result);
    end_for(job->comm, result);
    return result;
}

static ncclResult_t run(const struct job *job) {
    await_turn(job->comm, job->turn);
    return end(job, job->run(job));
}

static void *run_on_thread(void *job) {
    run(job);
    free(job);
    return NULL;
}

ncclResult_t job_start(struct job job) {
    job.turn = comm_ref(job.comm)->n_jobs_begun++;
    if (job.child) {
        comm_ref(job.child)->n_jobs_begun++;
        job.child->splitting = comm_ref(job.comm);
    }
    if (job.comm->is_blocking && !batch_is_open())
        return run(&job);

    struct job *copy = malloc(sizeof(*copy));
    if (!copy)
        return end(&job, fail(ncclSystemError, "out of memory"));
    *copy = job;
    ncclResult_t result = batch_is_open() ? batch_add_jobs_of(job.comm) : ncclSuccess;
    if (result != ncclSuccess || (result = thread_detach(run_on_thread, copy)) != ncclSuccess) {
        free(copy);
        return end(&job, result);
    }
    return batch_is_open() ? ncclSuccess : ncclInProgress;
}

ncclResult_t jobs_test(ncclComm_t comm) {
    /* Read first, so that a job that has ended shows its failure. */
    bool have_ended = comm->n_jobs_ended == comm->n_jobs_begun;
    if (comm->job_result != ncclSuccess)
        return fail(comm->job_result, "%s", comm->job_failure ? comm->job_failure : "");
    return have_ended ? ncclSuccess : ncclInProgress;
}

ncclResult_t jobs_await(ncclComm_t comm) {
    await_turn(comm, comm->n_jobs_begun);
    return jobs_test(comm);
}
