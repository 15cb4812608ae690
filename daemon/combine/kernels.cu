/* The combine kernels. Every vector access is to an aligned address.
 *
 * A whole tile of an aligned job goes from the sources through registers to the targets. Any other
 * tile reads the aligned vectors that hold its bytes and shifts them into place; what comes along
 * with them lies in the same page and is dropped. Its results are shifted within each warp, so that
 * each target is written at its own alignment.
 *
 * None uses shared memory. A multiprocessor makes room for that only while it is empty, so under
 * MPS such a kernel would wait for the clients' long ones to end. */
#include "daemon/combine/kernels.h"

#include "daemon/combine/total.cuh"

namespace {

constexpr int WARP_THREADS = 32;
constexpr unsigned WHOLE_WARP = ~0U;

static_assert(sizeof(uint4) == ACCESS_BYTES && sizeof(job) % sizeof(uint64_t) == 0);

/* One block's part of a job. */
struct Tile {
    const uint64_t *addresses;
    uint64_t offset;
    int from, to; /* the bytes of the tile that are data */
    bool direct;  /* whole and aligned */

    DEVICE char *buffer(uint32_t index) const {
        return static_cast<char *>(__cvta_global_to_generic(addresses[index] + offset));
    }
};

/* Where in the tile this thread's vectors are. */
DEVICE int position(int vector) {
    return (vector * BLOCK_THREADS + threadIdx.x) * ACCESS_BYTES;
}

DEVICE int misalignment(const char *address) {
    return __cvta_generic_to_global(address) % ACCESS_BYTES;
}

/* The vector that starts some bytes into the first of two neighbours. */
DEVICE uint4 shifted(uint4 low, uint4 high, int bytes) {
    uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int i = 0; i < 6; i++)
        words[i] = bytes & 8 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 5; i++)
        words[i] = bytes & 4 ? words[i + 1] : words[i];
#pragma unroll
    for (int i = 0; i < 4; i++)
        words[i] = __funnelshift_r(words[i], words[i + 1], (bytes & 3) * 8);
    return make_uint4(words[0], words[1], words[2], words[3]);
}

DEVICE uint4 &vector_at(char *buffer, int position) {
    return *reinterpret_cast<uint4 *>(buffer + position);
}

template <int N> DEVICE Array<uint4, N> load_direct(const Tile &tile, uint32_t source) {
    char *buffer = tile.buffer(source);
    Array<uint4, N> vectors;
#pragma unroll
    for (int i = 0; i < N; i++)
        vectors.at[i] = vector_at(buffer, position(i));
    return vectors;
}

template <int N> DEVICE Array<uint4, N> load_shifted(const Tile &tile, uint32_t source) {
    char *buffer = tile.buffer(source);
    int shift = misalignment(buffer);
    auto holds_data = [&](int at) { return at + ACCESS_BYTES > tile.from && at < tile.to; };
    Array<uint4, N> low = {}, high = {};
#pragma unroll
    for (int i = 0; i < N; i++) {
        int at = position(i) - shift;
        if (holds_data(at))
            low.at[i] = vector_at(buffer, at);
        if (shift && holds_data(at + ACCESS_BYTES))
            high.at[i] = vector_at(buffer, at + ACCESS_BYTES);
    }
#pragma unroll
    for (int i = 0; i < N; i++)
        low.at[i] = shifted(low.at[i], high.at[i], shift);
    return low;
}

DEVICE uint4 from_lane(uint4 own, int lane) {
    return make_uint4(__shfl_sync(WHOLE_WARP, own.x, lane), __shfl_sync(WHOLE_WARP, own.y, lane),
                      __shfl_sync(WHOLE_WARP, own.z, lane), __shfl_sync(WHOLE_WARP, own.w, lane));
}

/* A thread writes the aligned vector that starts within its own and ends within the next lane's.
 * The last lane's wraps around to the start of the warp's bytes. That one, and those at the ends of
 * the data, are written by half the warp, a byte each. */
DEVICE void store_shifted(const Tile &tile, char *buffer, int own_at, uint4 own, uint4 next) {
    int shift = -misalignment(buffer) & (ACCESS_BYTES - 1), at = own_at + shift;
    int lane = threadIdx.x % WARP_THREADS, warp_at = own_at - lane * ACCESS_BYTES;
    bool wraps = shift && lane == WARP_THREADS - 1;
    bool is_whole = !wraps && at >= tile.from && at + ACCESS_BYTES <= tile.to;
    bool is_partial = wraps || (!is_whole && at + ACCESS_BYTES > tile.from && at < tile.to);
    uint4 vector = shifted(own, next, shift);

    if (is_whole)
        vector_at(buffer, at) = vector;
    for (unsigned lanes = __ballot_sync(WHOLE_WARP, is_partial); lanes; lanes &= lanes - 1) {
        int other = __ffs(lanes) - 1;
        uint32_t bytes = shifted(from_lane(vector, other), uint4{}, lane % ACCESS_BYTES).x;
        at = warp_at + (other * ACCESS_BYTES + shift + lane) % (WARP_THREADS * ACCESS_BYTES);
        if (lane < ACCESS_BYTES && at >= tile.from && at < tile.to)
            buffer[at] = char(bytes);
    }
}

template <int N> DEVICE void store(const job &job, const Tile &tile, Array<uint4, N> results) {
    if (tile.direct) {
#pragma unroll 1
        for (uint32_t target = 0; target < job.n_targets; target++) {
            char *buffer = tile.buffer(job.n_sources + target);
#pragma unroll
            for (int i = 0; i < N; i++)
                vector_at(buffer, position(i)) = results.at[i];
        }
        return;
    }
#pragma unroll
    for (int i = 0; i < N; i++) {
        /* Having it, this thread may overwrite what the next has read of a source. */
        uint4 next = from_lane(results.at[i], (threadIdx.x + 1) % WARP_THREADS);
#pragma unroll 1
        for (uint32_t target = 0; target < job.n_targets; target++)
            store_shifted(tile, tile.buffer(job.n_sources + target), position(i), results.at[i],
                          next);
    }
}

struct Copy {
    static constexpr int N = COPY_TILE_BYTES / BLOCK_THREADS / ACCESS_BYTES;
    static constexpr int blocks_per_multiprocessor = 4;

    static DEVICE Array<uint4, N> compute(const job &, const Tile &tile) {
        return tile.direct ? load_direct<N>(tile, 0) : load_shifted<N>(tile, 0);
    }
};

template <dtype DTYPE> struct Fold {
    static constexpr int N = FOLD_TILE_BYTES / BLOCK_THREADS / ACCESS_BYTES;
    /* The totals of one-byte elements take twice the registers of any other. */
    static constexpr int blocks_per_multiprocessor = Type<DTYPE>::bytes == 1 ? 3 : 4;

    Total<DTYPE> totals[N];

    template <op OP, bool SCALED = false>
    DEVICE void fold(Array<uint4, N> source, union scale scale = {}) {
#pragma unroll
        for (int i = 0; i < N; i++)
            totals[i].template fold<OP, SCALED>(source.at[i], scale);
    }

    DEVICE void take(const job &job, const Tile &tile, uint32_t index, Array<uint4, N> source) {
        if (job.scaled)
            fold<OP_SUM, true>(source, {tile.addresses[job.n_sources + job.n_targets + index]});
        else if (job.op == OP_SUM)
            fold<OP_SUM>(source);
        else if (job.op == OP_PROD)
            fold<OP_PROD>(source);
        else if (job.op == OP_MIN)
            fold<OP_MIN>(source);
        else
            fold<OP_MAX>(source);
    }

    DEVICE void take_all(const job &job, const Tile &tile) {
#pragma unroll 1
        for (uint32_t index = 0; index < job.n_sources; index++) {
            if (tile.direct && index + 1 < job.n_sources) {
                Array<uint4, N> first = load_direct<N>(tile, index);
                Array<uint4, N> second = load_direct<N>(tile, index + 1);
                take(job, tile, index, first);
                take(job, tile, ++index, second);
            } else {
                take(job, tile, index, load_shifted<N>(tile, index));
            }
        }
    }

    static DEVICE Array<uint4, N> compute(const job &job, const Tile &tile) {
        Fold fold;
#pragma unroll
        for (int i = 0; i < N; i++)
            fold.totals[i].start(op(job.op));
        fold.take_all(job, tile);
        Array<uint4, N> results;
#pragma unroll
        for (int i = 0; i < N; i++) {
            if (job.divisor > 1)
                fold.totals[i].divide(job.divisor);
            results.at[i] = fold.totals[i].bits();
        }
        return results;
    }
};

DEVICE job job_at(const uint64_t *table, uint32_t index) {
    Array<uint64_t, JOB_WORDS> words;
#pragma unroll
    for (uint32_t i = 0; i < JOB_WORDS; i++)
        words.at[i] = table[index * JOB_WORDS + i];
    return same_bits<job>(words);
}

DEVICE job job_of_block(const uint64_t *table, uint32_t n_jobs) {
    uint32_t low = 0, high = n_jobs;
    while (high - low > 1) {
        uint32_t middle = (low + high) / 2;
        if (job_at(table, middle).first_tile <= blockIdx.x)
            low = middle;
        else
            high = middle;
    }
    return job_at(table, low);
}

template <class Work> DEVICE void run_tile(const uint64_t *table, uint32_t n_jobs) {
    constexpr int tile_bytes = Work::N * BLOCK_THREADS * ACCESS_BYTES;
    const job job = job_of_block(table, n_jobs);
    Tile tile;
    tile.addresses = table + job.first_word;
    tile.offset = uint64_t(blockIdx.x - job.first_tile) * tile_bytes;
    tile.from = tile.offset == 0 ? job.begin : 0;
    tile.to = job.end - tile.offset < tile_bytes ? int(job.end - tile.offset) : tile_bytes;
    tile.direct = job.aligned && tile.to - tile.from == tile_bytes;
    store(job, tile, Work::compute(job, tile));
}

#define KERNEL __global__ void __launch_bounds__(BLOCK_THREADS, Work::blocks_per_multiprocessor)

template <class Work>
KERNEL combine_small_table(const __grid_constant__ small_table table, uint32_t n_jobs) {
    run_tile<Work>(table.words, n_jobs);
}

template <class Work> KERNEL combine_table_at(const uint64_t *__restrict__ table, uint32_t n_jobs) {
    run_tile<Work>(table, n_jobs);
}

template <class Work> kernel kernel_for() {
    return {reinterpret_cast<const void *>(combine_small_table<Work>),
            reinterpret_cast<const void *>(combine_table_at<Work>)};
}

} // namespace

kernel kernel_at(unsigned index) {
#define X(NAME, ...) kernel_for<Fold<DTYPE_##NAME>>(),
    static const kernel kernels[N_KERNELS] = {DTYPE_LIST(X) kernel_for<Copy>()};
#undef X
    return kernels[index];
}
