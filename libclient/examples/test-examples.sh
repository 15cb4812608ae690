#!/usr/bin/env bash
# Runs an example against a private daemon.
#
#     test-examples.sh BIN_DIR weights|resume
set -euo pipefail

# shellcheck source=libclient/examples/private-daemon.sh
source "$(dirname "${BASH_SOURCE[0]}")/private-daemon.sh"
bin=$1

test_weights() {
    local servers=() server
    for server in 1 2; do
        "$bin/example-weights" server 20 &
        servers+=($!)
    done
    "$bin/example-weights" trainer 20
    for server in "${servers[@]}"; do
        wait "$server"
    done
    [[ $("$bin/example-weights" server 1) == "server: serving version 20" ]] ||
        die "the weights did not outlive the trainer"
}

# run_job GROUP [CRASH_STEP]: three ranks, of which the last may crash and is then started again.
run_job() {
    local group=$1 ranks=() rank
    for rank in 0 1; do
        "$bin/example-resume" "$group" "$rank" 3 20 &
        ranks+=($!)
    done
    if (($# > 1)) && "$bin/example-resume" "$group" 2 3 20 "$2"; then
        die "rank 2 did not crash"
    fi
    "$bin/example-resume" "$group" 2 3 20
    for rank in "${ranks[@]}"; do
        wait "$rank"
    done
}

test_resume() {
    run_job steady >"$scratch/steady"
    run_job crashing 7 >"$scratch/crashing"
    cat "$scratch/crashing"
    grep -qx "rank 2: got the state of step 7 back" "$scratch/crashing" ||
        die "rank 2 did not get its state back"
    diff <(sort "$scratch/steady") <(grep "the model is" "$scratch/crashing" | sort) ||
        die "the crash changed the result"
}

start_private_daemon "$bin" '{"gpus": [], "timeout_ms": 20000}'
"test_$2"
