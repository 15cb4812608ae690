#!/usr/bin/env bash
# Installs what is missing, builds colld and runs every suite.
#
#     [BUILD_DIR=DIR] tests/run.sh [CMAKE_ARGUMENT...]
set -euo pipefail

# shellcheck source=packaging/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../packaging/setup.sh"
build=${BUILD_DIR:-$COLLD_SOURCE_DIR/build}

# tally LABEL STARTED PASSED SKIPPED FILE: counts the lines of FILE that match each pattern. Whatever
# started and neither passed nor was skipped has failed, so a crash cannot hide.
tally() {
    local label=$1 file=$5 started passed skipped
    started=$(grep -acE "$2" "$file" || true)
    passed=$(grep -acE "$3" "$file" || true)
    skipped=$(grep -acE "$4" "$file" || true)
    echo "$label: $passed passed, $((started - passed - skipped)) failed, $skipped skipped"
}

# cmocka names a skipped case again in its closing list, so only the first verdict of each counts.
case_verdicts() {
    awk '/^\[ RUN +\]/ { print; open = 1 }
         open && /^\[ +(OK|SKIPPED|FAILED) +\]/ { print; open = 0 }' "$1"
}

# shellcheck disable=SC2119 # the suites need no further packages
install_dependencies
build_tree "$build" "$@"

status=0
ctest --test-dir "$build" --output-on-failure --no-tests=error \
    --parallel "${CTEST_PARALLEL_LEVEL:-2}" | tee "$build/suites.log" || status=$?
case_verdicts "$build/Testing/Temporary/LastTest.log" >"$build/cases.log"

echo
if ! has_gpu; then
    echo "There is no GPU here, so the GPU suites were not run."
elif [[ ! -x $build/bin/colld-gpu ]]; then
    echo "The GPU suites were not run: they need the CUDA Toolkit (12.4 or later) and NCCL."
fi
tally cases '^\[ RUN' '^\[ +OK' '^\[ +SKIPPED' "$build/cases.log"
verdict='^ *[0-9]+/[0-9]+ +Test +#[0-9]+: '
tally suites "$verdict" "$verdict.* Passed " "$verdict.*\*\*\*Skipped" "$build/suites.log"
exit "$status"
