"""Measures colld and its peers by one method, and prints the comparison as Markdown.

sections (all by default):
  gpu      all-reduce among ranks on one GPU, against Gloo and NCCL
  host     all-reduce on host memory, against Open MPI's shared memory
  startup  from connecting to the first result, against NCCL's init and first operation
  sparse   all-reduce of 1 % of a million rows x 128, against PyTorch on Gloo
  cluster  all-reduce across two daemons on loopback, against Open MPI's TCP and NCCL
  messages control messages for one operation among 2 to 16 daemons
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

from cluster import MPI_ENVIRONMENT, NCCL_ENVIRONMENT, OVER_TCP, Cluster
from messages import NODE_COUNTS, Traffic, count_traffic
from report import print_comparison, print_machine, print_traffic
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

# The memory, the ranks on both nodes together, and the sizes.
CLUSTER_LAYOUTS = [
    ("host", 8, [MIB, 4 * MIB, 16 * MIB, 64 * MIB]),
    ("host", 2, [16 * MIB, 64 * MIB, 256 * MIB]),
    ("gpu", 2, [16 * MIB, 64 * MIB, 256 * MIB]),
]
CLUSTER_NODES = 2
SECTION_NAMES = [*SECTIONS, "cluster", "messages"]

SHARED_MEMORY = {"OMPI_MCA_btl": "self,vader"}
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
        self.cluster_layouts = [
            [Case("cluster", "all_reduce", memory, ranks, size, CLUSTER_NODES) for size in sizes]
            for memory, ranks, sizes in CLUSTER_LAYOUTS
            if "cluster" in options.sections
        ]
        self.cases += [case for cases in self.cluster_layouts for case in cases]

    def missing_for_mpi(self, program: str) -> str:
        found = shutil.which("mpirun") and (self.bin / program).exists()
        return "" if found else f"mpirun and {program} in the build"

    def layouts_in(self, memory: str) -> list[list[Case]]:
        return [cases for cases in self.cluster_layouts if cases[0].memory == memory]

    def cluster(self, nodes: int, memory: str) -> Cluster:
        gpu = self.gpu["uuid"] if self.gpu and memory == "gpu" else None
        return Cluster(self.bin, nodes, self.options.host_threads, gpu)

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

    def collctl_command(self, cases: list[Case]) -> list[str]:
        command = [str(self.bin / "collctl"), "bench", "--json", f"--ranks={cases[0].ranks}"]
        command += [f"--operation={joined(case.operation for case in cases)}"]
        command += [f"--sizes={joined(case.size for case in cases)}"]
        command += [f"--height={HEIGHT}", f"--width={WIDTH}"]
        return [*command, f"--budget={self.options.budget}", f"--memory={cases[0].memory}"]

    def colld_steps(self) -> Iterator[Step]:
        settings = "collctl bench, default configuration"
        if self.cluster_layouts:
            threads = self.cluster(CLUSTER_NODES, "host").threads()
            settings += f"; in a cluster, host_threads {threads} and Open MPI's TCP"
        colld = Contender("colld", settings, self.version)
        for sections in (["gpu", "startup"], ["host"], ["sparse"]):
            for ranks in self.options.ranks:
                cases, skipped = self.split_by_memory(colld, self.select(sections, ranks))
                yield skipped
                if not cases:
                    continue
                command = self.collctl_command(cases)
                if self.gpu and cases[0].memory == "gpu":
                    command += [f"--gpus={self.gpu['name']}"]
                yield Step(colld, cases, command)
        for layout in self.cluster_layouts:
            cases, skipped = self.split_by_memory(colld, layout)
            yield skipped
            if cases:
                cluster = self.cluster(CLUSTER_NODES, cases[0].memory)
                missing = self.missing_for_mpi("colld-link")
                yield Step(colld, cases, self.collctl_command(cases), {}, missing, cluster=cluster)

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
        layouts = [self.select(["gpu", "startup"], ranks) for ranks in self.options.ranks]
        # Ranks that NCCL knows to share a GPU would not use the network.
        layouts += [] if library else self.layouts_in("gpu")
        for cases in filter(None, layouts):
            ranks = cases[0].ranks
            environment = NCCL_ENVIRONMENT | self.on_own_gpu()
            if library:
                environment |= {"LD_PRELOAD": str(library), "NCCL_MULTI_RANK_GPU_ENABLE": "1"}
                # The kernels of all ranks must fit on the GPU together.
                environment |= {"NCCL_MAX_CTAS": "24"} if ranks >= 4 else {}
            command = self.peer_command("peer-nccl", ranks, cases)
            yield Step(nccl, cases, command, environment, missing)

    def mpi_steps(
        self, name: str, transport: dict[str, str], layouts: list[list[Case]]
    ) -> Iterator[Step]:
        medium = "over loopback" if transport is OVER_TCP else "shared memory"
        mpi = Contender(name, f"{medium}, the fastest of {', '.join(MPI_ALGORITHMS)}")
        missing = self.missing_for_mpi("peer-mpi")
        environment = MPI_ENVIRONMENT | transport | {"OMPI_MCA_coll_tuned_use_dynamic_rules": "1"}
        for cases in filter(None, layouts):
            ranks = cases[0].ranks
            fits = ranks <= len(os.sched_getaffinity(0))
            binding = "core:overload-allowed,if-supported" if fits else "none"
            command = ["mpirun", "-n", str(ranks), "--oversubscribe", "--bind-to", binding]
            command += self.peer_command("peer-mpi", ranks, cases)
            for algorithm in MPI_ALGORITHMS.values():
                choice = {"OMPI_MCA_coll_tuned_allreduce_algorithm": str(algorithm)}
                yield Step(mpi, cases, command, environment | choice, missing)

    def steps(self) -> list[Step]:
        steps = [*self.colld_steps(), *self.gloo_steps()]
        for library in [None, *self.options.nccl]:
            steps += self.nccl_steps(library)
        on_one_node = [self.select(["host"], ranks) for ranks in self.options.ranks]
        steps += self.mpi_steps("Open MPI", SHARED_MEMORY, on_one_node)
        steps += self.mpi_steps("TCP, Open MPI", OVER_TCP, self.layouts_in("host"))
        return [step for step in steps if step.cases]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tests/bench/run.sh",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", default=SECTION_NAMES)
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
        help="numbers of ranks on one node (default 2,4)",
    )
    parser.add_argument(
        "--host-threads",
        type=int,
        default=0,
        metavar="N",
        help="threads of each daemon in a cluster (default: an equal share of one daemon's)",
    )
    parser.add_argument(
        "--budget", type=int, default=100, metavar="MS", help="time for each figure (default 100)"
    )
    parser.add_argument(
        "--timeout", type=float, default=25, metavar="S", help="limit of each step (default 25)"
    )
    options = parser.parse_intermixed_args()
    for section in options.sections:
        if section not in SECTION_NAMES:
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

    node_counts = NODE_COUNTS if "messages" in plan.options.sections else []
    if node_counts and (missing := plan.missing_for_mpi("colld-link")):
        print(f"Counting messages needs {missing}.", file=sys.stderr)
        node_counts = []
    traffic: dict[int, Traffic | None] = {}

    # Whatever ends the run, what has been measured is printed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        outcomes = [run_step(step, plan.options.timeout) for step in steps if not step.missing]
        for nodes in node_counts:
            traffic[nodes] = count_traffic(plan.cluster(nodes, "host"), plan.options.timeout)
            outcomes.append(traffic[nodes] is not None)
    except KeyboardInterrupt:
        outcomes = [False]
    print_machine(plan.gpu["model"] if plan.gpu else None)
    if contenders:
        print_comparison(plan.cases, contenders)
    if traffic:
        print_traffic(traffic)
    return 0 if all(outcomes) and not any(contender.wrong for contender in contenders) else 1


if __name__ == "__main__":
    sys.exit(main())
