#!/usr/bin/env bash
# Builds the fuzz targets with clang, and runs them side by side.
#
#     [BUILD_DIR=DIR] tests/fuzz/run.sh [SECONDS]
#
# The corpus grows in DIR/corpus from run to run. An input that fails is left in DIR; give it to the
# target as its argument to see the failure again.
set -euo pipefail

# shellcheck source=packaging/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../packaging/setup.sh"
here=$COLLD_SOURCE_DIR/tests/fuzz
build=${BUILD_DIR:-$COLLD_SOURCE_DIR/build/fuzz}
seconds=${1:-120}

# fuzz TARGET [OPTION...]
fuzz() {
    local target=$1 log=$build/$1.log
    shift
    mkdir -p "$build/corpus/$target"
    # Looking for leaks after each input halves the pace, and LeakSanitizer still looks at the end.
    if "$build/tests/fuzz_$target" -max_total_time="$seconds" -timeout=20 -max_len=4096 \
        -detect_leaks=0 -close_fd_mask=2 -artifact_prefix="$build/$target-" "$@" \
        "$build/corpus/$target" "$here/seeds/$target" >"$log" 2>&1; then
        echo "$target: $(tail -n 1 "$log")"
    else
        grep -av '^#' "$log" | tail -n 60
        return 1
    fi
}

install_dependencies clang libclang-rt-dev
cmake -S "$COLLD_SOURCE_DIR" -B "$build" -DCMAKE_C_COMPILER=clang -DCOLLD_FUZZ=ON -DCOLLD_GPU=OFF \
    -DCOLLD_SANITIZE=address,undefined
cmake --build "$build" --parallel "$(nproc)" --target fuzz_requests fuzz_ring

status=0
fuzz ring &
fuzz requests -dict="$here/requests.dict" || status=1
wait $! || status=1
exit "$status"
