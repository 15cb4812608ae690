#include "libclient/nccl/device.h"

ncclResult_t device_result(CUresult result, const char *doing) {
    struct error error;
    return cuda_check(result, doing, &error) ? ncclSuccess
                                             : fail(ncclUnhandledCudaError, "%s", error.message);
}

int device_current(void) {
    struct error ignored;
    CUdevice device;
    if (!cuda_open(&ignored) || cuda.cuInit(0) != CUDA_SUCCESS)
        return NO_DEVICE;
    return cuda.cuCtxGetDevice(&device) == CUDA_SUCCESS ? device : 0;
}

ncclResult_t device_uuid(int device, struct uuid_text *uuid) {
    struct error error;
    CUdevice handle;
    if (cuda.cuDeviceGet(&handle, device) != CUDA_SUCCESS)
        return fail(ncclInvalidArgument, "this process has no device %d", device);
    return cuda_device_uuid(handle, uuid, &error)
               ? ncclSuccess
               : fail(ncclUnhandledCudaError, "%s", error.message);
}

ncclResult_t device_enter(void) {
    CUcontext context = NULL;
    if (device_current() == NO_DEVICE)
        return fail(ncclUnhandledCudaError, "CUDA has no device for this process");
    if (cuda.cuCtxGetCurrent(&context) == CUDA_SUCCESS && context)
        return ncclSuccess;
    TRY(device_result(cuda.cuDevicePrimaryCtxRetain(&context, 0), "create a context"));
    return device_result(cuda.cuCtxSetCurrent(context), "use the context");
}

bool device_knows(const void *memory) {
    unsigned type = 0;
    cuda.cuPointerGetAttributes(1, &(CUpointer_attribute){CU_POINTER_ATTRIBUTE_MEMORY_TYPE},
                                &(void *){&type}, (uintptr_t)memory);
    return type;
}
