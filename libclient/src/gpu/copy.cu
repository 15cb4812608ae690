/* Copies between the application's memory and staging. Each row of the grid takes one segment. */
#include "ipc/cell.h"
#include "libclient/src/gpu/copy.h"

/* After this long, a kernel that waits leaves the bus to others between its looks. */
#define EAGER_NS 200000
#define NAP_NS 4000

template <int N> struct segments { copy_segment at[N]; };

union chunk {
    uint4 whole;
    char bytes[COPY_CHUNK_BYTES];
};

static __device__ void await_previous_kernel() {
#if __CUDA_ARCH__ >= 10 * EARLY_START_ARCHITECTURE
    asm volatile("griddepcontrol.wait;" : : : "memory");
#endif
}

static __device__ bool is_whole(const char *address, uint64_t left) {
    return left >= COPY_CHUNK_BYTES && (uintptr_t)address % COPY_CHUNK_BYTES == 0;
}

static __device__ chunk load(const char *from, uint64_t left) {
    chunk data = {};
    if (is_whole(from, left)) {
        data.whole = *(const uint4 *)from;
        return data;
    }
#pragma unroll
    for (unsigned i = 0; i < COPY_CHUNK_BYTES; i++)
        if (i < left)
            data.bytes[i] = from[i];
    return data;
}

static __device__ void store(char *to, uint64_t left, chunk data) {
    if (is_whole(to, left)) {
        *(uint4 *)to = data.whole;
        return;
    }
#pragma unroll
    for (unsigned i = 0; i < COPY_CHUNK_BYTES; i++)
        if (i < left)
            to[i] = data.bytes[i];
}

static __device__ void copy_from(copy_segment segment, uint64_t first, uint64_t stride) {
    for (; first < segment.bytes; first += CHUNKS_IN_FLIGHT * stride) {
        chunk data[CHUNKS_IN_FLIGHT];
#pragma unroll
        for (uint64_t i = 0, at = first; i < CHUNKS_IN_FLIGHT; i++, at += stride)
            if (at < segment.bytes)
                data[i] = load(segment.from + at, segment.bytes - at);
#pragma unroll
        for (uint64_t i = 0, at = first; i < CHUNKS_IN_FLIGHT; i++, at += stride)
            if (at < segment.bytes)
                store(segment.to + at, segment.bytes - at, data[i]);
    }
}

static __device__ void copy(copy_guard guard, copy_segment segment) {
    uint64_t at = ((uint64_t)blockIdx.x * blockDim.x + threadIdx.x) * COPY_CHUNK_BYTES;
    uint64_t stride = (uint64_t)gridDim.x * blockDim.x * COPY_CHUNK_BYTES;

    await_previous_kernel();
    /* Both of these may cross the bus, so they travel together. */
    uint32_t done = guard.done && threadIdx.x == 0 ? __ldcv(guard.done) : CELL_FINISHED;
    chunk data = at < segment.bytes ? load(segment.from + at, segment.bytes - at) : chunk{};
    if (!__syncthreads_and(done >= guard.round && done <= CELL_FINISHED))
        return;
    if (at < segment.bytes)
        store(segment.to + at, segment.bytes - at, data);
    copy_from(segment, at + stride, stride);
}

static __device__ uint64_t now_ns() {
    uint64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

static __device__ void give_signal(copy_signal signal) {
    if (!signal.word)
        return;
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    __threadfence_system();
    *(volatile uint32_t *)signal.word = signal.value;
    for (uint64_t start = now_ns(); now_ns() - start < signal.patience_ns;) {
        uint4 words = __ldcv((const uint4 *)signal.done);
        if (words.x >= signal.value || words.y || words.z)
            break;
    }
}

extern "C" __global__ void __launch_bounds__(MOST_COPY_THREADS)
    colld_copy_few(copy_guard guard, copy_signal signal,
                   const __grid_constant__ segments<FEW_SEGMENTS> list) {
    copy(guard, list.at[blockIdx.y]);
    give_signal(signal);
}

extern "C" __global__ void __launch_bounds__(MOST_COPY_THREADS)
    colld_copy_many(copy_guard guard, copy_signal signal,
                    const __grid_constant__ segments<MANY_SEGMENTS> list) {
    copy(guard, list.at[blockIdx.y]);
    give_signal(signal);
}

static __device__ bool await_outcome(const uint32_t *done) {
    for (uint64_t start = now_ns(), words;;) {
        asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(words) : "l"(done) : "memory");
        if (words >= CELL_FINISHED)
            return (uint32_t)words == CELL_FINISHED;
        if (now_ns() - start > EAGER_NS)
            __nanosleep(NAP_NS);
    }
}

static __device__ void copy_all(const copy_segment *list) {
#pragma unroll 1
    for (int i = 0; i < FEW_SEGMENTS && list[i].bytes; i++)
        copy_from(list[i], threadIdx.x * COPY_CHUNK_BYTES, blockDim.x * COPY_CHUNK_BYTES);
}

extern "C" __global__ void __launch_bounds__(MOST_COPY_THREADS)
    colld_meet(const __grid_constant__ copy_meeting meeting) {
    await_previous_kernel();
    copy_all(meeting.in);
    give_signal({meeting.ready, nullptr, 1});
    if (__syncthreads_or(threadIdx.x == 0 && await_outcome(meeting.done)))
        copy_all(meeting.out);
    give_signal({meeting.retired, nullptr, 1});
}
