#include <cuda_runtime.h>
#include <stdio.h>
#include <strings.h>

extern "C" {
#include "device.h"
#include "team.h"
}

#define CHECK(call) check(call, #call)

static constexpr unsigned kernel_threads = 256;
static constexpr unsigned busy_threads = 128;
static constexpr long long busy_limit_cycles = 60'000'000'000; /* about half a minute */

static cudaStream_t stream, busy_stream;
static unsigned *counters, *busy_stop;

static __global__ void count_launch(unsigned *launches) {
    launches[threadIdx.x]++;
}

/* The limit frees the GPU if the order to stop never comes. */
static __global__ void keep_busy(volatile unsigned *stop) {
    long long start = clock64();
    float value = static_cast<float>(threadIdx.x);

    while (!*stop && clock64() - start < busy_limit_cycles)
        for (int i = 0; i < 4096; i++)
            value = value * 0.5f + 1;
    if (value < 0) /* never, but it keeps the arithmetic in */
        *stop = 1;
}

static void check(cudaError_t error, const char *call) {
    if (error != cudaSuccess)
        team_fail(EXIT_FAILURE, "%s: %s", call, cudaGetErrorString(error));
}

static bool has_uuid(int device, const char *uuid) {
    cudaDeviceProp properties;
    char text[48] = "GPU-", *end = text + 4;

    CHECK(cudaGetDeviceProperties(&properties, device));
    for (int i = 0; i < 16; i++) {
        bool starts_field = i == 4 || i == 6 || i == 8 || i == 10;
        end += snprintf(end, 4, starts_field ? "-%02x" : "%02x",
                        static_cast<unsigned char>(properties.uuid.bytes[i]));
    }
    return strcasecmp(text, uuid) == 0;
}

static int find_device(const char *uuid) {
    int n_devices;

    CHECK(cudaGetDeviceCount(&n_devices));
    for (int device = 0; device < n_devices; device++)
        if (has_uuid(device, uuid))
            return device;
    team_fail(EXIT_FAILURE, "%s is not visible to this process; see CUDA_VISIBLE_DEVICES", uuid);
}

bool device_is_supported(void) {
    return true;
}

void device_open(const char *uuid) {
    CHECK(cudaSetDevice(uuid ? find_device(uuid) : 0));
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    counters = static_cast<unsigned *>(device_allocate(kernel_threads * sizeof(*counters)));
    device_fill(counters, 0, kernel_threads * sizeof(*counters));
    /* The first launch loads the kernel, which may wait for the whole context. */
    device_launch_kernel();
    device_wait();
}

void *device_stream(void) {
    return stream;
}

void *device_allocate(size_t bytes) {
    void *memory;
    CHECK(cudaMalloc(&memory, bytes));
    return memory;
}

void device_release(void *memory) {
    CHECK(cudaFree(memory));
}

void device_launch_kernel(void) {
    void *arguments[] = {&counters};
    CHECK(cudaLaunchKernel(count_launch, dim3(1), dim3(kernel_threads), arguments, 0, stream));
}

void device_queue_copy(void *to, const void *from, size_t bytes) {
    CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
}

void device_start_busy(void) {
    void *arguments[] = {&busy_stop};
    int device, blocks;

    if (!busy_stream) {
        CHECK(cudaStreamCreateWithFlags(&busy_stream, cudaStreamNonBlocking));
        busy_stop = static_cast<unsigned *>(device_allocate(sizeof(*busy_stop)));
    }
    CHECK(cudaGetDevice(&device));
    CHECK(cudaDeviceGetAttribute(&blocks, cudaDevAttrMultiProcessorCount, device));
    device_fill(busy_stop, 0, sizeof(*busy_stop));
    CHECK(cudaLaunchKernel(keep_busy, dim3(blocks), dim3(busy_threads), arguments, 0, busy_stream));
}

void device_stop_busy(void) {
    if (cudaStreamQuery(busy_stream) == cudaSuccess)
        team_fail(EXIT_FAILURE, "the measurement outlasted the busy kernel");
    device_fill(busy_stop, 1, sizeof(*busy_stop));
    CHECK(cudaStreamSynchronize(busy_stream));
}

size_t device_free_bytes(void) {
    size_t free_bytes, total_bytes;
    CHECK(cudaMemGetInfo(&free_bytes, &total_bytes));
    return free_bytes;
}

void device_copy(void *to, const void *from, size_t bytes) {
    device_queue_copy(to, from, bytes);
    device_wait();
}

void device_fill(void *memory, int byte, size_t bytes) {
    CHECK(cudaMemsetAsync(memory, byte, bytes, stream));
    device_wait();
}

void device_wait(void) {
    CHECK(cudaStreamSynchronize(stream));
}
