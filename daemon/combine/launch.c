/* Packs combines into tables, a kernel at a time. A table too large for a launch's parameters is
 * copied to the device first; the stream's order lets all launches share one place for it. */
#include "daemon/combine/launch.h"

#include <assert.h>
#include <string.h>
#include <utlist.h>

#include "daemon/combine/arithmetic.h"
#include "daemon/combine/cuda_try.h"
#include "daemon/combine/kernels.h"
#include "protocol/util.h"

/* Holds 4096 sources with scales and as many targets, or 4000 combines of two and two. */
#define TABLE_BYTES (256 * KiB)
#define TABLE_WORDS (TABLE_BYTES / sizeof(uint64_t))

/* Pinning memory takes a millisecond, so there is enough at the start for all but long queues. */
#define INITIAL_UPLOADS 16

/* A warp then writes whole cache lines of the first target. */
#define TILE_ALIGNMENT 128

#define MAX_TILES INT32_MAX /* CUDA's limit on a grid */

struct upload {
    uint64_t *pinned;
    cudaEvent_t copied;
    struct upload *prev, *next;
};

struct launcher {
    cudaStream_t stream;
    void *device_table;
    struct upload *uploads; /* the longest unused first */
    uint64_t launches;
};

/* The combines for one kernel, among those from first up to end. */
struct selection {
    unsigned kernel;
    const struct combine *first, *end;
    uint32_t n_jobs;
    uint64_t n_words;
    uint64_t n_tiles;
};

static void upload_free(struct upload *upload) {
    if (upload->copied)
        cudaEventDestroy(upload->copied);
    if (upload->pinned)
        cudaFreeHost(upload->pinned);
    free(upload);
}

static cudaError_t add_upload(struct launcher *launcher) {
    struct upload *upload = calloc(1, sizeof *upload);
    if (!upload)
        return cudaErrorMemoryAllocation;
    cudaError_t error = cudaMallocHost((void **)&upload->pinned, TABLE_BYTES);
    if (!error)
        error = cudaEventCreateWithFlags(&upload->copied, cudaEventDisableTiming);
    if (error)
        upload_free(upload);
    else
        DL_PREPEND(launcher->uploads, upload);
    return error;
}

/* Grows where it would have to wait for the stream. */
static cudaError_t take_upload(struct launcher *launcher, struct upload **taken) {
    cudaError_t state = cudaEventQuery(launcher->uploads->copied);
    CUDA_TRY(state == cudaErrorNotReady ? add_upload(launcher) : state);
    struct upload *upload = launcher->uploads;
    DL_DELETE(launcher->uploads, upload);
    DL_APPEND(launcher->uploads, upload);
    *taken = upload;
    return cudaSuccess;
}

static cudaError_t prepare(struct launcher *launcher) {
    for (unsigned i = 0; i < N_KERNELS; i++) {
        struct cudaFuncAttributes attributes; /* asking for them loads the kernel */
        CUDA_TRY(cudaFuncGetAttributes(&attributes, kernel_at(i).with_small_table));
        CUDA_TRY(cudaFuncGetAttributes(&attributes, kernel_at(i).with_table_address));
    }
    CUDA_TRY(cudaMalloc(&launcher->device_table, TABLE_BYTES));
    for (unsigned i = 0; i < INITIAL_UPLOADS; i++)
        CUDA_TRY(add_upload(launcher));
    return merge_prepare_gpu(launcher->stream);
}

int launcher_new(void *stream, struct launcher **result) {
    struct launcher *launcher = calloc(1, sizeof *launcher);
    if (!launcher)
        return cudaErrorMemoryAllocation;
    launcher->stream = stream;
    cudaError_t error = prepare(launcher);
    if (error)
        launcher_free(launcher);
    else
        *result = launcher;
    return error;
}

void launcher_free(struct launcher *launcher) {
    if (!launcher)
        return;
    cudaFree(launcher->device_table); /* waits for whatever is queued */
    struct upload *upload, *next;
    DL_FOREACH_SAFE(launcher->uploads, upload, next)
        upload_free(upload);
    free(launcher);
}

uint64_t launcher_launches(const struct launcher *launcher) {
    return launcher->launches;
}

/* N_KERNELS if there is nothing to do. */
static unsigned kernel_of(const struct combine *combine) {
    assert(combine->op < OP_AVG && combine->n_sources > 0);
    if (combine->count == 0 || combine->n_targets == 0)
        return N_KERNELS;
    if (!combine_is_copy(combine))
        return combine->dtype;
    bool onto_itself = combine->n_targets == 1 && combine->targets[0] == combine->sources[0];
    return onto_itself ? N_KERNELS : KERNEL_COPY;
}

static uint64_t tiles_of(const struct combine *combine) {
    uint64_t end = combine_skew(combine, TILE_ALIGNMENT) + combine_bytes(combine);
    return combine_is_copy(combine) ? divide_up(end, COPY_TILE_BYTES)
                                    : divide_up(end, FOLD_TILE_BYTES);
}

/* As many as one launch can take. */
static struct selection select_jobs(unsigned kernel, const struct combine *first,
                                    const struct combine *limit) {
    struct selection selection = {.kernel = kernel, .first = first, .end = first};
    for (; selection.end < limit; selection.end++) {
        const struct combine *combine = selection.end;
        if (kernel_of(combine) != kernel)
            continue;
        uint64_t n_words = selection.n_words + JOB_WORDS + combine->n_targets +
                           (uint64_t)combine->n_sources * (combine->scales ? 2 : 1);
        uint64_t n_tiles = selection.n_tiles + tiles_of(combine);
        if (n_words > TABLE_WORDS || n_tiles > MAX_TILES)
            break;
        selection.n_jobs++;
        selection.n_words = n_words;
        selection.n_tiles = n_tiles;
    }
    return selection;
}

static uint64_t *write_addresses(uint64_t *word, void *const *buffers, uint32_t n,
                                 struct job *job) {
    for (uint32_t i = 0; i < n; i++) {
        uint64_t address = (uintptr_t)buffers[i] - job->begin;
        job->aligned &= address % ACCESS_BYTES == 0;
        *word++ = address;
    }
    return word;
}

static void write_table(uint64_t *table, const struct selection *selection) {
    uint64_t *job_words = table, *word = table + selection->n_jobs * JOB_WORDS, n_tiles = 0;
    for (const struct combine *combine = selection->first; combine < selection->end; combine++) {
        if (kernel_of(combine) != selection->kernel)
            continue;
        unsigned begin = combine_skew(combine, TILE_ALIGNMENT);
        struct job job = {
            .end = begin + combine_bytes(combine),
            .first_tile = (uint32_t)n_tiles,
            .first_word = (uint32_t)(word - table),
            .divisor = combine->divisor,
            .n_sources = combine->n_sources,
            .n_targets = combine->n_targets,
            .begin = (uint8_t)begin,
            .op = (uint8_t)combine->op,
            .scaled = combine->scales != NULL,
            .aligned = true,
        };
        word = write_addresses(word, combine->sources, combine->n_sources, &job);
        word = write_addresses(word, combine->targets, combine->n_targets, &job);
        if (combine->scales)
            word = mempcpy(word, combine->scales, combine->n_sources * sizeof(union scale));
        job_words = mempcpy(job_words, &job, sizeof job);
        n_tiles += tiles_of(combine);
    }
}

static cudaError_t launch(struct launcher *launcher, const void *function, void *table_argument,
                          struct selection *selection) {
    void *arguments[] = {table_argument, &selection->n_jobs};
    dim3 grid = {(unsigned)selection->n_tiles, 1, 1}, block = {BLOCK_THREADS, 1, 1};
    CUDA_TRY(cudaLaunchKernel(function, grid, block, arguments, 0, launcher->stream));
    launcher->launches++;
    return cudaSuccess;
}

static cudaError_t launch_selection(struct launcher *launcher, struct selection *selection) {
    struct kernel kernel = kernel_at(selection->kernel);
    if (selection->n_words <= SMALL_TABLE_WORDS) {
        struct small_table table = {0};
        write_table(table.words, selection);
        return launch(launcher, kernel.with_small_table, &table, selection);
    }
    struct upload *upload;
    CUDA_TRY(take_upload(launcher, &upload));
    write_table(upload->pinned, selection);
    CUDA_TRY(cudaMemcpyAsync(launcher->device_table, upload->pinned,
                             selection->n_words * sizeof(uint64_t), cudaMemcpyHostToDevice,
                             launcher->stream));
    CUDA_TRY(cudaEventRecord(upload->copied, launcher->stream));
    return launch(launcher, kernel.with_table_address, &launcher->device_table, selection);
}

int launcher_combine(struct launcher *launcher, const struct combine *combines, size_t n) {
    bool needed[N_KERNELS + 1] = {false};
    for (size_t i = 0; i < n; i++)
        needed[kernel_of(&combines[i])] = true;

    for (unsigned kernel = 0; kernel < N_KERNELS; kernel++) {
        for (const struct combine *next = combines; needed[kernel] && next < combines + n;) {
            struct selection selection = select_jobs(kernel, next, combines + n);
            if (selection.n_jobs == 0) /* one combine that no table or grid can hold */
                return cudaErrorInvalidValue;
            CUDA_TRY(launch_selection(launcher, &selection));
            next = selection.end;
        }
    }
    return cudaSuccess;
}
