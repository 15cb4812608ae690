"""The tables of each section: their cases, and who takes part."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from cases import GIB, HEIGHT, KIB, MIB, WIDTH, Case, Site
from contenders import (
    COLLECTIVES,
    BareSocket,
    Colld,
    Contender,
    Gloo,
    MultiRankNccl,
    Nccl,
    OpenMpi,
    Python,
    StandIn,
)
from sites import Machine
from steps import Entry

SECTIONS = {
    "footprint": "an idle node, and the GPU memory that a client gains",
    "gpu": "all-reduce among ranks on one GPU, against Gloo and NCCL",
    "mixed": "one rank on its GPU and its peer on host memory",
    "bundle": "1,000 tensors of 4 KiB, against NCCL's group call, without and under MPS",
    "sparse": "all-reduce of 1 % of a million rows x 128, against PyTorch on Gloo",
    "startup": "from connecting to the first result, against NCCL's init",
    "replacement": "from a replacement's connect to the next result, against NCCL's abort and init",
    "submit": "the caller's own time for a repeated operation",
    "host": "every collective on host memory, against Open MPI",
    "socket": "small all-reduces in JSON lines, one at a time and pipelined",
    "awkward": "odd counts, offsets, 16-bit types, 3 and 7 ranks and 1 GiB, against round cases",
    "interfaces": "the C library, the socket, the stand-in for NCCL and Python",
    "two-cores": "eight ranks and the daemon on two cores, against Open MPI",
    "cluster": "two daemons on loopback, against Open MPI's TCP and NCCL, without and under MPS",
    "mps": "the gpu section under MPS",
    "bandwidth": "every dense operation under MPS, against a copy within the GPU",
    "workers": "one rank for each worker under MPS, against NCCL called directly",
    "messages": "control messages for one operation among 2 to 16 daemons; only if named",
}

DEFAULT, MPS = Site(), Site(mps=True)
GPU_SIZES = [8, 4 * KIB, 64 * KIB, MIB, 16 * MIB, 256 * MIB]
HOST_SIZES = [64, KIB, 16 * KIB, 256 * KIB, 4 * MIB]
ACROSS_NODES = [16 * MIB, 64 * MIB, 256 * MIB]
PIPELINE_DEPTH = 64
DENSE = [
    *COLLECTIVES,
    *("reduce_scatter_v", "all_gather_v", "gather_v", "scatter_v", "all_to_all_v", "scaled_sum"),
]


def bytes_touched(case: Case) -> float:
    """What must be read plus what must be written, over all ranks."""
    name, ranks = case.operation.removesuffix("_v"), case.ranks
    reads_once = name in ("copy", "broadcast", "all_gather", "gather", "scatter")
    writes_once = name in ("copy", "reduce", "reduce_scatter", "gather", "scatter")
    return case.size * ((1 if reads_once else ranks) + (1 if writes_once else ranks))


@dataclass
class Table:
    section: str
    title: str
    cases: list[Case]
    contenders: list[Contender]  # the targets are for the first
    references: dict[Case, Case] = field(default_factory=dict)  # measured by the first too
    work: Callable[[Case], float] = lambda case: max(case.size, 1)  # to compare those by

    def entries(self) -> list[Entry]:
        own = [(self.contenders[0], case) for case in self.references.values()]
        return own + [(c, case) for c in self.contenders for case in self.cases if c.takes(case)]


class Plan:
    def __init__(self, machine: Machine, options: argparse.Namespace) -> None:
        self.options = options
        self.best_memory = "gpu" if machine.gpu else "host"
        kinds: list[type[Contender]] = [Colld, BareSocket, StandIn, Python, Gloo, Nccl, OpenMpi]
        self.colld, self.socket, self.stand_in, self.python, self.gloo, self.nccl, self.mpi = (
            kind(machine, options.budget) for kind in kinds
        )
        self.multi_rank: list[Contender] = [
            MultiRankNccl(machine, options.budget, path) for path in options.nccl
        ]

    def grid(
        self,
        memory: str,
        ranks: list[int],
        sizes: list[int],
        site: Site = DEFAULT,
        operations: list[str] | None = None,
    ) -> list[Case]:
        """The command line's lists take the place of these."""
        cases = [
            Case(operation, memory, count, 0 if operation == "barrier" else size, site)
            for operation in self.options.operations or operations or ["all_reduce"]
            for count in self.options.ranks or ranks
            for size in self.options.sizes or sizes
        ]
        return list(dict.fromkeys(cases))

    def only(self, operation: str, sizes: list[int], site: Site = DEFAULT) -> list[Case]:
        memory = "gpu" if site.mps else self.best_memory
        ranks = self.options.ranks or [2, 4]
        return [Case(operation, memory, count, size, site) for count in ranks for size in sizes]

    def bundle(self, title: str, site: Site) -> Table:
        # Over sockets, NCCL takes seconds for a bundle.
        contenders = [self.colld, *(self.multi_rank or [self.nccl])]
        return Table("bundle", title, self.only("bundle", [4000 * KIB], site), contenders)

    def across_nodes(self, mps: bool) -> list[Case]:
        site = Site(mps, nodes=2, nodes_have_gpu=True)
        return self.grid("gpu", [2], [4 * KIB, MIB] * mps + ACROSS_NODES, site)

    def host_cases(self) -> list[Case]:
        operations = [*COLLECTIVES, "barrier"]
        cases = self.grid("host", [2, 4, 8], HOST_SIZES, operations=operations)
        cases += [
            c for c in self.grid("host", [2, 4, 8], [64 * MIB]) if c.operation == "all_reduce"
        ]
        order = [case.operation for case in cases]
        return sorted(set(cases), key=lambda c: (order.index(c.operation), c.ranks, c.size))

    def awkward_pairs(self) -> Iterator[tuple[Case, Case]]:
        for memory, large in (("host", 4 * MIB), ("gpu", 256 * MIB)):
            for case in self.grid(memory, [2], [4 * KIB, large]):
                for variant in (
                    replace(case, size=case.size - 4 if case.size > 4 else 4),
                    replace(case, offset=4),
                    replace(case, dtype="float16"),
                    replace(case, dtype="bfloat16"),
                    replace(case, dtype="bfloat16", size=max(case.size - 2, 2), offset=2),
                ):
                    yield variant, case
                for ranks in [] if self.options.ranks else [3, 7]:
                    yield replace(case, ranks=ranks), replace(case, ranks=ranks + 1)
            for case in [] if self.options.sizes else self.grid(memory, [2], [256 * MIB]):
                yield replace(case, size=GIB), case

    def on_default_daemon(self) -> Iterator[Table]:
        colld, nccls = self.colld, [self.nccl, *self.multi_rank]
        sizes = self.options.sizes
        cases = self.grid("gpu", [2, 4], GPU_SIZES)
        yield Table("gpu", "Ranks on one GPU", cases, [colld, self.gloo, *nccls])

        cases = self.grid("mixed", [2], [4 * KIB, 64 * KIB])
        cases = [replace(case, busy=busy) for case in cases for busy in (False, True)]
        yield Table("mixed", "One rank on its GPU, its peer on host memory", cases, [colld])
        yield self.bundle("1,000 tensors in one bundle", DEFAULT)

        cases = self.only("sparse_all_reduce", [HEIGHT // 100 * WIDTH * 4])
        yield Table("sparse", "Sparse rows", cases, [colld, self.gloo])
        cases = self.only("startup", [4 * KIB])
        yield Table("startup", "From connecting to the first result", cases, [colld, *nccls])
        cases = self.only("replacement", [4 * KIB])
        title = "From a replacement's connect to the next result"
        yield Table("replacement", title, cases, [colld, *nccls])
        cases = self.only("submit", sizes or [4 * KIB, 16 * MIB])
        yield Table("submit", "The caller's time for submitting", cases, [colld])
        yield Table("host", "Host memory", self.host_cases(), [colld, self.mpi])

        cases = self.grid("host", [2], [64])
        cases = [replace(case, depth=depth) for case in cases for depth in (1, PIPELINE_DEPTH)]
        yield Table("socket", "The bare socket", cases, [self.socket])
        pairs = dict(self.awkward_pairs())
        yield Table("awkward", "Awkward cases against round ones", list(pairs), [colld], pairs)
        cases = self.grid("host", [2], [64, 4 * MIB]) + self.grid("gpu", [2], [4 * KIB, 16 * MIB])
        contenders = [colld, self.socket, self.stand_in, self.python]
        yield Table("interfaces", "Interfaces", cases, contenders)

    def on_other_daemons(self) -> Iterator[Table]:
        cases = self.grid("host", [8], HOST_SIZES[:-1], Site(cores=2))
        yield Table("two-cores", "All on two cores", cases, [self.colld, self.mpi])
        cases = self.grid("host", [8], [MIB, 4 * MIB, 16 * MIB, 64 * MIB], Site(nodes=2))
        cases += self.grid("host", [2], ACROSS_NODES, Site(nodes=2)) + self.across_nodes(False)
        contenders = [self.colld, self.nccl, self.mpi]
        yield Table("cluster", "Two nodes", list(dict.fromkeys(cases)), contenders)

    def under_mps(self) -> Iterator[Table]:
        colld = self.colld
        cases = self.grid("gpu", [2, 4], GPU_SIZES, MPS)
        contenders = [colld, *(self.multi_rank or [self.nccl])]
        yield Table("mps", "Ranks on one GPU under MPS", cases, contenders)

        cases = self.grid("gpu", [2, 4], [256 * MIB], MPS, DENSE)
        copies = {case: replace(case, operation="copy") for case in cases}
        title = "Bandwidth within a GPU under MPS, against a copy"
        yield Table("bandwidth", title, cases, [colld], copies, bytes_touched)
        yield self.bundle("1,000 tensors in one bundle under MPS", MPS)

        cases = self.grid("gpu", [2], GPU_SIZES)
        cases = [replace(case, site=Site(mps=True, workers=case.ranks)) for case in cases]
        yield Table("workers", "One rank for each worker under MPS", cases, [colld, self.nccl])
        yield Table("cluster", "Two nodes under MPS", self.across_nodes(True), [colld, self.nccl])

    def tables(self) -> list[Table]:
        """In an order in which each site's daemons, and MPS, start once."""
        options = self.options
        tables = (
            [] if options.mps == "only" else [*self.on_default_daemon(), *self.on_other_daemons()]
        )
        tables += [] if options.mps == "never" else self.under_mps()
        for table in tables:
            table.contenders = [c for c in table.contenders if options.peers or not c.is_peer]
        return [table for table in tables if table.section in options.sections]
