/* Takes the place of gpu.cu in a build without CUDA, where every GPU test is skipped. */
#include "tests/support/gpu.h"

bool gpu_exists(void) {
    return false;
}

const struct gpu *gpu_open(void) {
    gpu_failed("gpu_open", "built without CUDA");
}
