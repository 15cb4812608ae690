"""A connection to colld."""

import atexit
import contextlib
import json
import math
import os
import signal
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from collclient import _frameworks, _native
from collclient._arrays import Array
from collclient.bundle import Bundle
from collclient.errors import Error, InvalidError
from collclient.group import Group, deadline_ms

_ROUTES = ("auto", "no_copy", "staged")
_ANY_RANK = -1

_clients: "weakref.WeakSet[Client]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_clients.clear)


@atexit.register
def _close_clients() -> None:
    """A stream that still waits for colld would hang its framework's clean-up."""
    for client in list(_clients):
        client.close()


def _watch_interrupts() -> None:
    is_main_thread = threading.current_thread() is threading.main_thread()
    if is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        _native.watch_interrupts()


class Client:
    """From `connect`. Threads may share it; a forked child must connect for itself."""

    def __init__(self, connection: _native.Connection) -> None:
        self._open: _native.Connection | None = connection
        self._groups: set[Group] = set()
        _clients.add(self)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _connection(self) -> _native.Connection:
        if self._open is None:
            raise InvalidError("the client has been closed")
        return self._open

    def close(self) -> None:
        """Leaves all groups. Shared arrays stay valid, and keep the socket open while they live."""
        groups = list(self._groups)
        busy = [group for group in groups if not group._is_idle()]
        # One seat's stream may be behind an operation that only the end of another seat's frees.
        for group in busy if len(busy) > 1 else ():
            with contextlib.suppress(Error):
                group._ask("group.abort", rank=group.rank, kind="peer_lost", reason="it has left")
        for group in groups:
            group.leave()
        self._open = None

    def join(
        self,
        name: str,
        rank: int | None = None,
        size: int | None = None,
        *,
        gpu: str | None = None,
        job: str | None = None,
        worker: str | None = None,
        timeout: float | None = None,
        route: Literal["auto", "no_copy", "staged"] = "auto",
        staging_bytes: int = 0,
    ) -> Group:
        """Takes a seat, creating the group if it is missing. Never waits for other ranks.

        Without `rank` it takes the first free seat, and without `size` the group must exist.
        `timeout` is the deadline of each operation, in seconds.
        """
        if route not in _ROUTES:
            raise InvalidError(f"route must be one of {', '.join(_ROUTES)}, not {route!r}")
        if (rank or 0) < 0 or staging_bytes < 0 or (size is not None and size < 1):
            raise InvalidError("size must be positive, and rank and staging_bytes not negative")
        _watch_interrupts()
        seat = self._connection.join(
            name,
            _ANY_RANK if rank is None else rank,
            size or 0,
            gpu,
            job,
            worker,
            deadline_ms(timeout),
            _ROUTES.index(route),
            staging_bytes,
        )
        return Group(self, seat)

    def create_group(self, name: str, size: int, gpus: Iterable[str] = ()) -> None:
        """Creates an empty group, and returns once the communicator over `gpus` is warm."""
        self.call("group.create", group=name, size=size, gpus=list(gpus))

    def destroy_group(self, name: str) -> None:
        """Removes a group and its values. Its operations fail."""
        self.call("group.destroy", group=name)

    def bundle(self, *, wait: bool = True) -> Bundle:
        """A `with` block whose `group.start` calls are submitted together at its end."""
        return Bundle(self, wait)

    def alloc(self, size: int) -> memoryview:
        """Zeroed bytes that colld reads and writes without a copy."""
        return memoryview(self._connection.alloc(size))

    def zeros(self, shape: int | Sequence[int], dtype: Any = "float32") -> Array:
        """An array in such memory: a tensor for a PyTorch `dtype`, and otherwise of NumPy."""
        lengths = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        if any(length < 0 for length in lengths):
            raise InvalidError(f"the shape {lengths} has a negative length")
        return _frameworks.shared(self.alloc, math.prod(lengths), dtype).reshape(lengths)

    def call(self, method: str, /, **params: object) -> Any:
        """Sends any request of the protocol, such as "status", and returns its result."""
        return json.loads(self._connection.call(method, json.dumps(params)))


def connect(path: str | os.PathLike[str] | None = None) -> Client:
    """Connects to the socket at `path`, or else to $COLLD_SOCKET or the default one."""
    return Client(_native.connect(None if path is None else os.fspath(path)))
