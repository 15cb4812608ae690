"""Running one contender's program, and collecting whatever it measured before it ended."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

GRACE_SECONDS = 3


@dataclass(frozen=True)
class Case:
    section: str
    operation: str
    memory: str
    ranks: int
    size: int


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


def stop_process_group(process: "subprocess.Popen[bytes]") -> None:
    """Asks first, so that collctl prints its rows and mpirun takes its ranks along."""
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal_number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)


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


def run_step(step: Step, timeout: float) -> bool:
    """Returns whether the program ended well."""
    step.contender.attempted.update(step.cases)
    start = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            step.command,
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
            stop_process_group(process)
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
