/* Allocating and registering. A registration's handle is the address, and it only saves time. */
#include "libclient/nccl/comm.h"
#include "libclient/nccl/device.h"
#include "libclient/nccl/free_hooks.h"

/* CUDA packs smaller allocations together, and would not align them for a window. */
#define GRANULE (2 * MiB)

NCCL_API(ncclResult_t, ncclMemAlloc, void **ptr, size_t size) {
    CUdeviceptr address = 0;

    TRY(require(ptr, "ptr"));
    TRY(device_enter());
    if (size)
        TRY(device_result(cuda.cuMemAlloc(&address, MAX(align_up(size, GRANULE), size)),
                          "allocate GPU memory"));
    *ptr = (void *)address;
    return ncclSuccess;
}

NCCL_API(ncclResult_t, ncclMemFree, void *ptr) {
    if (!ptr)
        return ncclSuccess;
    TRY(device_enter());
    return device_result(AROUND_FREE(ptr, 1, cuda.cuMemFree((uintptr_t)ptr)), "free GPU memory");
}

static ncclResult_t enrol(ncclComm_t comm, void *memory, size_t size, void **handle) {
    coll_group *group;
    TRY(comm_seat(comm, &group));
    TRY(require(handle, "the pointer for the handle"));
    TRY(result_of(coll_register(group, memory, memory ? size : 0)));
    *handle = size ? memory : NULL;
    return ncclSuccess;
}

static ncclResult_t withdraw(ncclComm_t comm, const void *handle) {
    TRY(comm_check(comm));
    coll_unregister(handle, 1);
    return ncclSuccess;
}

NCCL_API(ncclResult_t, ncclCommRegister, ncclComm_t comm, void *buff, size_t size, void **handle) {
    return enrol(comm, buff, size, handle);
}

NCCL_API(ncclResult_t, ncclCommDeregister, ncclComm_t comm, void *handle) {
    return withdraw(comm, handle);
}

NCCL_API(ncclResult_t, ncclCommWindowRegister, ncclComm_t comm, void *buff, size_t size,
         ncclWindow_t *win, int winFlags) {
    return enrol(comm, buff, size, (void **)win);
}

NCCL_API(ncclResult_t, ncclCommWindowDeregister, ncclComm_t comm, ncclWindow_t win) {
    return withdraw(comm, win);
}
