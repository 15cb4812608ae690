#!/usr/bin/env bash
# Measures the stand-in for NCCL against Gloo and NCCL, using a tree that is already built.
#
#     [BUILD_DIR=DIR] tests/nccl/bench/run.sh [--help]
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=libclient/examples/private-daemon.sh
source "$here/../../../libclient/examples/private-daemon.sh"
bin=${BUILD_DIR:-$here/../../../build}/bin

start_private_daemon "$bin"
"$bin/colld-gpu" --list >/dev/null || die "this needs a GPU"
python3 -B "$here/compare_backends.py" --bin "$bin" "$@"
