#!/usr/bin/env bash
# Drives collctl against a private daemon, on host memory.
#
#     test-collctl.sh BIN_DIR
set -euo pipefail

# shellcheck source=libclient/examples/private-daemon.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../libclient/examples/private-daemon.sh"
collctl=$1/collctl
quick=(bench --iterations 2 --memory host)

exits_with() {
    local expected=$1 status=0
    shift
    "$@" >"$scratch/output" 2>&1 || status=$?
    ((status == expected)) && return
    cat "$scratch/output" >&2
    die "exit status $status instead of $expected: $*"
}

shows() {
    local pattern=$1
    shift
    exits_with 0 "$collctl" "$@"
    grep -qE "$pattern" "$scratch/output" || die "collctl $* does not show '$pattern'"
}

has_no_groups() {
    "$collctl" groups --json | jq -e '.groups == []' >/dev/null
}

start_endless_bench() {
    "$collctl" bench --memory host --sizes 64 --iterations 1G >/dev/null &
    bench=$!
    wait_until "the bench's ranks have joined" bench_has_members
}

bench_has_members() {
    "$collctl" groups --json | jq -e '.groups[0].members == 2' >/dev/null
}

bench_ends_with() {
    exits_with "$1" wait "$bench"
}

misuse_is_told_from_refusal_and_absence() {
    exits_with 2 "$collctl"
    exits_with 2 "$collctl" group
    exits_with 2 "$collctl" bench --sizes 4K:1K
    exits_with 2 "$collctl" bench --ranks 2 --root 2
    exits_with 1 "$collctl" group missing
    exits_with 1 "$collctl" bench --memory gpu
    exits_with 3 "$collctl" status --socket "$scratch/nobody"
}

names_stay_text() {
    shows '^Communicators +0 \(0 ever created\)' status
    shows '^007 +2 ' groups
    shows '^größe +1 ' groups
    shows '"group": "007"' --json group 007
    for group in 007 größe; do
        jq -nc --arg group "$group" '{jsonrpc: "2.0", id: 1, method: "group.destroy", params: {$group}}' |
            socat -t 10 - "UNIX-CONNECT:$COLLD_SOCKET" >/dev/null
    done
}

every_operation_is_right() {
    shows ' 0 OK$' "${quick[@]}" --operation all --ranks 3 --root 1 --sizes 0,1000
    shows ' 0 OK$' "${quick[@]}" --operation all_reduce,gather_v --sizes 1000 --memory malloc
    shows ' 0 OK$' "${quick[@]}" --ranks 3 --sizes 5000 --dtype float8_e5m2 --op avg
    has_no_groups || die "the bench left groups behind"
}

a_dead_rank_ends_the_bench() {
    start_endless_bench
    local group
    group=$("$collctl" groups --json | jq -r '.groups[0].group')
    kill -KILL "$("$collctl" group "$group" --json | jq '.seats[1].pid')"
    bench_ends_with 1
    has_no_groups || die "the bench left groups behind"
}

a_signal_ends_the_bench() {
    start_endless_bench
    kill -TERM "$bench"
    bench_ends_with 1
    has_no_groups || die "the bench left groups behind"
}

a_dead_daemon_ends_the_bench() {
    start_endless_bench
    kill -KILL "$daemon"
    bench_ends_with 3
}

start_private_daemon "$1" '{"gpus": [], "groups": [{"group": "007", "size": 2}, {"group": "größe", "size": 1}]}'
for behaviour in misuse_is_told_from_refusal_and_absence names_stay_text every_operation_is_right \
    a_dead_rank_ends_the_bench a_signal_ends_the_bench a_dead_daemon_ends_the_bench; do
    echo "$behaviour"
    "$behaviour"
done
