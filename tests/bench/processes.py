"""Ending programs that were started in sessions of their own."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import mps

GRACE_SECONDS = 3


def stop_process_groups(processes: "list[subprocess.Popen[bytes]]") -> None:
    """Asks first, so that collctl prints its rows and mpirun takes its ranks along."""
    if not mps.permits_signals():
        pids = [process.pid for process in processes if process.poll() is None]
        print(f"Leaving {pids} running, since they may have work under MPS.", file=sys.stderr)
        return
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        deadline = time.monotonic() + GRACE_SECONDS
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal_number)
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
