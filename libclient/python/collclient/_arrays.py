"""Reading the arrays and streams that the extension module cannot, or saying what is wrong."""

import math
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

from collclient.errors import InvalidError

Array: TypeAlias = Any
"""A NumPy, PyTorch or CuPy array, or anything with a buffer or a CUDA array interface."""

Stream: TypeAlias = Any
"""A PyTorch or CuPy stream, anything with __cuda_stream__, or a cudaStream_t as a number."""

DTYPES = (
    *("int8", "uint8", "int32", "uint32", "int64", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "float8_e4m3", "float8_e5m2"),
)
"""The protocol's names, in the order of coll_dtype."""

# The frameworks call the protocol's float8_e4m3 "fn". Their own float8_e4m3 has infinities.
_BY_NAME = {name.replace("e4m3", "e4m3fn"): code for code, name in enumerate(DTYPES)}
_BY_TYPESTR = {
    f"{order}{name[0]}{bits // 8}": _BY_NAME[f"{name}{bits}"]
    for name in ("int", "uint", "float")
    for bits in (8, 16, 32, 64)
    for order in ("|", "=", "<" if sys.byteorder == "little" else ">")
    if f"{name}{bits}" in _BY_NAME
}
_LEGACY_STREAM = 1
_STRIDED = "the array is not contiguous in C order; pass a contiguous copy"

# Address, count, width, dtype, is read-only, is on a GPU, stream.
_Facts: TypeAlias = tuple[int, int, int, int, bool, bool, int]


def dtype_name(dtype: object) -> str:
    """A name on which the frameworks agree."""
    return str(dtype).removeprefix("torch.")


def is_tensor(array: Array) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def _dtype_code(dtype: object) -> int:
    code = _BY_NAME.get(dtype_name(dtype))
    if code is None:
        raise InvalidError(f"colld has no type {dtype}; view the array as uint8 to move its bytes")
    return code


def _is_contiguous(shape: Sequence[int], strides: Sequence[int], step: int) -> bool:
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length > 1 and stride != step:
            return 0 in shape
        step *= length
    return True


def _describe_tensor(tensor: Array) -> _Facts:
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided or tensor.device.type not in ("cpu", "cuda"):
        raise InvalidError(f"colld cannot use a {tensor.layout} tensor on {tensor.device}")
    if not tensor.is_contiguous():
        raise InvalidError(_STRIDED)
    stream = torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else 0
    width, code = math.prod(tensor.shape[1:]), _dtype_code(tensor.dtype)
    return tensor.data_ptr(), tensor.numel(), width, code, False, tensor.is_cuda, stream


def _describe_interface(array: Array, interface: dict[str, Any], is_on_gpu: bool) -> _Facts:
    shape, typestr, strides = interface["shape"], interface["typestr"], interface.get("strides")
    code = _BY_TYPESTR.get(typestr)
    if code is None:
        code = _dtype_code(getattr(array, "dtype", typestr))
    if interface.get("mask") is not None:
        raise InvalidError("the array has a mask")
    if strides is not None and not _is_contiguous(shape, strides, int(typestr[2:])):
        raise InvalidError(_STRIDED)
    address, is_read_only = interface["data"]
    stream = interface.get("stream") or 0
    stream = 0 if stream == _LEGACY_STREAM else stream
    return address, math.prod(shape), math.prod(shape[1:]), code, is_read_only, is_on_gpu, stream


def describe(array: Array) -> _Facts:
    """Called by the extension module."""
    if is_tensor(array):
        return _describe_tensor(array)
    if interface := getattr(array, "__cuda_array_interface__", None):
        return _describe_interface(array, interface, True)
    # A NumPy scalar's interface points into a temporary array, which it holds as "__ref".
    if (interface := getattr(array, "__array_interface__", None)) and "__ref" not in interface:
        return _describe_interface(array, interface, False)
    try:
        buffer = memoryview(array)
    except (TypeError, ValueError):
        raise InvalidError(f"an array was expected, not {type(array).__name__}") from None
    raise InvalidError(f"colld has no type {buffer.format!r}" if buffer.c_contiguous else _STRIDED)


def stream_address(stream: Stream) -> int | None:
    if stream is None or isinstance(stream, int):
        return stream
    for attribute in ("cuda_stream", "ptr"):
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    raise InvalidError(f"a stream was expected, not {type(stream).__name__}")
