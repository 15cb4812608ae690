#!/usr/bin/env bash
# colld-cluster forms a cluster again after a loss, even if mpirun does not exit.
# shellcheck source=tests/packaging/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
need mpirun "$bin/colld-link"
confine_mpi

# As when a host is cut off, this outlasts its job and does not heed SIGTERM. Only the first does.
mkdir tools
cat >tools/mpirun <<END
#!/bin/sh
[ -e stuck ] && exec "$(command -v mpirun)" "\$@"
echo \$\$ >stuck
"$(command -v mpirun)" "\$@"
trap '' TERM
exec sleep 120
END
chmod +x tools/mpirun

serve "$bin/colld" "$COLLD_SOCKET" --node a
serve "$bin/colld" b.sock --node b
PATH=$scratch/tools:$bin:$PATH "$root/packaging/colld-cluster.sh" --oversubscribe --bind-to none \
    -n 1 colld-link --socket "$COLLD_SOCKET" : -n 1 colld-link --socket b.sock 2>links.log &
keeper=$!
wait_until "the cluster has formed" grep -qs "has formed" links.log

kill "$daemon"
wait "$daemon"
wait_until "the loss is noticed" grep -q "has ended" links.log
serve "$bin/colld" b.sock --node b
wait_until "the cluster has formed again" is_joined b.sock
refuses 1 "" kill -0 "$(<stuck)"

is_alone() {
    ! is_joined b.sock
}
kill "$keeper"
wait "$keeper"
wait_until "the links have gone" is_alone
