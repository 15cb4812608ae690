"""The columns of the tables: which cases each can take, and the command that measures them."""

import importlib.util
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import mps
from cases import HEIGHT, WIDTH, Case, Site
from cluster import MPI_ENVIRONMENT, NCCL_ENVIRONMENT, OVER_TCP
from sites import Machine, confinement, worker_names

COLLECTIVES = [
    *("all_reduce", "reduce", "reduce_scatter", "broadcast", "all_gather"),
    *("gather", "scatter", "all_to_all", "send_recv"),
]
WAYS_TO_TIME = ["startup", "replacement", "submit"]
DEADLINE_MS = 10_000  # of colld's operations
ROW_SECONDS = 10  # that a C peer may take for one row

# Besides its own choice, Open MPI gets each of these. By operation: its name there, and algorithm.
MPI_SETTINGS = [
    {
        "all_reduce": ("allreduce", "ring"),
        "reduce": ("reduce", "rabenseifner"),
        "reduce_scatter": ("reduce_scatter", "ring"),
        "broadcast": ("bcast", "basic_linear"),
        "all_gather": ("allgather", "ring"),
        "gather": ("gather", "basic_linear"),
        "scatter": ("scatter", "linear_nb"),
        "all_to_all": ("alltoall", "linear"),
        "barrier": ("barrier", "recursive_doubling"),
    },
    {
        "all_reduce": ("allreduce", "rabenseifner"),
        "reduce": ("reduce", "binomial"),
        "reduce_scatter": ("reduce_scatter", "recursive_halving"),
    },
]


@dataclass
class Command:
    """Measures the cases in their order."""

    cases: list[Case]
    words: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    setting: str = ""


class Contender:
    name = ""
    settings = ""
    is_peer = False  # otherwise it goes through colld
    patience: float | None = None  # seconds without output, if fewer than a whole step may take

    def __init__(self, machine: Machine, budget_ms: int) -> None:
        self.machine = machine
        self.budget_ms = budget_ms
        self.version = ""

    def title(self) -> str:
        return f"{self.name} {self.version}".strip() if self.is_peer else self.name

    def takes(self, case: Case) -> bool:
        return True

    def needs(self, case: Case) -> dict[str, object]:
        """Each is missing if its value is false."""
        return {}

    def missing(self, case: Case) -> list[str]:
        needs = {
            "a GPU": self.machine.gpu or case.memory == "host",
            mps.CONTROL: shutil.which(mps.CONTROL) or not case.site.mps,
        }
        return [need for need, found in (needs | self.needs(case)).items() if not found]

    def essence(self, case: Case) -> Case:
        """Cases that differ only in what this contender does not notice are measured once."""
        return case

    def launch_of(self, case: Case) -> object:
        """Cases with equal results share a launch."""
        return case.site, case.memory, case.ranks

    def commands(self, cases: list[Case], sockets: list[str]) -> list[Command]:
        return [self.command(cases, sockets)]

    def command(self, cases: list[Case], sockets: list[str]) -> Command:
        raise NotImplementedError

    def built(self, program: str) -> dict[str, object]:
        return {f"{program} in the build": self.machine.program(program).exists()}

    def bench_options(self, cases: list[Case]) -> list[str]:
        options = [f"--ranks={cases[0].ranks}", f"--budget={self.budget_ms}"]
        options += ["--hold"] if cases[0].site.mps else []
        return options + [f"--row={case.as_row()}" for case in cases]


class Colld(Contender):
    name = "colld"
    settings = "collctl bench, through libcollclient"

    def needs(self, case: Case) -> dict[str, object]:
        linked = self.built("colld-link") | {"mpirun": shutil.which("mpirun")}
        return linked if case.site.nodes > 1 else {}

    def command(self, cases: list[Case], sockets: list[str]) -> Command:
        site, memory = cases[0].site, cases[0].memory
        words = [*confinement(site), str(self.machine.program("collctl")), "bench", "--json"]
        words += [f"--sockets={','.join(sockets)}", f"--memory={memory}"]
        words += [f"--height={HEIGHT}", f"--width={WIDTH}", f"--timeout={DEADLINE_MS}"]
        if self.machine.gpu and memory != "host" and site.nodes == 1:
            words += [f"--gpus={','.join(worker_names(site)) or self.machine.gpu['name']}"]
        counter = self.machine.build / "lib/liballocation_count.so"
        counts = counter.exists() and any(case.operation == "submit" for case in cases)
        environment = {"LD_PRELOAD": str(counter)} if counts else {}
        return Command(cases, words + self.bench_options(cases), environment)


class BareSocket(Contender):
    name = "Socket"
    settings = "a C client that writes JSON lines and sleeps until the replies come"
    patience = ROW_SECONDS

    def takes(self, case: Case) -> bool:
        return case.memory == "host" and case.operation == "all_reduce"

    def needs(self, case: Case) -> dict[str, object]:
        return self.built("peer-socket")

    def command(self, cases: list[Case], sockets: list[str]) -> Command:
        words = [str(self.machine.program("peer-socket")), *self.bench_options(cases)]
        return Command(cases, words, {"COLLD_SOCKET": sockets[0]})


class Nccl(Contender):
    """The library that the build links."""

    name = "NCCL"
    settings = "one NCCL_HOSTID for each rank"
    is_peer = True
    patience = ROW_SECONDS

    def takes(self, case: Case) -> bool:
        return case.memory == "gpu" and case.operation in [*COLLECTIVES, *WAYS_TO_TIME, "bundle"]

    def needs(self, case: Case) -> dict[str, object]:
        return self.built("peer-nccl")

    def essence(self, case: Case) -> Case:
        return replace(case, site=Site(mps=case.site.mps))

    def variables(self, ranks: int, sockets: list[str]) -> dict[str, str]:
        return {}

    def command(self, cases: list[Case], sockets: list[str]) -> Command:
        words = [str(self.machine.program("peer-nccl")), *self.bench_options(cases)]
        environment = NCCL_ENVIRONMENT | self.machine.on_own_gpu()
        return Command(cases, words, environment | self.variables(cases[0].ranks, sockets))


class MultiRankNccl(Nccl):
    """A further library, which may be cut down to the float32 all-reduce."""

    settings = "NCCL_MULTI_RANK_GPU_ENABLE=1, and NCCL_MAX_CTAS=96/ranks from 4 ranks on"

    def __init__(self, machine: Machine, budget_ms: int, library: Path) -> None:
        super().__init__(machine, budget_ms)
        self.library = library

    def takes(self, case: Case) -> bool:
        is_all_reduce = case.operation in ["all_reduce", *WAYS_TO_TIME, "bundle"]
        return case.memory == "gpu" and case.dtype == "float32" and is_all_reduce

    def needs(self, case: Case) -> dict[str, object]:
        return super().needs(case) | {str(self.library): self.library.is_file()}

    def variables(self, ranks: int, sockets: list[str]) -> dict[str, str]:
        # The kernels of all ranks must fit on the GPU together.
        blocks = {"NCCL_MAX_CTAS": str(max(1, 96 // ranks))} if ranks >= 4 else {}
        return {"LD_PRELOAD": str(self.library), "NCCL_MULTI_RANK_GPU_ENABLE": "1"} | blocks


class StandIn(Nccl):
    name = "Stand-in"
    settings = "the NCCL peer with colld's libnccl preloaded"
    is_peer = False

    def library(self) -> Path:
        return self.machine.build / "lib/colld-nccl/libnccl.so.2"

    def needs(self, case: Case) -> dict[str, object]:
        return super().needs(case) | {"the stand-in in the build": self.library().exists()}

    def variables(self, ranks: int, sockets: list[str]) -> dict[str, str]:
        return {"LD_PRELOAD": str(self.library()), "COLLD_SOCKET": sockets[0]}


class OpenMpi(Contender):
    name = "Open MPI"
    settings = (
        "the fastest of up to three algorithms; shared memory on one node and TCP across nodes;"
        " yielding when the ranks outnumber the cores"
    )
    is_peer = True
    patience = ROW_SECONDS

    def takes(self, case: Case) -> bool:
        return case.memory == "host" and case.operation in [*COLLECTIVES, "barrier"]

    def needs(self, case: Case) -> dict[str, object]:
        return self.built("peer-mpi") | {"mpirun": shutil.which("mpirun")}

    def command(self, cases: list[Case], sockets: list[str]) -> Command:
        site, ranks = cases[0].site, cases[0].ranks
        fits = not site.cores and ranks <= len(os.sched_getaffinity(0))
        words = [*confinement(site), "mpirun", "-n", str(ranks), "--oversubscribe", "--bind-to"]
        words += ["core:overload-allowed,if-supported" if fits else "none"]
        words += [str(self.machine.program("peer-mpi")), *self.bench_options(cases)]
        transport = OVER_TCP if site.nodes > 1 else {"OMPI_MCA_btl": "self,vader"}
        yielding = {"OMPI_MCA_mpi_yield_when_idle": "0" if fits else "1"}
        return Command(cases, words, MPI_ENVIRONMENT | transport | yielding, "its own choice")

    def forced_commands(self, cases: list[Case]) -> Iterator[Command]:
        for number, choices in enumerate(MPI_SETTINGS, 1):
            if chosen := [case for case in cases if case.operation in choices]:
                command = self.command(chosen, [])
                command.setting = f"algorithms {number}"
                command.environment["OMPI_MCA_coll_tuned_use_dynamic_rules"] = "1"
                for name, algorithm in choices.values():
                    command.environment[f"OMPI_MCA_coll_tuned_{name}_algorithm"] = algorithm
                yield command

    def commands(self, cases: list[Case], sockets: list[str]) -> list[Command]:
        return [self.command(cases, sockets), *self.forced_commands(cases)]


class Script(Contender):
    """A peer in Python. All its cases share one launch, because importing torch takes seconds."""

    script = ""

    def launch_of(self, case: Case) -> object:
        return case.site

    def command(self, cases: list[Case], sockets: list[str]) -> Command:
        words = [sys.executable, "-B", str(Path(__file__).with_name(self.script))]
        words += [f"--budget={self.budget_ms}"]
        words += [f"{case.operation},{case.memory},{case.ranks},{case.size}" for case in cases]
        environment = {"GLOO_SOCKET_IFNAME": "lo"} | self.machine.on_own_gpu()
        if sockets:
            environment["COLLD_SOCKET"] = sockets[0]
        return Command(cases, words, environment)


class Gloo(Script):
    name = "Gloo"
    settings = "through PyTorch of that version, in place, over loopback"
    is_peer = True
    script = "peer_gloo.py"

    def takes(self, case: Case) -> bool:
        return case.operation in ("all_reduce", "sparse_all_reduce")

    def needs(self, case: Case) -> dict[str, object]:
        return {"PyTorch": importlib.util.find_spec("torch")}


class Python(Script):
    name = "Python"
    settings = "collclient, on its shared memory or on PyTorch's tensors"
    script = "peer_python.py"

    def takes(self, case: Case) -> bool:
        return case.operation == "all_reduce"

    def needs(self, case: Case) -> dict[str, object]:
        return {
            "collclient": importlib.util.find_spec("collclient"),
            "PyTorch": case.memory == "host" or importlib.util.find_spec("torch"),
        }
