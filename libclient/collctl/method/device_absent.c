/* Takes the place of device.cu in a build without the CUDA Toolkit. */
#include "device.h"
#include "team.h"

static _Noreturn void refuse(void) {
    team_fail(EXIT_FAILURE, "GPU memory needs a build with the CUDA Toolkit and NCCL");
}

bool device_is_supported(void) {
    return false;
}

void device_open(const char *uuid) {
    refuse();
}

void *device_stream(void) {
    return NULL;
}

void *device_allocate(size_t bytes) {
    refuse();
}

void device_release(void *memory) {
    refuse();
}

void device_launch_kernel(void) {
    refuse();
}

void device_queue_copy(void *to, const void *from, size_t bytes) {
    refuse();
}

void device_start_busy(void) {
    refuse();
}

void device_stop_busy(void) {
    refuse();
}

size_t device_free_bytes(void) {
    refuse();
}

void device_copy(void *to, const void *from, size_t bytes) {
    refuse();
}

void device_fill(void *memory, int byte, size_t bytes) {
    refuse();
}

void device_wait(void) {
    refuse();
}
