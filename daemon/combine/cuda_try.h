/* For functions that return a cudaError_t. */
#pragma once

#include <cuda_runtime_api.h>

#define CUDA_TRY(call)                            \
    do {                                          \
        cudaError_t error_ = (cudaError_t)(call); \
        if (error_ != cudaSuccess)                \
            return error_;                        \
    } while (0)
