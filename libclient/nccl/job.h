/* The calls that wait for other ranks: making a communicator, and finalizing one. They get a thread
 * if the communicator is non-blocking, or inside a group call, where one thread may act for several
 * ranks. A communicator's jobs run in the order in which they were begun. */
#pragma once

#include "libclient/nccl/comm.h"

#define CHILD_NAME_BYTES 32

struct job {
    ncclResult_t (*run)(const struct job *job);
    ncclComm_t comm;

    /* Of a split: */
    ncclComm_t child; /* may be NULL; it is in progress and fails with its parent */
    int color, key;
    char name[CHILD_NAME_BYTES];

    unsigned turn;
};

/* Returns what the call of NCCL's is to return. */
ncclResult_t job_start(struct job job);

/* The first failure of the communicator's jobs, or else ncclInProgress or ncclSuccess. */
ncclResult_t jobs_test(ncclComm_t comm);
ncclResult_t jobs_await(ncclComm_t comm);

/* A detached thread that takes none of the application's signals. */
ncclResult_t thread_detach(void *(*run)(void *context), void *context);
