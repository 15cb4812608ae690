#!/usr/bin/env bash
# colld takes its socket from systemd, reports to it, and leaves the socket in place.
# shellcheck source=tests/packaging/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
need systemd-socket-activate socat

socat -u UNIX-RECV:notify.sock CREATE:notices &
wait_until "notices can be received" test -S notify.sock

activate() {
    systemd-socket-activate --listen "$COLLD_SOCKET" -E NOTIFY_SOCKET="$scratch/notify.sock" \
        -E WATCHDOG_USEC=400000 -E CUDA_VISIBLE_DEVICES= "$@" \
        "$bin/colld" --socket "$scratch/unused.sock" --node activated 2>colld.log &
    daemon=$!
    wait_until "the socket listens" grep -qs Listening colld.log
}

has_pinged() {
    (($(grep -o WATCHDOG=1 notices | wc -l) >= $1))
}

echo "The client that starts the daemon is answered."
activate
[[ ! -s notices ]]
[[ $("$bin/collctl" status --json | jq -r .node) == activated ]]
[[ ! -e unused.sock ]]
grep -q "warning: the socket's path" colld.log
wait_until "colld is ready" grep -q READY=1 notices

echo "An idle daemon feeds the watchdog."
wait_until "the watchdog is fed" has_pinged 5

echo "A second daemon does not take the socket."
refuses 1 "already serving" "$bin/colld" --socket "$COLLD_SOCKET"

echo "The socket outlives the daemon."
kill "$daemon"
wait "$daemon"
wait_until "colld has said that it stops" grep -q STOPPING=1 notices
[[ -S $COLLD_SOCKET ]]

echo "Two sockets are refused."
rm "$COLLD_SOCKET" colld.log
activate --listen "$scratch/second.sock"
refuses 3 "" "$bin/collctl" status
wait "$daemon" && die "colld has accepted two sockets"
grep -q "must pass one listening" colld.log
