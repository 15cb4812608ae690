/* What an operator wants to know about the worker's GPU. None of it is worth failing to start for,
 * so what the driver will not tell is left out. */
#include <nccl.h>

#include "daemon/gpu/device.h"

/* -1 if the driver does not know it. */
static int attribute(CUdevice_attribute which) {
    int value;
    return cuda.cuDeviceGetAttribute(&value, which, device.id) == CUDA_SUCCESS ? value : -1;
}

static void add_flag(json_t *facts, const char *key, int value) {
    if (value >= 0)
        json_object_set_new(facts, key, json_boolean(value));
}

static void add_versions(json_t *facts) {
    int driver, nccl;

    if (cuda.cuDriverGetVersion(&driver) == CUDA_SUCCESS)
        json_object_set_new(facts, "driver_version", json_integer(driver));
    if (ncclGetVersion(&nccl) == ncclSuccess)
        json_object_set_new(facts, "nccl_version", json_integer(nccl));
    json_object_set_new(facts, "built_with_cuda", json_integer(CUDA_VERSION));
    json_object_set_new(facts, "built_with_nccl", json_integer(NCCL_VERSION_CODE));
}

static json_t *peer_access(void) {
    json_t *peers = json_object();
    int n = 0;

    cuda.cuDeviceGetCount(&n);
    for (int ordinal = 0; ordinal < n; ordinal++) {
        struct uuid_text uuid;
        struct error ignored;
        CUdevice peer;
        int can;
        if (cuda.cuDeviceGet(&peer, ordinal) == CUDA_SUCCESS && peer != device.id &&
            cuda_device_uuid(peer, &uuid, &ignored) &&
            cuda.cuDeviceCanAccessPeer(&can, device.id, peer) == CUDA_SUCCESS)
            add_flag(peers, uuid.text, can);
    }
    return peers;
}

json_t *device_facts(void) {
    json_t *facts = json_object();
    int mode = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE);
    CUipcMemHandle handle;
    size_t bytes;

    add_versions(facts);
    if (cuda.cuDeviceTotalMem(&bytes, device.id) == CUDA_SUCCESS)
        json_object_set_new(facts, "memory_bytes", json_uint(bytes));
    add_flag(facts, "exclusive", mode < 0 ? mode : mode != CU_COMPUTEMODE_DEFAULT);
    add_flag(facts, "mps", attribute(CU_DEVICE_ATTRIBUTE_MPS_ENABLED));
    add_flag(facts, "cuda_ipc",
             cuda.cuIpcGetMemHandle(&handle, (CUdeviceptr)device.scratch) == CUDA_SUCCESS);
    add_flag(facts, "cuda_vmm",
             attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED));
    json_object_set_new(facts, "peer_access", peer_access());
    return facts;
}
