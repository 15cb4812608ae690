/* A rank of packaging/demo.sh. It all-reduces and checks the result, step after step, until any
 * rank gets SIGTERM. When a peer is lost it recovers, and carries on with whoever takes the seat.
 */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

#include "example.h"

#define COUNT (1 << 20)
#define BYTES (COUNT * sizeof(float))
#define PAUSE_US 20000

struct rank {
    coll_group *group;
    float *host;
    float *gpu; /* NULL to work on host memory */
    coll_stream stream;
};

/* The maximum over all ranks tells a newcomer where the others are. */
struct progress {
    int64_t step;
    int64_t stopping;
};

static volatile sig_atomic_t stop_requested;

static void request_stop(int signal_number) {
    stop_requested = 1;
}

#ifdef WITH_CUDA
static void require_cuda(cudaError_t error) {
    if (error != cudaSuccess)
        errx(EXIT_FAILURE, "%s", cudaGetErrorString(error));
}

static void open_gpu(struct rank *self, int rank) {
    cudaStream_t stream;
    int n_gpus;

    require_cuda(cudaGetDeviceCount(&n_gpus));
    require_cuda(cudaSetDevice(rank % n_gpus));
    require_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    require_cuda(cudaMalloc((void **)&self->gpu, BYTES));
    self->stream = stream;
}

static void copy_and_wait(const struct rank *self, void *to, const void *from) {
    require_cuda(cudaMemcpyAsync(to, from, BYTES, cudaMemcpyDefault, self->stream));
    require_cuda(cudaStreamSynchronize(self->stream));
}
#else
static void open_gpu(struct rank *self, int rank) {
    errx(EXIT_FAILURE, "GPU memory needs a build with the CUDA Toolkit and NCCL");
}

static void copy_and_wait(const struct rank *self, void *to, const void *from) {
    memcpy(to, from, BYTES);
}
#endif

static float gradient(int64_t step, int index) {
    return (float)((step + index) % 1000);
}

static coll_status agree(coll_group *group, struct progress *progress) {
    struct progress own = {progress->step, stop_requested}, agreed;
    coll_status status =
        finish(group, coll_all_reduce(group, &own, &agreed, 2, COLL_INT64, COLL_MAX, NULL, NULL));

    if (status == COLL_OK)
        *progress = agreed;
    return status;
}

static coll_status sum_and_check(const struct rank *self, int64_t step) {
    int rank = coll_group_rank(self->group), size = coll_group_size(self->group);
    int sum_of_factors = size * (size + 1) / 2;
    float *data = self->gpu ? self->gpu : self->host;

    for (int i = 0; i < COUNT; i++)
        self->host[i] = gradient(step, i) * (float)(rank + 1);
    if (self->gpu)
        copy_and_wait(self, self->gpu, self->host);

    coll_status status =
        finish(self->group, coll_all_reduce(self->group, data, data, COUNT, COLL_FLOAT32, COLL_SUM,
                                            self->stream, NULL));
    if (status != COLL_OK)
        return status;

    if (self->gpu)
        copy_and_wait(self, self->host, self->gpu);
    for (int i = 0; i < COUNT; i++)
        if (self->host[i] != gradient(step, i) * (float)sum_of_factors)
            errx(EXIT_FAILURE, "rank %d: element %d of step %lld is wrong", rank, i,
                 (long long)step);
    return COLL_OK;
}

static void train(const struct rank *self) {
    int rank = coll_group_rank(self->group), n_right = 0;
    struct progress progress = {.step = 1};
    uint64_t announced_epoch = 0;

    while (!progress.stopping) {
        coll_status status = agree(self->group, &progress);
        if (status == COLL_OK)
            status = sum_and_check(self, progress.step);
        if (status == COLL_PEER_LOST) {
            printf("rank %d: %s: %s\n", rank, coll_status_name(status), coll_last_error());
            require(coll_group_recover(self->group));
            continue;
        }
        require(status);

        if (announced_epoch != coll_group_epoch(self->group)) {
            announced_epoch = coll_group_epoch(self->group);
            printf("rank %d: the sum is right at step %lld, in epoch %llu\n", rank,
                   (long long)progress.step, (unsigned long long)announced_epoch);
        }
        n_right++;
        progress.step++;
        usleep(PAUSE_US);
    }
    printf("rank %d: done, with %d sums checked\n", rank, n_right);
}

int main(int argc, char **argv) {
    struct rank self = {0};
    coll_client *client;

    if (argc != 5 || (strcmp(argv[4], "gpu") != 0 && strcmp(argv[4], "host") != 0))
        errx(2, "usage: demo-rank GROUP RANK SIZE gpu|host");
    int rank = parse_number(argv[2]), size = parse_number(argv[3]);
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGTERM, request_stop);

    if (strcmp(argv[4], "gpu") == 0)
        open_gpu(&self, rank);
    require(coll_connect(NULL, &client));
    require(coll_group_join(client, argv[1], rank, size, NULL, &self.group));
    require(coll_alloc(client, BYTES, (void **)&self.host));
    train(&self);
    coll_disconnect(client);
    return EXIT_SUCCESS;
}
