#include <dlfcn.h>
#include <link.h>

#include "libclient/src/gpu/gpu.h"

static int read_load_count(struct dl_phdr_info *info, size_t size, void *count) {
    *(unsigned long long *)count = info->dlpi_adds;
    return 1;
}

/* Looking searches the library path, so it is repeated only after something has been loaded. */
bool driver_is_loaded(void) {
    static _Atomic bool is_loaded;
    static _Atomic unsigned long long looked_at;
    unsigned long long n_loads;

    if (is_loaded)
        return true;
    dl_iterate_phdr(read_load_count, &n_loads);
    if (n_loads != looked_at) {
        if (dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD))
            is_loaded = true;
        looked_at = n_loads;
    }
    return is_loaded;
}
