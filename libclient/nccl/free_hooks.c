#include "libclient/nccl/free_hooks.h"

#include <cuda.h>
#include <dlfcn.h>
#include <string.h>

#include "protocol/util.h"

/* The runtime's header is left out: which of these functions it declares depends on its version. */
enum {
    RUNTIME_SUCCESS = 0,
    RUNTIME_SYMBOL_NOT_FOUND = 302
};

#define HOOK(name, ...)    \
    int name(__VA_ARGS__); \
    int name(__VA_ARGS__)

/* The runtime's own function, called with these arguments. */
#define FORWARD(name, ...)                                     \
    __extension__({                                            \
        static __typeof__(name) *_Atomic real_;                \
        if (!real_)                                            \
            real_ = find_in_runtime(#name);                    \
        real_ ? real_(__VA_ARGS__) : RUNTIME_SYMBOL_NOT_FOUND; \
    })

/* A runtime that came with a plug-in, as in Python, is not among the next in line. */
static void *find_in_runtime(const char *name) {
    static const char *const runtimes[] = {"libcudart.so.13", "libcudart.so.12",
                                           "libcudart.so.11.0"};
    void *function = dlsym(RTLD_NEXT, name);
    for (size_t i = 0; !function && i < ARRAY_LENGTH(runtimes); i++) {
        void *runtime = dlopen(runtimes[i], RTLD_LAZY | RTLD_NOLOAD);
        function = runtime ? dlsym(runtime, name) : NULL;
    }
    return function;
}

static int runtime_free(void *memory);

HOOK(cudaFree, void *memory) {
    return AROUND_FREE(memory, 1, runtime_free(memory));
}

static int runtime_free(void *memory) {
    return FORWARD(cudaFree, memory);
}

static __typeof__(cuMemUnmap) *_Atomic driver_unmap;

static CUresult unmap(CUdeviceptr address, size_t size) {
    return AROUND_FREE((void *)address, size, driver_unmap(address, size));
}

/* PyTorch's expandable segments get the driver's functions from the runtime. */
static int substitute(int outcome, const char *symbol, void **function) {
    if (outcome == RUNTIME_SUCCESS && *function && *function != unmap &&
        strcmp(symbol, "cuMemUnmap") == 0) {
        driver_unmap = *function;
        *function = unmap;
    }
    return outcome;
}

HOOK(cudaGetDriverEntryPoint, const char *symbol, void **function, unsigned long long flags,
     void *status) {
    return substitute(FORWARD(cudaGetDriverEntryPoint, symbol, function, flags, status), symbol,
                      function);
}

HOOK(cudaGetDriverEntryPointByVersion, const char *symbol, void **function, unsigned version,
     unsigned long long flags, void *status) {
    return substitute(
        FORWARD(cudaGetDriverEntryPointByVersion, symbol, function, version, flags, status), symbol,
        function);
}
