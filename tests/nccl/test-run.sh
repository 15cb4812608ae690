#!/usr/bin/env bash
# collctl run, and what the library that it preloads exports.
#
#     test-run.sh BUILD_DIR REAL_NCCL
# shellcheck disable=SC2016 # the commands under test expand their own variables
set -euo pipefail

# shellcheck source=libclient/examples/private-daemon.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../libclient/examples/private-daemon.sh"
bin=$(realpath "$1/bin")
stand_in=$(realpath "$1/lib/colld-nccl/libnccl.so.2")
real_nccl=$2
export CUDA_VISIBLE_DEVICES=
start_private_daemon "$bin" '{"gpus": []}'
node_socket=$COLLD_SOCKET

exports() {
    nm -D --defined-only "$1" | awk '$3 ~ /^p?nccl/ { print $3 }' | sort
}

# exits_with STATUS COMMAND...
exits_with() {
    local status=0
    "${@:2}" || status=$?
    ((status == $1)) || die "exit status $status instead of $1 from: ${*:2}"
}

it_exports_what_nccl_does() {
    # Later versions of NCCL have more.
    if grep -qa 'NCCL version 2\.28\.' "$real_nccl"; then
        diff <(exports "$real_nccl") <(exports "$stand_in")
    fi
    readelf -d "$stand_in" | grep -q 'SONAME.*\[libnccl\.so\.2\]'
}

it_preloads_the_library_and_uses_the_nodes_daemon() {
    "$bin/collctl" run grep -q "$stand_in" /proc/self/maps
    [[ $(COLLD_SOCKET=$scratch/absent "$bin/collctl" run --socket "$node_socket" -- \
        printenv COLLD_SOCKET) -ef $node_socket ]]
    [[ $("$bin/collctl" run printenv COLLD_SOCKET) == "$node_socket" ]]
}

a_private_daemon_lasts_as_long_as_the_command() {
    local socket
    socket=$(COLLD_SOCKET=$scratch/absent "$bin/collctl" run -- \
        sh -c '"$0" status >/dev/null && echo "$COLLD_SOCKET"' "$bin/collctl")
    [[ $socket != "$node_socket" && ! -e ${socket%/*} ]]
    echo '{"node": "chosen"}' >"$scratch/chosen.json"
    [[ $("$bin/collctl" run --config "$scratch/chosen.json" "$bin/collctl" status) == *chosen* ]]
}

it_refuses_what_it_cannot_do() {
    exits_with 2 "$bin/collctl" run
    exits_with 3 "$bin/collctl" run --socket "$scratch/absent" true
    exits_with 3 "$bin/collctl" run --config "$scratch/absent" true
}

it_passes_on_signals_and_the_exit_status() {
    local socket pid
    for socket in "$node_socket" "$scratch/absent"; do
        export COLLD_SOCKET=$socket
        exits_with 42 "$bin/collctl" run sh -c 'exit 42'
        exits_with 127 "$bin/collctl" run -- "$scratch/absent"
        exits_with 137 "$bin/collctl" run -- sh -c 'kill -KILL $$'
        rm -f "$scratch/started"
        "$bin/collctl" run -- sh -c 'trap "exit 7" TERM; : >"$0"; while :; do sleep 0.1; done' \
            "$scratch/started" &
        pid=$!
        wait_until "the command runs" test -e "$scratch/started"
        kill "$pid"
        exits_with 7 wait "$pid"
    done
}

a_worker_never_loads_the_library() {
    mkdir "$scratch/bin"
    cp "$bin/colld" "$scratch/bin"
    printf '#!/bin/sh\necho "$LD_PRELOAD|$LD_LIBRARY_PATH" >"$0.saw"\n' >"$scratch/bin/colld-gpu"
    chmod +x "$scratch/bin/colld-gpu"
    LD_LIBRARY_PATH=/a:${stand_in%/*}:/b "$bin/collctl" run --socket "$node_socket" -- \
        "$scratch/bin/colld" --socket "$scratch/inner" &
    wait_until "colld has started a worker" test -s "$scratch/bin/colld-gpu.saw"
    kill $!
    [[ $(<"$scratch/bin/colld-gpu.saw") == '|/a:/b' ]]
}

for case in it_exports_what_nccl_does it_preloads_the_library_and_uses_the_nodes_daemon \
    a_private_daemon_lasts_as_long_as_the_command it_refuses_what_it_cannot_do \
    it_passes_on_signals_and_the_exit_status a_worker_never_loads_the_library; do
    echo "== $case"
    "$case"
done
