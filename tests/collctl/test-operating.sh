#!/usr/bin/env bash
# Drives the commands of collctl that watch and manage a node, against a private daemon.
#
#     test-operating.sh BIN_DIR
set -euo pipefail

here=$(dirname "${BASH_SOURCE[0]}")
# shellcheck source=libclient/examples/private-daemon.sh
source "$here/../../libclient/examples/private-daemon.sh"
bin=$1
collctl=("$bin/collctl")
sum='{"send": {"buffer": 1}, "recv": {"buffer": 1}, "count": 256, "dtype": "int32", "op": "sum"}'

exits_with() {
    local expected=$1 status=0
    shift
    "${collctl[@]}" "$@" >"$scratch/output" 2>&1 || status=$?
    ((status == expected)) && return
    cat "$scratch/output" >&2
    die "exit status $status instead of $expected: collctl $*"
}

shows() {
    local pattern=$1
    shift
    exits_with 0 "$@"
    grep -qE "$pattern" "$scratch/output" && return
    cat "$scratch/output" >&2
    die "collctl $* does not show '$pattern'"
}

# holds CONDITION ARGUMENT...: whether it is true of the command's JSON.
holds() {
    local condition=$1
    shift
    "${collctl[@]}" --json "$@" >"$scratch/output" && [[ $(jq "$condition" "$scratch/output") == true ]]
}

gives() {
    holds "$@" && return
    cat "$scratch/output" >&2
    die "collctl ${*:2} does not give $1"
}

# Takes rank.py's arguments, and sets `rank` to the pid.
start_rank() {
    python3 "$here/rank.py" "$@" >>"$scratch/replies" &
    rank=$!
    wait_until "rank $3 has joined" holds ".seats[$3].pid == $rank" group "$1" 2>/dev/null
}

client_of() {
    "$bin/collctl" clients --json | jq ".clients[] | select(.pid == $1).client"
}

misuse_is_told_from_refusal_and_absence() {
    local command
    for command in gpus clients buffers values top events metrics doctor 'trace g' 'create g 1' \
        'abort g' 'destroy g' 'evict 1' 'call status'; do
        read -ra words <<<"$command"
        shows "^Usage: collctl ${words[0]}" "${words[0]}" --help
        exits_with 3 "${words[@]}" --socket "$scratch/nobody"
        exits_with 2 "${words[@]}" one two three
    done
    for command in trace abort destroy values; do
        exits_with 1 "$command" missing
        exits_with 2 "$command" $'\xff'
    done
    exits_with 2 create g
    exits_with 2 create g 0
    exits_with 2 create g 1 --share no-such-unix-group
    exits_with 2 evict me
    exits_with 2 call status '[1]'
    exits_with 2 top --interval 0
    exits_with 1 create g 1 --gpus missing
    exits_with 1 evict 999999
    exits_with 1 call client.evict '{"id": "1"}'
    exits_with 1 call event.wait '{"offset": 999999}'
    exits_with 1 call no.such.method
}

groups_are_managed() {
    gives '. == {}' create managed 2
    exits_with 1 create managed 2
    shows '"size": 2' call group.info '{"group": "managed"}'
    start_rank managed 2 0 barrier '{}'
    exits_with 0 abort managed --reason 'for a test'
    shows '^Error .*for a test' group managed
    exits_with 0 destroy managed
    exits_with 1 group managed
    kill "$rank"
    shows 'host memory only' gpus
    gives '.gpus == []' gpus
}

a_stalling_rank_is_found_and_evicted() {
    start_rank job 2 0 all_reduce "$sum" barrier '{}'
    local waiter=$rank
    wait_until "rank 0 waits" holds '.seats[0].waiting_for == [1]' group job
    shows '^Awaited +rank 1: nobody' group job
    start_rank job 2 1 all_reduce "$sum"
    wait_until "rank 0 waits again" holds '.seats[0].operation == "barrier"' group job

    shows "^Awaited +rank 1: pid $rank .* not made the call" group job
    gives ".seats[1] | .user == $UID and .last.operation == \"all_reduce\"" group job
    shows " $rank .* job:1" clients
    gives "[.buffers[] | select(.pid == $rank) | [.memory, .size]] == [[\"host\", 4096]]" buffers
    gives '.groups[0] | .group == "job" and .waiting_for == [1]' top -n 1 -i 50
    shows '^job .* 1$' top -n 1 -i 50
    shows ' barrier .* pending$' trace job

    exits_with 0 evict "$(client_of "$rank")"
    wait "$rank"
    gives '.error.data | .kind == "peer_lost" and .ranks == [1]' group job
    kill "$waiter"
}

the_trace_outlives_the_clients() {
    wait_until "the ranks have gone" holds '.members == 0' group job
    gives '[.operations[] | [.rank, .bytes, .last_rank, .wait_ns > 0, .outcome]] ==
           [[0, 1024, 1, true, "ok"], [1, 1024, 1, false, "ok"], [0, 0, null, true, "peer_lost"]]' \
        trace job
    gives '.operations | length == 1' trace job --last 1
    exits_with 0 trace job --output "$scratch/trace.json"
    exits_with 1 trace job --output "$scratch/missing/trace.json"
    gives '.traceEvents | map(select(.name == "thread_name").args.name) == ["rank 0", "rank 1"] and
           map(select(.ph == "X").cat) == ["wait", "transfer", "transfer", "wait"]' trace job -o -
}

events_tell_the_story() {
    shows ' lost +job: rank 1 has been evicted' events --past
    local story
    story=$("${collctl[@]}" events --past --json job | jq -r .event | xargs)
    [[ $story == 'create join join lost failure lost' ]] || die "the events were: $story"

    : >"$scratch/events"
    "${collctl[@]}" events --json >"$scratch/events" &
    local follower=$!
    wait_until "an event is streamed" streams_an_event
    kill "$follower"
}

streams_an_event() {
    exits_with 0 create fleeting 1
    exits_with 0 destroy fleeting
    grep -q '"destroy"' "$scratch/events"
}

a_stopped_reader_misses_events_and_holds_nobody_up() {
    : >"$scratch/events"
    "${collctl[@]}" events --json >"$scratch/events" 2>"$scratch/complaints" &
    local follower=$!
    wait_until "an event is streamed" streams_an_event
    kill -STOP "$follower"
    jq -nc 'range(1500) | {jsonrpc: "2.0", id: .} |
            .+ {method: "group.create", params: {group: "churn", size: 1}},
            .+ {method: "group.destroy", params: {group: "churn"}}' |
        socat -t 30 - "UNIX-CONNECT:$COLLD_SOCKET" >/dev/null
    kill -CONT "$follower"
    wait_until "the reader notices" grep -q missed "$scratch/complaints"
    kill "$follower"
}

values_show_their_shape() {
    local data='"send": {"buffer": 1}, "dtype": "float32"'
    start_rank store 1 0 value.publish "{\"name\": \"dense\", \"count\": 8, $data}" \
        value.publish "{\"name\": \"sparse\", \"count\": 1, \"height\": 90, \"width\": 4, $data,
                        \"send_rows\": {\"buffer\": 1, \"offset\": 2048}}"
    wait_until "both are published" holds '.values | length == 2' values store
    shows '^store +0 +sparse .* 1 +float32 +4 +90 +1 +4$' values
    kill "$rank"
}

a_busy_group_has_rates_and_a_bounded_trace() {
    "${collctl[@]}" bench --memory host --sizes 64 --iterations 1G >/dev/null 2>&1 &
    local bench=$! group
    wait_until "the bench is well under way" \
        holds 'any(.groups[]; .operations > 1000)' call group.activity
    group=$(jq -r '.groups[] | select(.operations > 1000).group' "$scratch/output")
    wait_until "top shows it" holds '.groups[0] | .operations_per_s > 0 and .latency_ns > 0 and
        has("slowest_rank") and (.bytes_per_s / .operations_per_s | round) == 64' top -n 1 -i 100
    gives '.operations | map(select(.outcome == "ok" and .rank == 0).ready_ns) |
           length == 256 and . == sort' trace "$group"
    kill "$bench"
    wait "$bench" || true
}

metrics_escape_names() {
    start_rank 'a"b\c' 1 0 barrier '{}'
    wait_until "the barrier has ended" holds '.seats[0].completed == 1' group 'a"b\c'
    gives '.metrics[0].name == "colld_uptime_seconds"' metrics
    shows '^colld_group_operations_total\{node="[^"]+",group="a\\"b\\\\c",owner="[0-9]+"\} 1$' metrics
    if command -v promtool >/dev/null; then
        promtool check metrics <"$scratch/output"
    fi
    kill "$rank"
}

the_doctor_runs_an_all_reduce() {
    shows '^ok +all-reduce ' doctor
    gives '.ok and any(.checks[]; .check == "limits")' doctor
    exits_with 3 doctor --socket "$scratch/nobody"
    grep -q 'Start colld' "$scratch/output" || die "the doctor gives no advice"
}

the_bench_shows_progress_on_a_terminal_only() {
    local bench=(bench --memory host --sizes '64,128' --iterations 1)
    exits_with 0 "${bench[@]}"
    ! grep -qF '[2/2]' "$scratch/output" || die "progress went to a file"
    TERM=xterm python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' "${collctl[@]}" "${bench[@]}" \
        </dev/null >"$scratch/output"
    grep -qF '[2/2] all_reduce' "$scratch/output" || die "a terminal shows no progress"
}

users_see_and_evict_only_what_is_theirs_or_shared() {
    ((UID == 0)) && command -v setpriv >/dev/null || return 0
    local stranger=(setpriv --reuid 60001 --regid 60001 --clear-groups) private shared

    # The build tree may be closed to other users.
    cp "$bin/collctl" "$bin"/../lib/libcollclient.so* "$scratch"
    chmod a+rx "$scratch"
    chmod a+rw "$COLLD_SOCKET"
    exits_with 0 create shared 1 --share 60001
    start_rank private 1 0 barrier '{}'
    private=$(client_of "$rank")
    start_rank shared 1 0 barrier '{}'
    shared=$(client_of "$rank")

    local collctl=("${stranger[@]}" env "LD_LIBRARY_PATH=$scratch" "$scratch/collctl")
    gives "[.clients[] | select(.self | not) | [.client, .buffers]] == [[$shared, null]]" clients
    gives '.buffers | all(.user == 60001)' buffers
    gives '.values == []' values
    gives '[.groups[].group] == ["shared"]' call group.activity
    shows shared events --past
    ! grep -q private "$scratch/output" || die "another user's events are shown"
    exits_with 1 trace private
    exits_with 1 evict "$private"
    exits_with 0 trace shared
    exits_with 0 evict "$shared"
}

a_reader_of_events_ends_with_the_daemon() {
    : >"$scratch/events"
    "${collctl[@]}" events --json >"$scratch/events" 2>/dev/null &
    local follower=$! status=0
    wait_until "an event is streamed" streams_an_event
    kill "$daemon"
    wait "$daemon"
    wait "$follower" || status=$?
    ((status == 3)) || die "exit status $status instead of 3"
}

start_private_daemon "$bin" '{"gpus": []}'
for behaviour in misuse_is_told_from_refusal_and_absence groups_are_managed \
    a_stalling_rank_is_found_and_evicted the_trace_outlives_the_clients events_tell_the_story \
    a_stopped_reader_misses_events_and_holds_nobody_up values_show_their_shape \
    a_busy_group_has_rates_and_a_bounded_trace metrics_escape_names the_doctor_runs_an_all_reduce \
    the_bench_shows_progress_on_a_terminal_only users_see_and_evict_only_what_is_theirs_or_shared \
    a_reader_of_events_ends_with_the_daemon; do
    echo "$behaviour"
    "$behaviour"
done
