"""The figures that colld aims for. A target holds for each row of its table that it applies to."""

import enum
from collections.abc import Collection
from dataclasses import dataclass

from cases import KIB, MIB, Case
from contenders import Contender, Gloo, MultiRankNccl, Nccl, OpenMpi


class Kind(enum.Enum):
    """How a target reads, and whether more is better."""

    TIMES_FASTER = "{bound:g}x {peer}", True
    TIMES_SLOWER = "within {bound:g}x of {peer}", False
    MICROSECONDS_OVER = "within {bound:g} µs of {peer}", False
    PERCENT_OF_RATE = "{bound:g} % of {peer}", True
    MICROSECONDS = "{bound:g} µs", False
    PER_SECOND = "{bound:,g} a second", True
    ALLOCATIONS = "{bound:g} allocations", False


@dataclass(frozen=True)
class Against:
    """The fastest of these contenders. Without any, the table's own reference case."""

    name: str
    contenders: tuple[type[Contender], ...] = ()


BEST = Against("best peer", (Gloo, Nccl))
GLOO = Against("Gloo", (Gloo,))
NCCL = Against("NCCL", (Nccl,))
MULTI_RANK = Against("multi-rank NCCL", (MultiRankNccl,))
MPI = Against("Open MPI", (OpenMpi,))
COPY = Against("a copy")


@dataclass(frozen=True)
class Target:
    kind: Kind
    bound: float
    against: Against | None = None
    least: int = 0  # size, inclusive like the next
    most: float = float("inf")
    ranks: int | None = None
    operations: Collection[str] | None = None
    busy: bool | None = None

    def applies_to(self, case: Case) -> bool:
        return (
            self.least <= case.size <= self.most
            and self.ranks in (None, case.ranks)
            and self.busy in (None, case.busy)
            and (self.operations is None or case.operation in self.operations)
        )


MOVES = ["broadcast", "all_gather", "gather", "scatter", "all_to_all", "send_recv"]
FASTER = Kind.TIMES_FASTER
START = [Target(Kind.MICROSECONDS, 2000), Target(FASTER, 200, NCCL)]

# By section.
TARGETS = {
    "gpu": [
        Target(FASTER, 2, BEST, most=16 * KIB - 1),
        Target(FASTER, 1.5, BEST, least=16 * KIB, most=MIB),
        Target(FASTER, 2, BEST, least=MIB + 1),
        Target(FASTER, 15, GLOO, least=16 * MIB, most=256 * MIB),
        Target(FASTER, 6, MULTI_RANK, least=16 * MIB, most=256 * MIB, ranks=2),
        Target(FASTER, 40, MULTI_RANK, least=16 * MIB, most=256 * MIB, ranks=4),
    ],
    "mps": [
        Target(FASTER, 1, MULTI_RANK, most=4 * KIB),
        Target(Kind.TIMES_SLOWER, 1.25, MULTI_RANK, least=4 * KIB + 1, most=16 * MIB - 1),
        Target(FASTER, 2.3, MULTI_RANK, least=16 * MIB),
    ],
    "bandwidth": [Target(Kind.PERCENT_OF_RATE, 90, COPY, least=256 * MIB)],
    "mixed": [
        Target(Kind.MICROSECONDS, 15, most=4 * KIB, busy=False),
        Target(Kind.MICROSECONDS, 25, most=4 * KIB, busy=True),
        Target(Kind.MICROSECONDS, 30, least=4 * KIB + 1, most=64 * KIB, busy=False),
    ],
    "workers": [
        Target(Kind.MICROSECONDS_OVER, 15, NCCL, most=16 * MIB - 1),
        Target(Kind.PERCENT_OF_RATE, 97, NCCL, least=16 * MIB),
    ],
    "host": [
        Target(Kind.MICROSECONDS_OVER, 2, MPI, most=16 * KIB - 1),
        Target(FASTER, 2.5, MPI, least=16 * KIB, operations=["reduce", "reduce_scatter"]),
        Target(FASTER, 2.5, MPI, least=16 * KIB, most=4 * MIB - 1, operations=["all_reduce"]),
        Target(FASTER, 3, MPI, least=4 * MIB, operations=["all_reduce"]),
        Target(FASTER, 1, MPI, least=16 * KIB, operations=MOVES),
    ],
    "two-cores": [Target(FASTER, 1, MPI)],
    "bundle": [Target(FASTER, 2, NCCL)],
    "sparse": [Target(FASTER, 10, GLOO)],
    "startup": START,
    "replacement": START,
    "submit": [Target(Kind.MICROSECONDS, 5), Target(Kind.ALLOCATIONS, 0)],
    "socket": [Target(Kind.PER_SECOND, 100_000)],
}

# The most that each may be.
FOOTPRINT = {
    "Idle daemon, % of a core": 0.5,
    "Idle daemon, resident MiB": 20,
    "Contexts for each GPU": 1,
    "Communicators for each GPU": 1,
    "GPU memory that a client gains, MiB": 0,
}
