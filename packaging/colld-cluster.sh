#!/usr/bin/env bash
# Keeps a cluster's links running. mpirun does not exit while a host is cut off, so this goes by
# what the local daemon says.
set -uo pipefail

form_seconds=${COLLD_FORM_SECONDS:-60}
links=${COLLD_LINKS:-4}
grace_seconds=3
longest_pause=30

usage() {
    echo "Usage: ${0##*/} [--links N] MPIRUN_ARGUMENT..."
    echo "Runs mpirun, and again whenever this node's colld is no longer joined to a cluster."
    echo "Each host gets N links (\$COLLD_LINKS, or 4), unless the arguments place the processes."
    echo
    echo "  ${0##*/} -H a,b,c --bind-to none colld-link"
}

say() {
    echo "${0##*/}: $*" >&2
}

# A trap interrupts wait, but not a command in the foreground.
pause() {
    sleep "$1" &
    wait $!
}

is_joined() {
    [[ $(timeout 10 collctl nodes --json 2>/dev/null) =~ \"state\":\ *\"joined\" ]]
}

is_running() {
    [[ -n ${launcher-} ]] && kill -0 "$launcher" 2>/dev/null
}

end_links() {
    local deadline=$((SECONDS + grace_seconds))
    is_running && kill "$launcher"
    while is_running && ((SECONDS < deadline)); do pause 0.1; done
    is_running && kill -KILL "$launcher"
    [[ -z ${launcher-} ]] || wait "$launcher" 2>/dev/null
    launcher=
}

await_cluster() {
    local deadline=$((SECONDS + form_seconds))
    while is_running && ((SECONDS < deadline)); do
        pause 0.5
        is_joined && is_running && return
    done
    return 1
}

places_processes() {
    local argument
    for argument; do
        [[ $argument =~ ^--?(n|np|c|N|npernode|pernode|map-by|rankfile|rf|app)(=|$) ]] && return
    done
    return 1
}

case ${1-} in
--help) usage && exit ;;
--links=*) links=${1#*=} && shift ;;
--links) links=${2-} && shift $(($# < 2 ? 1 : 2)) ;;
esac
(($# > 0)) || { usage >&2 && exit 2; }
[[ $links =~ ^[1-9][0-9]*$ ]] || { say "\"$links\" is not a number of links" && exit 2; }
# A host that is named without slots has only one.
places_processes "$@" || set -- --map-by "ppr:$links:node:oversubscribe" "$@"
PATH=$(dirname "$(realpath "$0")"):$PATH
for program in mpirun collctl; do
    command -v "$program" >/dev/null || { say "$program is not installed" && exit 1; }
done
trap 'end_links; exit 0' INT TERM

delay=1
while true; do
    mpirun "$@" </dev/null &
    launcher=$!
    if await_cluster; then
        say "the cluster has formed"
        while is_running && is_joined; do pause 1; done
        say "the cluster has ended"
        delay=1
    else
        delay=$((2 * delay < longest_pause ? 2 * delay : longest_pause))
        say "the cluster did not form; trying again in $delay s"
    fi
    end_links
    pause "$delay"
done
