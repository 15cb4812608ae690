"""Named arrays packed into one array of bytes that describes itself.

It holds a prefix (a mark, the index's length and its digest), the index, and the arrays. The index
is a JSON list of [key, dtype, shape, offset, bytes], with offsets from the end of the padded index.
"""

import hashlib
import json
import math
import struct
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from collclient._arrays import Array, dtype_name
from collclient._frameworks import Allocator, Place
from collclient.errors import InvalidError

_PREFIX = struct.Struct("<8sQ16s")
_MARK = b"collsd01"
_ALIGNMENT = 256


class Entry(NamedTuple):
    key: str
    dtype: str
    shape: list[int]
    offset: int
    size: int


def _aligned(offset: int) -> int:
    return -(-offset // _ALIGNMENT) * _ALIGNMENT


def _lay_out(arrays: Mapping[str, Array]) -> list[Entry]:
    entries, offset = [], 0
    for key, array in arrays.items():
        if not isinstance(key, str):
            raise InvalidError(f"the keys of a state must be strings, unlike {key!r}")
        if getattr(array.dtype, "hasobject", False):
            raise InvalidError(f'"{key}" holds Python objects')
        size = math.prod(array.shape) * array.dtype.itemsize
        entries.append(Entry(key, dtype_name(array.dtype), list(array.shape), offset, size))
        offset = _aligned(offset + size)
    return entries


class Parcel:
    """The bytes, and a view of each array in them. Making the views costs more than copying."""

    def __init__(self, place: Place, size: int, on_host: Allocator) -> None:
        self.place = place
        self.memory = place.allocate(max(size, _PREFIX.size), on_host)
        self.views: dict[str, Array] = {}
        self._prefix = b""
        self._prefix_memory = self.memory[: _PREFIX.size]
        self._batches: list[tuple[list[str], list[Array]]] = []

    @classmethod
    def shaped_like(cls, arrays: Mapping[str, Array], place: Place, on_host: Allocator) -> "Parcel":
        entries = _lay_out(arrays)
        index = json.dumps(entries, separators=(",", ":")).encode()
        prefix = _PREFIX.pack(_MARK, len(index), hashlib.sha256(index).digest())
        start = _aligned(len(prefix + index))
        parcel = cls(place, start + sum(_aligned(entry.size) for entry in entries), on_host)
        place.write(parcel.memory[: len(prefix + index)], prefix + index)
        parcel._make_views(prefix, entries, start)
        parcel.match(arrays)
        return parcel

    def _make_views(self, prefix: bytes, entries: list[Entry], start: int) -> None:
        body = self.memory[start:]
        self.views = {
            key: self.place.typed(body[offset : offset + size], dtype, shape)
            for key, dtype, shape, offset, size in entries
        }
        self._prefix = prefix

    def follow_index(self, size: int) -> bool:
        """Fits the views to `size` bytes that have been fetched. False if they fitted already."""
        prefix = self.place.read(self._prefix_memory)
        mark, length, _ = _PREFIX.unpack(prefix)
        end = _PREFIX.size + length
        if mark != _MARK or end > size:
            raise InvalidError("the value was not published as a state")
        if prefix == self._prefix:
            return False
        index = json.loads(self.place.read(self.memory[_PREFIX.size : end]))
        self._make_views(prefix, [Entry(*entry) for entry in index], _aligned(end))
        return True

    def match(self, arrays: Mapping[str, Array]) -> None:
        """Checks that the arrays are like the views, and plans the copies between them."""
        if odd := sorted(arrays.keys() ^ self.views.keys()):
            side = "the published state" if odd[0] in arrays else "into"
            raise InvalidError(f'{side} lacks "{odd[0]}"; {len(odd)} keys differ in all')
        batches: dict[Hashable, list[str]] = {}
        for key, array in arrays.items():
            view = self.views[key]
            if view.dtype != array.dtype or view.shape != array.shape:
                raise InvalidError(
                    f'"{key}" was published as {view.dtype} {tuple(view.shape)}, '
                    f"but is {array.dtype} {tuple(array.shape)} here"
                )
            batches.setdefault(self.place.batch_of(array), []).append(key)
        self._batches = [(keys, [self.views[key] for key in keys]) for keys in batches.values()]

    def pack(self, arrays: Mapping[str, Array]) -> None:
        for keys, views in self._batches:
            self.place.copy(views, [arrays[key] for key in keys])

    def unpack(self, arrays: Mapping[str, Array]) -> None:
        for keys, views in self._batches:
            self.place.copy([arrays[key] for key in keys], views)
        self.place.finish()
