"""Counting the control messages that an operation costs as the cluster grows."""

import sys
from dataclasses import dataclass

from cluster import Cluster, ClusterError
from steps import Case, Contender, Step, run_program

NODE_COUNTS = [2, 4, 8, 16]
SIZE = 4096
BUDGET_MS = 1000  # long enough that joining and leaving hardly count


@dataclass
class Traffic:
    """For one operation."""

    messages: list[float]  # sent by each node
    bytes: float
    time_us: float


def read_counters(cluster: Cluster, sockets: list[str]) -> list[tuple[int, int, int]]:
    """Each daemon's operations, control messages and their bytes."""
    statuses = [cluster.ask(socket, "status") for socket in sockets]
    if not all(status and "link" in status for status in statuses):
        raise ClusterError("a daemon has left the cluster")
    return [
        (s["operations"]["completed"], s["link"]["control_messages"], s["link"]["control_bytes"])
        for s in statuses
    ]


def count_traffic(cluster: Cluster, timeout: float) -> Traffic | None:
    case = Case("messages", "all_reduce", "host", cluster.nodes, SIZE, cluster.nodes)
    command = [str(cluster.bin / "collctl"), "bench", "--json", f"--ranks={case.ranks}"]
    command += ["--memory=host", f"--sizes={SIZE}", f"--budget={BUDGET_MS}"]
    step = Step(Contender("colld"), [case], command)
    try:
        with cluster.running() as sockets:
            before = read_counters(cluster, sockets)
            if not run_program(step, timeout, sockets):
                raise ClusterError("the bench failed")
            after = read_counters(cluster, sockets)
    except ClusterError as error:
        print(f"colld: messages, {cluster.nodes} nodes: {error}", file=sys.stderr)
        return None

    operations = after[0][0] - before[0][0]
    pairs = list(zip(before, after, strict=True))
    return Traffic(
        [(new[1] - old[1]) / operations for old, new in pairs],
        sum(new[2] - old[2] for old, new in pairs) / operations,
        step.contender.best_us[case],
    )
