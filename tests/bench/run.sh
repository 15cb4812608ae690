#!/usr/bin/env bash
# Compares colld with Gloo, NCCL and Open MPI, using a tree that is already built.
#
#     [BUILD_DIR=DIR] tests/bench/run.sh [SECTION...] [--help]
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=libclient/examples/private-daemon.sh
source "$here/../../libclient/examples/private-daemon.sh"
bin=${BUILD_DIR:-$here/../../build}/bin

start_private_daemon "$bin"
python3 -B "$here/compare.py" --bin "$bin" "$@" &
comparison=$!
# Interrupted, it still prints what it has measured.
trap 'kill "$comparison" && wait "$comparison"; exit 1' INT TERM
wait "$comparison"
