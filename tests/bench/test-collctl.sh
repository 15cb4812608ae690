#!/usr/bin/env bash
# Drives collctl against a private daemon, on host memory.
#
#     test-collctl.sh BIN_DIR
set -euo pipefail

# shellcheck source=libclient/examples/private-daemon.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../libclient/examples/private-daemon.sh"
bin=$1
collctl=$bin/collctl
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

bench_groups() {
    "$collctl" groups --json | jq '.groups | map(select(.group != "world"))'
}

has_no_groups() {
    bench_groups | jq -e '. == []' >/dev/null
}

start_endless_bench() {
    "$collctl" bench --memory host --sizes 64 --iterations 1G "$@" >/dev/null &
    bench=$!
    wait_until "the bench's ranks have joined" bench_has_members
}

bench_has_members() {
    bench_groups | jq -e '.[0].members == 2' >/dev/null
}

bench_ends_with() {
    exits_with "$1" wait "$bench"
}

misuse_is_told_from_refusal_and_absence() {
    exits_with 2 "$collctl"
    exits_with 2 "$collctl" group
    exits_with 2 "$collctl" bench --sizes 4K:1K
    exits_with 2 "$collctl" bench --ranks 2 --root 2
    exits_with 2 "$collctl" bench --ranks 2 --sockets a,b,c
    exits_with 2 "$collctl" bench --sockets a,
    exits_with 2 "$collctl" bench --row all_reduce,colour=red
    exits_with 2 "$collctl" bench --row barrier --row startup
    exits_with 3 "$collctl" bench --sockets "$COLLD_SOCKET,$scratch/nobody"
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
    shows 'offset 2.*depth 3' "${quick[@]}" --row all_reduce,size=998,dtype=bfloat16,offset=2,depth=3
    has_no_groups || die "the bench left groups behind"
}

the_comparison_judges_its_rows() {
    command -v python3 >/dev/null || return 0
    BUILD_DIR=$bin/.. exits_with 0 "$(dirname "${BASH_SOURCE[0]}")/run.sh" socket --sizes 64 \
        --budget 1 --json "$scratch/figures"
    jq -e '[.tables[].rows[] | .figures[0].wrong, (.verdicts[0].met | type)] ==
           [0, "boolean", 0, "boolean"]' "$scratch/figures" >/dev/null
}

a_dead_rank_ends_the_bench() {
    start_endless_bench
    local group
    group=$(bench_groups | jq -r '.[0].group')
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

is_in_state() {
    "$collctl" nodes --json --socket "$1" 2>/dev/null | jq -e --arg state "$2" '.state == $state' |
        grep -q true
}

link_daemons() {
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 exec mpirun --oversubscribe \
        --bind-to none --mca plm isolated --mca pml ob1 --mca btl self,tcp \
        --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo \
        --mca orte_tmpdir_base "$scratch" --mca odls_base_sigkill_timeout 0 \
        -n 1 "$bin/colld-link" --socket "$1" : -n 1 "$bin/colld-link" --socket "$2"
}

has_traced_rank_0() {
    "$collctl" trace --json "$@" | jq -e 'any(.operations[]; .rank == 0 and .bytes == 64)' >/dev/null
}

a_cluster_is_shown_and_measured() {
    shows '^State +alone$' nodes
    [[ -x $bin/colld-link ]] && command -v mpirun >/dev/null || return 0

    local far=$scratch/far far_daemon mpirun
    local spread=(--sockets "$COLLD_SOCKET,$far")
    echo '{"gpus": []}' >"$far.json"
    "$bin/colld" --socket "$far" --node far --config "$far.json" 2>>"$scratch/colld.log" &
    far_daemon=$!
    wait_until "the second daemon answers" is_in_state "$far" alone
    exits_with 1 "$collctl" "${quick[@]}" "${spread[@]}"
    link_daemons "$COLLD_SOCKET" "$far" </dev/null >>"$scratch/colld.log" 2>&1 &
    mpirun=$!
    wait_until "the first daemon has joined" is_in_state "$COLLD_SOCKET" joined
    wait_until "the second daemon has joined" is_in_state "$far" joined

    shows '^far +up +no ' nodes
    shows '^far +up +yes ' nodes --socket "$far"
    shows ' 0 OK$' "${quick[@]}" "${spread[@]}" --operation all --ranks 3 --root 1 --sizes 0,1000
    shows '^Link +sent [1-9]' status
    shows '^Batches .* [1-9][0-9]* with MPI' status
    shows ' CLASH ' groups

    start_endless_bench "${spread[@]}"
    local group
    group=$(bench_groups | jq -r '.[0].group')
    shows '^Home +[^ ]' group "$group"
    shows '^ +1 +yes .* far ' group "$group"
    shows '^Seen by +far$' group "$group" --socket "$far"
    wait_until "the far node has traced the near rank" has_traced_rank_0 "$group" --socket "$far"
    shows ' far +join .*rank 0 has joined' events --past "$group" --socket "$far"
    kill -TERM "$bench"
    bench_ends_with 1
    has_no_groups || die "the bench left groups behind"

    kill "$far_daemon"
    exits_with 1 wait "$mpirun"
    shows '^Error .*far' nodes
    shows '^far +lost ' nodes
    shows ' cluster_lost .*far' events --past
}

a_dead_daemon_ends_the_bench() {
    start_endless_bench
    kill -KILL "$daemon"
    bench_ends_with 3
}

start_private_daemon "$1" '{"gpus": [], "groups": [{"group": "007", "size": 2}, {"group": "größe", "size": 1}]}'
for behaviour in misuse_is_told_from_refusal_and_absence names_stay_text every_operation_is_right \
    the_comparison_judges_its_rows a_dead_rank_ends_the_bench a_signal_ends_the_bench \
    a_cluster_is_shown_and_measured a_dead_daemon_ends_the_bench; do
    echo "$behaviour"
    "$behaviour"
done
