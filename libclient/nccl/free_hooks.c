#include "libclient/nccl/free_hooks.h"

#include <cuda.h>
#include <dlfcn.h>
#include <link.h>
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

static int note_runtime(struct dl_phdr_info *object, size_t size, void *path) {
    *(const char **)path = strstr(object->dlpi_name, "libcudart") ? object->dlpi_name : NULL;
    return *(const char **)path != NULL;
}

/* A runtime that came with a plug-in, as in Python, is not among the next in line, and a wheel may
 * have renamed it. */
static void *find_in_runtime(const char *name) {
    void *function = dlsym(RTLD_NEXT, name);
    const char *path = NULL;
    if (function || !dl_iterate_phdr(note_runtime, (void *)&path))
        return function;
    void *runtime = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    return runtime ? dlsym(runtime, name) : NULL;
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
