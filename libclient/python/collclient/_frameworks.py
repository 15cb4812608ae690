"""The few things that each framework has to do itself: allocating, viewing and copying.

None of them is imported before the application has shown one of its arrays or asked for NumPy's.
"""

import importlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from collclient._arrays import Array, dtype_name, is_tensor
from collclient.errors import InvalidError

Allocator = Callable[[int], memoryview]

# Those that torch._foreach_copy_ takes in every version and on every device.
_BATCHED = {"float16", "bfloat16", "float32", "float64", "uint8", "int8", "int32", "int64", "bool"}


def shared(allocate: Allocator, count: int, dtype: Any) -> Array:
    """One axis of zeros in memory that colld maps."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(dtype, torch.dtype):
        return torch.frombuffer(allocate(max(count, 1) * dtype.itemsize), dtype=dtype)[:count]
    numpy = importlib.import_module("numpy")
    return numpy.frombuffer(allocate(count * numpy.dtype(dtype).itemsize), dtype)


class Place(ABC):
    """A framework and one of its devices. Places compare by value."""

    @abstractmethod
    def allocate(self, size: int, on_host: Allocator) -> Array:
        """An array of bytes."""

    @abstractmethod
    def typed(self, memory: Array, dtype: str, shape: Sequence[int]) -> Array:
        """A view of such bytes."""

    @abstractmethod
    def read(self, memory: Array) -> bytes: ...

    @abstractmethod
    def write(self, memory: Array, data: bytes) -> None: ...

    def batch_of(self, array: Array) -> Hashable:
        """Arrays with the same answer may be copied together."""
        return None

    def copy(self, targets: list[Array], sources: list[Array]) -> None:
        for target, source in zip(targets, sources, strict=True):
            target[...] = source

    @abstractmethod
    def finish(self) -> None:
        """Waits for the copies."""


def _numpy_dtype(name: str) -> Any:
    try:
        return importlib.import_module("numpy").dtype(name)
    except TypeError:
        raise InvalidError(f"NumPy knows {name} only once ml_dtypes is imported") from None


@dataclass(frozen=True)
class NumPy(Place):
    def allocate(self, size: int, on_host: Allocator) -> Array:
        return shared(on_host, size, "uint8")

    def typed(self, memory: Array, dtype: str, shape: Sequence[int]) -> Array:
        return memory.view(_numpy_dtype(dtype)).reshape(shape)

    def read(self, memory: Array) -> bytes:
        return bytes(memory)

    def write(self, memory: Array, data: bytes) -> None:
        memory.data[:] = data

    def finish(self) -> None:
        pass


@dataclass(frozen=True)
class CuPy(Place):
    cupy: Any
    ordinal: int

    def allocate(self, size: int, on_host: Allocator) -> Array:
        with self.cupy.cuda.Device(self.ordinal):
            return self.cupy.empty(size, "uint8")

    def typed(self, memory: Array, dtype: str, shape: Sequence[int]) -> Array:
        return memory.view(_numpy_dtype(dtype)).reshape(shape)

    def read(self, memory: Array) -> bytes:
        return bytes(memory.get())

    def write(self, memory: Array, data: bytes) -> None:
        memory.set(importlib.import_module("numpy").frombuffer(data, "uint8"))
        self.finish()

    def finish(self) -> None:
        self.cupy.cuda.get_current_stream(self.ordinal).synchronize()


@dataclass(frozen=True)
class PyTorch(Place):
    torch: Any
    device: Any

    # What is made in inference mode could not be written outside it.
    def allocate(self, size: int, on_host: Allocator) -> Array:
        with self.torch.inference_mode(False):
            if self.device.type == "cpu":
                return shared(on_host, size, self.torch.uint8)
            return self.torch.empty(size, dtype=self.torch.uint8, device=self.device)

    def typed(self, memory: Array, dtype: str, shape: Sequence[int]) -> Array:
        known = getattr(self.torch, dtype, None)
        if not isinstance(known, self.torch.dtype):
            raise InvalidError(f"PyTorch has no type {dtype}")
        with self.torch.inference_mode(False):
            return memory.view(known).view(tuple(shape))

    def read(self, memory: Array) -> bytes:
        data = bytearray(len(memory))
        self.torch.frombuffer(data, dtype=self.torch.uint8).copy_(memory)
        return bytes(data)

    def write(self, memory: Array, data: bytes) -> None:
        memory.copy_(self.torch.frombuffer(bytearray(data), dtype=self.torch.uint8))

    def batch_of(self, array: Array) -> Hashable:
        return array.dtype, array.device, array.is_contiguous()

    def copy(self, targets: list[Array], sources: list[Array]) -> None:
        with self.torch.no_grad():
            if dtype_name(sources[0].dtype) in _BATCHED:
                self.torch._foreach_copy_(targets, sources)
                return
            for target, source in zip(targets, sources, strict=True):
                target.copy_(source)

    def finish(self) -> None:
        if self.device.type == "cuda":
            self.torch.cuda.current_stream(self.device).synchronize()


def place_of(array: Array) -> Place:
    numpy, cupy = sys.modules.get("numpy"), sys.modules.get("cupy")
    if is_tensor(array):
        return PyTorch(sys.modules["torch"], array.device)
    if cupy is not None and isinstance(array, cupy.ndarray):
        return CuPy(cupy, array.device.id)
    if numpy is not None and isinstance(array, numpy.ndarray | numpy.generic):
        return NumPy()
    raise InvalidError(f"a NumPy, PyTorch or CuPy array was expected, not {type(array).__name__}")


def place_for(arrays: Sequence[Array]) -> Place:
    """Where to pack them: on a GPU if any is there."""
    places = list(dict.fromkeys(map(place_of, arrays))) or [NumPy()]
    if len({type(place) for place in places}) > 1:
        raise InvalidError("the arrays of a state must be of one framework")
    on_gpu = [p for p in places if isinstance(p, PyTorch) and p.device.type != "cpu"]
    return (on_gpu or places)[0]
