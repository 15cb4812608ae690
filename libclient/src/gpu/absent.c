/* A build without the CUDA Toolkit still must not take GPU memory for the host's. */
#include <dlfcn.h>

#include "libclient/src/gpu/gpu.h"

/* From cuda.h. */
#define CU_POINTER_ATTRIBUTE_MEMORY_TYPE 2
#define CU_MEMORYTYPE_DEVICE 2

static bool refuse(struct error *error) {
    return error_set(error, ERROR_UNAVAILABLE,
                     "is GPU memory, but libcollclient was built without the CUDA Toolkit");
}

bool gpu_identify(struct array *array, coll_stream stream, struct error *error) {
    static int (*_Atomic get_attribute)(void *value, int attribute, void *pointer);
    unsigned type = 0;

    if (!get_attribute && driver_is_loaded())
        get_attribute = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuPointerGetAttribute");
    if (get_attribute)
        get_attribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, array->address);
    return type != CU_MEMORYTYPE_DEVICE || refuse(error);
}

bool gpu_is_in_use(void) {
    return false;
}

bool gpu_submit(struct submission *submission, struct error *error) {
    return refuse(error);
}

bool gpu_register(coll_group *group, struct array *array, struct error *error) {
    return refuse(error);
}

bool gpu_unregister(coll_client *client, const void *memory, size_t size) {
    return true;
}

bool gpu_replays_are_over(coll_group *group) {
    return true;
}

bool gpu_await_replays(coll_group *group, struct error *error) {
    return true;
}

struct flight *gpu_find_replayed(coll_client *client, uint64_t number, uint64_t cell) {
    return NULL;
}

void gpu_close(coll_client *client, bool streams_are_done) {
}
