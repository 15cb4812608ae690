/* The CUDA driver, opened at run time so that programs also start on machines without one. */
#pragma once

#include <cuda.h>

#include "protocol/error.h"

#define CUDA_FUNCTION_LIST(X)            \
    X(cuCtxGetCurrent)                   \
    X(cuCtxGetDevice)                    \
    X(cuCtxGetId)                        \
    X(cuCtxPopCurrent)                   \
    X(cuCtxPushCurrent)                  \
    X(cuCtxSetCurrent)                   \
    X(cuDeviceCanAccessPeer)             \
    X(cuDeviceGet)                       \
    X(cuDeviceGetAttribute)              \
    X(cuDeviceGetCount)                  \
    X(cuDeviceGetDefaultMemPool)         \
    X(cuDeviceGetName)                   \
    X(cuDeviceGetUuid_v2)                \
    X(cuDevicePrimaryCtxRelease)         \
    X(cuDevicePrimaryCtxRetain)          \
    X(cuDeviceTotalMem)                  \
    X(cuDriverGetVersion)                \
    X(cuEventCreate)                     \
    X(cuEventDestroy)                    \
    X(cuEventQuery)                      \
    X(cuEventRecordWithFlags)            \
    X(cuFuncGetAttribute)                \
    X(cuGetErrorString)                  \
    X(cuGraphRetainUserObject)           \
    X(cuInit)                            \
    X(cuIpcCloseMemHandle)               \
    X(cuIpcGetMemHandle)                 \
    X(cuIpcOpenMemHandle)                \
    X(cuLaunchKernelEx)                  \
    X(cuMemAddressFree)                  \
    X(cuMemAddressReserve)               \
    X(cuMemAlloc)                        \
    X(cuMemAllocAsync)                   \
    X(cuMemExportToShareableHandle)      \
    X(cuMemFree)                         \
    X(cuMemFreeAsync)                    \
    X(cuMemGetAddressRange)              \
    X(cuMemHostGetDevicePointer)         \
    X(cuMemHostRegister)                 \
    X(cuMemHostUnregister)               \
    X(cuMemImportFromShareableHandle)    \
    X(cuMemMap)                          \
    X(cuMemPoolSetAttribute)             \
    X(cuMemPoolTrimTo)                   \
    X(cuMemRelease)                      \
    X(cuMemRetainAllocationHandle)       \
    X(cuMemSetAccess)                    \
    X(cuMemUnmap)                        \
    X(cuModuleGetFunction)               \
    X(cuModuleLoadData)                  \
    X(cuPointerGetAttributes)            \
    X(cuStreamBatchMemOp)                \
    X(cuStreamCreate)                    \
    X(cuStreamGetCtx)                    \
    X(cuStreamGetId)                     \
    X(cuStreamIsCapturing)               \
    X(cuStreamQuery)                     \
    X(cuStreamSynchronize)               \
    X(cuStreamWaitEvent)                 \
    X(cuStreamWriteValue32)              \
    X(cuThreadExchangeStreamCaptureMode) \
    X(cuUserObjectCreate)                \
    X(cuUserObjectRelease)

/* cuda.h renames functions to their current versions, and the members with them. */
extern struct cuda_driver {
#define X(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
    CUDA_FUNCTION_LIST(X)
#undef X
    /* The oldest form, whose arguments are the same under every toolkit. */
    CUresult (*stream_capture_info)(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                    CUgraph *graph, const CUgraphNode **nodes, size_t *n_nodes);
} cuda;

/* Fills `cuda`. Thread-safe; does not initialise the driver. */
bool cuda_open(struct error *error);

/* True on success. Otherwise the error is `limit` if memory ran out, and else `unavailable`. */
bool cuda_check(CUresult result, const char *doing, struct error *error);

/* As nvidia-smi prints it. */
struct uuid_text {
    char text[sizeof("GPU-00000000-0000-0000-0000-000000000000")];
};
bool cuda_device_uuid(CUdevice device, struct uuid_text *uuid, struct error *error);
