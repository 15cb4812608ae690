/* What the stand-in for NCCL adds to a repeated call: the calling thread's time in ncclAllReduce
 * and in coll_all_reduce, on a stream of one rank. Prints medians of alternating bursts as JSON. */
#include <collclient.h>
#include <err.h>
#include <nccl.h>
#include <stdio.h>

#include "ipc/spin.h"
#include "protocol/util.h"

enum {
    N_BURSTS = 201,
    BURST_CALLS = 50, /* too few to fill CUDA's queue, where the call would wait */
    COUNT = 1024
};

static ncclComm_t comm;
static coll_group *group;
static cudaStream_t stream;
static void *data;

#define CHECK(call) check((int)(call), #call)

static void check(int result, const char *call) {
    if (result)
        errx(EXIT_FAILURE, "%s: error %d: %s", call, result, coll_last_error());
}

static double time_burst_us(bool through_nccl) {
    uint64_t start = now_ns();
    for (int i = 0; i < BURST_CALLS; i++)
        if (through_nccl)
            CHECK(ncclAllReduce(data, data, COUNT, ncclFloat32, ncclSum, comm, stream));
        else
            CHECK(coll_all_reduce(group, data, data, COUNT, COLL_FLOAT32, COLL_SUM, stream, NULL));
    double time = (double)(now_ns() - start) / MICROSECOND / BURST_CALLS;
    CHECK(cudaStreamSynchronize(stream));
    return time;
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(void) {
    coll_join_options options = {.size = sizeof(options), .flags = COLL_TRANSIENT};
    double times[2][N_BURSTS];
    coll_client *client;

    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(cudaMalloc(&data, COUNT * sizeof(float)));
    CHECK(ncclCommInitAll(&comm, 1, NULL));
    CHECK(coll_connect(NULL, &client));
    CHECK(coll_group_join(client, "nccl-overhead", 0, 1, &options, &group));
    for (int burst = 0; burst < N_BURSTS; burst++)
        for (int through_nccl = 0; through_nccl < 2; through_nccl++)
            times[through_nccl][burst] = time_burst_us(through_nccl);
    for (int i = 0; i < 2; i++)
        qsort(times[i], N_BURSTS, sizeof(double), compare_times);
    printf("{\"direct_us\": %.3f, \"nccl_us\": %.3f}\n", times[0][N_BURSTS / 2],
           times[1][N_BURSTS / 2]);
    coll_disconnect(client);
    CHECK(ncclCommDestroy(comm));
    return EXIT_SUCCESS;
}
