# Sourced by each test, whose argument is the build tree. Leaves it in an empty folder.
# shellcheck shell=bash disable=SC2034 # the variables are for the tests
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=$(realpath "$1")
bin=$build/bin
# shellcheck source=libclient/examples/private-daemon.sh
source "$root/libclient/examples/private-daemon.sh"

clean_up() {
    local status=$? job
    for job in $(jobs -p); do kill "$job" 2>/dev/null || true; done
    wait
    ((status == 0)) || find "$scratch" -maxdepth 1 -name '*.log' -exec tail -v -n 30 {} + >&2
    rm -rf "$scratch"
}

# Not $TMPDIR, which is often too long for a socket's path.
scratch=$(mktemp -d /tmp/colld-test-XXXXXX)
trap clean_up EXIT
trap 'exit 1' INT TERM
trap 'echo "${BASH_SOURCE[0]##*/}:$LINENO: failed: $BASH_COMMAND" >&2' ERR
set -E
cd "$scratch"
export COLLD_SOCKET=$scratch/colld.sock CUDA_VISIBLE_DEVICES=""
unset LD_LIBRARY_PATH

need() {
    local program
    for program; do
        command -v "$program" >/dev/null || { echo "Skipped: this needs $program." && exit 77; }
    done
}

# refuses STATUS PATTERN COMMAND...
refuses() {
    local expected=$1 pattern=$2 status=0 output
    shift 2
    output=$("$@" 2>&1) || status=$?
    [[ $status == "$expected" && $output == *"$pattern"* ]] ||
        die "$*: wanted status $expected and '$pattern', got $status and: $output"
}

answers() {
    "$bin/collctl" --socket "$1" status >/dev/null 2>&1
}

is_joined() {
    [[ $("$bin/collctl" --socket "$1" nodes --json | jq -r .state) == joined ]]
}

# serve COLLD SOCKET [OPTION...]: returns when it answers, with its pid in daemon.
serve() {
    "$1" --socket "${@:2}" >>colld.log 2>&1 &
    daemon=$!
    wait_until "colld answers" answers "$2"
}

# Keeps Open MPI on this machine and in this test's folder.
confine_mpi() {
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_plm=isolated \
        OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo \
        OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_odls_base_sigkill_timeout=0 \
        OMPI_MCA_orte_tmpdir_base=$scratch
}

write_readme_program() {
    awk '/^```/ { inside = $0 == "```c"; next } inside' "$root/README.md" >sum.c
}

# check_sum PROGRAM: runs both ranks of the README's program.
check_sum() {
    timeout 30 "$1" 0 >rank0.log &
    [[ $(timeout 30 "$1" 1) == "rank 1: 3" ]]
    wait $!
    [[ $(<rank0.log) == "rank 0: 3" ]]
}

# build_consumer CMAKE_OPTION...: leaves the README's program in consumer/sum.
build_consumer() {
    cmake -S "$root/tests/packaging/consumer" -B consumer -DSOURCE="$scratch/sum.c" "$@" >cmake.log
    cmake --build consumer --parallel "$(nproc)" >>cmake.log
}
