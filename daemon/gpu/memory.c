/* Clients' GPU memory, and colld's storage. */
#include <inttypes.h>

#include "daemon/combine/merge.h"
#include "daemon/gpu/device.h"
#include "protocol/base64.h"

static CUmemoryPool pool;

void memory_prepare_pool(void) {
    cuuint64_t keep_everything = UINT64_MAX; /* until the worker is idle */
    device_require(cuda.cuDeviceGetDefaultMemPool(&pool, device.id), "find the memory pool");
    device_require(
        cuda.cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_everything),
        "set up the memory pool");
}

void memory_trim_pool(void) {
    /* The pool counts memory as free only once the host has synchronised with its release. */
    device_require(cuda.cuStreamSynchronize(device.stream), "finish work");
    device_require(cuda.cuMemPoolTrimTo(pool, 0), "trim the memory pool");
}

static json_t *address_result(CUdeviceptr address) {
    return json_pack("{so}", "address", json_uint(address));
}

/* What the driver rejects here is the client's mistake, unless memory has run out. */
static bool check_import(CUresult result, const char *doing, struct error *error) {
    if (cuda_check(result, doing, error))
        return true;
    if (error->kind == ERROR_UNAVAILABLE) {
        error->kind = ERROR_INVALID;
        error->code = RPC_INVALID_PARAMS;
    }
    return false;
}

static json_t *import_handle(const char *text, uint64_t size, struct error *error) {
    CUipcMemHandle handle;
    CUdeviceptr address, base = 0;
    size_t length = 0;
    int ordinal = -1;

    base64_decode(text, &handle, sizeof(handle));
    if (!check_import(cuda.cuIpcOpenMemHandle(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                      "open the \"handle\", whose memory must still exist and whose process may "
                      "need colld's IPC namespace and /dev/shm",
                      error))
        return NULL;
    cuda.cuMemGetAddressRange(&base, &length, address);
    cuda.cuPointerGetAttributes(1, &(CUpointer_attribute){CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL},
                                &(void *){&ordinal}, address);
    uint64_t available = base + length > address ? base + length - address : 0;
    if (size > available)
        error_set(error, ERROR_INVALID,
                  "\"size\" is %" PRIu64 ", but the allocation has only %" PRIu64 " bytes", size,
                  available);
    else if (ordinal != device.id)
        error_set(error, ERROR_INVALID, "the \"handle\" is for memory of another \"gpu\"");
    else
        return address_result(address);
    cuda.cuIpcCloseMemHandle(address);
    return NULL;
}

static uint64_t piece_size(const json_t *sizes, size_t i) {
    return (uint64_t)json_integer_value(json_array_get(sizes, i));
}

static void unmap_pieces(CUdeviceptr address, const json_t *sizes, size_t n_mapped, uint64_t size) {
    for (size_t i = 0, offset = 0; i < n_mapped; offset += piece_size(sizes, i++))
        device_require(cuda.cuMemUnmap(address + offset, piece_size(sizes, i)), "unmap memory");
    device_require(cuda.cuMemAddressFree(address, size), "free addresses");
}

static bool map_piece(CUdeviceptr address, uint64_t size, int fd, struct error *error) {
    CUmemGenericAllocationHandle handle;
    if (!check_import(cuda.cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)fd,
                                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
                      "import a descriptor", error))
        return false;
    CUresult result = cuda.cuMemMap(address, size, 0, handle, 0);
    cuda.cuMemRelease(handle); /* the mapping holds the memory */
    return check_import(result, "map one of the \"sizes\"", error);
}

static json_t *import_pieces(const json_t *sizes, uint64_t size, const struct fd_list *fds,
                             struct error *error) {
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device.id},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr address;
    size_t n = 0;

    if (fds->n != json_array_size(sizes)) {
        error_set(error, ERROR_LIMIT, "colld-gpu could not receive every descriptor");
        return NULL;
    }
    if (!check_import(cuda.cuMemAddressReserve(&address, size, 0, 0, 0),
                      "reserve addresses for the \"sizes\"", error))
        return NULL;
    for (uint64_t offset = 0;
         n < fds->n && map_piece(address + offset, piece_size(sizes, n), fds->fds[n], error); n++)
        offset += piece_size(sizes, n);
    if (n == fds->n &&
        check_import(cuda.cuMemSetAccess(address, size, &access, 1), "access the memory", error))
        return address_result(address);
    unmap_pieces(address, sizes, n, size);
    return NULL;
}

json_t *memory_import(const json_t *params, const struct fd_list *fds, struct error *error) {
    const char *handle = json_member_string(params, "handle");
    uint64_t size = json_member_uint(params, "size");

    device_wait_until_idle(); /* mapping may wait for it too, but could abort nothing meanwhile */
    return handle ? import_handle(handle, size, error)
                  : import_pieces(json_object_get(params, "sizes"), size, fds, error);
}

json_t *memory_close(const json_t *params, const struct fd_list *fds, struct error *error) {
    const json_t *import = json_object_get(params, "import"),
                 *sizes = json_object_get(import, "sizes");
    CUdeviceptr address = json_member_uint(params, "address");

    device_wait_until_idle();
    if (sizes)
        unmap_pieces(address, sizes, json_array_size(sizes), json_member_uint(import, "size"));
    else
        device_require(cuda.cuIpcCloseMemHandle(address), "close an IPC handle");
    return json_object();
}

json_t *memory_allocate(const json_t *params, const struct fd_list *fds, struct error *error) {
    CUdeviceptr address;
    CUresult result =
        cuda.cuMemAllocAsync(&address, json_member_uint(params, "size"), device.stream);
    return cuda_check(result, "allocate GPU memory", error) ? address_result(address) : NULL;
}

json_t *memory_free(const json_t *params, const struct fd_list *fds, struct error *error) {
    device_require(cuda.cuMemFreeAsync(json_member_uint(params, "address"), device.stream),
                   "free GPU memory");
    return json_object();
}

json_t *memory_merge(const json_t *params, const struct fd_list *fds, struct error *error) {
    struct merge merge = {.dtype = (enum dtype)json_member_uint(params, "dtype"),
                          .height = json_member_uint(params, "height"),
                          .width = json_member_uint(params, "width"),
                          .n_rows = json_member_uint(params, "n_rows"),
                          .rows = (void *)json_member_uint(params, "rows"),
                          .values = (void *)json_member_uint(params, "values"),
                          .merged_rows = (void *)json_member_uint(params, "merged_rows"),
                          .merged_values = (void *)json_member_uint(params, "merged_values")};
    uint64_t n_rows;

    device_wait_until_idle();
    CUresult result = (CUresult)merge_on_gpu(&merge, device.stream, &n_rows);
    if (cuda_check(result, "merge sparse rows", error))
        return json_pack("{so}", "n_rows", json_uint(n_rows));
    if (result != CUDA_ERROR_OUT_OF_MEMORY)
        device_fail(error);
    return NULL;
}
