#include "libclient/nccl/batch.h"

#include <string.h>

#include "libclient/nccl/job.h"

/* Each entry has a reference to its communicator. */
struct list {
    struct call *calls;
    size_t n, capacity;
};

static _Thread_local struct batch {
    unsigned depth;
    struct list operations, jobs;
    ncclResult_t result;
    char *failure;
} batch;

bool batch_is_open(void) {
    return batch.depth;
}

void batch_begin(void) {
    batch.depth++;
}

static ncclResult_t list_add(struct list *list, const struct call *call) {
    if (list->n == list->capacity) {
        struct call *calls = reallocarray(list->calls, 2 * list->capacity + 8, sizeof(*calls));
        if (!calls)
            return fail(ncclSystemError, "out of memory");
        list->calls = calls;
        list->capacity = 2 * list->capacity + 8;
    }
    list->calls[list->n++] = *call;
    comm_ref(call->comm);
    return ncclSuccess;
}

static void list_clear(const struct list *list) {
    for (size_t i = 0; i < list->n; i++)
        comm_unref(list->calls[i].comm);
    free(list->calls);
}

ncclResult_t batch_add_call(const struct call *call) {
    return list_add(&batch.operations, call);
}

ncclResult_t batch_add_jobs_of(ncclComm_t comm) {
    return list_add(&batch.jobs, &(struct call){.comm = comm});
}

ncclResult_t batch_note(ncclResult_t result) {
    if (result != ncclSuccess && batch.depth && batch.result == ncclSuccess) {
        batch.result = result;
        batch.failure = strdup(failure_text());
    }
    return result;
}

static ncclResult_t finish(const struct batch *ended, bool submits) {
    bool is_in_progress = false;

    if (ended->result != ncclSuccess)
        return fail(ended->result, "%s", ended->failure ? ended->failure : "");
    for (size_t i = 0; i < ended->jobs.n; i++) {
        ncclComm_t comm = ended->jobs.calls[i].comm;
        if (comm->is_blocking)
            TRY(jobs_await(comm));
        else
            is_in_progress = true;
    }
    if (submits)
        TRY(calls_submit(ended->operations.calls, ended->operations.n));
    return is_in_progress ? ncclInProgress : ncclSuccess;
}

ncclResult_t batch_end(bool submits) {
    if (!batch.depth)
        return fail(ncclInvalidUsage, "ncclGroupEnd has no ncclGroupStart before it");
    if (--batch.depth)
        return ncclSuccess;

    struct batch ended = batch;
    batch = (struct batch){0};
    ncclResult_t result = finish(&ended, submits);
    list_clear(&ended.operations);
    list_clear(&ended.jobs);
    free(ended.failure);
    return result;
}

NCCL_API(ncclResult_t, ncclGroupStart, void) {
    batch_begin();
    return ncclSuccess;
}

NCCL_API(ncclResult_t, ncclGroupEnd, void) {
    return batch_end(true);
}

NCCL_API(ncclResult_t, ncclGroupSimulateEnd, ncclSimInfo_t *simInfo) {
    if (simInfo)
        simInfo->estimatedTime = NCCL_UNDEF_FLOAT; /* colld has no model of its own speed */
    return batch_end(!simInfo);
}
