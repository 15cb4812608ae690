# Installs what colld needs and builds it. Sourced by tests/run.sh and packaging/demo.sh.
# shellcheck shell=bash

COLLD_SOURCE_DIR=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

have_command() {
    command -v "$1" >/dev/null 2>&1
}

have_library() {
    pkg-config --exists "$1" 2>/dev/null
}

have_header() {
    cc -E -include "$1" -x c /dev/null >/dev/null 2>&1
}

have_package() {
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

# Prints the Debian packages whose contents are missing. It looks for the contents, so that a CMake
# or an Open MPI from another source counts, and so that the answer is right on any distribution.
missing_packages() {
    have_command cc || echo gcc
    have_command c++ || echo g++ # nvcc's host compiler
    have_header stdio.h || echo libc6-dev
    have_command cmake || echo cmake
    have_command ninja || have_command make || echo ninja-build
    have_command pkg-config || echo pkg-config
    have_library jansson || echo libjansson-dev
    have_library libsystemd || echo libsystemd-dev
    have_library smartcols || echo libsmartcols-dev
    have_header uthash.h || echo uthash-dev
    have_library ompi-c || echo libopenmpi-dev
    have_command mpirun || echo openmpi-bin
    have_library cmocka || echo libcmocka-dev
    have_command ip || echo iproute2
    local package
    for package in git jq scdoc socat "$@"; do
        have_command "$package" || have_package "$package" || echo "$package"
    done
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        sudo "$@"
    fi
}

# install_dependencies [PACKAGE...]: installs what is missing of colld's needs and of PACKAGE...
# Where it cannot, it names them and carries on: some are optional, and CMake stops at the others.
install_dependencies() {
    local missing
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]} > 0)) || return 0

    if ! have_command apt-get; then
        echo "Please install your distribution's equivalents of: ${missing[*]}" >&2
    elif ((EUID != 0)) && ! have_command sudo; then
        echo "Please run as root: apt-get install ${missing[*]}" >&2
    else
        echo "Installing ${missing[*]}"
        # One unreachable third-party source fails the update, yet rarely the installation.
        as_root apt-get update -qq || true
        as_root env DEBIAN_FRONTEND=noninteractive \
            apt-get install -y -qq --no-install-recommends "${missing[@]}"
    fi
}

has_gpu() {
    [[ ${CUDA_VISIBLE_DEVICES-all} != "" && $(nvidia-smi --list-gpus 2>/dev/null) == GPU* ]]
}

find_nvcc() {
    command -v nvcc || command -v "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc"
}

# Prints the architectures of this machine's GPUs as a CMake list, or fails if NVCC lacks one of
# them. CMake's own "native" needs version 3.24, which Ubuntu 22.04 does not have.
native_architectures() {
    local nvcc=$1 known architecture list=""
    known=$("$nvcc" --list-gpu-code) || return
    for architecture in $(nvidia-smi --query-gpu=compute_cap --format=csv,noheader |
        tr -d . | sort -u); do
        grep -qx "sm_$architecture" <<<"$known" || return
        list+="${list:+;}$architecture"
    done
    [[ -n $list ]] && echo "$list"
}

# build_tree DIR [CMAKE_ARGUMENT...]: configures and builds everything in DIR.
build_tree() {
    local directory=$1 options=() nvcc architectures
    shift
    # A directory that is already configured keeps its generator.
    if [[ ! -e $directory/CMakeCache.txt ]] && have_command ninja; then
        options+=(-G Ninja)
    fi
    if nvcc=$(find_nvcc); then
        have_command nvcc || options+=("-DCUDAToolkit_ROOT=${nvcc%/bin/nvcc}")
        if has_gpu && architectures=$(native_architectures "$nvcc"); then
            options+=("-DCMAKE_CUDA_ARCHITECTURES=$architectures")
        fi
    fi
    cmake -S "$COLLD_SOURCE_DIR" -B "$directory" --no-warn-unused-cli "${options[@]}" "$@" &&
        cmake --build "$directory" --parallel "$(nproc)"
}
