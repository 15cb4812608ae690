"""What is measured, where, and what comes of it."""

from dataclasses import dataclass, field

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
HEIGHT, WIDTH = 1_000_000, 128  # of sparse values, as in collctl bench


@dataclass(frozen=True)
class Site:
    """The conditions on the machine. The default is one daemon without a configuration."""

    mps: bool = False
    workers: int = 0  # on the one card, each posing as a GPU of its own
    nodes: int = 1
    nodes_have_gpu: bool = False
    cores: int = 0  # to which the daemon and the ranks are confined


@dataclass(frozen=True)
class Case:
    operation: str
    memory: str
    ranks: int
    size: int
    site: Site = field(default_factory=Site)
    dtype: str = "float32"
    offset: int = 0
    depth: int = 0
    busy: bool = False

    def as_row(self) -> str:
        """For the --row of collctl bench and its peers."""
        fields = [self.operation, f"size={self.size}", f"dtype={self.dtype}"]
        fields += [f"offset={self.offset}"] if self.offset else []
        fields += [f"depth={self.depth}"] if self.depth else []
        return ",".join([*fields, "busy"] if self.busy else fields)


@dataclass(frozen=True)
class Figure:
    time_us: float
    wrong: int
    iterations: int
    setting: str = ""  # of a contender that is tried with several
    allocations: float | None = None


@dataclass
class Outcome:
    """Of one contender in one case."""

    figures: list[Figure] = field(default_factory=list)
    excuse: str = "not run"  # for having no figures

    def best(self) -> Figure | None:
        if any(figure.wrong for figure in self.figures):
            return None
        return min(self.figures, key=lambda figure: figure.time_us, default=None)
