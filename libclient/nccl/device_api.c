/* NCCL's device API lets the application's own kernels reach other ranks' memory, which colld never
 * maps into a client. Its header is C++, so the types that are only passed on are opaque here. */
#include "libclient/nccl/comm.h"

struct team {
    int size, rank, stride;
};

static ncclResult_t refuse(const char *function) {
    return fail(ncclInvalidUsage,
                "%s belongs to NCCL's device API, which cannot work through colld: the "
                "collectives run outside this process",
                function);
}

NCCL_API(ncclResult_t, ncclDevCommCreate, ncclComm_t comm, const void *requirements, void *out) {
    return refuse(__func__);
}

NCCL_API(ncclResult_t, ncclDevCommDestroy, ncclComm_t comm, const void *device_comm) {
    return refuse(__func__);
}

NCCL_API(ncclResult_t, ncclGinBarrierCreateRequirement, ncclComm_t comm, struct team team,
         int n_barriers, void *handle, void *requirement) {
    return refuse(__func__);
}

NCCL_API(ncclResult_t, ncclLsaBarrierCreateRequirement, struct team team, int n_barriers,
         void *handle, void *requirement) {
    return refuse(__func__);
}

NCCL_API(ncclResult_t, ncclLLA2ACreateRequirement, int n_blocks, int n_slots, void *handle,
         void *requirement) {
    return refuse(__func__);
}

/* The rest cannot fail, and describe ranks that can each reach only their own memory. */

NCCL_API(int, ncclLLA2ACalcSlots, int n_elements, int element_size) {
    return n_elements * (int)divide_up((uint64_t)element_size, sizeof(uint64_t));
}

static struct team world_of(ncclComm_t comm) {
    coll_group *group;
    return comm_seat(comm, &group) == ncclSuccess
               ? (struct team){coll_group_size(group), coll_group_rank(group), 1}
               : (struct team){0};
}

NCCL_API(struct team, ncclTeamWorld, ncclComm_t comm) {
    return world_of(comm);
}

NCCL_API(struct team, ncclTeamRail, ncclComm_t comm) {
    return world_of(comm);
}

NCCL_API(struct team, ncclTeamLsa, ncclComm_t comm) {
    return (struct team){1, 0, 1};
}

NCCL_API(int, ncclTeamRankToWorld, ncclComm_t comm, struct team team, int rank) {
    return world_of(comm).rank + (rank - team.rank) * team.stride;
}

NCCL_API(int, ncclTeamRankToLsa, ncclComm_t comm, struct team team, int rank) {
    return (rank - team.rank) * team.stride;
}
