"""Counting the control messages that an operation costs as the cluster grows."""

import sys

from cases import Case, Site
from cluster import ClusterError
from contenders import Colld
from report import format_number, format_size, print_columns
from sites import Stage
from steps import numbered_rows, run_program

NODE_COUNTS = [2, 4, 8, 16]
SIZE = 4096
BUDGET_MS = 1000  # long enough that joining and leaving hardly count
HEADINGS = ["Messages", "Per node", "Busiest node", "Bytes", "Microseconds"]

Traffic = dict[str, float]  # for one operation, by heading


def read_counters(stage: Stage) -> list[tuple[int, int, int]]:
    """Each daemon's operations, control messages and their bytes."""
    statuses = [stage.machine.ask(socket, "status") for socket in stage.sockets]
    if not all(status and "link" in status for status in statuses):
        raise ClusterError("a daemon has left the cluster")
    return [
        (s["operations"]["completed"], s["link"]["control_messages"], s["link"]["control_bytes"])
        for s in statuses
    ]


def count_traffic(stage: Stage, case: Case, timeout: float) -> Traffic:
    command = Colld(stage.machine, BUDGET_MS).command([case], stage.enter(case.site))
    before = read_counters(stage)
    reports, trouble = run_program(command, timeout)
    if trouble:
        raise ClusterError(f"the bench {trouble}")
    after = read_counters(stage)

    operations = after[0][0] - before[0][0]
    pairs = list(zip(before, after, strict=True))
    sent = [(new[1] - old[1]) / operations for old, new in pairs]
    size = sum(new[2] - old[2] for old, new in pairs) / operations
    [(_, row)] = numbered_rows(reports)
    figures = [sum(sent), sum(sent) / len(sent), max(sent), size, row["time_us"]]
    return dict(zip(HEADINGS, figures, strict=True))


def measure_messages(stage: Stage, node_counts: list[int], timeout: float) -> dict[int, Traffic]:
    traffic: dict[int, Traffic] = {nodes: {} for nodes in node_counts}
    for nodes in node_counts:
        case = Case("all_reduce", "host", nodes, SIZE, Site(nodes=nodes))
        if missing := Colld(stage.machine, BUDGET_MS).missing(case):
            print(f"Counting messages needs {' and '.join(missing)}.", file=sys.stderr)
            break
        try:
            traffic[nodes] = count_traffic(stage, case, timeout)
        except ClusterError as error:
            stage.complaints.append(f"messages, {nodes} nodes: {error}")
            stage.stop_daemons(after_failure=True)
    return traffic


def print_messages(traffic: dict[int, Traffic]) -> None:
    columns = [
        (heading, [format_number(row.get(heading)) or "not run" for row in traffic.values()])
        for heading in HEADINGS
    ]
    title = f"Control messages for one all-reduce of {format_size(SIZE)}"
    print_columns(title, [("Nodes", [str(nodes) for nodes in traffic]), *columns])
