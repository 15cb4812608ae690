/* From a script to kernels and stream memory operations, as few of each as its order allows. */
#include "libclient/src/gpu/copy.h"
#include "libclient/src/gpu/lane.h"

#define MOST_MEMORY_OPS 255 /* CUDA's limit for a batch */
#define MOST_HOST_READERS 4
#define MOST_BLOCKS 512 /* enough to fill any GPU */

/* Several times what colld needs for an operation on the host. */
#define PATIENCE_NS 30000
#define BYTES_PER_PATIENT_NS 8

struct launch {
    struct copy_guard guard;
    struct copy_signal signal;
    unsigned n_segments, n_blocks, n_threads;
    struct copy_segment segments[MANY_SEGMENTS];
};

static void launch_shape(struct launch *launch, unsigned n_segments, uint64_t longest) {
    uint64_t n_chunks = divide_up(MAX(longest, 1), COPY_CHUNK_BYTES);
    launch->guard = (struct copy_guard){0};
    launch->signal = (struct copy_signal){0};
    launch->n_segments = MAX(n_segments, 1);
    launch->n_threads = (unsigned)MIN(n_chunks, MOST_COPY_THREADS);
    launch->n_blocks =
        (unsigned)MIN(divide_up(n_chunks, MOST_COPY_THREADS), MOST_BLOCKS / launch->n_segments);
}

/* One that opens an operation starts early where it can, which hides the launch behind the
 * application's kernel. Graphs are left as the application knows them. */
static CUresult start_kernel(const struct lane *lane, CUfunction kernel, CUlaunchConfig config,
                             bool opens, void **arguments) {
    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    config.attrs = &early;
    config.numAttrs =
        opens && !lane->owner && lane->device->kernels.architecture >= EARLY_START_ARCHITECTURE;
    return cuda.cuLaunchKernelEx(&config, kernel, arguments, NULL);
}

static CUresult launch_run(const struct lane *lane, CUstream stream, struct launch *launch) {
    const struct kernels *kernels = &lane->device->kernels;
    return start_kernel(
        lane, launch->n_segments <= FEW_SEGMENTS ? kernels->copy_few : kernels->copy_many,
        (CUlaunchConfig){launch->n_blocks, launch->n_segments, 1, launch->n_threads, 1, 1, 0,
                         stream},
        launch->signal.done, (void *[]){&launch->guard, &launch->signal, launch->segments});
}

/* Reads of one host word queue up at a microsecond each, so many blocks read a copy of it. */
static CUresult copy_guard_to_gpu(struct lane *lane, CUstream stream, struct copy_guard *guard) {
    struct launch launch;
    CUresult result =
        lane->verdict ? CUDA_SUCCESS : cuda.cuMemAlloc(&lane->verdict, sizeof(uint32_t));
    if (result != CUDA_SUCCESS)
        return result;
    launch_shape(&launch, 1, sizeof(uint32_t));
    launch.segments[0] =
        (struct copy_segment){(char *)lane->verdict, (const char *)guard->done, sizeof(uint32_t)};
    guard->done = (uint32_t *)lane->verdict;
    return launch_run(lane, stream, &launch);
}

/* Under MPS nobody takes the GPU away, and a stream waits more cheaply than a kernel. */
static uint32_t patience_ns(const struct device *device, uint64_t bytes) {
    return device->is_under_mps ? 0 : (uint32_t)(PATIENCE_NS + bytes / BYTES_PER_PATIENT_NS);
}

/* A step that a kernel of one block can take along, unless it is the start of a batch anyway. */
static bool take_signal(const struct device *device, const struct step *step, bool is_last,
                        struct copy_signal *signal) {
    if (step->kind == STEP_OFFER)
        *signal = (struct copy_signal){(uint32_t *)device_address(device, &step->cell->ready),
                                       (uint32_t *)device_address(device, &step->cell->done),
                                       step->value, patience_ns(device, step->bytes)};
    else if (step->kind == STEP_WRITE && is_last)
        *signal =
            (struct copy_signal){(uint32_t *)device_address(device, step->to), NULL, step->value};
    return signal->word;
}

/* These two take the steps that they can, and say how many in *n. */

static CUresult run_kernel(struct lane *lane, CUstream stream, const struct step *steps,
                           size_t *n) {
    const struct device *device = lane->device;
    struct launch launch;
    uint64_t longest = 0;
    unsigned i = 0;

    launch.segments[0] = (struct copy_segment){0};
    for (; i < MIN(*n, MANY_SEGMENTS) && steps[i].kind == STEP_COPY &&
           steps[i].cell == steps->cell && steps[i].value == steps->value;
         i++) {
        launch.segments[i] = (struct copy_segment){steps[i].to, steps[i].from, steps[i].bytes};
        longest = MAX(longest, steps[i].bytes);
    }
    launch_shape(&launch, i, longest);
    if (i && steps->cell)
        launch.guard = (struct copy_guard){(uint32_t *)device_address(device, &steps->cell->done),
                                           steps->value};

    unsigned n_blocks = launch.n_blocks * launch.n_segments;
    *n = i +
         (n_blocks == 1 && i < *n && take_signal(device, &steps[i], i + 1 == *n, &launch.signal));
    CUresult result = launch.guard.done && n_blocks > MOST_HOST_READERS
                          ? copy_guard_to_gpu(lane, stream, &launch.guard)
                          : CUDA_SUCCESS;
    return result == CUDA_SUCCESS ? launch_run(lane, stream, &launch) : result;
}

static bool needs_kernel(const struct step *step) {
    return step->kind == STEP_COPY || step->kind == STEP_OFFER;
}

static CUresult run_memory_ops(const struct device *device, CUstream stream,
                               const struct step *steps, size_t *n) {
    CUstreamBatchMemOpParams ops[MOST_MEMORY_OPS];
    size_t i = 0;

    for (; i < MIN(*n, MOST_MEMORY_OPS) && !needs_kernel(&steps[i]); i++) {
        if (steps[i].kind == STEP_WRITE)
            ops[i] = (CUstreamBatchMemOpParams){
                .writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32,
                               .address = device_address(device, steps[i].to),
                               .value = steps[i].value}};
        else
            ops[i] = (CUstreamBatchMemOpParams){
                .waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64,
                              .address = device_address(device, &steps[i].cell->done),
                              .value64 = steps[i].value,
                              .flags = CU_STREAM_WAIT_VALUE_GEQ}};
    }
    *n = i;
    return cuda.cuStreamBatchMemOp(stream, (unsigned)i, ops, 0);
}

/* Returns the step after the copies that a meeting can take. */
static const struct step *take_copies(const struct step *step, const struct step *end,
                                      struct copy_segment *list, uint64_t *longest) {
    for (size_t i = 0; i < FEW_SEGMENTS && step < end && step->kind == STEP_COPY; i++, step++) {
        list[i] = (struct copy_segment){step->to, step->from, step->bytes};
        *longest = MAX(*longest, step->bytes);
    }
    return step;
}

/* The threads for a kernel that runs all the steps, or 0 if they are not one small operation. */
static unsigned plan_meeting(const struct device *device, const struct step *steps,
                             const struct step *end, struct copy_meeting *meeting) {
    uint64_t longest = 1;

    *meeting = (struct copy_meeting){0};
    const struct step *offer = take_copies(steps, end, meeting->in, &longest);
    if (end - offer < 3 || offer[0].kind != STEP_OFFER || offer[1].kind != STEP_WAIT ||
        offer[1].value != CELL_FINISHED ||
        take_copies(offer + 2, end, meeting->out, &longest) != end - 1 ||
        longest > MOST_COPY_THREADS * CHUNKS_IN_FLIGHT * COPY_CHUNK_BYTES)
        return 0;
    meeting->ready = (uint32_t *)device_address(device, &offer->cell->ready);
    meeting->done = (uint32_t *)device_address(device, &offer->cell->done);
    meeting->retired = (uint32_t *)device_address(device, &offer->cell->retired);
    return (unsigned)MIN(divide_up(longest, COPY_CHUNK_BYTES), MOST_COPY_THREADS);
}

bool lane_run(struct lane *lane, CUstream stream, struct error *error) {
    struct script *script = &lane->script;
    const struct step *step = script->steps, *end = step + script->n_steps;

    script->n_steps = 0;
    if (script->is_incomplete)
        return error_no_memory(error);
    IN_CONTEXT(lane->device->context);
    if (!device_pin_cells(lane->device, error))
        return false;
    struct copy_meeting meeting;
    unsigned n_threads = script->may_spin ? plan_meeting(lane->device, step, end, &meeting) : 0;
    if (n_threads)
        return cuda_check(start_kernel(lane, lane->device->kernels.meet,
                                       (CUlaunchConfig){1, 1, 1, n_threads, 1, 1, 0, stream}, true,
                                       (void *[]){&meeting}),
                          "queue the operation on its stream", error);
    while (step < end) {
        size_t n = (size_t)(end - step);
        CUresult result = needs_kernel(step) ? run_kernel(lane, stream, step, &n)
                                             : run_memory_ops(lane->device, stream, step, &n);
        if (!cuda_check(result, "queue the operation on its stream", error))
            return false;
        step += n;
    }
    return true;
}
