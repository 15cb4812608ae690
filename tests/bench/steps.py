"""Running one contender's program, and collecting whatever it measured before it ended."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from cluster import Cluster, ClusterError
from processes import stop_process_groups


@dataclass(frozen=True)
class Case:
    section: str
    operation: str
    memory: str
    ranks: int
    size: int
    nodes: int = 1


@dataclass
class Contender:
    """A column of the table."""

    name: str
    settings: str = ""
    version: str = ""
    entered: set[Case] = field(default_factory=set)
    attempted: set[Case] = field(default_factory=set)
    wrong: set[Case] = field(default_factory=set)
    best_us: dict[Case, float] = field(default_factory=dict)
    missing: str = ""  # why it was not run


@dataclass
class Step:
    contender: Contender
    cases: list[Case]
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    missing: str = ""  # what keeps it from running
    launches: int = 1  # of a set of ranks; the time limit is for each
    cluster: Cluster | None = None  # that collctl needs in place of the private daemon


def json_objects(output: str) -> Iterator[dict[str, Any]]:
    """The objects that start a line. Libraries print their own remarks between them."""
    for text in ("\n" + output).split("\n{")[1:]:
        with contextlib.suppress(json.JSONDecodeError):
            yield json.JSONDecoder().raw_decode("{" + text)[0]


def record(step: Step, output: str) -> None:
    contender = step.contender
    cases = {(case.operation, case.ranks, case.size): case for case in step.cases}
    for report in json_objects(output):
        contender.version = report.get("version", contender.version)
        for row in report.get("rows", [report]):
            case = cases.get((row.get("operation"), report.get("ranks", 0), row.get("size")))
            if case is None:
                continue
            if row["wrong"]:
                contender.wrong.add(case)
            else:
                best = contender.best_us.get(case, row["time_us"])
                contender.best_us[case] = min(best, row["time_us"])


def run_program(step: Step, timeout: float, sockets: list[str]) -> bool:
    """Returns whether the program ended well."""
    start = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            [*step.command, f"--sockets={','.join(sockets)}"] if sockets else step.command,
            env=os.environ | step.environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            start_new_session=True,
        )
        try:
            status = process.wait(timeout * step.launches)
            outcome = f"exit status {status}" if status else "done"
        except subprocess.TimeoutExpired:
            outcome = "timed out"
        finally:
            stop_process_groups([process])
            output.seek(0)
            text = output.read()
            record(step, text)

    sections = ", ".join(sorted({case.section for case in step.cases}))
    ranks = " and ".join(str(n) for n in sorted({case.ranks for case in step.cases}))
    seconds = time.monotonic() - start
    print(
        f"{step.contender.name}: {sections}, {ranks} ranks: {outcome} after {seconds:.1f} s",
        file=sys.stderr,
    )
    if outcome != "done":
        print(text, file=sys.stderr)
    return outcome == "done"


def run_step(step: Step, timeout: float) -> bool:
    step.contender.attempted.update(step.cases)
    if not step.cluster:
        return run_program(step, timeout, [])
    try:
        with step.cluster.running() as sockets:
            if not run_program(step, timeout, sockets):
                raise ClusterError("the bench failed")
    except ClusterError as error:
        print(f"{step.contender.name}: {error}", file=sys.stderr)
        return False
    return True
