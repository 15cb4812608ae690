#include "tests/support/gpu.h"

#include <cuda.h>
#include <cuda_runtime.h>
#include <stdio.h>
#include <string.h>

#define CHECK(call) check(call, #call)

/* Looked up through the runtime, so that the tests load on a machine without a driver. */
#define DRIVER(function, ...) \
    check(((decltype(&function))find_in_driver(#function))(__VA_ARGS__), #function)

static struct gpu table;
static uint32_t *n_releases; /* pinned */

static void check(cudaError_t error, const char *call) {
    if (error != cudaSuccess)
        gpu_failed(call, cudaGetErrorString(error));
}

static void check(CUresult result, const char *call) {
    if (result == CUDA_SUCCESS)
        return;
    char text[32];
    snprintf(text, sizeof text, "driver error %d", (int)result);
    gpu_failed(call, text);
}

static void *find_in_driver(const char *name) {
    void *function = NULL;
#if CUDART_VERSION >= 12050
    CHECK(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableLegacyStream, NULL));
#else
    CHECK(cudaGetDriverEntryPoint(name, &function, cudaEnableLegacyStream, NULL));
#endif
    if (!function)
        gpu_failed(name, "not in the driver");
    return function;
}

static size_t whole_pieces(size_t size) {
    return (size + VMM_PIECE_SIZE - 1) / VMM_PIECE_SIZE * VMM_PIECE_SIZE;
}

static void *allocate_pieces(size_t size, CUmemAllocationHandleType handle_type) {
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = handle_type;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CUdeviceptr base;
    DRIVER(cuMemAddressReserve, &base, size, VMM_PIECE_SIZE, 0, 0);
    for (size_t offset = 0; offset < size; offset += VMM_PIECE_SIZE) {
        CUmemGenericAllocationHandle piece;
        DRIVER(cuMemCreate, &piece, VMM_PIECE_SIZE, &properties, 0);
        DRIVER(cuMemMap, base + offset, VMM_PIECE_SIZE, 0, piece, 0);
    }
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    DRIVER(cuMemSetAccess, base, size, &access, 1);
    return (void *)base;
}

static void free_pieces(CUdeviceptr base, size_t size) {
    for (size_t offset = 0; offset < size; offset += VMM_PIECE_SIZE) {
        CUmemGenericAllocationHandle piece;
        DRIVER(cuMemRetainAllocationHandle, &piece, (void *)(base + offset));
        DRIVER(cuMemRelease, piece);
        DRIVER(cuMemUnmap, base + offset, VMM_PIECE_SIZE);
        DRIVER(cuMemRelease, piece); /* the reference from its creation */
    }
    DRIVER(cuMemAddressFree, base, size);
}

static void synchronize(coll_stream stream) {
    CHECK(cudaStreamSynchronize((cudaStream_t)stream));
}

static void *allocate(enum memory_kind kind, size_t size) {
    void *memory = NULL;
    switch (kind) {
    case MEMORY_PINNED:
        CHECK(cudaMallocHost(&memory, size));
        return memory;
    case MEMORY_POOL:
        CHECK(cudaMallocAsync(&memory, size, (cudaStream_t)table.streams[0]));
        synchronize(table.streams[0]);
        return memory;
    case MEMORY_MANAGED:
        CHECK(cudaMallocManaged(&memory, size));
        return memory;
    case MEMORY_VMM:
        return allocate_pieces(whole_pieces(size), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    case MEMORY_PRIVATE_VMM:
        return allocate_pieces(whole_pieces(size), CU_MEM_HANDLE_TYPE_NONE);
    default:
        CHECK(cudaMalloc(&memory, size));
        return memory;
    }
}

static void free_memory(enum memory_kind kind, void *memory, size_t size) {
    if (kind == MEMORY_PINNED)
        CHECK(cudaFreeHost(memory));
    else if (kind == MEMORY_VMM || kind == MEMORY_PRIVATE_VMM)
        free_pieces((CUdeviceptr)memory, whole_pieces(size));
    else
        CHECK(cudaFree(memory));
}

static void export_handle(void *memory, uint8_t bytes[IPC_HANDLE_SIZE]) {
    cudaIpcMemHandle_t handle;
    static_assert(sizeof handle == IPC_HANDLE_SIZE);
    CHECK(cudaIpcGetMemHandle(&handle, memory));
    memcpy(bytes, &handle, sizeof handle);
}

static int export_piece(void *address) {
    CUmemGenericAllocationHandle piece;
    int fd;
    DRIVER(cuMemRetainAllocationHandle, &piece, address);
    DRIVER(cuMemExportToShareableHandle, &fd, piece, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    DRIVER(cuMemRelease, piece);
    return fd;
}

static __device__ uint64_t nanoseconds() {
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

static __global__ void delay_kernel(uint64_t duration) {
    for (uint64_t start = nanoseconds(); nanoseconds() - start < duration;)
        ;
}

static __global__ void copy_kernel(uint4 *to, uint4 *from, size_t count, bool spoil) {
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        to[i] = from[i];
        if (spoil)
            from[i] = make_uint4(0x5b5b5b5b, 0x5b5b5b5b, 0x5b5b5b5b, 0x5b5b5b5b);
    }
}

static void delay(coll_stream stream, unsigned microseconds) {
    delay_kernel<<<1, 1, 0, (cudaStream_t)stream>>>(microseconds * UINT64_C(1000));
    CHECK(cudaGetLastError());
}

static void launch_copy(coll_stream stream, void *to, void *from, size_t size, bool spoil) {
    copy_kernel<<<64, 256, 0, (cudaStream_t)stream>>>((uint4 *)to, (uint4 *)from,
                                                      size / sizeof(uint4), spoil);
    CHECK(cudaGetLastError());
}

static void copy(coll_stream stream, void *to, const void *from, size_t size) {
    launch_copy(stream, to, (void *)from, size, false);
}

static void move(coll_stream stream, void *to, void *from, size_t size) {
    launch_copy(stream, to, from, size, true);
}

static void hold(coll_stream stream) {
    DRIVER(cuStreamWaitValue32, (CUstream)stream, (CUdeviceptr)n_releases, *n_releases + 1,
           CU_STREAM_WAIT_VALUE_GEQ);
}

static void release(void) {
    __atomic_add_fetch(n_releases, 1, __ATOMIC_SEQ_CST);
}

static bool is_idle(coll_stream stream) {
    cudaError_t state = cudaStreamQuery((cudaStream_t)stream);
    if (state != cudaErrorNotReady)
        CHECK(state);
    return state == cudaSuccess;
}

/* The strictest mode, and PyTorch's default. */
static void begin_capture(coll_stream stream) {
    CHECK(cudaStreamBeginCapture((cudaStream_t)stream, cudaStreamCaptureModeGlobal));
}

/* Only the executable graph is kept, as in PyTorch. */
static struct graph *end_capture(coll_stream stream) {
    cudaGraph_t captured;
    cudaGraphExec_t executable;
    CHECK(cudaStreamEndCapture((cudaStream_t)stream, &captured));
    CHECK(cudaGraphInstantiateWithFlags(&executable, captured, 0));
    CHECK(cudaGraphDestroy(captured));
    return (struct graph *)executable;
}

static void replay(struct graph *graph, coll_stream stream) {
    CHECK(cudaGraphLaunch((cudaGraphExec_t)graph, (cudaStream_t)stream));
}

static void destroy_graph(struct graph *graph) {
    CHECK(cudaGraphExecDestroy((cudaGraphExec_t)graph));
}

static size_t free_bytes(void) {
    size_t available, total;
    CHECK(cudaMemGetInfo(&available, &total));
    return available;
}

bool gpu_exists(void) {
    int n_devices = 0;
    return cudaGetDeviceCount(&n_devices) == cudaSuccess && n_devices > 0;
}

const struct gpu *gpu_open(void) {
    table = {
        {},     allocate,      free_memory, export_handle, export_piece, delay,         copy,
        move,   hold,          release,     is_idle,       synchronize,  begin_capture, end_capture,
        replay, destroy_graph, free_bytes};
    CHECK(cudaSetDevice(0));
    for (coll_stream &stream : table.streams)
        CHECK(cudaStreamCreateWithFlags((cudaStream_t *)&stream, cudaStreamNonBlocking));
    n_releases = (uint32_t *)allocate(MEMORY_PINNED, sizeof *n_releases);
    *n_releases = 0;
    delay(table.streams[0], 0);
    copy(table.streams[0], NULL, NULL, 0);
    synchronize(table.streams[0]);
    return &table;
}
