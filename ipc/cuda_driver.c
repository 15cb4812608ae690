#include "ipc/cuda_driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define SYMBOL_NAME(name) #name

struct cuda_driver cuda;

static struct error open_error;
static bool is_open;

static void *find_symbol(void *library, const char *name) {
    void *symbol = dlsym(library, name);
    if (!symbol)
        is_open = error_set(&open_error, ERROR_UNAVAILABLE,
                            "the CUDA driver is too old: it lacks %s", name);
    return symbol;
}

static void open_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) {
        error_set(&open_error, ERROR_UNAVAILABLE, "no CUDA driver: %s", dlerror());
        return;
    }
    is_open = true;
#define X(name) cuda.name = find_symbol(library, SYMBOL_NAME(name));
    CUDA_FUNCTION_LIST(X)
#undef X
    cuda.stream_capture_info = find_symbol(library, "cuStreamGetCaptureInfo_v2");
}

bool cuda_open(struct error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_driver);
    if (!is_open)
        *error = open_error;
    return is_open;
}

bool cuda_check(CUresult result, const char *doing, struct error *error) {
    if (result == CUDA_SUCCESS)
        return true;
    const char *text = NULL;
    cuda.cuGetErrorString(result, &text);
    return error_set(error, result == CUDA_ERROR_OUT_OF_MEMORY ? ERROR_LIMIT : ERROR_UNAVAILABLE,
                     "cannot %s: %s (CUDA error %d)", doing, text ? text : "unknown", result);
}

bool cuda_device_uuid(CUdevice device, struct uuid_text *uuid, struct error *error) {
    CUuuid raw;
    if (!cuda_check(cuda.cuDeviceGetUuid_v2(&raw, device), "read the GPU's UUID", error))
        return false;
    char *end = stpcpy(uuid->text, "GPU");
    for (int i = 0; i < 16; i++) {
        bool new_field = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        end += sprintf(end, "%s%02x", new_field ? "-" : "", (unsigned char)raw.bytes[i]);
    }
    return true;
}
