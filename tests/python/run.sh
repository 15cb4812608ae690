#!/usr/bin/env bash
# Installs the Python client into a fresh virtual environment, and tests it there.
#
#     tests/python/run.sh BIN_DIR wheel|git [PYTEST_ARGUMENT...]
#
# The environment sees the system's packages, so PyTorch and CuPy are tested where they are there.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
COLLD_BIN=$(realpath "$1")
export COLLD_BIN PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1 PYTHONDONTWRITEBYTECODE=1
way=$2
shift 2

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
if ! python3 -m venv --system-site-packages "$scratch/venv"; then
    echo "Skipped: this needs Python's venv module."
    exit 77
fi
python=$scratch/venv/bin/python
"$python" -m pip install -r "$root/tests/python/requirements.txt"

if [[ $way == wheel ]]; then
    "$python" -m pip wheel --no-deps --wheel-dir "$scratch" "$root/libclient/python"
    "$python" -m pip install --ignore-installed --no-index "$scratch"/collclient-*.whl
else
    # A repository of its own, so that what is tested is the working tree and not the last commit.
    git init --quiet "$scratch/colld"
    cp -r "$root"/{CMakeLists.txt,protocol,ipc,libclient} "$scratch/colld"
    git -C "$scratch/colld" add .
    git -C "$scratch/colld" -c user.name=test -c user.email=test@localhost commit --quiet -m Test
    "$python" -m pip install --ignore-installed \
        "collclient @ git+file://$scratch/colld#subdirectory=libclient/python"
fi
"$python" -m pytest -q -p no:cacheprovider "$root/tests/python" "$@"
