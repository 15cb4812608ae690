#include <cuda_runtime.h>
#include <stdio.h>
#include <strings.h>

extern "C" {
#include "device.h"
#include "team.h"
}

#define CHECK(call) check(call, #call)

static constexpr unsigned kernel_threads = 256;

static cudaStream_t stream;
static unsigned *counters;

static __global__ void count_launch(unsigned *launches) {
    launches[threadIdx.x]++;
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

void device_copy(void *to, const void *from, size_t bytes) {
    CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
    device_wait();
}

void device_fill(void *memory, int byte, size_t bytes) {
    CHECK(cudaMemsetAsync(memory, byte, bytes, stream));
    device_wait();
}

void device_wait(void) {
    CHECK(cudaStreamSynchronize(stream));
}
