#include "libclient/nccl/result.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define TEXT_BYTES 1100

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char latest[TEXT_BYTES];
static _Thread_local char own[TEXT_BYTES];

static bool prints_warnings(void) {
    const char *level = getenv("NCCL_DEBUG");
    return level && *level && strcasecmp(level, "VERSION") != 0 && strcasecmp(level, "NONE") != 0;
}

ncclResult_t fail(ncclResult_t result, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(own, sizeof(own), format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&lock);
    /* Watchdogs ask again and again. */
    bool is_news = strcmp(latest, own) != 0;
    memcpy(latest, own, sizeof(latest));
    pthread_mutex_unlock(&lock);
    if (is_news && prints_warnings())
        fprintf(stderr, "colld-nccl[%d]: %s\n", getpid(), own);
    return result;
}

const char *failure_text(void) {
    return own;
}

static ncclResult_t translate(const coll_failure *failure) {
    switch (failure->status) {
    case COLL_INVALID: /* NCCL's invalid argument leaves the communicator usable */
        return failure->epoch ? ncclInvalidUsage : ncclInvalidArgument;
    case COLL_NOT_FOUND:
    case COLL_EXISTS:
    case COLL_MISMATCH:
        return ncclInvalidUsage;
    case COLL_TIMEOUT:
    case COLL_PEER_LOST:
    case COLL_ABORTED:
        return ncclRemoteError;
    default:
        return ncclSystemError;
    }
}

ncclResult_t result_of(coll_status status) {
    return status == COLL_OK ? ncclSuccess
                             : fail(translate(coll_last_failure()), "%s", coll_last_error());
}

uint64_t setting(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    return text && *text && !text[strspn(text, "0123456789")] ? strtoull(text, NULL, 10)
                                                              : otherwise;
}

NCCL_API(const char *, ncclGetLastError, ncclComm_t comm) {
    static _Thread_local char copy[TEXT_BYTES];
    pthread_mutex_lock(&lock);
    memcpy(copy, latest, sizeof(copy));
    pthread_mutex_unlock(&lock);
    return copy;
}

NCCL_API(const char *, ncclGetErrorString, ncclResult_t result) {
    static const char *const texts[] = {
        [ncclSuccess] = "no error",
        [ncclUnhandledCudaError] = "unhandled cuda error (ncclGetLastError has the details)",
        [ncclSystemError] = "unhandled system error (ncclGetLastError has the details)",
        [ncclInternalError] = "internal error",
        [ncclInvalidArgument] = "invalid argument (ncclGetLastError has the details)",
        [ncclInvalidUsage] = "invalid usage (ncclGetLastError has the details)",
        [ncclRemoteError] = "another rank has failed (ncclGetLastError says which)",
        [ncclInProgress] = "NCCL operation in progress"};
    return (unsigned)result < ARRAY_LENGTH(texts) ? texts[result] : "unknown result code";
}

NCCL_API(ncclResult_t, ncclGetVersion, int *version) {
    TRY(require(version, "version"));
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

/* NCCL_DEBUG is read at each failure, so there is nothing to reset. */
NCCL_API(void, ncclResetDebugInit, void) {
}

void ncclResetDebugInitInternal(void);
void ncclResetDebugInitInternal(void) {
}
