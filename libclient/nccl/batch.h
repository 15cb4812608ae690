/* The calling thread's group call. Its operations are kept until the outermost end and then become
 * one bundle, so that a failed or simulated group call submits nothing. */
#pragma once

#include "libclient/nccl/call.h"

bool batch_is_open(void);
void batch_begin(void);
ncclResult_t batch_end(bool submits);

ncclResult_t batch_add_call(const struct call *call);

/* Has the end wait for the communicator's jobs, or report that they are in progress. */
ncclResult_t batch_add_jobs_of(ncclComm_t comm);

/* Returns its argument. A failure also fails the group call, if one is open. */
ncclResult_t batch_note(ncclResult_t result);
