/* From a script to kernels and stream memory operations, as few of each as its order allows. */
#include "libclient/src/gpu/copy.h"
#include "libclient/src/gpu/lane.h"

#define MOST_MEMORY_OPS 255 /* CUDA's limit for a batch */
#define MOST_BLOCKS 2048    /* enough to fill any GPU */

static CUdeviceptr on_device(const struct device *device, const volatile void *word) {
    return device->cells + ((uintptr_t)word - (uintptr_t)device->client->ring.memory->cells);
}

/* These take the steps that they can, and say how many in *n. */

static CUresult run_copies(const struct device *device, CUstream stream, const struct step *steps,
                           size_t *n) {
    struct copy_segment segments[MANY_SEGMENTS];
    struct copy_guard guard = {0};
    uint64_t longest = 0;
    size_t i = 0;

    for (; i < MIN(*n, MANY_SEGMENTS) && steps[i].kind == STEP_COPY &&
           steps[i].cell == steps->cell && steps[i].value == steps->value;
         i++) {
        segments[i] = (struct copy_segment){steps[i].to, steps[i].from, steps[i].bytes};
        longest = MAX(longest, steps[i].bytes);
    }
    *n = i;
    if (steps->cell)
        guard =
            (struct copy_guard){(uint32_t *)on_device(device, &steps->cell->done), steps->value};
    uint64_t n_blocks =
        MIN(divide_up(longest, (uint64_t)COPY_THREADS * COPY_CHUNK_BYTES), MOST_BLOCKS / MAX(i, 1));
    return cuda.cuLaunchKernel(i <= FEW_SEGMENTS ? device->kernels.copy_few
                                                 : device->kernels.copy_many,
                               (unsigned)n_blocks, (unsigned)i, 1, COPY_THREADS, 1, 1, 0, stream,
                               (void *[]){&guard, segments}, NULL);
}

static CUresult run_memory_ops(const struct device *device, CUstream stream,
                               const struct step *steps, size_t *n) {
    CUstreamBatchMemOpParams ops[MOST_MEMORY_OPS];
    size_t i = 0;

    for (; i < MIN(*n, MOST_MEMORY_OPS) && steps[i].kind != STEP_COPY; i++) {
        if (steps[i].kind == STEP_WRITE)
            ops[i] = (CUstreamBatchMemOpParams){
                .writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32,
                               .address = on_device(device, steps[i].to),
                               .value = steps[i].value}};
        else
            ops[i] = (CUstreamBatchMemOpParams){
                .waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64,
                              .address = on_device(device, &steps[i].cell->done),
                              .value64 = steps[i].value,
                              .flags = CU_STREAM_WAIT_VALUE_GEQ}};
    }
    *n = i;
    return cuda.cuStreamBatchMemOp(stream, (unsigned)i, ops, 0);
}

bool lane_run(struct lane *lane, CUstream stream, struct error *error) {
    struct script *script = &lane->script;
    const struct step *step = script->steps, *end = step + script->n_steps;

    script->n_steps = 0;
    if (script->is_incomplete)
        return error_no_memory(error);
    IN_CONTEXT(lane->device->context);
    while (step < end) {
        size_t n = (size_t)(end - step);
        CUresult result = step->kind == STEP_COPY ? run_copies(lane->device, stream, step, &n)
                                                  : run_memory_ops(lane->device, stream, step, &n);
        if (!cuda_check(result, "queue the operation on its stream", error))
            return false;
        step += n;
    }
    return true;
}
