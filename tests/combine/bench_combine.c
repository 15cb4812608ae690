/* Times the primitives alone: no daemon, no clients, and inputs that nobody rewrites. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "daemon/combine/pool.h"
#include "ipc/spin.h"
#include "tests/combine/bench.h"

#define LARGEST_BYTES (64 * MiB)
#define MERGE_ROWS 40000
#define MERGE_HEIGHT 1000000

#define TIME_PER_FIGURE (20 * MILLISECOND)
#define MIN_CALLS 5
#define MAX_CALLS 1001

static struct pool *pool;

void workload_init(struct workload *workload, enum dtype dtype, unsigned n_sources,
                   unsigned n_targets, uint64_t bytes, char *memory, uint64_t stride) {
    for (unsigned i = 0; i < n_sources + n_targets; i++)
        workload->buffers[i] = memory + i * stride;
    workload->combine = (struct combine){
        .dtype = dtype,
        .op = OP_SUM,
        .divisor = 1,
        .n_sources = n_sources,
        .n_targets = n_targets,
        .count = bytes / dtype_size(dtype),
        .sources = workload->buffers,
        .targets = workload->buffers + n_sources,
    };
}

const struct combine *small_combines(char *memory) {
    static struct workload workloads[N_SMALL_COMBINES];
    static struct combine combines[N_SMALL_COMBINES];
    for (size_t i = 0; i < N_SMALL_COMBINES; i++) {
        workload_init(&workloads[i], DTYPE_FLOAT32, 2, 2, SMALL_BYTES, memory + i * SMALL_BYTES,
                      N_SMALL_COMBINES * SMALL_BYTES);
        combines[i] = workloads[i].combine;
    }
    return combines;
}

void fill_with_numbers(void *memory, size_t size) {
    for (size_t i = 0; i < size / sizeof(uint64_t); i++)
        ((uint64_t *)memory)[i] =
            0x3838383838383838 | (i * 0x9e3779b97f4a7c15 & 0x8787878787878787);
}

static int compare_times(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

double time_calls(void (*function)(const void *), const void *argument) {
    uint64_t times[MAX_CALLS], total = 0;
    size_t n = 0;
    while (n < MIN_CALLS || (n < MAX_CALLS && total < TIME_PER_FIGURE)) {
        uint64_t start = now_ns();
        function(argument);
        total += times[n++] = now_ns() - start;
    }
    qsort(times, n, sizeof *times, compare_times);
    uint64_t median = times[n / 2];
    return (double)median / (double)MICROSECOND;
}

static void run_on_pool(const struct combine *combines, size_t n) {
    struct pool_work *work = pool_combine(pool, combines, n);
    for (uint64_t start = now_ns(); work && !pool_test(pool, work);)
        spin_relax(now_ns() - start);
}

static void run_one(const void *combine) {
    run_on_pool(combine, 1);
}

static void run_small(const void *combines) {
    run_on_pool(combines, N_SMALL_COMBINES);
}

static void run_merge(const void *merge) {
    uint64_t n_merged;
    if (!merge_on_host(merge, &n_merged))
        errx(EXIT_FAILURE, "out of memory");
}

static void bench_sizes(char *memory) {
    printf("float32 sum, as many targets as sources, us\n%10s %10s %10s %10s\n", "KiB", "2", "4",
           "8");
    for (uint64_t bytes = 16 * KiB; bytes <= LARGEST_BYTES; bytes *= 4) {
        printf("%10" PRIu64, bytes / KiB);
        for (unsigned n = 2; n <= MAX_RANKS; n *= 2) {
            struct workload workload;
            workload_init(&workload, DTYPE_FLOAT32, n, n, bytes, memory, bytes);
            printf(" %10.1f", time_calls(run_one, &workload.combine));
        }
        printf("\n");
    }
}

static void bench_types(char *memory) {
    printf("4 sources and targets of 256 KiB, us\n%12s %8s %8s\n", "", "sum", "avg");
    for (enum dtype dtype = 0; dtype < N_DTYPES; dtype++) {
        struct workload workload;
        workload_init(&workload, dtype, 4, 4, 256 * KiB, memory, 256 * KiB);
        printf("%12s %8.1f", dtype_names[dtype], time_calls(run_one, &workload.combine));
        workload.combine.divisor = 4;
        printf(" %8.1f\n", time_calls(run_one, &workload.combine));
    }
}

void bench_merges(char *memory, void (*copy_in)(void *to, const void *from, size_t size),
                  void (*run)(const void *merge)) {
    static int64_t rows[MERGE_ROWS];
    struct merge merge = {
        .dtype = DTYPE_FLOAT32,
        .height = MERGE_HEIGHT,
        .n_rows = MERGE_ROWS,
        .rows = (int64_t *)memory,
        .merged_rows = (int64_t *)(memory + sizeof rows),
        .values = memory + 2 * sizeof rows,
        .merged_values = memory + LARGEST_BYTES,
    };
    for (int repeated = 0; repeated < 2; repeated++) {
        for (size_t i = 0; i < MERGE_ROWS; i++)
            rows[i] = repeated ? 7 : random() % MERGE_HEIGHT;
        copy_in(memory, rows, sizeof rows);
        for (merge.width = 1; merge.width <= 128; merge.width *= 128)
            printf("merging %d %s rows of width %" PRIu64 ": %.1f us\n", MERGE_ROWS,
                   repeated ? "equal" : "random", merge.width, time_calls(run, &merge));
    }
}

static void copy_on_host(void *to, const void *from, size_t size) {
    memcpy(to, from, size);
}

static void bench_host(void) {
    size_t size = 2 * MAX_RANKS * LARGEST_BYTES;
    AUTO_FREE char *memory = aligned_alloc(4 * KiB, size);
    if (!memory || !(pool = pool_new(0)))
        err(EXIT_FAILURE, "cannot set up");
    fill_with_numbers(memory, size);
    printf("Host: %u threads, %s\n", pool_threads(pool), pool_vector_instructions(pool));
    bench_sizes(memory);
    bench_types(memory);
    printf("%d combines of %d bytes: %.1f us\n", N_SMALL_COMBINES, SMALL_BYTES,
           time_calls(run_small, small_combines(memory)));
    bench_merges(memory, copy_on_host, run_merge);
    pool_free(pool);
}

int main(void) {
    bench_host();
#ifdef HAVE_GPU
    bench_gpu();
#endif
    return EXIT_SUCCESS;
}
