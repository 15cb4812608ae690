/* ncclAllReduce among ranks that share the first GPU. LD_PRELOAD selects another libnccl. */
#include <nccl.h>
#include <stdio.h>

#include "libclient/collctl/method/device.h"
#include "peer.h"

#define CHECK(call) check(call, #call)

static ncclUniqueId *shared_id;
static ncclComm_t communicator;

static void check(ncclResult_t result, const char *call) {
    if (result != ncclSuccess)
        team_fail(EXIT_FAILURE, "%s: %s: %s", call, ncclGetErrorString(result),
                  ncclGetLastError(NULL));
}

static void initialise(struct team *team) {
    if (team->rank == 0)
        CHECK(ncclGetUniqueId(shared_id));
    team_barrier(team);
    CHECK(ncclCommInitRank(&communicator, team->size, *shared_id, team->rank));
}

static void all_reduce(const void *send, void *recv, size_t count) {
    CHECK(ncclAllReduce(send, recv, count, ncclFloat32, ncclSum, communicator, device_stream()));
}

/* The communicator goes with the process; destroying it would only take time. */
static void run_rank(struct team *team, void *options) {
    static const struct peer nccl = {&gpu_memory, initialise, all_reduce};

    /* Otherwise NCCL accepts a second rank on a GPU only if it seems to be on another host. */
    if (!getenv("NCCL_MULTI_RANK_GPU_ENABLE")) {
        char host[32];
        snprintf(host, sizeof(host), "rank%d", team->rank);
        setenv("NCCL_HOSTID", host, 1);
    }
    device_open(NULL);
    peer_run(&nccl, options, team);
    team_barrier(team);
}

int main(int argc, char **argv) {
    struct peer_options options;
    int version;

    peer_parse_options(argc, argv, &options);
    CHECK(ncclGetVersion(&version));
    peer_report_version("%d.%d.%d", version / 10000, version / 100 % 100, version % 100);
    shared_id = team_share(sizeof(*shared_id));
    return team_run((int)options.ranks, run_rank, &options);
}
