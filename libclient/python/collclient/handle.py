"""Following an operation that has been started."""

import math
import os
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from collclient._native import Call

T_co = TypeVar("T_co", covariant=True)

_LONGEST_MS = 2**62


def milliseconds(seconds: float) -> int:
    return math.ceil(min(max(seconds, 0) * 1000, _LONGEST_MS))


class Handle(Generic[T_co]):
    """An operation under way. Its arrays stay alive until it ends, with or without the handle."""

    __slots__ = ("__weakref__", "_call", "_convert", "_descriptor")

    def __init__(self, call: Call, convert: Callable[[Any], T_co] | None = None) -> None:
        self._call = call
        self._convert = convert
        self._descriptor = -1

    def wait(self, timeout: float | None = None) -> T_co:
        """Returns the operation's result, or raises its failure.

        After `timeout` seconds it raises the built-in TimeoutError, and the operation goes on.
        """
        if timeout is not None and not self._call.finishes_in(milliseconds(timeout)):
            raise TimeoutError(f"the operation has not finished in {timeout} s")
        result: T_co = self._call.result()
        return result if self._convert is None else self._convert(result)

    def done(self) -> bool:
        """Whether `wait` would return or raise at once."""
        return self._call.finishes_in(0)

    def arrived(self) -> bool:
        """Whether every rank that the operation needs has made its call."""
        return self._call.arrived()

    def fileno(self) -> int:
        """A descriptor that is readable once the operation has ended. The handle owns it."""
        if self._descriptor < 0:
            descriptor = self._call.descriptor()
            self._descriptor = descriptor if descriptor >= 0 else os.eventfd(1)
            weakref.finalize(self, os.close, self._descriptor)
        return self._descriptor
