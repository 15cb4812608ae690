"""Measures colld and its peers by one method, and prints the comparison as Markdown."""

import argparse
import contextlib
import json
import re
import signal
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cases import Site
from cluster import ClusterError
from footprint import measure_footprint, print_footprint
from messages import NODE_COUNTS, measure_messages, print_messages
from report import describe_machine, print_summary, print_table
from sections import SECTIONS, Plan, Table
from sites import Machine, Stage
from steps import Schedule
from verdicts import Verdict

STOPPING_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


def numbers(text: str) -> list[int]:
    matches = [re.fullmatch(r"(\d+)([KMG]?)", item.upper()) for item in text.split(",")]
    if not all(matches):
        raise ValueError(text)
    return sorted({int(m[1]) << 10 * ["", "K", "M", "G"].index(m[2]) for m in matches if m})


def parse_options() -> argparse.Namespace:
    sections = "\n".join(f"  {name:12}{summary}" for name, summary in SECTIONS.items())
    parser = argparse.ArgumentParser(
        "tests/bench/run.sh",
        description=f"{__doc__}\n\nsections:\n{sections}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", default=list(SECTIONS.keys() - {"messages"}))
    add("--build", type=lambda path: Path(path).resolve(), required=True, help=argparse.SUPPRESS)
    add(
        "--nccl",
        type=lambda path: Path(path).resolve(),
        action="append",
        default=[],
        metavar="LIBRARY",
        help="a further libnccl.so.2, one that lets ranks share a GPU; may be repeated",
    )
    add("--ranks", type=numbers, metavar="LIST", help="in place of each section's own")
    add("--sizes", type=numbers, metavar="LIST", help="likewise; bytes, with K, M or G")
    add("--operations", type=lambda text: text.split(","), metavar="LIST", help="likewise")
    add("--no-peers", dest="peers", action="store_false", help="measure only colld")
    add("--mps", choices=["only", "never"], help="whether to take the tables under MPS")
    add("--json", type=Path, metavar="FILE", help="also write every figure and verdict there")
    add(
        "--host-threads",
        type=int,
        default=0,
        metavar="N",
        help="threads of each daemon in a cluster (default: an equal share of one daemon's)",
    )
    add("--budget", type=int, default=20, metavar="MS", help="time for each figure (default 20)")
    add("--timeout", type=float, default=40, metavar="S", help="limit of each step (default 40)")
    options = parser.parse_intermixed_args()
    for section in options.sections:
        if section not in SECTIONS:
            parser.error(f"unknown section '{section}'")
    return options


class Comparison:
    def __init__(self, stage: Stage, options: argparse.Namespace) -> None:
        self.stage, self.options = stage, options
        machine = stage.machine
        status = machine.ask(stage.enter(Site())[0], "status")
        machine.gpu = next((gpu for gpu in status["gpus"] if gpu["state"] == "ready"), None)
        self.tables = Plan(machine, options).tables()
        entries = [entry for table in self.tables for entry in table.entries()]
        self.schedule = Schedule(entries, stage, options.timeout)
        self.verdicts: dict[str, list[list[Verdict]]] = {}
        self.record: dict[str, Any] = {
            "machine": describe_machine((machine.gpu and machine.gpu["model"]) or None),
            "version": status["version"],
            "tables": [],
        }

    def save(self) -> None:
        if self.options.json:
            self.options.json.write_text(json.dumps(self.record) + "\n")

    def conclude(self, table: Table) -> None:
        verdicts = self.verdicts[table.title] = print_table(table, self.schedule)
        by_case = dict(zip(table.cases, verdicts, strict=True))
        rows = []
        for contender, case in dict.fromkeys(table.entries()):
            own = by_case.get(case, []) if contender is table.contenders[0] else []
            row = {"contender": contender.title(), "verdicts": [asdict(verdict) for verdict in own]}
            figures = asdict(self.schedule.outcome(contender, case))["figures"]
            rows.append(asdict(case) | row | {"figures": figures})
        self.record["tables"].append({"section": table.section, "title": table.title, "rows": rows})
        self.save()

    def run(self) -> None:
        options, stage = self.options, self.stage
        print(self.record["machine"], f"colld {self.record['version']}.")
        print("Microseconds for one float32 sum, as the mean of the slowest rank.", flush=True)
        if "footprint" in options.sections and options.mps != "only":
            try:
                self.record["footprint"] = measure_footprint(stage, options.timeout)
                self.verdicts["Footprint"] = print_footprint(self.record["footprint"])
            except (ClusterError, OSError) as error:
                stage.complaints.append(f"footprint: {error}")
        for table in self.tables:
            self.schedule.measure(table.entries())
            self.conclude(table)
        if "messages" in options.sections:
            traffic = measure_messages(stage, options.ranks or NODE_COUNTS, options.timeout)
            self.record["messages"] = traffic
            print_messages(traffic)

    def finish(self) -> None:
        """After an interruption, later tables may have figures from launches that they shared."""
        for table in self.tables:
            measured = any(self.schedule.outcome(*entry).figures for entry in table.entries())
            if measured and table.title not in self.verdicts:
                self.conclude(table)
        self.save()
        print_summary(self.verdicts, self.schedule)


def interrupt_once(*_: object) -> None:
    """A second signal must not cut the cleaning up short."""
    for number in STOPPING_SIGNALS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def main() -> int:
    options, start = parse_options(), time.monotonic()
    stage = Stage(Machine(options.build, options.host_threads))
    if not stage.machine.program("colld").exists():
        sys.exit(f"colld has not been built in {options.build}")
    for number in STOPPING_SIGNALS:
        signal.signal(number, interrupt_once)
    with contextlib.closing(stage):
        comparison = Comparison(stage, options)
        try:
            comparison.run()
        except KeyboardInterrupt:
            stage.complaints.append("the run was interrupted")
        comparison.finish()
    for complaint in dict.fromkeys(stage.complaints):
        print(f"- **Trouble:** {complaint}.")
    print(f"The run took {time.monotonic() - start:.0f} s.", file=sys.stderr)
    return 1 if stage.complaints or comparison.schedule.has_failed else 0


if __name__ == "__main__":
    sys.exit(main())
