/* The checks of what the GPUs' workers have reported. A fact that is missing is passed over. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "doctor.h"
#include "libclient/collctl/units.h"

#define CONTROL_DEVICE "/dev/nvidiactl"

static bool is_false(const json_t *object, const char *key) {
    return json_is_false(json_object_get(object, key));
}

static void explain_absence(struct doctor *doctor) {
    if (access(CONTROL_DEVICE, F_OK) == 0)
        doctor_report(
            doctor, "driver", VERDICT_WARNING,
            "Check \"gpus\" in the configuration, and run colld-gpu --list as colld's user.",
            "there is an NVIDIA driver, but colld serves host memory only");
    else
        doctor_report(doctor, "driver", VERDICT_NOTE,
                      "For GPU memory, install the NVIDIA driver and restart colld.",
                      "no NVIDIA device is visible, and colld serves host memory only");
}

static void check_device_access(struct doctor *doctor) {
    if (access(CONTROL_DEVICE, R_OK | W_OK) < 0)
        doctor_report(doctor, "permissions", VERDICT_WARNING,
                      "Give this user, or this container, the NVIDIA devices.",
                      "cannot use " CONTROL_DEVICE ": %s", strerror(errno));
}

static bool check_worker(struct doctor *doctor, const json_t *gpu) {
    bool is_ready = strcmp(text_at(gpu, "state"), "ready") == 0;
    long long restarts = integer_at(gpu, "restarts");
    enum verdict verdict = !is_ready ? VERDICT_FAILED : restarts ? VERDICT_WARNING : VERDICT_OK;

    doctor_report(doctor, "gpu", verdict,
                  verdict == VERDICT_OK ? NULL : "See colld's log, and dmesg for Xid errors.",
                  "%s (%s) is %s, after %lld restarts", text_at(gpu, "name"), text_at(gpu, "model"),
                  text_at(gpu, "state"), restarts);
    return is_ready;
}

static void check_versions(struct doctor *doctor, const json_t *gpu) {
    long long driver = integer_at(gpu, "driver_version"), cuda = integer_at(gpu, "built_with_cuda");
    long long nccl = integer_at(gpu, "nccl_version"), header = integer_at(gpu, "built_with_nccl");
    bool old_driver = driver < cuda, old_nccl = nccl / 100 < header / 100;

    /* Within a major version an older driver runs compiled kernels, as the worker has shown. */
    if (driver)
        doctor_report(doctor, "driver", old_driver ? VERDICT_NOTE : VERDICT_OK,
                      old_driver ? "If kernels fail to load, update the driver." : NULL,
                      "supports CUDA %s; colld was built with %s", cuda_version_text(driver).text,
                      cuda_version_text(cuda).text);
    if (nccl)
        doctor_report(doctor, "nccl", old_nccl ? VERDICT_WARNING : VERDICT_OK,
                      old_nccl ? "Update NCCL, or check colld's library path." : NULL,
                      "version %s; colld was built with %s", nccl_version_text(nccl).text,
                      nccl_version_text(header).text);
}

static void check_ipc(struct doctor *doctor, const json_t *gpu) {
    const char *name = text_at(gpu, "name");

    if (is_false(gpu, "cuda_ipc") || is_false(gpu, "cuda_vmm"))
        doctor_report(doctor, "ipc", VERDICT_WARNING,
                      "Such memory has to be staged. Use a driver and platform with CUDA IPC.",
                      "%s cannot share memory from %s", name,
                      is_false(gpu, "cuda_ipc") ? "cudaMalloc" : "cuMemCreate");
    else if (flag_at(gpu, "cuda_ipc"))
        doctor_report(doctor, "ipc", VERDICT_OK, NULL, "%s can share memory between processes",
                      name);
}

static void check_mps(struct doctor *doctor, const json_t *gpu) {
    const char *name = text_at(gpu, "name");

    if (flag_at(gpu, "mps"))
        doctor_report(doctor, "mps", VERDICT_OK, NULL, "%s is used through MPS", name);
    else if (flag_at(gpu, "exclusive") && is_false(gpu, "mps"))
        doctor_report(doctor, "mps", VERDICT_FAILED,
                      "Run nvidia-smi -c DEFAULT, or start MPS before colld.",
                      "%s admits one process only, and that is colld's worker", name);
    else if (is_false(gpu, "mps"))
        doctor_report(doctor, "mps", VERDICT_NOTE,
                      "For lower latency at the price of isolation, start MPS before colld.",
                      "%s switches between its processes, since MPS is off", name);
}

static void check_peers(struct doctor *doctor, const json_t *gpus) {
    size_t i, j, n_pairs = 0, n_apart = 0;
    const char *example[2] = {"", ""};
    json_t *from, *to;

    json_array_foreach(gpus, i, from) {
        json_array_foreach(gpus, j, to) {
            const json_t *can =
                json_object_get(json_object_get(from, "peer_access"), text_at(to, "uuid"));
            n_pairs += j > i && can;
            if (j > i && json_is_false(can) && n_apart++ == 0) {
                example[0] = text_at(from, "name");
                example[1] = text_at(to, "name");
            }
        }
    }
    if (n_apart)
        doctor_report(doctor, "peer-access", VERDICT_WARNING,
                      "NCCL goes through host memory there. See nvidia-smi topo -p2p r.",
                      "missing for %zu of %zu pairs of GPUs, such as %s and %s", n_apart, n_pairs,
                      example[0], example[1]);
    else if (n_pairs)
        doctor_report(doctor, "peer-access", VERDICT_OK, NULL, "present for all %zu pairs of GPUs",
                      n_pairs);
    else
        doctor_report(doctor, "peer-access", VERDICT_OK, NULL, "no worker sees another's card");
}

static void check_communicators(struct doctor *doctor) {
    json_t *communicator;
    size_t i;

    json_array_foreach(json_object_get(doctor->status, "communicators"), i, communicator)
        if (strcmp(text_at(communicator, "state"), "ready") == 0)
            return;
    doctor_report(doctor, "nccl", VERDICT_WARNING,
                  "Set NCCL_DEBUG=WARN for colld, and see its log.",
                  "there are several GPUs, but no communicator is ready");
}

size_t doctor_check_gpus(struct doctor *doctor) {
    const json_t *gpus = json_object_get(doctor->gpus, "gpus");
    size_t i, n_ready = 0;
    json_t *gpu;

    if (!json_array_size(gpus)) {
        explain_absence(doctor);
        return 0;
    }
    check_device_access(doctor);
    json_array_foreach(gpus, i, gpu) {
        if (!check_worker(doctor, gpu))
            continue;
        if (n_ready++ == 0)
            check_versions(doctor, gpu);
        check_ipc(doctor, gpu);
        check_mps(doctor, gpu);
    }
    if (n_ready)
        check_peers(doctor, gpus);
    if (n_ready > 1)
        check_communicators(doctor);
    return n_ready;
}
