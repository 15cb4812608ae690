#!/usr/bin/env bash
# Compares colld with Gloo, NCCL and Open MPI, using a tree that is already built.
#
#     [BUILD_DIR=DIR] tests/bench/run.sh [SECTION...] [--help]
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
exec python3 -B "$here/compare.py" --build "${BUILD_DIR:-$here/../../build}" "$@"
