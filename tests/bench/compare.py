"""Measures colld and its peers by one method, and prints the comparison as Markdown.

sections (all by default):
  gpu      all-reduce among ranks on one GPU, against Gloo and NCCL
  host     all-reduce on host memory, against Open MPI's shared memory
  startup  from connecting to the first result, against NCCL's init and first operation
  sparse   all-reduce of 1 % of a million rows x 128, against PyTorch on Gloo
"""

import argparse
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from report import print_report
from steps import Case, Contender, Step, run_step

KIB, MIB = 1 << 10, 1 << 20
HEIGHT, WIDTH = 1_000_000, 128
STARTUP_SIZE = 4 * KIB  # collctl starts up with the first size of a launch

# Each section's operation and sizes.
SECTIONS = {
    "gpu": ("all_reduce", [STARTUP_SIZE, MIB, 16 * MIB, 256 * MIB]),
    "host": ("all_reduce", [64, KIB, 16 * KIB, 256 * KIB, 4 * MIB, 64 * MIB]),
    "startup": ("startup", [STARTUP_SIZE]),
    "sparse": ("sparse_all_reduce", [HEIGHT // 100 * WIDTH * 4]),
}

NCCL_ENVIRONMENT = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_plm": "isolated",  # needs no ssh
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
}
MPI_ALGORITHMS = {"its own choice": 0, "ring": 4, "Rabenseifner": 6}


def joined(values: Iterable[object]) -> str:
    """Separated by commas, in order, without repeats."""
    return ",".join(dict.fromkeys(map(str, values)))


def sizes_of(cases: list[Case], operation: str) -> list[str]:
    return list(dict.fromkeys(str(case.size) for case in cases if case.operation == operation))


class Plan:
    """The cases asked for, and the steps that measure them."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.bin: Path = options.bin
        status = json.loads(subprocess.check_output([self.bin / "collctl", "status", "--json"]))
        self.version: str = status["version"]
        ready = [gpu for gpu in status["gpus"] if gpu["state"] == "ready"]
        self.gpu: dict[str, str] | None = ready[0] if ready else None
        self.best_memory = "gpu" if self.gpu else "host"
        self.cases = [
            Case(section, operation, self.memory_of(section), ranks, size)
            for section, (operation, sizes) in SECTIONS.items()
            if section in options.sections
            for ranks in options.ranks
            for size in sizes
        ]

    def memory_of(self, section: str) -> str:
        return section if section in ("gpu", "host") else self.best_memory

    def select(self, sections: list[str], ranks: int | None = None) -> list[Case]:
        return [c for c in self.cases if c.section in sections and ranks in (None, c.ranks)]

    def on_own_gpu(self) -> dict[str, str]:
        """Puts a peer on the GPU that colld uses."""
        return {"CUDA_VISIBLE_DEVICES": self.gpu["uuid"]} if self.gpu else {}

    def split_by_memory(self, contender: Contender, cases: list[Case]) -> tuple[list[Case], Step]:
        """The cases that this machine has the memory for, and a step that stands for the rest."""
        beyond = [case for case in cases if case.memory == "gpu" and not self.gpu]
        within = [case for case in cases if case not in beyond]
        return within, Step(contender, beyond, [], missing="a GPU")

    def colld_steps(self) -> Iterator[Step]:
        colld = Contender("colld", "collctl bench, default configuration", self.version)
        for sections in (["gpu", "startup"], ["host"], ["sparse"]):
            for ranks in self.options.ranks:
                cases, skipped = self.split_by_memory(colld, self.select(sections, ranks))
                yield skipped
                if not cases:
                    continue
                command = [str(self.bin / "collctl"), "bench", "--json", f"--ranks={ranks}"]
                command += [f"--operation={joined(case.operation for case in cases)}"]
                command += [f"--sizes={joined(case.size for case in cases)}"]
                command += [f"--height={HEIGHT}", f"--width={WIDTH}"]
                command += [f"--budget={self.options.budget}", f"--memory={cases[0].memory}"]
                if self.gpu and cases[0].memory == "gpu":
                    command += [f"--gpus={self.gpu['name']}"]
                yield Step(colld, cases, command)

    def gloo_steps(self) -> Iterator[Step]:
        gloo = Contender("Gloo, PyTorch", "in place, over loopback")
        cases, skipped = self.split_by_memory(gloo, self.select(["gpu", "sparse"]))
        yield skipped
        command = [sys.executable, str(Path(__file__).with_name("peer_gloo.py"))]
        command += ["--memory", self.best_memory, "--ranks", *map(str, self.options.ranks)]
        command += [f"--budget={self.options.budget}", f"--height={HEIGHT}", f"--width={WIDTH}"]
        command += ["--sizes", *sizes_of(cases, "all_reduce")]
        command += ["--sparse-sizes", *sizes_of(cases, "sparse_all_reduce")]
        environment = {"GLOO_SOCKET_IFNAME": "lo"} | self.on_own_gpu()
        missing = "" if importlib.util.find_spec("torch") else "PyTorch"
        yield Step(gloo, cases, command, environment, missing, len(self.options.ranks))

    def peer_command(self, program: str, ranks: int, cases: list[Case]) -> list[str]:
        sizes = sizes_of(cases, "all_reduce")
        command = [str(self.bin / program), str(ranks), str(self.options.budget), str(STARTUP_SIZE)]
        return [*command, joined(sizes)] if sizes else command

    def nccl_steps(self, library: Path | None) -> Iterator[Step]:
        """For the library that the build links, or for a further one."""
        shared = "NCCL_MULTI_RANK_GPU_ENABLE=1, and NCCL_MAX_CTAS=24 from 4 ranks on"
        nccl = Contender("NCCL", shared if library else "one NCCL_HOSTID for each rank")
        needs = {
            "a GPU": self.gpu is not None,
            "peer-nccl in the build": (self.bin / "peer-nccl").exists(),
            str(library): library is None or library.is_file(),
        }
        missing = " and ".join(need for need, met in needs.items() if not met)
        for ranks in self.options.ranks:
            cases = self.select(["gpu", "startup"], ranks)
            environment = NCCL_ENVIRONMENT | self.on_own_gpu()
            if library:
                environment |= {"LD_PRELOAD": str(library), "NCCL_MULTI_RANK_GPU_ENABLE": "1"}
                # The kernels of all ranks must fit on the GPU together.
                environment |= {"NCCL_MAX_CTAS": "24"} if ranks >= 4 else {}
            command = self.peer_command("peer-nccl", ranks, cases)
            yield Step(nccl, cases, command, environment, missing)

    def mpi_steps(self) -> Iterator[Step]:
        mpi = Contender("Open MPI", f"shared memory, the fastest of {', '.join(MPI_ALGORITHMS)}")
        found = shutil.which("mpirun") and (self.bin / "peer-mpi").exists()
        missing = "" if found else "mpirun and peer-mpi in the build"
        for ranks in self.options.ranks:
            cases = self.select(["host"], ranks)
            fits = ranks <= len(os.sched_getaffinity(0))
            binding = "core:overload-allowed,if-supported" if fits else "none"
            command = ["mpirun", "-n", str(ranks), "--oversubscribe", "--bind-to", binding]
            command += self.peer_command("peer-mpi", ranks, cases)
            for algorithm in MPI_ALGORITHMS.values():
                choice = {"OMPI_MCA_coll_tuned_allreduce_algorithm": str(algorithm)}
                yield Step(mpi, cases, command, MPI_ENVIRONMENT | choice, missing)

    def steps(self) -> list[Step]:
        steps = [*self.colld_steps(), *self.gloo_steps()]
        for library in [None, *self.options.nccl]:
            steps += self.nccl_steps(library)
        steps += self.mpi_steps()
        return [step for step in steps if step.cases]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tests/bench/run.sh",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", default=list(SECTIONS))
    parser.add_argument("--bin", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "--nccl",
        type=lambda path: Path(path).resolve(),
        action="append",
        default=[],
        metavar="LIBRARY",
        help="a further libnccl.so.2, one that lets ranks share a GPU; may be repeated",
    )
    parser.add_argument(
        "--ranks",
        type=lambda text: sorted({int(ranks) for ranks in text.split(",")}),
        default=[2, 4],
        metavar="LIST",
        help="numbers of ranks (default 2,4)",
    )
    parser.add_argument(
        "--budget", type=int, default=100, metavar="MS", help="time for each figure (default 100)"
    )
    parser.add_argument(
        "--timeout", type=float, default=25, metavar="S", help="limit of each step (default 25)"
    )
    options = parser.parse_intermixed_args()
    for section in options.sections:
        if section not in SECTIONS:
            parser.error(f"unknown section '{section}'")
    return options


def main() -> int:
    plan = Plan(parse_options())
    steps = plan.steps()
    contenders: list[Contender] = []
    for step in steps:
        step.contender.entered.update(step.cases)
        step.contender.missing = step.contender.missing or step.missing
        if not contenders or contenders[-1] is not step.contender:
            contenders.append(step.contender)

    # Whatever ends the run, what has been measured is printed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        outcomes = [run_step(step, plan.options.timeout) for step in steps if not step.missing]
    except KeyboardInterrupt:
        outcomes = [False]
    print_report(plan.cases, contenders, plan.gpu["model"] if plan.gpu else None)
    return 0 if all(outcomes) and not any(contender.wrong for contender in contenders) else 1


if __name__ == "__main__":
    sys.exit(main())
