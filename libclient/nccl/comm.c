#include "libclient/nccl/comm.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <utlist.h>

#include "ipc/spin.h"
#include "libclient/nccl/job.h"
#include "libclient/nccl/watch.h"

#define COMM_MAGIC 0xc011d0ccU
#define ASK_EVERY_NS (20 * MILLISECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ncclComm_t comms;
static coll_client *shared_client;

/* The parent's client and seats are not the child's. */
static void forget_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    comms = NULL;
    shared_client = NULL;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_in_child);
}

ncclComm_t comm_new(coll_client *client, int device, bool is_blocking) {
    if (watch_start() != ncclSuccess)
        return NULL;
    ncclComm_t comm = malloc(sizeof(*comm));
    if (!comm) {
        fail(ncclSystemError, "out of memory");
        return NULL;
    }
    *comm = (struct ncclComm){COMM_MAGIC, 1, client, .device = device, .is_blocking = is_blocking};
    pthread_mutex_lock(&lock);
    DL_APPEND(comms, comm);
    pthread_mutex_unlock(&lock);
    return comm;
}

/* One that has lost its colld is replaced but never freed, since graphs may still point into it. */
static coll_status connect_unless(const coll_client *dead, coll_client **client) {
    pthread_mutex_lock(&lock);
    coll_status status = shared_client == dead ? coll_connect(NULL, &shared_client) : COLL_OK;
    *client = shared_client;
    pthread_mutex_unlock(&lock);
    return status;
}

/* The ranks that are there already would wait for this one for ever. */
static void tell_of_refusal(coll_client *client, const char *name, int rank, int size) {
    char params[256];
    snprintf(params, sizeof(params),
             "{\"group\": \"%s\", \"kind\": \"mismatch\", \"reason\": \"it came as rank %d of %d, "
             "which does not fit the other ranks\"}",
             name, rank, size);
    coll_call(client, "group.abort", params, NULL);
}

ncclResult_t comm_join(ncclComm_t comm, const char *name, int rank, int size, const char *gpu) {
    uint64_t timeout_ms = setting("COLLD_NCCL_TIMEOUT_MS", 0);
    coll_join_options options = {.size = sizeof(options),
                                 .gpu = gpu,
                                 .timeout_ms = timeout_ms ? timeout_ms : COLL_NO_DEADLINE,
                                 .flags = COLL_TRANSIENT | COLL_HOLD_STREAMS | COLL_BUFFER_SENDS |
                                          COLL_COPY_OVERLAPS | COLL_PACE};
    coll_group *group = NULL;

    TRY(result_of(connect_unless(NULL, &comm->client)));
    coll_status status = coll_group_join(comm->client, name, rank, size, &options, &group);
    if (status == COLL_UNAVAILABLE && coll_call(comm->client, "status", NULL, NULL) != COLL_OK) {
        TRY(result_of(connect_unless(comm->client, &comm->client)));
        status = coll_group_join(comm->client, name, rank, size, &options, &group);
    }
    ncclResult_t result = result_of(status);
    if (status == COLL_EXISTS)
        tell_of_refusal(comm->client, name, rank, size);
    comm->group = group;
    return result;
}

void comm_unref(ncclComm_t comm) {
    if (!comm || --comm->refs)
        return;
    pthread_mutex_lock(&lock);
    ncclComm_t listed = comms;
    while (listed && listed != comm) /* one that was inherited is not */
        listed = listed->next;
    if (listed)
        DL_DELETE(comms, comm);
    pthread_mutex_unlock(&lock);

    coll_group_leave(comm->group);
    free(comm->job_failure);
    free(comm->operators);
    free(comm->shrinks);
    explicit_bzero(&comm->magic, sizeof(comm->magic));
    free(comm);
}

void comm_close(ncclComm_t comm) {
    if (!atomic_exchange(&comm->is_closed, true))
        comm_unref(comm);
}

ncclResult_t comm_check(const struct ncclComm *comm) {
    TRY(require(comm, "comm"));
    return comm->magic == COMM_MAGIC
               ? ncclSuccess
               : fail(ncclInvalidArgument, "comm is no communicator, or has been destroyed");
}

ncclResult_t comm_seat(ncclComm_t comm, coll_group **group) {
    TRY(comm_check(comm));
    if (!comm->group)
        TRY(jobs_await(comm));
    *group = comm->group;
    return ncclSuccess;
}

void comms_visit(void (*visit)(ncclComm_t comm)) {
    pthread_mutex_lock(&lock);
    for (ncclComm_t comm = comms; comm; comm = comm->next)
        if (comm->group)
            visit(comm);
    pthread_mutex_unlock(&lock);
}

static ncclResult_t query(ncclComm_t comm, int (*read)(const coll_group *group), int *answer) {
    coll_group *group;
    TRY(require(answer, "the pointer for the answer"));
    TRY(comm_seat(comm, &group));
    *answer = read(group);
    return ncclSuccess;
}

NCCL_API(ncclResult_t, ncclCommCount, ncclComm_t comm, int *count) {
    return query(comm, coll_group_size, count);
}

NCCL_API(ncclResult_t, ncclCommUserRank, ncclComm_t comm, int *rank) {
    return query(comm, coll_group_rank, rank);
}

NCCL_API(ncclResult_t, ncclCommCuDevice, ncclComm_t comm, int *device) {
    TRY(comm_check(comm));
    TRY(require(device, "device"));
    *device = comm->device;
    return ncclSuccess;
}

/* A buffered send has no call left to fail, so only asking tells. Programs poll in tight loops. */
static coll_status check_seat(ncclComm_t comm) {
    uint64_t now = now_ns();
    if (now - comm->asked_ns > ASK_EVERY_NS) {
        comm->asked_ns = now;
        coll_group_flush(comm->group, 0);
    }
    return coll_group_check(comm->group, NULL);
}

NCCL_API(ncclResult_t, ncclCommGetAsyncError, ncclComm_t comm, ncclResult_t *asyncError) {
    TRY(comm_check(comm));
    TRY(require(asyncError, "asyncError"));
    *asyncError = jobs_test(comm_ref(comm));
    if (*asyncError == ncclSuccess && !comm->needs_recovery)
        *asyncError = result_of(check_seat(comm));
    comm_unref(comm);
    return ncclSuccess;
}
