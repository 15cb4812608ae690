"""A seat in a group: its operations, its recovery and the groups derived from it."""

import functools
from array import array as packed
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from collclient import _native
from collclient._arrays import Array
from collclient.bundle import this_thread
from collclient.errors import Error, InvalidError
from collclient.handle import Handle, milliseconds
from collclient.operations import Operations
from collclient.state import State, States

if TYPE_CHECKING:
    from collclient.client import Client

P = ParamSpec("P")
T = TypeVar("T")

_NO_COLOR = -1


def deadline_ms(timeout: float | None) -> int:
    """The library takes 0 for colld's default."""
    if timeout is not None and not timeout > 0:
        raise InvalidError(f"timeout must be a positive number of seconds, not {timeout}")
    return 0 if timeout is None else milliseconds(timeout)


def _waiting(
    start: Callable[Concatenate[Operations, P], Handle[T]],
) -> Callable[Concatenate["Group", P], T]:
    @functools.wraps(start, assigned=("__name__", "__doc__"))
    def wait(self: "Group", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return start(self.start, *args, **kwargs).wait()

    return wait


class Group:
    """One rank's seat, from `Client.join`. A `with` block leaves it at the end.

    An operation waits and raises here. The same call on `start` returns a handle instead.
    """

    def __init__(self, client: "Client", seat: _native.Seat) -> None:
        self._client = client
        self._seat = seat
        self.start = Operations(client, seat)
        self._states = States(self.start, client)
        self.name, self.rank, self.size, parents = seat.identity()
        self.parent_ranks = None if parents is None else tuple(memoryview(parents).cast("i"))
        client._groups.add(self)

    def __repr__(self) -> str:
        return f"<collclient.Group {self.name!r}, rank {self.rank} of {self.size}>"

    def __enter__(self) -> "Group":
        return self

    def __exit__(self, *exception: object) -> None:
        self.leave()

    all_reduce = _waiting(Operations.all_reduce)
    reduce = _waiting(Operations.reduce)
    reduce_scatter = _waiting(Operations.reduce_scatter)
    broadcast = _waiting(Operations.broadcast)
    all_gather = _waiting(Operations.all_gather)
    gather = _waiting(Operations.gather)
    scatter = _waiting(Operations.scatter)
    all_to_all = _waiting(Operations.all_to_all)
    send = _waiting(Operations.send)
    recv = _waiting(Operations.recv)
    barrier = _waiting(Operations.barrier)
    all_gather_v = _waiting(Operations.all_gather_v)
    gather_v = _waiting(Operations.gather_v)
    scatter_v = _waiting(Operations.scatter_v)
    reduce_scatter_v = _waiting(Operations.reduce_scatter_v)
    all_to_all_v = _waiting(Operations.all_to_all_v)
    sparse_all_gather = _waiting(Operations.sparse_all_gather)
    sparse_all_reduce = _waiting(Operations.sparse_all_reduce)
    publish = _waiting(Operations.publish)
    publish_sparse = _waiting(Operations.publish_sparse)
    fetch = _waiting(Operations.fetch)
    fetch_many = _waiting(Operations.fetch_many)

    def publish_state(self, name: str, arrays: Mapping[str, Array]) -> int:
        """Stores all the arrays as one version of one value, and returns that version."""
        return self._states.publish(name, arrays)

    def fetch_state(
        self,
        name: str,
        publisher: int | str,
        into: Mapping[str, Array] | None = None,
        *,
        min_version: int = 0,
        like: Array | None = None,
    ) -> State:
        """Reads one version of a published state, waiting for `min_version` or any later one.

        It overwrites the arrays of `into`, which must have the same keys, shapes and types.
        Without `into` it makes new ones, of the framework and device of `like` or else of NumPy.
        """
        return self._states.fetch(name, publisher, into, min_version, like)

    def drop(self, name: str) -> None:
        """Removes a value or state that this rank has published."""
        self._states.forget(name)
        self._ask("value.drop", name=name, rank=self.rank)

    def values(self) -> list[dict[str, Any]]:
        """Describes the group's published values."""
        return list(self._ask("value.list")["values"])

    def wait(self) -> None:
        """Waits for all that has been started, and for launched graphs.

        Raises what broke the epoch, or else a failure that no handle has raised.
        """
        failures = []
        for call in self._seat.calls():
            try:
                call.result()
            except Error as failure:  # noqa: PERF203
                failures.append(failure)
        self._seat.wait()
        if failures:
            raise failures[0]

    def recover(self) -> int:
        """Moves to the next epoch without waiting for other ranks.

        Returns how many operations have succeeded on the seat since it was taken.
        """
        self._seat.recover()
        return self._seat.progress()[1]

    def abort(self) -> None:
        """Breaks the epoch, so that its operations fail on every rank."""
        self._seat.abort()

    def leave(self) -> None:
        """Gives the seat up, which fails its unfinished operations. The group itself stays."""
        self._seat.leave()
        self._states.forget()
        self._client._groups.discard(self)

    def subgroup(self, name: str, ranks: Iterable[int]) -> "Group | None":
        """A group in which `ranks[i]` has rank i, or None for the others. Does not wait."""
        return self._child(self._seat.derive(name, packed("i", ranks).tobytes(), False))

    def shrink(self, name: str, exclude: Iterable[int] = ()) -> "Group | None":
        """A subgroup of the ranks that are still seated. Works in a broken epoch."""
        return self._child(self._seat.derive(name, packed("i", exclude).tobytes(), True))

    def split(self, name: str, color: int | None, key: int = 0) -> "Group | None":
        """A collective: the ranks of one colour form "name/colour", ordered by key and rank."""
        try:
            if this_thread.bundle is not None:
                raise InvalidError("a bundle cannot hold a split")
            return self._child(self._seat.split(name, _NO_COLOR if color is None else color, key))
        except (TypeError, ValueError, OverflowError) as refusal:
            self.start._break_epoch(refusal)
            raise

    def register(self, array: Array) -> None:
        """Does now what the first operation on this memory would do."""
        self._seat.register(_native.source(array))

    def set_timeout(self, timeout: float | None) -> None:
        """Sets the deadline of later operations, in seconds. None restores colld's."""
        self._seat.set_timeout(deadline_ms(timeout))

    @property
    def epoch(self) -> int:
        return self._seat.progress()[0]

    @property
    def local_rank(self) -> int:
        """The rank among the group's ranks on this node."""
        return int(self._ask("group.seat", rank=self.rank)["local_rank"])

    def rank_of(self, worker: str) -> int:
        return int(self._ask("group.lookup", worker=worker)["rank"])

    def worker_of(self, rank: int) -> str:
        return str(self._ask("group.lookup", rank=rank)["worker"])

    def _is_idle(self) -> bool:
        return all(call.finishes_in(0) for call in self._seat.calls())

    def _ask(self, method: str, **params: object) -> Any:
        self._seat.progress()  # raises if the seat has been left
        return self._client.call(method, group=self.name, **params)

    def _child(self, seat: _native.Seat | None) -> "Group | None":
        return None if seat is None else Group(self._client, seat)
