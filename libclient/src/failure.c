#include "libclient/src/failure.h"

#include <assert.h>
#include <string.h>

#define X(NAME, ...) static_assert((int)COLL_##NAME == ERROR_##NAME + 1, "statuses follow kinds");
ERROR_LIST(X)
#undef X
#define X(NAME, ...) \
    static_assert((int)COLL_##NAME == DTYPE_##NAME, "the types are the protocol's");
DTYPE_LIST(X)
#undef X
#define X(NAME, ...) static_assert((int)COLL_##NAME == OP_##NAME, "so are the operators");
OP_LIST(X)
#undef X

static _Thread_local struct {
    coll_failure failure;
    char message[sizeof((struct error){0}.message)];
    int ranks[MAX_RANKS];
} latest;

coll_status failure_report(const struct error *error) {
    size_t n_ranks = 0;
    for (uint32_t rank = 0; rank < MAX_RANKS; rank++)
        if (rank_set_has(&error->ranks, rank))
            latest.ranks[n_ranks++] = (int)rank;
    memcpy(latest.message, error->message, sizeof(latest.message));
    latest.failure = (coll_failure){.status = (coll_status)(error->kind + 1),
                                    .ranks = latest.ranks,
                                    .n_ranks = n_ranks,
                                    .epoch = error->epoch,
                                    .written = error->written,
                                    .needed = error->needed};
    return latest.failure.status;
}

const char *coll_last_error(void) {
    return latest.message;
}

const coll_failure *coll_last_failure(void) {
    latest.failure.message = latest.message;
    return &latest.failure;
}

const char *coll_status_name(coll_status status) {
    if (status == COLL_OK || status == COLL_PENDING)
        return status == COLL_OK ? "ok" : "pending";
    return (unsigned)status <= N_ERROR_KINDS ? error_kind_names[status - 1] : NULL;
}

const char *coll_dtype_name(coll_dtype dtype) {
    return (unsigned)dtype < N_DTYPES ? dtype_names[dtype] : NULL;
}

const char *coll_op_name(coll_op op) {
    return (unsigned)op < N_OPS ? op_names[op] : NULL;
}

size_t coll_dtype_size(coll_dtype dtype) {
    return (unsigned)dtype < N_DTYPES ? dtype_size((enum dtype)dtype) : 0;
}

const char *coll_version(void) {
    return COLLD_VERSION;
}
