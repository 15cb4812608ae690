/* GPU combines and merges against the host's bits. */
#include <cuda_runtime_api.h>
#include <stdatomic.h>
#include <unistd.h>

#include "daemon/combine/host.h"
#include "daemon/combine/kernels.h"
#include "daemon/combine/launch.h"
#include "tests/combine/scenarios.h"

#define EXIT_SKIPPED 77

/* Larger than any scenario. Allocating once keeps the suite quick. */
#define DEVICE_BYTES (64 * MiB)

#define assert_cuda(call)                                        \
    do {                                                         \
        cudaError_t error_ = (cudaError_t)(call);                \
        if (error_ != cudaSuccess)                               \
            fail_msg("%s: %s", #call, cudaGetErrorName(error_)); \
    } while (0)

static cudaStream_t stream;
static struct launcher *launcher;
static char *device_memory;

static void copy(void *to, const void *from, size_t size) {
    assert_cuda(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream));
    assert_cuda(cudaStreamSynchronize(stream));
}

static void combine_on_host(const struct batch *batch) {
    for (const struct combine *combine = batch->combines; combine < batch->combines + batch->n;
         combine++)
        host_combine(instruction_set_at(0), combine, 0, combine->count * dtype_size(combine->dtype),
                     false);
}

static struct batch *move_to(char *memory, const struct batch *batch) {
    assert_true(batch->size <= DEVICE_BYTES);
    struct batch *moved = batch_copy(batch);
    copy(memory, moved->arena, moved->size);
    batch_rebase(moved, moved->arena, memory);
    return moved;
}

/* Frees both batches. */
static void move_back_and_compare(char *memory, struct batch *moved, struct batch *expected) {
    cudaError_t error = cudaStreamSynchronize(stream);
    batch_rebase(moved, memory, moved->arena);
    if (error) {
        print_combine(moved->combines);
        fail_msg("%s in a batch of %zu that starts so", cudaGetErrorName(error), moved->n);
    }
    copy(moved->arena, memory, moved->size);
    assert_batches_equal(moved, expected);
    batch_free(moved);
    batch_free(expected);
}

static void check_batch_in(char *memory, const struct batch *batch) {
    struct batch *moved = move_to(memory, batch), *expected = batch_copy(batch);
    assert_cuda(launcher_combine(launcher, moved->combines, moved->n));
    combine_on_host(expected);
    move_back_and_compare(memory, moved, expected);
}

void check_batch(const struct batch *batch) {
    check_batch_in(device_memory, batch);
}

static uint64_t gpu_merge(const struct merge *merge) {
    size_t row_size = merge->n_rows * sizeof(int64_t);
    size_t value_size = merge->n_rows * merge->width * dtype_size(merge->dtype);
    size_t rows_room = align_up(row_size, 16), values_room = align_up(value_size + 1, 16);
    assert_true(2 * (rows_room + values_room) <= DEVICE_BYTES);

    struct merge moved = *merge;
    moved.rows = (int64_t *)device_memory;
    moved.merged_rows = (int64_t *)(device_memory + rows_room);
    moved.values = device_memory + 2 * rows_room;
    moved.merged_values = device_memory + 2 * rows_room + values_room;
    copy((void *)moved.rows, merge->rows, row_size);
    copy((void *)moved.values, merge->values, value_size);
    copy(moved.merged_values, merge->merged_values, value_size + 1);

    uint64_t n_merged;
    assert_cuda(merge_on_gpu(&moved, stream, &n_merged));
    copy(merge->merged_rows, moved.merged_rows, row_size);
    copy(merge->merged_values, moved.merged_values, value_size + 1);
    return n_merged;
}

void check_merge(const struct merge *merge) {
    assert_merges_agree(merge, gpu_merge, host_merge);
}

static void mapped_host_memory(void **state) {
    const struct shape shapes[] = {
        {DTYPE_FLOAT32, OP_SUM, 3, 2, 10000},
        {DTYPE_FLOAT16, OP_MAX, 2, 2, 10001, .layout = ANY_BYTE, .in_place = true},
        {DTYPE_UINT8, OP_SUM, 1, 2, 40001, .layout = ANY_BYTE},
    };
    struct batch *batch = batch_new(shapes, ARRAY_LENGTH(shapes));
    void *mapped;
    assert_cuda(cudaHostAlloc(&mapped, batch->size, cudaHostAllocMapped));
    check_batch_in(mapped, batch);
    assert_cuda(cudaFreeHost(mapped));
    batch_free(batch);
}

static uint64_t launches_for(size_t n, struct shape shape) {
    AUTO_FREE struct shape *shapes = calloc(n, sizeof *shapes);
    for (size_t i = 0; i < n; i++)
        shapes[i] = shape;
    uint64_t before = launcher_launches(launcher);
    check_shapes(shapes, n);
    return launcher_launches(launcher) - before;
}

static void combines_of_one_type_share_launches(void **state) {
    assert_int_equal(launches_for(1000, (struct shape){DTYPE_FLOAT32, OP_SUM, 4, 4, 64}), 1);
    assert_int_equal(launches_for(5000, (struct shape){DTYPE_FLOAT32, OP_SUM, 2, 2, 8}), 2);
    assert_int_equal(launches_for(3, (struct shape){DTYPE_FLOAT32, OP_SUM, 2, 2, 0}), 0);
}

/* Gives up in the end, so that a launcher that waits fails the test and does not hang it. */
static void hold_stream(void *held) {
    for (int i = 0; i < 2000 && atomic_load((atomic_bool *)held); i++)
        usleep(1000);
    atomic_store((atomic_bool *)held, false);
}

static void tables_queue_up_behind_a_busy_stream(void **state) {
    enum {
        N_CALLS = 24,
        PER_CALL = 30
    }; /* more calls than uploads, too large for parameters */
    struct shape shapes[N_CALLS * PER_CALL];
    for (size_t i = 0; i < ARRAY_LENGTH(shapes); i++)
        shapes[i] = (struct shape){DTYPE_INT32, OP_SUM, 2, 1, 10 + i % 7, .in_place = true};
    struct batch *expected = batch_new(shapes, ARRAY_LENGTH(shapes));
    struct batch *moved = move_to(device_memory, expected);

    static atomic_bool held = true;
    assert_cuda(cudaLaunchHostFunc(stream, hold_stream, &held));
    for (size_t i = 0; i < N_CALLS; i++)
        assert_cuda(launcher_combine(launcher, moved->combines + i * PER_CALL, PER_CALL));
    bool was_still_held = atomic_exchange(&held, false);
    combine_on_host(expected);
    move_back_and_compare(device_memory, moved, expected);
    assert_true(was_still_held);
}

static void counts_beyond_32_bits(void **state) {
    const uint64_t boundary = UINT64_C(1) << 32, count = boundary + 20001;
    char *bytes;
    if (cudaMalloc((void **)&bytes, count + 1) != cudaSuccess)
        skip();
    void *buffers[] = {bytes, bytes};
    assert_cuda(cudaMemsetAsync(bytes, 3, count + 1, stream));
    assert_cuda(launcher_combine(
        launcher, &(struct combine){DTYPE_UINT8, OP_PROD, 1, 2, 1, count, buffers, buffers}, 1));

    const uint64_t probes[] = {0, boundary / 2, boundary - 1, boundary, count - 1, count};
    for (size_t i = 0; i < ARRAY_LENGTH(probes); i++) {
        char byte;
        copy(&byte, bytes + probes[i], 1);
        assert_int_equal(byte, probes[i] < count ? 9 : 3);
    }
    assert_cuda(cudaFree(bytes));
}

/* Under MPS it would make them wait for the clients' long kernels. */
static void no_kernel_needs_shared_memory(void **state) {
    for (unsigned i = 0; i < 2 * N_KERNELS; i++) {
        struct kernel kernel = kernel_at(i / 2);
        struct cudaFuncAttributes attributes;
        assert_cuda(cudaFuncGetAttributes(&attributes, i % 2 ? kernel.with_small_table
                                                             : kernel.with_table_address));
        assert_int_equal(attributes.sharedSizeBytes, 0);
    }
}

static int open_gpu(void **state) {
    assert_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    assert_cuda(cudaMalloc((void **)&device_memory, DEVICE_BYTES));
    assert_cuda(launcher_new(stream, &launcher));
    return 0;
}

static int close_gpu(void **state) {
    launcher_free(launcher);
    assert_cuda(cudaFree(device_memory));
    assert_cuda(cudaStreamDestroy(stream));
    return 0;
}

static void needs_a_gpu(void **state) {
    skip();
}

#define GPU_TEST_LIST(X)                    \
    X(mapped_host_memory)                   \
    X(combines_of_one_type_share_launches)  \
    X(tables_queue_up_behind_a_busy_stream) \
    X(no_kernel_needs_shared_memory)        \
    X(counts_beyond_32_bits)

/* The argument is a pattern for cases to leave out. */
int main(int argc, char **argv) {
    int n_gpus;
    if (argc > 1)
        cmocka_set_skip_filter(argv[1]);
    if (cudaGetDeviceCount(&n_gpus) != cudaSuccess || n_gpus == 0) {
        const struct CMUnitTest skipped[] = {cmocka_unit_test(needs_a_gpu)};
        cmocka_run_group_tests_name("combine_gpu", skipped, NULL, NULL);
        return EXIT_SKIPPED;
    }
    const struct CMUnitTest tests[] = {SCENARIO_LIST(SEEDED_TEST) GPU_TEST_LIST(SEEDED_TEST)};
    return cmocka_run_group_tests_name("combine_gpu", tests, open_gpu, close_gpu);
}
