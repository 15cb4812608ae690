"""Running the contenders' programs, and keeping whatever they measured before they ended."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import mps
from cases import Case, Figure, Outcome
from cluster import ClusterError
from contenders import Command, Contender
from processes import stop_process_groups
from sites import Stage

Entry = tuple[Contender, Case]

# Start-up needs fresh processes, and a slow peer is most likely to be cut off in the last two.
POSITIONS = {"startup": -1, "replacement": 1, "bundle": 2}
ATTEMPTS = 2  # each further one starts behind the case that failed


def json_objects(output: str) -> Iterator[dict[str, Any]]:
    """The objects that start a line. Libraries print their own remarks between them."""
    for text in ("\n" + output).split("\n{")[1:]:
        with contextlib.suppress(json.JSONDecodeError):
            yield json.JSONDecoder().raw_decode("{" + text)[0]


def watch(process: "subprocess.Popen[bytes]", output: Path, patience: float) -> str:
    """Waits until the program ends, falls silent or holds its ranks. Returns what went wrong."""
    length, deadline = 0, time.monotonic() + patience
    while process.poll() is None:
        time.sleep(0.02)
        if output.stat().st_size > length:
            text = output.read_bytes()
            length, deadline = len(text), time.monotonic() + patience
            if b'{"held": true}' in text:
                return "failed"
        if time.monotonic() > deadline:
            return "timed out"
    return "failed" if process.returncode else ""


def run_program(command: Command, patience: float) -> tuple[list[dict[str, Any]], str]:
    """Returns the program's reports, and what went wrong."""
    with tempfile.NamedTemporaryFile() as file:
        output = Path(file.name)
        mps.note_work(True)
        process = subprocess.Popen(
            command.words,
            env=os.environ | command.environment,
            stdin=subprocess.DEVNULL,
            stdout=file,
            start_new_session=True,
        )
        try:
            trouble = watch(process, output, patience)
            if not trouble:
                mps.note_work(False)
        finally:
            stop_process_groups([process])
        text = output.read_text(errors="replace")
    if trouble:
        print(
            *(line for line in text.splitlines() if line[:1] not in "{} "),
            sep="\n",
            file=sys.stderr,
        )
    return list(json_objects(text)), trouble


def numbered_rows(reports: list[dict[str, Any]]) -> Iterator[tuple[int, dict[str, Any]]]:
    """collctl reports all rows at the end, and its peers one at a time."""
    for report in reports:
        yield from enumerate(report.get("rows", []))
        if "row" in report:
            yield report["row"], report


class Schedule:
    """Measures each entry once, together with all others that can share its launch."""

    def __init__(self, entries: Iterable[Entry], stage: Stage, timeout: float) -> None:
        self.stage = stage
        self.timeout = timeout
        self.has_failed = False
        self.outcomes = {(c, c.essence(case)): Outcome() for c, case in entries}
        self.launches: dict[tuple[Contender, object], list[Case]] = {}
        for contender, case in self.outcomes:
            if not contender.missing(case):
                self.launches.setdefault((contender, contender.launch_of(case)), []).append(case)

    def outcome(self, contender: Contender, case: Case) -> Outcome:
        return self.outcomes[contender, contender.essence(case)]

    def measure(self, entries: list[Entry]) -> None:
        # colld goes first, so that each site's daemons start once.
        for contender, case in sorted(entries, key=lambda entry: entry[0].is_peer):
            key = contender, contender.launch_of(contender.essence(case))
            if cases := self.launches.pop(key, None):
                cases.sort(key=lambda case: (POSITIONS.get(case.operation, 0), case.size))
                self.launch(contender, cases)

    def launch(self, contender: Contender, cases: list[Case]) -> None:
        for case in cases:
            self.outcome(contender, case).excuse = "failed"
        try:
            for _ in range(ATTEMPTS):
                cases = self.attempt(contender, cases) if cases else []
        except (ClusterError, mps.MpsError, OSError) as error:
            print(f"{contender.title()}: {error}", file=sys.stderr)
            self.has_failed = True

    def attempt(self, contender: Contender, cases: list[Case]) -> list[Case]:
        """Returns the cases that a failure has kept from being tried."""
        site = cases[0].site
        self.stage.set_mps(site.mps)
        sockets = [] if contender.is_peer else self.stage.enter(site)
        troubles = [self.run(contender, command) for command in contender.commands(cases, sockets)]
        if not any(troubles):
            return []
        self.has_failed = True
        # Under MPS a failure has ended the workers' contexts too.
        if site.mps or not contender.is_peer:
            self.stage.stop_daemons(after_failure=True)
        left = [case for case in cases if not self.outcome(contender, case).figures]
        if left:
            self.outcome(contender, left[0]).excuse = next(filter(None, troubles))
        return left[1:] if len(left) < len(cases) else []

    def run(self, contender: Contender, command: Command) -> str:
        start = time.monotonic()
        reports, trouble = run_program(
            command, min(contender.patience or self.timeout, self.timeout)
        )
        for report in reports:
            contender.version = report.get("version", contender.version)
        for index, row in numbered_rows(reports):
            numbers = row["time_us"], row["wrong"], row["iterations"]
            figure = Figure(*numbers, command.setting, row.get("allocations"))
            self.outcome(contender, command.cases[index]).figures.append(figure)
            self.has_failed |= figure.wrong > 0

        first, seconds = command.cases[0], time.monotonic() - start
        ranks = " and ".join(map(str, sorted({case.ranks for case in command.cases})))
        what = f"{len(command.cases)} rows, {ranks} ranks, {first.memory}"
        what += " under MPS" if first.site.mps else ""
        print(
            f"{contender.title()}: {what}: {trouble or 'done'} in {seconds:.1f} s", file=sys.stderr
        )
        return trouble
