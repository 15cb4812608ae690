#include "libclient/src/gpu/device.h"

#include <utlist.h>

__asm__(".pushsection .rodata\n.balign 16\n.globl copy_kernels\n.hidden copy_kernels\n"
        "copy_kernels:\n.incbin \"" COPY_KERNELS_FILE "\"\n"
        ".popsection");
extern const char copy_kernels[] __attribute__((visibility("hidden")));

bool context_enter(CUcontext context) {
    CUcontext current = NULL;
    cuda.cuCtxGetCurrent(&current);
    return current != context && cuda.cuCtxPushCurrent(context) == CUDA_SUCCESS;
}

void context_leave(const bool *was_pushed) {
    if (*was_pushed)
        cuda.cuCtxPopCurrent(&(CUcontext){NULL});
}

CUstreamCaptureMode capture_mode_relax(void) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuda.cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

void capture_mode_restore(CUstreamCaptureMode *mode) {
    cuda.cuThreadExchangeStreamCaptureMode(mode);
}

/* Loading may wait for the whole context, so it happens once, before any stream waits for colld. */
static bool load_kernels(struct device *device, struct error *error) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct loaded {
        struct loaded *next;
        unsigned long long context;
        struct kernels kernels;
    } * all;
    struct loaded *loaded;
    CUmodule module;

    HOLD(&lock);
    LL_SEARCH_SCALAR(all, loaded, context, device->id);
    if (loaded) {
        device->kernels = loaded->kernels;
        return true;
    }
    if (!cuda_check(cuda.cuModuleLoadData(&module, copy_kernels), "load the kernels", error) ||
        !cuda_check(cuda.cuModuleGetFunction(&device->kernels.copy_few, module, "colld_copy_few"),
                    "load a kernel", error) ||
        !cuda_check(cuda.cuModuleGetFunction(&device->kernels.copy_many, module, "colld_copy_many"),
                    "load a kernel", error) ||
        !cuda_check(cuda.cuModuleGetFunction(&device->kernels.meet, module, "colld_meet"),
                    "load a kernel", error) ||
        !cuda_check(cuda.cuFuncGetAttribute(&device->kernels.architecture,
                                            CU_FUNC_ATTRIBUTE_PTX_VERSION, device->kernels.meet),
                    "load a kernel", error))
        return false;
    if ((loaded = malloc(sizeof(*loaded)))) {
        *loaded = (struct loaded){all, device->id, device->kernels};
        all = loaded;
    }
    return true;
}

bool device_pin(void *memory, size_t size, CUdeviceptr *address, bool *is_newly_pinned,
                struct error *error) {
    CUresult result = cuda.cuMemHostRegister(
        memory, size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    *is_newly_pinned = result == CUDA_SUCCESS;
    return (result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED ||
            cuda_check(result, "pin shared memory", error)) &&
           cuda_check(cuda.cuMemHostGetDevicePointer(address, memory, 0), "map shared memory",
                      error);
}

static struct cell *start_of_part(const struct device *device, size_t part) {
    return &device->client->ring.memory->cells[part * FIRST_CELLS];
}

static bool pin_part(struct device *device, size_t part, struct error *error) {
    size_t size = (part ? RING_CELLS - FIRST_CELLS : FIRST_CELLS) * sizeof(struct cell);
    struct pinned_cells *cells = &device->cells[part];
    CUdeviceptr address;

    if (!cells->address &&
        device_pin(start_of_part(device, part), size, &address, &cells->is_own, error))
        cells->address = address;
    return cells->address;
}

bool device_pin_cells(struct device *device, struct error *error) {
    if (device->cells[1].address || device->client->flights.n_cells_ever_used <= FIRST_CELLS)
        return true;
    HOLD(&device->client->setup);
    return pin_part(device, 1, error);
}

void device_unpin_cells(const struct device *device) {
    for (size_t part = 0; part < ARRAY_LENGTH(device->cells); part++)
        if (device->cells[part].is_own)
            cuda.cuMemHostUnregister(start_of_part(device, part));
}

CUdeviceptr device_address(const struct device *device, const volatile void *word) {
    size_t part = (uintptr_t)word >= (uintptr_t)start_of_part(device, 1);
    return device->cells[part].address + ((uintptr_t)word - (uintptr_t)start_of_part(device, part));
}

static bool prepare(struct device *device, struct error *error) {
    IN_CONTEXT(device->context);
    return cuda_check(cuda.cuCtxGetDevice(&device->ordinal), "identify the GPU", error) &&
           cuda_check(cuda.cuDeviceGetAttribute(&device->is_under_mps,
                                                CU_DEVICE_ATTRIBUTE_MPS_ENABLED, device->ordinal),
                      "identify the GPU", error) &&
           cuda_check(cuda.cuDeviceGetAttribute(&device->has_watchdog,
                                                CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT,
                                                device->ordinal),
                      "identify the GPU", error) &&
           cuda_device_uuid(device->ordinal, &device->uuid, error) && load_kernels(device, error) &&
           cuda_check(cuda.cuEventCreate(&device->probe, CU_EVENT_DISABLE_TIMING),
                      "create an event", error) &&
           pin_part(device, 0, error);
}

static bool open_state(coll_client *client, struct error *error) {
    if (client->gpu)
        return true;
    AUTO_FREE struct gpu_state *state = calloc(1, sizeof(*state));
    if (!state)
        return error_no_memory(error);
    HOLD(&client->lock);
    if (sweeper_start(client, state, error))
        client->gpu = TAKE(state);
    return client->gpu;
}

static struct device *find_device(coll_client *client, unsigned long long id) {
    struct device *device = NULL;
    HOLD(&client->lock);
    if (client->gpu)
        LL_SEARCH_SCALAR(client->gpu->devices, device, id, id);
    return device;
}

static struct device *device_of(coll_client *client, CUcontext context, struct error *error) {
    unsigned long long id;
    if (!cuda_check(cuda.cuCtxGetId(context, &id), "identify the CUDA context", error))
        return NULL;
    struct device *known = find_device(client, id);
    if (known)
        return known;

    HOLD(&client->setup);
    if ((known = find_device(client, id)) || !open_state(client, error))
        return known;
    AUTO_FREE struct device *device = malloc(sizeof(*device));
    if (!device) {
        error_no_memory(error);
        return NULL;
    }
    *device = (struct device){.client = client, .context = context, .id = id};
    if (!prepare(device, error))
        return NULL;
    pthread_mutex_lock(&client->lock);
    LL_PREPEND(client->gpu->devices, device);
    pthread_mutex_unlock(&client->lock);
    return TAKE(device);
}

/* A default stream is that of the current context, unless the memory is another device's. */
static struct device *default_device(coll_client *client, int ordinal, struct error *error) {
    CUcontext context = NULL;
    CUdevice current;

    if (cuda.cuCtxGetCurrent(&context) == CUDA_SUCCESS && context &&
        (ordinal == ANY_DEVICE ||
         (cuda.cuCtxGetDevice(&current) == CUDA_SUCCESS && current == ordinal)))
        return device_of(client, context, error);
    if (!cuda_check(cuda.cuDeviceGet(&current, MAX(ordinal, 0)), "find the GPU", error) ||
        !cuda_check(cuda.cuDevicePrimaryCtxRetain(&context, current), "find its context", error))
        return NULL;
    struct device *device = device_of(client, context, error);
    if (!device || atomic_exchange(&device->retains_primary_context, true))
        cuda.cuDevicePrimaryCtxRelease(current);
    return device;
}

struct device *device_for(coll_client *client, CUstream stream, int ordinal, struct error *error) {
    CUcontext context;

    if (!stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD)
        return default_device(client, ordinal, error);
    if (!cuda_check(cuda.cuStreamGetCtx(stream, &context), "use the \"stream\"", error))
        return NULL;
    struct device *device = device_of(client, context, error);
    if (!device || ordinal == ANY_DEVICE || ordinal == device->ordinal)
        return device;
    error_set(error, ERROR_INVALID, "the \"stream\" is on GPU %d, but the memory on GPU %d",
              device->ordinal, ordinal);
    return NULL;
}

bool device_is_alive(const struct device *device) {
    unsigned long long id;
    return cuda.cuCtxGetId(device->context, &id) == CUDA_SUCCESS && id == device->id;
}
