#!/usr/bin/env bash
# Runs a test, and every process that it starts, under compute-sanitizer's memcheck.
#
#     tests/memcheck.sh PROGRAM [ARGUMENT...]
#
# Exits with 77 without the tool or a GPU.
set -euo pipefail

# shellcheck source=packaging/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../packaging/setup.sh"

PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
if ! has_gpu || ! have_command compute-sanitizer; then
    echo "This needs a GPU, and compute-sanitizer on the PATH."
    exit 77
fi

# The library asks the driver about pointers that it may not know, so its errors are expected.
COLLD_TEST_PATIENCE_MS=${COLLD_TEST_PATIENCE_MS:-30000} exec compute-sanitizer --tool memcheck \
    --target-processes all --report-api-errors no --error-exitcode 1 "$@"
