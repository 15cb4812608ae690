#!/usr/bin/env bash
# Installs what is missing, builds colld, and shows a job that outlives one of its processes.
#
#     [BUILD_DIR=DIR] [COLLD_PREBUILT=1] packaging/demo.sh
set -euo pipefail

# shellcheck source=packaging/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
# shellcheck source=libclient/examples/private-daemon.sh
source "$COLLD_SOURCE_DIR/libclient/examples/private-daemon.sh"
build=${BUILD_DIR:-$COLLD_SOURCE_DIR/build}
bin=$build/bin
group=demo size=4 victim=2
ranks=()
lines_shown=0

say() {
    printf '\n== %s\n' "$*"
}

choose_memory() {
    memory=host
    if ! has_gpu; then
        say "There is no GPU here, so the demo uses host memory."
    elif [[ ! -x $bin/colld-gpu ]]; then
        say "There is a GPU, but colld-gpu was not built, so the demo uses host memory."
        echo "To use the GPU, install the CUDA Toolkit (12.4 or later) and NCCL, and run this again."
        echo "In NVIDIA's apt repository they are cuda-toolkit, libnccl2 and libnccl-dev."
    else
        memory=gpu
        say "The demo uses GPU memory."
    fi
}

start_rank() {
    "$bin/demo-rank" "$group" "$1" "$size" "$memory" >>"$scratch/ranks.log" 2>&1 &
    ranks[$1]=$!
}

show_new_lines() {
    local lines
    mapfile -t -s "$lines_shown" lines <"$scratch/ranks.log"
    ((${#lines[@]} == 0)) || printf '%s\n' "${lines[@]}"
    lines_shown=$((lines_shown + ${#lines[@]}))
}

# ranks_said COUNT TEXT: whether that many lines of the ranks hold the text.
ranks_said() {
    local rank said
    said=$(grep -cF "$2" "$scratch/ranks.log" || true)
    for rank in "${!ranks[@]}"; do
        kill -0 "${ranks[rank]}" 2>/dev/null || { show_new_lines && die "rank $rank failed"; }
    done
    show_new_lines
    ((said >= $1))
}

communicators_created() {
    "$bin/collctl" status --json | sed -nE 's/^ *"communicators_created": ([0-9]+),?$/\1/p'
}

run_first_ranks() {
    say "$size processes join the group '$group', all-reduce and check the result."
    local rank
    : >"$scratch/ranks.log"
    for ((rank = 0; rank < size; rank++)); do
        start_rank "$rank"
    done
    wait_until "all ranks have a result" ranks_said "$size" "is right"
}

kill_victim() {
    say "Killing rank $victim (pid ${ranks[victim]}) with SIGKILL. The others are told, and recover."
    { kill -KILL "${ranks[victim]}" && wait "${ranks[victim]}"; } 2>/dev/null || true
    unset "ranks[victim]"
    wait_until "the others have noticed" ranks_said $((size - 1)) peer_lost
}

replace_victim() {
    say "A new process takes seat $victim, and the job carries on."
    start_rank "$victim"
    wait_until "all ranks have a result again" ranks_said $((2 * size)) "is right"
}

stop_ranks() {
    say "Stopping the job."
    local rank status=0
    kill "${ranks[0]}" # the ranks agree on the last step
    for rank in "${ranks[@]}"; do
        wait "$rank" || status=$?
    done
    show_new_lines
    ((status == 0)) || die "a rank failed"
}

if [[ ${COLLD_PREBUILT-} != 1 ]]; then
    # shellcheck disable=SC2119 # the demo needs no further packages
    install_dependencies
    build_tree "$build"
fi

choose_memory
start_private_daemon "$bin"
run_first_ranks
created_before=$(communicators_created)
kill_victim
replace_victim

say "collctl group $group"
"$bin/collctl" group "$group"
stop_ranks
say "collctl status"
"$bin/collctl" status

created_after=$(communicators_created)
say "communicators_created: $created_before before the kill, $created_after now."
[[ -n $created_before && $created_before == "$created_after" ]] || die "a communicator was rebuilt"
echo "Every result was right, and no communicator was rebuilt."
