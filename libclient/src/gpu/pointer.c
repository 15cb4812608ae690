/* What kind of memory a pointer is. */
#include "libclient/src/gpu/device.h"

struct traits {
    unsigned type; /* 0 if CUDA does not know the memory */
    unsigned long long id;
    int ordinal;
    unsigned is_managed, has_ipc_handle;
    unsigned long long handle_types;
    CUmemoryPool pool;
    char *start;
    size_t size;
};

static bool has_driver(void) {
    struct error ignored;
    return driver_is_loaded() && cuda_open(&ignored);
}

bool gpu_is_in_use(void) {
    return has_driver() && cuda.cuCtxGetCurrent(&(CUcontext){NULL}) == CUDA_SUCCESS;
}

static struct traits traits_of(const char *address, bool in_full) {
    static CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                               CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                               CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                               CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                               CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                               CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
                                               CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
                                               CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                               CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    struct traits traits = {0};
    void *values[] = {&traits.type,
                      &traits.id,
                      &traits.ordinal,
                      &traits.is_managed,
                      &traits.has_ipc_handle,
                      &traits.handle_types,
                      &traits.pool,
                      &traits.start,
                      &traits.size};

    cuda.cuPointerGetAttributes(in_full ? ARRAY_LENGTH(attributes) : 2, attributes, values,
                                (uintptr_t)address);
    return traits;
}

static enum sharing sharing_of(const struct traits *traits) {
    if (traits->type != CU_MEMORYTYPE_DEVICE || traits->is_managed || traits->pool)
        return SHARING_NONE;
    if (traits->has_ipc_handle)
        return SHARING_IPC;
    return traits->handle_types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ? SHARING_VMM
                                                                           : SHARING_NONE;
}

bool gpu_identify(struct array *array, coll_stream stream, struct error *error) {
    if (!has_driver())
        return true;
    struct traits first = traits_of(array->address, true);
    bool is_pinned = first.type == CU_MEMORYTYPE_HOST && !first.is_managed;
    if (!first.type || (is_pinned && !stream))
        return true;

    struct traits last = first;
    array->sharing = sharing_of(&first);
    if (array->sharing == SHARING_IPC) {
        array->allocation_start = first.start;
        array->allocation_end = first.start + first.size;
    } else {
        last = traits_of(array->address + array->bytes - 1, false);
    }
    if (!last.type || (array->sharing == SHARING_IPC &&
                       array->bytes > (uint64_t)(array->allocation_end - array->address)))
        return is_pinned || error_set(error, ERROR_INVALID,
                                      "needs %zu bytes, which reach past the end of its allocation",
                                      (size_t)array->bytes);
    array->kind = ARRAY_GPU;
    array->device = is_pinned || first.is_managed ? ANY_DEVICE : first.ordinal;
    array->first_id = first.id;
    array->last_id = last.id;
    return true;
}
