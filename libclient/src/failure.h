/* From the library's errors to a coll_status and the calling thread's latest failure. */
#pragma once

#include <collclient.h>

#include "protocol/params.h"

coll_status failure_report(const struct error *error);

static inline coll_status status_of(bool succeeded, const struct error *error) {
    return succeeded ? COLL_OK : failure_report(error);
}

/* Fails with a copy of an error that is kept elsewhere, or succeeds if that is NULL. */
static inline bool check_kept(const struct error *kept, struct error *error) {
    if (kept)
        *error = *kept;
    return !kept;
}

static inline bool check_given(const void *argument, const char *name, struct error *error) {
    if (!argument)
        error_set(error, ERROR_INVALID, "\"%s\" is NULL", name);
    return argument;
}
