/* The application's CUDA contexts, as one client uses them. */
#pragma once

#include "ipc/cuda_driver.h"
#include "libclient/src/gpu/gpu.h"

struct kernels {
    CUfunction copy_few, copy_many, meet;
    int architecture; /* that they were compiled for */
};

/* Most clients need no more, and pinning the rest takes a sixth of a first operation's time. */
#define FIRST_CELLS 512 /* a whole page everywhere */

struct device {
    struct device *next;
    coll_client *client;
    CUcontext context;
    unsigned long long id; /* a context's address is used again, and this is not */
    CUdevice ordinal;
    struct uuid_text uuid;
    int is_under_mps, has_watchdog;
    struct kernels kernels;
    struct pinned_cells {
        _Atomic CUdeviceptr address;
        bool is_own; /* no other device had pinned them */
    } cells[2];
    _Atomic bool retains_primary_context;
    CUevent probe; /* never recorded; asking about it shows a fault of the context */
};

/* Devices and lanes last as long as the client. */
struct gpu_state {
    struct device *devices;
    struct lane *lanes;
    struct export *exports, *exports_by_key;
    struct replay *replays;
    uint32_t last_replay;
    unsigned n_replay_lanes;

    pthread_t sweeper;
    pthread_cond_t closing;
    bool is_closing;
};

/* The context of a stream, for memory of that device or of ANY_DEVICE. */
struct device *device_for(coll_client *client, CUstream stream, int ordinal, struct error *error);

/* Lets the GPU reach all the cells that the client has used. The context must be current. */
bool device_pin_cells(struct device *device, struct error *error);
void device_unpin_cells(const struct device *device);

/* Of a word in such a cell. */
CUdeviceptr device_address(const struct device *device, const volatile void *word);

/* False once the application has reset the device. */
bool device_is_alive(const struct device *device);

/* Pins shared memory and gives its address on the device. */
bool device_pin(void *memory, size_t size, CUdeviceptr *address, bool *is_newly_pinned,
                struct error *error);

/* Starts the thread that lets go of what the application has finished with. */
bool sweeper_start(coll_client *client, struct gpu_state *state, struct error *error);

bool context_enter(CUcontext context);
void context_leave(const bool *was_pushed);
CUstreamCaptureMode capture_mode_relax(void);
void capture_mode_restore(CUstreamCaptureMode *mode);

/* Until the end of the block, the context is current. */
#define IN_CONTEXT(context) \
    CLEANUP(context_leave) const bool pushed_ __attribute__((unused)) = context_enter(context)

/* Until the end of the block, no capture of any thread objects to the library's own calls. */
#define BESIDE_CAPTURES           \
    CLEANUP(capture_mode_restore) \
    CUstreamCaptureMode mode_ __attribute__((unused)) = capture_mode_relax()
