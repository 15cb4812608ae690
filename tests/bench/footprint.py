"""What a node holds while it is idle, and what a client gains."""

import re
import time
from pathlib import Path

from cases import KIB, MIB, Site
from cluster import ClusterError
from contenders import Command
from report import format_met, format_number, print_columns
from sites import Stage
from steps import run_program
from targets import FOOTPRINT
from verdicts import Verdict

SETTLING_SECONDS, IDLE_SECONDS = 0.3, 1.0


def cpu_seconds(pids: list[int]) -> float:
    # Linux numbers the clock of a process's CPU time like this; see clock_getcpuclockid(3).
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def resident_mib(pids: list[int]) -> float:
    statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return sum(map(int, re.findall(r"VmRSS:\s*(\d+) kB", statuses))) / KIB


def client_gain_mib(stage: Stage, socket: str, timeout: float) -> float | None:
    program = stage.machine.program("gpu-footprint")
    if not stage.machine.gpu or not program.exists():
        return None
    environment = {"COLLD_SOCKET": socket} | stage.machine.on_own_gpu()
    reports, trouble = run_program(Command([], [str(program)], environment), timeout)
    if trouble:
        stage.complaints.append(f"gpu-footprint {trouble}")
    return float(reports[0]["gained_bytes"]) / MIB if reports else None


def measure_footprint(stage: Stage, timeout: float) -> dict[str, float | None]:
    [socket] = stage.enter(Site())
    gain = client_gain_mib(stage, socket, timeout)
    status = stage.machine.ask(socket, "status")
    if not status:
        raise ClusterError("colld does not answer")
    daemon, workers = [status["pid"]], [gpu["pid"] for gpu in status["gpus"] if gpu.get("pid")]
    cards = len({gpu["uuid"] for gpu in status["gpus"]})
    # A worker holds one context, and no process can hold any without the driver.
    contexts = len(workers) + ("libcuda" in Path(f"/proc/{daemon[0]}/maps").read_text())

    time.sleep(SETTLING_SECONDS)
    before = cpu_seconds(daemon), cpu_seconds(workers)
    time.sleep(IDLE_SECONDS)
    percent = 100 / IDLE_SECONDS
    targeted = [
        (cpu_seconds(daemon) - before[0]) * percent,
        resident_mib(daemon),
        contexts / cards if cards else None,
        len(status["communicators"]) / cards if cards else None,
        gain,
    ]
    return dict(zip(FOOTPRINT, targeted, strict=True)) | {
        "Idle workers, % of a core": (cpu_seconds(workers) - before[1]) * percent
        if cards
        else None,
        "Idle workers, resident MiB": resident_mib(workers) if cards else None,
    }


def print_footprint(figures: dict[str, float | None]) -> list[list[Verdict]]:
    verdicts = [
        [Verdict(f"at most {most:g}", figure, None if figure is None else figure <= most)]
        if (most := FOOTPRINT.get(name)) is not None
        else []
        for name, figure in figures.items()
    ]
    columns = [
        ("Figure", list(figures)),
        ("Reached", [format_number(figure) or "not run" for figure in figures.values()]),
        ("Target", [row[0].target if row else "" for row in verdicts]),
        ("Met", [format_met(row) for row in verdicts]),
    ]
    print_columns("Footprint", columns)
    return verdicts
