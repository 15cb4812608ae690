/* Operations without data. */
#include "operation.h"

static coll_status submit_barrier(struct trial *trial, const struct slot *slot) {
    return coll_barrier(trial->group, NULL);
}

const struct operation barrier = {"barrier", .submit = submit_barrier};

static coll_status submit_split(struct trial *trial, const struct slot *slot) {
    coll_group *child;

    require_ok(coll_group_split(trial->group, coll_group_name(trial->group),
                                trial->rank % SPLIT_COLORS, 0, &child));
    trial->misreported += coll_group_rank(child) != trial->rank / SPLIT_COLORS;
    return coll_group_leave(child);
}

const struct operation split = {"split", .submit = submit_split};
