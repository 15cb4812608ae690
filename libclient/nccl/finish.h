/* Ending a communicator's work: finalize, destroy, revoke and abort. */
#pragma once

#include "libclient/nccl/comm.h"

/* Fails its operations on every rank, and releases this rank's streams. */
void comm_interrupt(ncclComm_t comm);

/* Gives up the application's reference without waiting for other ranks. */
void comm_abort(ncclComm_t comm);
