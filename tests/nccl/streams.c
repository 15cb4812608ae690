/* Graphs and GPU memory. */
#include "tests/nccl/ranks.h"

static void a_graph_replays_collectives_and_buffered_sends(void) {
    ncclComm_t comm = join();
    int32_t *data = words(LARGE, 0), *in = words(SMALL, 0);
    cudaGraphExec_t launchable;
    cudaGraph_t graph;

    OK(cudaStreamBeginCapture(self.stream, cudaStreamCaptureModeGlobal));
    OK(ncclSend(data, SMALL, ncclInt32, !self.rank, ON(comm)));
    OK(ncclRecv(in, SMALL, ncclInt32, !self.rank, ON(comm)));
    OK(ncclAlltoAll(data, data, LARGE / 2, ncclInt32, ON(comm)));
    OK(ncclAlltoAll(data, data, LARGE / 2, ncclInt32, ON(comm)));
    OK(ncclAllReduce(data, data, LARGE, ncclInt32, ncclSum, ON(comm)));
    OK(cudaStreamEndCapture(self.stream, &graph));
    OK(cudaGraphInstantiate(&launchable, graph, 0));
    for (int i = 0; i < 3; i++) {
        fill(data, LARGE, 10 * i + self.rank);
        OK(cudaGraphLaunch(launchable, self.stream));
        CHECK(holds(in, SMALL, 10 * i + !self.rank, 1) && holds(data, LARGE, 20 * i + 1, 2));
    }
    OK(ncclCommDestroy(comm));
}

static void the_default_stream_orders_pinned_memory(void) {
    ncclComm_t comm = join();
    int32_t *pinned, *data = words(SMALL, 1);

    OK(cudaMallocHost((void **)&pinned, SMALL * sizeof(*pinned)));
    OK(cudaMemcpyAsync(pinned, data, SMALL * sizeof(*pinned), cudaMemcpyDefault, NULL));
    OK(ncclAllReduce(pinned, pinned, SMALL, ncclInt32, ncclSum, comm, NULL));
    OK(cudaStreamSynchronize(NULL));
    CHECK(holds(pinned, SMALL, 2, 2));
}

static void freed_memory_is_unmapped_when_the_call_returns(void) {
    ncclComm_t comm = join();
    int32_t *data = words(LARGE, 0);

    OK(ncclAllReduce(data, data, LARGE, ncclInt32, ncclSum, ON(comm)));
    CHECK(daemon_number(self.colld, "buffers.gpu_bytes") > 0);
    OK(ncclMemFree(data));
    CHECK(daemon_number(self.colld, "buffers.gpu_bytes") == 0);
}

const struct program stream_programs[] = {
    PROGRAM(a_graph_replays_collectives_and_buffered_sends, 2, .needs_gpu = true),
    PROGRAM(the_default_stream_orders_pinned_memory, 2, .needs_gpu = true),
    PROGRAM(freed_memory_is_unmapped_when_the_call_returns, 1, .needs_gpu = true),
    {0}};
