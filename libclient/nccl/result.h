/* NCCL's results, and the process's latest error text. */
#pragma once

#include <collclient.h>
#include <nccl.h>

#include "protocol/util.h"

/* Begins the definition of a function of NCCL's, which also has a name for profilers. */
#define NCCL_API(type, name, ...)                            \
    type name(__VA_ARGS__);                                  \
    type p##name(__VA_ARGS__) __attribute__((alias(#name))); \
    type name(__VA_ARGS__)

#define TRY(call)                      \
    do {                               \
        ncclResult_t result_ = (call); \
        if (result_ != ncclSuccess)    \
            return result_;            \
    } while (0)

/* Makes this the text of ncclGetLastError, and returns the result. */
ncclResult_t fail(ncclResult_t result, const char *format, ...) PRINTF(2, 3);

/* The text of the calling thread's latest fail(). */
const char *failure_text(void);

/* For a call of libcollclient that this thread has just made. */
ncclResult_t result_of(coll_status status);

static inline ncclResult_t require(const void *argument, const char *name) {
    if (argument)
        return ncclSuccess;
    fail(ncclInvalidArgument, "%s is NULL", name);
    return ncclInvalidArgument;
}

/* A variable of the environment, if it is a whole number. */
uint64_t setting(const char *name, uint64_t otherwise);
