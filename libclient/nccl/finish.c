#include "libclient/nccl/finish.h"

#include "libclient/nccl/batch.h"
#include "libclient/nccl/job.h"
#include "libclient/nccl/watch.h"

void comm_interrupt(ncclComm_t comm) {
    comm->needs_recovery = true;
    if (comm->group)
        coll_group_abort(comm->group);
}

/* Leaving is enough if nobody is inside, and spares the other ranks' sends among themselves. */
void comm_abort(ncclComm_t comm) {
    comm_ref(comm)->is_aborted = true;
    ncclComm_t parent = atomic_exchange(&comm->splitting, NULL);
    if (parent)
        comm_interrupt(parent);
    comm_unref(parent);
    if (comm->refs > 2 || comm->is_closed)
        comm_interrupt(comm);
    comm_close(comm);
    comm_unref(comm);
}

/* A send that nobody receives must not keep the program from ending. */
static ncclResult_t drain(coll_group *group) {
    TRY(result_of(coll_group_wait(group)));
    coll_status status = coll_group_flush(group, watch_grace_ms());
    return status == COLL_PENDING
               ? fail(ncclInvalidUsage, "a send of rank %d has not been received",
                      coll_group_rank(group))
               : result_of(status);
}

static ncclResult_t run_finalize(const struct job *job) {
    return drain(job->comm->group);
}

static ncclResult_t advance(ncclComm_t comm, enum comm_stage stage) {
    enum comm_stage open = COMM_OPEN;
    TRY(comm_check(comm));
    return atomic_compare_exchange_strong(&comm->stage, &open, stage)
               ? ncclSuccess
               : fail(ncclInvalidArgument, "the communicator has been finalized or revoked");
}

NCCL_API(ncclResult_t, ncclCommFinalize, ncclComm_t comm) {
    if (!comm)
        return ncclSuccess;
    TRY(batch_note(advance(comm, COMM_FINALIZED)));
    return batch_note(job_start((struct job){run_finalize, comm}));
}

NCCL_API(ncclResult_t, ncclCommRevoke, ncclComm_t comm, int revokeFlags) {
    if (!comm)
        return ncclSuccess;
    if (revokeFlags != NCCL_REVOKE_DEFAULT)
        return fail(ncclInvalidArgument, "revokeFlags must be NCCL_REVOKE_DEFAULT");
    TRY(advance(comm, COMM_REVOKED));
    comm_interrupt(comm_ref(comm));
    comm_unref(comm);
    return ncclSuccess;
}

/* Like NCCL's, it succeeds on a communicator that has failed. */
NCCL_API(ncclResult_t, ncclCommDestroy, ncclComm_t comm) {
    if (!comm)
        return ncclSuccess;
    TRY(comm_check(comm));
    comm_ref(comm);
    if (jobs_await(comm) == ncclSuccess && comm->stage == COMM_OPEN && !comm->needs_recovery)
        drain(comm->group);
    comm_close(comm);
    comm_unref(comm);
    return ncclSuccess;
}

NCCL_API(ncclResult_t, ncclCommAbort, ncclComm_t comm) {
    if (!comm)
        return ncclSuccess;
    TRY(comm_check(comm));
    comm_abort(comm);
    return ncclSuccess;
}
