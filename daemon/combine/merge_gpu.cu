/* Sorts the rows together with their places in the input, finds where each run of equal rows
 * starts, and sums the runs. The sort is stable and one thread sums a column of a run from first to
 * last, which gives the host's bits. */
#include "daemon/combine/merge.h"

#include <algorithm>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_select.cuh>

#include "daemon/combine/cuda_try.h"
#include "daemon/combine/kernels.h"
#include "daemon/combine/row_bits.h"
#include "daemon/combine/total.cuh"

namespace {

/* Several times what any GPU runs at once; threads loop over the rest. */
constexpr uint64_t MAX_BLOCKS = 8192;

/* A long run is a chain of additions, so its speed is how many loads are in flight. */
constexpr uint32_t ROWS_IN_FLIGHT = 8;

/* By default the allocator hands everything back at each wait, and the next merge maps it anew. */
constexpr uint64_t KEPT_POOL_BYTES = 64 << 20;

constexpr size_t SCRATCH_ALIGNMENT = 256;

struct Runs {
    uint64_t *rows;   /* sorted */
    uint32_t *order;  /* where each of them is in the input */
    uint32_t *starts; /* indices into both */
    uint32_t *count;
};

struct StartsRun {
    const uint64_t *rows;

    DEVICE bool operator()(uint32_t index) const {
        return index == 0 || rows[index] != rows[index - 1];
    }
};

DEVICE uint64_t thread_index() {
    return uint64_t(blockIdx.x) * BLOCK_THREADS + threadIdx.x;
}

DEVICE uint64_t n_threads() {
    return uint64_t(gridDim.x) * BLOCK_THREADS;
}

unsigned blocks_for(uint64_t items) {
    return unsigned(std::min(items / BLOCK_THREADS + 1, MAX_BLOCKS));
}

__global__ void count_up(uint32_t *numbers, uint64_t n) {
    for (uint64_t i = thread_index(); i < n; i += n_threads())
        numbers[i] = uint32_t(i);
}

/* A cell is a thread's piece of a row: a vector if the width allows, otherwise one element. */
template <int BYTES>
using Unsigned = std::conditional_t<BYTES <= 2, std::conditional_t<BYTES == 1, uint8_t, uint16_t>,
                                    std::conditional_t<BYTES == 4, uint32_t, uint64_t>>;

template <class Cell> DEVICE uint4 vector_from(Cell cell) {
    uint4 vector = {};
    memcpy(&vector, &cell, sizeof cell);
    return vector;
}

template <dtype DTYPE, class Cell>
DEVICE Cell sum_column(const Cell *column, uint64_t row_cells, const uint32_t *order, uint32_t n) {
    if (n == 1)
        return column[order[0] * row_cells];
    Total<DTYPE> total;
    total.start(OP_SUM);
#pragma unroll 1
    for (uint32_t first = 0; first < n; first += ROWS_IN_FLIGHT) {
        Cell cells[ROWS_IN_FLIGHT];
#pragma unroll
        for (uint32_t i = 0; i < ROWS_IN_FLIGHT; i++)
            cells[i] = column[order[min(first + i, n - 1)] * row_cells];
#pragma unroll
        for (uint32_t i = 0; i < ROWS_IN_FLIGHT; i++)
            if (first + i < n)
                total.template fold<OP_SUM>(vector_from(cells[i]));
    }
    uint4 bits = total.bits();
    Cell sum;
    memcpy(&sum, &bits, sizeof sum);
    return sum;
}

template <dtype DTYPE, class Cell>
__global__ void __launch_bounds__(BLOCK_THREADS) sum_runs(merge merge, Runs runs) {
    uint64_t n_runs = *runs.count, row_cells = merge.width * Type<DTYPE>::bytes / sizeof(Cell);
    for (uint64_t run = thread_index(); run < n_runs; run += n_threads())
        merge.merged_rows[run] = int64_t(runs.rows[runs.starts[run]]);

    for (uint64_t cell = thread_index(); cell < n_runs * row_cells; cell += n_threads()) {
        uint64_t run = cell / row_cells;
        uint32_t start = runs.starts[run];
        uint32_t end = run + 1 < n_runs ? runs.starts[run + 1] : uint32_t(merge.n_rows);
        const Cell *column = static_cast<const Cell *>(merge.values) + (cell - run * row_cells);
        static_cast<Cell *>(merge.merged_values)[cell] =
            sum_column<DTYPE>(column, row_cells, runs.order + start, end - start);
    }
}

struct SumKernels {
    void (*of_vectors)(merge, Runs);
    void (*of_elements)(merge, Runs);
};

#define X(NAME, name, bytes, is_float) \
    {sum_runs<DTYPE_##NAME, uint4>, sum_runs<DTYPE_##NAME, Unsigned<bytes>>},
const SumKernels sum_kernels[N_DTYPES] = {DTYPE_LIST(X)};
#undef X

/* One merge's temporary memory, in a single allocation. */
class Merger {
    const merge &input;
    cudaStream_t stream;
    Runs runs = {};
    uint32_t *indices = nullptr;
    char *cub_scratch = nullptr;
    size_t cub_bytes = 0;

    /* Without scratch memory, these two only say how much they need. */
    cudaError_t sort(size_t &bytes) {
        return cub::DeviceRadixSort::SortPairs(
            cub_scratch, bytes, reinterpret_cast<const uint64_t *>(input.rows), runs.rows, indices,
            runs.order, int(input.n_rows), 0, int(row_bits(input.height)), stream);
    }

    cudaError_t find_starts(size_t &bytes) {
        return cub::DeviceSelect::If(cub_scratch, bytes, indices, runs.starts, runs.count,
                                     int(input.n_rows), StartsRun{runs.rows}, stream);
    }

    /* Returns the size of it all. */
    size_t lay_out(uintptr_t base) {
        size_t size = 0;
        auto place = [&](auto *&array, size_t n) {
            array = reinterpret_cast<decltype(+array)>(base + size);
            size += (n * sizeof *array / SCRATCH_ALIGNMENT + 1) * SCRATCH_ALIGNMENT;
        };
        place(runs.rows, input.n_rows);
        place(runs.order, input.n_rows);
        place(runs.starts, input.n_rows);
        place(runs.count, 1);
        place(indices, input.n_rows);
        place(cub_scratch, cub_bytes);
        return size;
    }

    cudaError_t queue_kernels() {
        count_up<<<blocks_for(input.n_rows), BLOCK_THREADS, 0, stream>>>(indices, input.n_rows);
        CUDA_TRY(cudaGetLastError());
        CUDA_TRY(sort(cub_bytes));
        CUDA_TRY(find_starts(cub_bytes));

        uint64_t row_bytes = input.width * dtype_size(input.dtype);
        bool vectors = row_bytes % sizeof(uint4) == 0;
        uint64_t row_cells = vectors ? row_bytes / sizeof(uint4) : input.width;
        const SumKernels &kernels = sum_kernels[input.dtype];
        auto sum = vectors ? kernels.of_vectors : kernels.of_elements;
        unsigned blocks = blocks_for(input.n_rows * std::max<uint64_t>(row_cells, 1));
        sum<<<blocks, BLOCK_THREADS, 0, stream>>>(input, runs);
        return cudaGetLastError();
    }

  public:
    Merger(const merge &merge, cudaStream_t stream) : input(merge), stream(stream) {
    }

    cudaError_t run(uint64_t *n_merged) {
        size_t sort_bytes = 0, select_bytes = 0;
        CUDA_TRY(sort(sort_bytes));
        CUDA_TRY(find_starts(select_bytes));
        cub_bytes = std::max(sort_bytes, select_bytes);

        void *memory;
        CUDA_TRY(cudaMallocAsync(&memory, lay_out(0), stream));
        lay_out(reinterpret_cast<uintptr_t>(memory));
        uint32_t count = 0;
        cudaError_t error = queue_kernels();
        if (!error)
            error =
                cudaMemcpyAsync(&count, runs.count, sizeof count, cudaMemcpyDeviceToHost, stream);
        cudaFreeAsync(memory, stream);
        CUDA_TRY(cudaStreamSynchronize(stream));
        if (!error)
            *n_merged = count;
        return error;
    }
};

cudaError_t keep_pool_memory() {
    int device;
    cudaMemPool_t pool;
    uint64_t threshold;
    CUDA_TRY(cudaGetDevice(&device));
    CUDA_TRY(cudaDeviceGetMemPool(&pool, device));
    CUDA_TRY(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
    threshold = std::max(threshold, KEPT_POOL_BYTES);
    return cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold);
}

/* CUB's kernels have no public names, so they are loaded by running them. It sorts few rows with
 * other kernels than many. */
constexpr uint64_t FEW_ROWS = 1, MANY_ROWS = 1 << 16;

cudaError_t rehearse(int64_t *rows, cudaStream_t stream) {
    CUDA_TRY(cudaMemsetAsync(rows, 0, MANY_ROWS * sizeof *rows, stream));
    for (uint64_t n_rows : {FEW_ROWS, MANY_ROWS}) {
        merge merge = {DTYPE_FLOAT32, 1, 0, n_rows, rows, nullptr, rows + MANY_ROWS, nullptr};
        uint64_t n_merged;
        CUDA_TRY(merge_on_gpu(&merge, stream, &n_merged));
    }
    return cudaSuccess;
}

} // namespace

int merge_on_gpu(const merge *merge, void *stream, uint64_t *n_merged) {
    /* CUB reports the thread's last error as its own, so none may linger before or after. */
    cudaGetLastError();
    cudaError_t error = Merger(*merge, cudaStream_t(stream)).run(n_merged);
    cudaGetLastError();
    return error;
}

int merge_prepare_gpu(void *stream) {
    for (const SumKernels &kernels : sum_kernels) {
        cudaFuncAttributes attributes;
        CUDA_TRY(cudaFuncGetAttributes(&attributes, kernels.of_vectors));
        CUDA_TRY(cudaFuncGetAttributes(&attributes, kernels.of_elements));
    }
    CUDA_TRY(keep_pool_memory());
    int64_t *rows;
    CUDA_TRY(cudaMalloc(&rows, 2 * MANY_ROWS * sizeof *rows));
    cudaError_t error = rehearse(rows, cudaStream_t(stream));
    cudaFree(rows);
    return error;
}
