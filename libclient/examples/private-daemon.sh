# Runs a colld for the script that sources this, and ends it and the script's other jobs on exit.
# shellcheck shell=bash

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# wait_until WHAT COMMAND...: repeats the command until it succeeds, for a minute at most.
wait_until() {
    local what=$1 deadline=$((SECONDS + 60))
    shift
    until "$@"; do
        ((SECONDS < deadline)) || die "gave up waiting until $what"
        sleep 0.05
    done
}

daemon_listens() {
    kill -0 "$daemon" 2>/dev/null || die "colld did not start"
    [[ -S $COLLD_SOCKET ]] && "$1/collctl" status >/dev/null 2>&1
}

stop_private_daemon() {
    local status=$? job
    {
        for job in $(jobs -p); do
            if ((job == daemon)); then kill "$job"; else kill -KILL "$job"; fi
        done
        wait
    } 2>/dev/null || true
    ((status == 0)) || sed 's/^/colld log: /' "$scratch/colld.log" >&2
    rm -rf "$scratch"
}

# start_private_daemon BIN_DIR [CONFIGURATION]: returns when it answers. Exports COLLD_SOCKET, and
# sets daemon to its pid and scratch to a directory that is removed with it.
start_private_daemon() {
    local options=()
    [[ -x $1/colld && -x $1/collctl ]] || die "colld and collctl have not been built in $1"
    scratch=$(mktemp -d)
    export COLLD_SOCKET=$scratch/socket
    if (($# > 1)); then
        echo "$2" >"$scratch/colld.json"
        options=(--config "$scratch/colld.json")
    fi
    "$1/colld" --socket "$COLLD_SOCKET" "${options[@]}" >"$scratch/colld.log" 2>&1 &
    daemon=$!
    trap stop_private_daemon EXIT
    trap 'exit 1' INT TERM
    wait_until "colld answers" daemon_listens "$1"
}
