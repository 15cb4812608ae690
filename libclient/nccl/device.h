/* What the stand-in itself asks of CUDA. Without a GPU it works on host memory. */
#pragma once

#include "ipc/cuda_driver.h"
#include "libclient/nccl/result.h"

#define NO_DEVICE (-1)

/* The thread's device as the CUDA runtime sees it, or NO_DEVICE if there is none at all. */
int device_current(void);
ncclResult_t device_uuid(int device, struct uuid_text *uuid);

/* Gives the thread a context if it has none, as any call of the CUDA runtime would. */
ncclResult_t device_enter(void);

/* Whether CUDA knows the memory. Only after device_current() has found a device. */
bool device_knows(const void *memory);

ncclResult_t device_result(CUresult result, const char *doing);
