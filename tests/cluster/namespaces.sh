#!/usr/bin/env bash
# Runs a program on a private network: a bridge, and the hosts host0, host1 and host2 behind cables
# of the same names. Nothing of it shows outside, and all its processes end with the program. Exits
# with 77 where the machine does not allow that.
#
#     namespaces.sh PROGRAM [ARGUMENT...]
set -euo pipefail
PATH+=:/usr/sbin:/sbin
self=$(realpath "${BASH_SOURCE[0]}")
subnet=192.0.2

skip() {
    echo "Skipped: this machine does not allow a private network." >&2
    exit 77
}

build_network() {
    mount -t tmpfs none /run &&
        ip link set lo up &&
        ip link add switch type bridge &&
        ip address add "$subnet.100/24" dev switch &&
        ip link set switch up || return
    for number in 0 1 2; do
        local host=host$number
        ip netns add "$host" &&
            ip link add "$host" type veth peer name eth0 netns "$host" &&
            ip link set "$host" master switch up &&
            ip -netns "$host" address add "$subnet.$((number + 1))/24" dev eth0 &&
            ip -netns "$host" link set eth0 up &&
            ip -netns "$host" link set lo up || return
    done
}

case $1 in
--shell) # in place of ssh: --shell HOST COMMAND...
    exec nsenter --net="/run/netns/$2" unshare --uts sh -c "hostname $2 && ${*:3}"
    ;;
--inside)
    build_network || skip
    export COLLD_TEST_PRIVATE_NETWORK=1
    export OMPI_MCA_plm=rsh OMPI_MCA_plm_rsh_agent="$self --shell" OMPI_MCA_plm_rsh_no_tree_spawn=1
    export OMPI_MCA_oob_tcp_if_include=$subnet.0/24 OMPI_MCA_btl_tcp_if_include=$subnet.0/24
    export OMPI_MCA_routed=direct OMPI_MCA_if_base_do_not_resolve=1
    # This shell stays as process 1, to reap the orphans.
    "${@:2}"
    ;;
*)
    isolate=(unshare --net --mount --pid --fork --mount-proc --kill-child)
    ((EUID == 0)) || isolate+=(--map-root-user)
    "${isolate[@]}" true || skip
    exec "${isolate[@]}" "$self" --inside "$@"
    ;;
esac
