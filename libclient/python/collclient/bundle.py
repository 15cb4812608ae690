"""Operations that are submitted at once and progress together."""

import threading
from types import TracebackType
from typing import TYPE_CHECKING

from collclient import _native
from collclient.errors import InvalidError

if TYPE_CHECKING:
    from collclient.client import Client
    from collclient.operations import Operations


class _Thread(threading.local):
    bundle: "Bundle | None" = None


this_thread = _Thread()


class Bundle:
    """Collects what the thread starts inside a `with` block, and submits it at the end.

    If the block raises or an operation is refused, none is submitted and the epochs of all break.
    A bundle inside another one becomes part of it.
    """

    def __init__(self, client: "Client", wait: bool) -> None:
        self._client = client
        self._waits = wait
        self._is_outermost = False
        self._calls: list[_native.Call] = []
        self._seats: set[Operations] = set()
        self._refusal: BaseException | None = None

    def _add(self, seat: "Operations", call: _native.Call) -> None:
        if seat._client is not self._client:
            raise InvalidError("the thread has a bundle open on another client")
        self._calls.append(call)
        self._seats.add(seat)

    def _refuse(self, cause: BaseException) -> None:
        self._refusal = self._refusal or cause

    def __enter__(self) -> None:
        outer = this_thread.bundle
        if outer is not None and outer._client is not self._client:
            raise InvalidError("the thread has a bundle open on another client")
        self._is_outermost = outer is None
        this_thread.bundle = outer or self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is not None and this_thread.bundle is not None:
            this_thread.bundle._refuse(error)
        if not self._is_outermost:
            return
        this_thread.bundle = None
        calls, seats, refusal = tuple(self._calls), self._seats, self._refusal
        self._calls, self._seats, self._refusal = [], set(), None
        if refusal is None:
            _native.submit_bundle(calls)
            if self._waits and calls:
                calls[0].result()
            return
        for seat in seats:
            seat._break_epoch(refusal)
        if error is None:
            raise refusal
