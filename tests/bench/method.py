"""The method of libclient/collctl/method/measure.c, with its constants, for the peers in Python.

They take each case as OPERATION,MEMORY,RANKS,SIZE, and print each result as a line of JSON.
"""

import argparse
import json
import multiprocessing
import multiprocessing.connection
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass

from cases import Case

ROTATION_BYTES = 256 << 20
MAX_SLOTS = 128
WARM_UP_LAPS = 2
WARM_UP_BUDGETS = 2
SLOW_SECONDS = 0.1
MIN_ITERATIONS = 3
MAX_ITERATIONS = 100_000
ELEMENT_BYTES = 4
PERIOD = 4093

# Forking is safe because the parent never touches CUDA or starts a thread pool.
FORK = multiprocessing.get_context("fork")


@dataclass
class Workload:
    slots: int
    submit: Callable[[int], object]  # takes a slot
    count_wrong: Callable[[], int]  # in the first operation's result
    wait: Callable[[], object] = lambda: None


def slots_for(bytes_in_and_out: int) -> int:
    return max(1, min(ROTATION_BYTES // max(bytes_in_and_out, 1), MAX_SLOTS))


class Team:
    """Each process has its own copy, with its rank."""

    def __init__(self, ranks: int, budget: float, directory: str) -> None:
        self.rank = 0
        self.ranks = ranks
        self.budget = budget  # seconds
        self.directory = directory  # for the ranks to meet in
        self.barrier = FORK.Barrier(ranks)
        self.values = FORK.RawArray("d", ranks)
        self.launch_kernel: Callable[[], object] = lambda: None
        self.synchronize: Callable[[], object] = lambda: None

    def use_gpu(self) -> None:
        import torch

        counters = torch.zeros(256, device="cuda")
        self.launch_kernel, self.synchronize = lambda: counters.add_(1), torch.cuda.synchronize
        self.launch_kernel()

    def gather(self, own: float) -> list[float]:
        self.values[self.rank] = own
        self.barrier.wait()
        values = list(self.values)
        self.barrier.wait()
        return values

    def time_iterations(self, workload: Workload, first: int, count: int) -> float:
        self.synchronize()
        self.barrier.wait()
        start = time.perf_counter()
        for iteration in range(first, first + count):
            self.launch_kernel()
            workload.submit(iteration % workload.slots)
        workload.wait()
        self.synchronize()
        return max(self.gather(time.perf_counter() - start))

    def warm_up(self, workload: Workload, due: int) -> float:
        """Follows the first operation. Returns the latest time of one."""
        done, batch, left, each = 1, 1, WARM_UP_BUDGETS * self.budget, 0.0
        while batch > 0:
            seconds = self.time_iterations(workload, done, batch)
            each = seconds / batch
            left -= seconds
            done += batch
            batch = min(
                done, WARM_UP_LAPS * workload.slots - done, max(int(left / each), due - done)
            )
        return each

    def measure(self, row: int, case: Case, workload: Workload) -> None:
        slow = max(SLOW_SECONDS, self.budget)
        first = self.time_iterations(workload, 0, 1)
        wrong = int(sum(self.gather(workload.count_wrong())))
        iterations, seconds = 1, self.time_iterations(workload, 0, 1) if first > slow else 0
        if seconds <= slow:
            each = self.warm_up(workload, workload.slots if case.memory == "host" else 0)
            iterations = max(MIN_ITERATIONS, min(int(self.budget / each), MAX_ITERATIONS))
            seconds = self.time_iterations(workload, 0, iterations)
        report = {"time_us": seconds / iterations * 1e6, "wrong": wrong, "iterations": iterations}
        if self.rank == 0:
            print(json.dumps({"row": row} | report), flush=True)


Rows = dict[int, Case]  # by their position on the command line


def run_team(team: Team, rows: Rows, rank_main: Callable[[Team, Rows], None]) -> None:
    def run_rank(rank: int) -> None:
        team.rank = rank
        if rows[min(rows)].memory == "gpu":
            team.use_gpu()
        rank_main(team, rows)

    # As daemons they end with this process, which ends with the first that fails.
    ranks = [FORK.Process(target=run_rank, args=(i,), daemon=True) for i in range(team.ranks)]
    for process in ranks:
        process.start()
    while running := [process.sentinel for process in ranks if process.exitcode is None]:
        multiprocessing.connection.wait(running)
        if any(process.exitcode for process in ranks):
            break
    if any(process.exitcode for process in ranks):
        sys.exit("a rank has failed")


def parse_case(text: str) -> Case:
    operation, memory, ranks, size = text.split(",")
    return Case(operation, memory, int(ranks), int(size))


def run_peer(description: str | None, rank_main: Callable[[Team, Rows], None]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--budget", type=int, required=True, metavar="MS")
    parser.add_argument("cases", type=parse_case, nargs="+", metavar="OPERATION,MEMORY,RANKS,SIZE")
    options = parser.parse_args()

    launches: dict[tuple[str, int], Rows] = {}
    for row, case in enumerate(options.cases):
        launches.setdefault((case.memory, case.ranks), {})[row] = case
    for (_, ranks), rows in launches.items():
        with tempfile.TemporaryDirectory() as directory:
            run_team(Team(ranks, options.budget / 1e3, directory), rows, rank_main)
