"""The comparison as Markdown."""

import os
import platform
import re
from pathlib import Path

from messages import SIZE, Traffic
from steps import Case, Contender


def describe_processor() -> str:
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores"


def format_size(size: int) -> str:
    for unit, shift in (("MiB", 20), ("KiB", 10)):
        if size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def format_number(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:#.3g}"


def format_time(contender: Contender, case: Case) -> str:
    if case in contender.wrong:
        return "wrong"
    if case in contender.best_us:
        return format_number(contender.best_us[case])
    if case in contender.attempted:
        return "failed"
    return "not run" if case in contender.entered else ""


def format_ratio(colld: Contender, peers: list[Contender], case: Case) -> str:
    times = [peer.best_us[case] for peer in peers if case in peer.best_us]
    if not times or case not in colld.best_us:
        return ""
    return format_number(min(times) / colld.best_us[case])


def title(contender: Contender) -> str:
    return f"{contender.name} {contender.version}".strip()


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |")


def print_machine(gpu: str | None) -> None:
    print(f"{gpu or 'No GPU'}; {describe_processor()}; Linux {platform.release()}.")


def format_ranks(case: Case) -> str:
    return f"{case.nodes} nodes x {case.ranks // case.nodes}" if case.nodes > 1 else str(case.ranks)


def print_comparison(cases: list[Case], contenders: list[Contender]) -> None:
    """The first contender is colld."""
    colld, *peers = contenders
    print("float32 sum; microseconds for one operation, as the mean of the slowest rank.\n")

    print_row(["Section", "Memory", "Ranks", "Size", *map(title, contenders), "Best peer / colld"])
    print_row(["---"] * 2 + ["---:"] * (len(contenders) + 3))
    for case in cases:
        labels = [case.section, case.memory, format_ranks(case), format_size(case.size)]
        times = [format_time(contender, case) for contender in contenders]
        print_row([*labels, *times, format_ratio(colld, peers, case)])

    print()
    for contender in contenders:
        notes = [contender.settings] if contender.attempted else []
        notes += [f"needs {contender.missing} for what was not run"] if contender.missing else []
        print(f"- {title(contender)}: {'; '.join(notes) or 'not run'}.")


def print_traffic(traffic_by_nodes: dict[int, Traffic | None]) -> None:
    print(f"\nControl messages for one all-reduce of {format_size(SIZE)} on host memory, with one")
    print("rank on each node that waits for each. Heartbeats and joining the group are included.\n")
    headings = ["Messages", "Per node", "Busiest node", "Bytes", "Microseconds"]
    print_row(["Nodes", *headings])
    print_row(["---:"] * (len(headings) + 1))
    for nodes, traffic in traffic_by_nodes.items():
        cells = ["failed"] * len(headings)
        if traffic:
            total, most = sum(traffic.messages), max(traffic.messages)
            figures = [total, total / nodes, most, traffic.bytes, traffic.time_us]
            cells = [format_number(figure) for figure in figures]
        print_row([str(nodes), *cells])
