"""Every operation, in the form that returns a handle. Group derives the waiting forms from these.

The library sees only pointers, so the arrays' lengths and types are checked here.
"""

import contextlib
import functools
from array import array as packed
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, TypeAlias, TypeVar

from collclient import _native
from collclient._arrays import DTYPES, Array, Stream, stream_address
from collclient._native import View, source, target
from collclient.bundle import this_thread
from collclient.errors import Error, InvalidError
from collclient.handle import Handle
from collclient.values import Value, Wanted

if TYPE_CHECKING:
    from collclient.client import Client

P = ParamSpec("P")
T = TypeVar("T")

Op: TypeAlias = Literal["sum", "prod", "min", "max", "avg"]
Scale: TypeAlias = "float | Array | None"
Method: TypeAlias = Callable[Concatenate["Operations", P], Handle[T]]

_OPS = {"sum": 0, "prod": 1, "min": 2, "max": 3, "avg": 4}
_INT64, _UINT8 = DTYPES.index("int64"), DTYPES.index("uint8")
_LONGEST_REASON = 300


def _submitted(prepare: Method[P, T], *, needs_peers: bool = True) -> Method[P, T]:
    @functools.wraps(prepare)
    def submit(self: "Operations", /, *args: P.args, **kwargs: P.kwargs) -> Handle[T]:
        bundle = this_thread.bundle
        try:
            handle = prepare(self, *args, **kwargs)
            if bundle is not None:
                bundle._add(self, handle._call)
                return handle
        except Exception as refusal:
            if bundle is not None:
                bundle._refuse(refusal)
            if needs_peers:
                self._break_epoch(refusal)
            raise
        handle._call.submit()
        return handle

    return submit


def _submitted_alone(prepare: Method[P, T]) -> Method[P, T]:
    return _submitted(prepare, needs_peers=False)


def _expect(view: View, name: str, count: int, dtype: int) -> View:
    if view.dtype != dtype:
        raise InvalidError(f"{name} must be {DTYPES[dtype]}, but is {DTYPES[view.dtype]}")
    if view.count != count:
        raise InvalidError(f"{name} must have {count} elements, but has {view.count}")
    return view


def _pair(array: Array, out: Array | None) -> tuple[View, View]:
    if out is None:
        both = target(array)
        return both, both
    send = source(array)
    return send, _expect(target(out), "out", send.count, send.dtype)


def _roomy(out: Array, send: View) -> View:
    recv = target(out)
    return _expect(recv, "out", recv.count, send.dtype)


def _reduction(op: Op, scale: Scale, send: View) -> tuple[int, float | View | None]:
    code = _OPS.get(op)
    if code is None:
        raise InvalidError(f"op must be one of {', '.join(_OPS)}, not {op!r}")
    if scale is not None and op != "sum":
        raise InvalidError("only a sum takes a scale")
    if scale is None or isinstance(scale, int | float):
        return code, scale
    return code, _expect(source(scale), "scale", 1, send.dtype)


def _sparse(rows: View, values: View, name: str, width: int, dtype: int) -> None:
    _expect(rows, f"{name}rows", rows.count, _INT64)
    _expect(values, f"{name}values", rows.count * width, dtype)


def _wanted(name: str, publisher: int | str, min_version: int) -> tuple[object, ...]:
    if isinstance(publisher, str):
        return name, 0, publisher, min_version
    return name, publisher, None, min_version


def _values(reports: list[Any]) -> list[Value]:
    return [Value(*report) for report in reports]


class Operations:
    """`group.start`: each method submits an operation and returns its handle.

    Counts are in elements, and shares lie back to back in rank order. Where `out` is optional, the
    operation works in place without it. Arrays that a rank's role does not need are ignored.
    """

    def __init__(self, client: "Client", seat: _native.Seat) -> None:
        self._client = client
        self._seat = seat
        self._prepare = seat.prepare
        self._name, self._rank, self._size, _ = seat.identity()

    def _break_epoch(self, cause: BaseException) -> None:
        """After a refusal, the rank's next operation would pair with its peers' present one."""
        reason = ascii(str(cause) or type(cause).__name__)[1:-1][:_LONGEST_REASON]
        with contextlib.suppress(Error):
            probe = self._prepare(_native.BARRIER, None, None, 0, None)
            self._client.call(
                "group.abort", group=self._name, rank=self._rank, reason=reason, kind="invalid"
            )
            # The library learns of a broken epoch from the first operation that fails in it.
            probe.submit()
            probe.result()

    def _counts(self, counts: Sequence[int], name: str) -> tuple[bytes, int]:
        if len(counts) != self._size or min(counts) < 0:
            raise InvalidError(f"{name} must be {self._size} numbers, none of them negative")
        numbers = packed("L", counts)
        return numbers.tobytes(), sum(numbers)

    def _dense(
        self,
        method: int,
        send: View | None,
        recv: View | None,
        count: int,
        stream: Stream,
        peer: int = 0,
        tag: int = 0,
    ) -> Handle[None]:
        return Handle(self._prepare(method, send, recv, count, stream_address(stream), peer, tag))

    def _detailed(
        self,
        method: int,
        send: View | None,
        recv: View | None,
        count: int,
        stream: Stream,
        details: tuple[object, ...],
        root: int = 0,
        convert: Callable[[Any], Any] | None = None,
    ) -> Handle[Any]:
        where = stream_address(stream)
        call = self._prepare(method, send, recv, count, where, root, 0, 0, None, details)
        return Handle(call, convert)

    @_submitted
    def all_reduce(
        self,
        array: Array,
        out: Array | None = None,
        *,
        op: Op = "sum",
        scale: Scale = None,
        stream: Stream = None,
    ) -> Handle[None]:
        """Combines the ranks' arrays. `scale`, a number or one element, weights this rank's."""
        send, recv = _pair(array, out)
        code, factor = _reduction(op, scale, send)
        where = stream_address(stream)
        return Handle(
            self._prepare(_native.ALL_REDUCE, send, recv, send.count, where, 0, 0, code, factor)
        )

    @_submitted
    def reduce(
        self,
        array: Array,
        out: Array | None = None,
        *,
        root: int,
        op: Op = "sum",
        scale: Scale = None,
        stream: Stream = None,
    ) -> Handle[None]:
        """Combines the ranks' arrays at the root."""
        send, recv = _pair(array, out) if self._rank == root else (source(array), None)
        code, factor = _reduction(op, scale, send)
        where = stream_address(stream)
        return Handle(
            self._prepare(_native.REDUCE, send, recv, send.count, where, root, 0, code, factor)
        )

    @_submitted
    def reduce_scatter(
        self,
        array: Array,
        out: Array,
        *,
        op: Op = "sum",
        scale: Scale = None,
        stream: Stream = None,
    ) -> Handle[None]:
        """Combines the ranks' arrays, and gives each rank an equal share."""
        recv = target(out)
        send = _expect(source(array), "array", recv.count * self._size, recv.dtype)
        code, factor = _reduction(op, scale, send)
        where = stream_address(stream)
        return Handle(
            self._prepare(_native.REDUCE_SCATTER, send, recv, recv.count, where, 0, 0, code, factor)
        )

    @_submitted
    def broadcast(
        self, array: Array | None, out: Array | None = None, *, root: int, stream: Stream = None
    ) -> Handle[None]:
        """Copies the root's array to every rank."""
        if self._rank != root:
            send, recv = None, target(array if out is None else out)
        elif out is None:
            send = recv = source(array)
        else:
            send, recv = _pair(array, out)
        return self._dense(_native.BROADCAST, send, recv, recv.count, stream, root)

    @_submitted
    def all_gather(self, array: Array, out: Array, *, stream: Stream = None) -> Handle[None]:
        """Concatenates the ranks' arrays."""
        send = source(array)
        recv = _expect(target(out), "out", send.count * self._size, send.dtype)
        return self._dense(_native.ALL_GATHER, send, recv, send.count, stream)

    @_submitted
    def gather(
        self, array: Array, out: Array | None, *, root: int, stream: Stream = None
    ) -> Handle[None]:
        """Concatenates the ranks' arrays at the root."""
        send, recv = source(array), None
        if self._rank == root:
            recv = _expect(target(out), "out", send.count * self._size, send.dtype)
        return self._dense(_native.GATHER, send, recv, send.count, stream, root)

    @_submitted
    def scatter(
        self, array: Array | None, out: Array, *, root: int, stream: Stream = None
    ) -> Handle[None]:
        """Gives each rank an equal share of the root's array."""
        send, recv = None, target(out)
        if self._rank == root:
            send = _expect(source(array), "array", recv.count * self._size, recv.dtype)
        return self._dense(_native.SCATTER, send, recv, recv.count, stream, root)

    @_submitted
    def all_to_all(self, array: Array, out: Array, *, stream: Stream = None) -> Handle[None]:
        """Sends share i of the array to rank i."""
        send = source(array)
        recv = _expect(target(out), "out", send.count, send.dtype)
        if send.count % self._size:
            raise InvalidError(f"{send.count} elements do not make {self._size} equal shares")
        return self._dense(_native.ALL_TO_ALL, send, recv, send.count // self._size, stream)

    @_submitted
    def send(self, array: Array, peer: int, *, tag: int = 0, stream: Stream = None) -> Handle[None]:
        """Finishes together with the peer's `recv` of the same tag."""
        send = source(array)
        return self._dense(_native.SEND, send, None, send.count, stream, peer, tag)

    @_submitted
    def recv(self, out: Array, peer: int, *, tag: int = 0, stream: Stream = None) -> Handle[None]:
        """Receives what the peer sends with the same tag."""
        recv = target(out)
        return self._dense(_native.RECV, None, recv, recv.count, stream, peer, tag)

    @_submitted
    def barrier(self) -> Handle[None]:
        """Finishes once every rank has reached it, and its earlier collectives have finished."""
        return self._dense(_native.BARRIER, None, None, 0, None)

    @_submitted
    def all_gather_v(self, array: Array, out: Array, *, stream: Stream = None) -> Handle[list[int]]:
        """Concatenates arrays of any lengths at the start of `out`, and gives the lengths."""
        send = source(array)
        recv = _roomy(out, send)
        return self._detailed(_native.ALL_GATHER_V, send, recv, send.count, stream, (b"", b""))

    @_submitted
    def gather_v(
        self, array: Array, out: Array | None, *, root: int, stream: Stream = None
    ) -> Handle[list[int]]:
        """Like `all_gather_v`, with the output at the root only."""
        send = source(array)
        recv = _roomy(out, send) if self._rank == root else None
        return self._detailed(_native.GATHER_V, send, recv, send.count, stream, (b"", b""), root)

    @_submitted
    def scatter_v(
        self,
        array: Array | None,
        counts: Sequence[int] | None,
        out: Array,
        *,
        root: int,
        stream: Stream = None,
    ) -> Handle[None]:
        """Gives rank i the next `counts[i]` elements of the root's array."""
        send, recv, shares = None, target(out), b""
        if self._rank == root:
            shares, total = self._counts(() if counts is None else counts, "counts")
            send = _expect(source(array), "array", total, recv.dtype)
        details = (shares, b"")
        return self._detailed(_native.SCATTER_V, send, recv, recv.count, stream, details, root)

    @_submitted
    def reduce_scatter_v(
        self,
        array: Array,
        counts: Sequence[int],
        out: Array,
        *,
        op: Op = "sum",
        scale: Scale = None,
        stream: Stream = None,
    ) -> Handle[None]:
        """Combines the ranks' arrays, and gives rank i the next `counts[i]` elements."""
        send, (shares, total) = source(array), self._counts(counts, "counts")
        _expect(send, "array", total, send.dtype)
        recv = _expect(target(out), "out", counts[self._rank], send.dtype)
        code, factor = _reduction(op, scale, send)
        method, where = _native.REDUCE_SCATTER_V, stream_address(stream)
        return Handle(
            self._prepare(method, send, recv, 0, where, 0, 0, code, factor, (shares, b""))
        )

    @_submitted
    def all_to_all_v(
        self,
        array: Array,
        counts: Sequence[int],
        out: Array,
        out_counts: Sequence[int],
        *,
        stream: Stream = None,
    ) -> Handle[None]:
        """Sends `counts[i]` elements to rank i, and receives `out_counts[i]` from it."""
        sent, n_sent = self._counts(counts, "counts")
        received, n_received = self._counts(out_counts, "out_counts")
        send = source(array)
        _expect(send, "array", n_sent, send.dtype)
        recv = _expect(target(out), "out", n_received, send.dtype)
        return self._detailed(_native.ALL_TO_ALL_V, send, recv, 0, stream, (sent, received))

    def _sparse_collective(
        self, method: int, arrays: tuple[Array, Array, Array, Array], height: int, stream: Stream
    ) -> Handle[Any]:
        rows, send = source(arrays[0]), source(arrays[1])
        out_rows, recv = target(arrays[2]), target(arrays[3])
        _sparse(rows, send, "", send.width, send.dtype)
        _sparse(out_rows, recv, "out_", send.width, send.dtype)
        details = (rows, out_rows, height, send.width, None)
        return self._detailed(method, send, recv, 0, stream, details)

    @_submitted
    def sparse_all_gather(
        self,
        rows: Array,
        values: Array,
        out_rows: Array,
        out_values: Array,
        *,
        height: int,
        stream: Stream = None,
    ) -> Handle[list[int]]:
        """Concatenates the ranks' rows, and gives each rank's number of rows.

        `values[i]` is row `rows[i]` of a matrix that has `height` rows.
        """
        arrays = (rows, values, out_rows, out_values)
        return self._sparse_collective(_native.SPARSE_ALL_GATHER, arrays, height, stream)

    @_submitted
    def sparse_all_reduce(
        self,
        rows: Array,
        values: Array,
        out_rows: Array,
        out_values: Array,
        *,
        height: int,
        stream: Stream = None,
    ) -> Handle[int]:
        """Sums the ranks' rows into ascending unique ones, and gives their number."""
        arrays = (rows, values, out_rows, out_values)
        return self._sparse_collective(_native.SPARSE_ALL_REDUCE, arrays, height, stream)

    @_submitted_alone
    def publish(self, name: str, array: Array, *, stream: Stream = None) -> Handle[int]:
        """Stores a copy in colld under this rank and name, and gives its version."""
        send = source(array)
        return self._detailed(_native.PUBLISH, send, None, send.count, stream, (name,))

    @_submitted_alone
    def publish_sparse(
        self, name: str, rows: Array, values: Array, *, height: int, stream: Stream = None
    ) -> Handle[int]:
        """Like `publish`, for some rows of a matrix. `fetch_many` reads them."""
        numbers, send = source(rows), source(values)
        _sparse(numbers, send, "", send.width, send.dtype)
        details = (numbers, None, height, send.width, name)
        return self._detailed(_native.PUBLISH_SPARSE, send, None, 0, stream, details)

    @_submitted_alone
    def fetch(
        self,
        name: str,
        publisher: int | str,
        out: Array,
        *,
        min_version: int = 0,
        stream: Stream = None,
    ) -> Handle[Value]:
        """Copies a dense value to the start of `out`, waiting for `min_version` or any later one.

        `publisher` is a rank or a worker's name. `out` has the value's type, or is uint8.
        """
        recv, details = target(out), (_wanted(name, publisher, min_version),)
        dtype = recv.dtype

        def checked(reports: list[Any]) -> Value:
            value = Value(*reports[0])
            if dtype != _UINT8 and (value.width or value.dtype != DTYPES[dtype]):
                found = f"sparse {value.dtype}" if value.width else value.dtype
                error = InvalidError(f'value "{name}" is {found}, but out is {DTYPES[dtype]}')
                error.written = True
                raise error
            return value

        return self._detailed(_native.FETCH, None, recv, recv.bytes, stream, details, 0, checked)

    @_submitted_alone
    def fetch_many(
        self, wanted: Iterable[Wanted], out: Array, *, stream: Stream = None
    ) -> Handle[list[Value]]:
        """Copies values of any types into the bytes of `out`, and says where each one lies."""
        recv, details = target(out), tuple(_wanted(*Wanted(*each)) for each in wanted)
        return self._detailed(_native.FETCH, None, recv, recv.bytes, stream, details, 0, _values)
