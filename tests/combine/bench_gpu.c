/* The GPU half of bench_combine. Bandwidth counts the bytes read and the bytes written. */
#include <cuda_runtime_api.h>
#include <err.h>
#include <inttypes.h>
#include <stdio.h>

#include "daemon/combine/launch.h"
#include "tests/combine/bench.h"

#define LARGEST_BYTES (256 * MiB)
#define DEVICE_BYTES (2 * MAX_RANKS * (LARGEST_BYTES + MiB))

/* Launches in a row, so that the wait for the last is a small part of the time. */
#define REPEATS 10

static cudaStream_t stream;
static struct launcher *launcher;

static void check(int error) {
    if (error)
        errx(EXIT_FAILURE, "%s", cudaGetErrorString((cudaError_t)error));
}

static void run_repeatedly(const void *combine) {
    for (int i = 0; i < REPEATS; i++)
        check(launcher_combine(launcher, combine, 1));
    check(cudaStreamSynchronize(stream));
}

static void memcpy_repeatedly(const void *argument) {
    const struct combine *copy = argument;
    for (int i = 0; i < REPEATS; i++)
        check(cudaMemcpyAsync(copy->targets[0], copy->sources[0], copy->count,
                              cudaMemcpyDeviceToDevice, stream));
    check(cudaStreamSynchronize(stream));
}

static void run_once(const void *combine) {
    check(launcher_combine(launcher, combine, 1));
    check(cudaStreamSynchronize(stream));
}

static void run_small(const void *combines) {
    check(launcher_combine(launcher, combines, N_SMALL_COMBINES));
    check(cudaStreamSynchronize(stream));
}

static void run_merge(const void *merge) {
    uint64_t n_merged;
    check(merge_on_gpu(merge, stream, &n_merged));
}

static double gigabytes_per_second(void (*run)(const void *), const struct combine *combine) {
    uint64_t traffic =
        combine->count * dtype_size(combine->dtype) * (combine->n_sources + combine->n_targets);
    return (double)traffic * REPEATS / time_calls(run, combine) / 1000;
}

/* Unaligned buffers each start one element further from a round address than the last. */
static void bench_row(enum dtype dtype, bool aligned, uint64_t bytes, char *memory) {
    static const unsigned fans[][2] = {{1, 1}, {1, 4}, {2, 2}, {3, 3}, {4, 4}, {8, 8}};
    printf("%12s %10s", dtype_names[dtype], aligned ? "aligned" : "unaligned");
    for (size_t i = 0; i < ARRAY_LENGTH(fans); i++) {
        struct workload workload;
        workload_init(&workload, dtype, fans[i][0], fans[i][1], bytes, memory,
                      bytes + (aligned ? 0 : dtype_size(dtype)));
        printf(" %4u>%u %5.0f", fans[i][0], fans[i][1],
               gigabytes_per_second(run_repeatedly, &workload.combine));
    }
    printf("\n");
}

static void bench_bandwidth(uint64_t bytes, char *memory) {
    static const enum dtype dtypes[] = {DTYPE_FLOAT32, DTYPE_BFLOAT16, DTYPE_FLOAT8_E4M3};
    struct workload copy;
    workload_init(&copy, DTYPE_UINT8, 1, 1, bytes, memory, bytes);
    printf("%" PRIu64 " MiB, sources>targets and GB/s; cudaMemcpy %.0f\n", bytes / MiB,
           gigabytes_per_second(memcpy_repeatedly, &copy.combine));
    for (size_t i = 0; i < ARRAY_LENGTH(dtypes); i++) {
        bench_row(dtypes[i], true, bytes, memory);
        bench_row(dtypes[i], false, bytes, memory);
    }
}

static void bench_latency(char *memory) {
    struct workload workload;
    workload_init(&workload, DTYPE_FLOAT32, 2, 2, 4 * KiB, memory, 4 * KiB);
    printf("one combine of 4 KiB: %.1f us\n", time_calls(run_once, &workload.combine));
    printf("%d combines of %d bytes: %.1f us\n", N_SMALL_COMBINES, SMALL_BYTES,
           time_calls(run_small, small_combines(memory)));
}

static void copy_to_gpu(void *to, const void *from, size_t size) {
    check(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream));
    check(cudaStreamSynchronize(stream));
}

static void fill_device(char *memory) {
    static char numbers[MiB];
    fill_with_numbers(numbers, sizeof numbers);
    copy_to_gpu(memory, numbers, sizeof numbers);
    for (size_t filled = sizeof numbers; filled < DEVICE_BYTES; filled *= 2)
        copy_to_gpu(memory + filled, memory, MIN(filled, DEVICE_BYTES - filled));
}

void bench_gpu(void) {
    struct cudaDeviceProp properties;
    if (cudaGetDeviceProperties(&properties, 0) != cudaSuccess) {
        printf("GPU: none\n");
        return;
    }
    printf("GPU: %s\n", properties.name);
    char *memory;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(launcher_new(stream, &launcher));
    check(cudaMalloc((void **)&memory, DEVICE_BYTES));
    fill_device(memory);

    bench_bandwidth(16 * MiB, memory);
    bench_bandwidth(LARGEST_BYTES, memory);
    bench_latency(memory);
    bench_merges(memory, copy_to_gpu, run_merge);

    check(cudaFree(memory));
    launcher_free(launcher);
    check(cudaStreamDestroy(stream));
}
