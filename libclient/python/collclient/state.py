"""Publishing and fetching a whole state dict.

It travels packed as one value. That makes a version consistent, and costs one operation each way
where a value for each array would cost hundreds of allocations and JSON results.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from collclient._arrays import Array
from collclient._frameworks import NumPy, place_for, place_of
from collclient._parcel import Parcel
from collclient.bundle import this_thread
from collclient.errors import InvalidError
from collclient.operations import Operations

if TYPE_CHECKING:
    from collclient.client import Client


class State(NamedTuple):
    """One version of a published state dict."""

    version: int
    arrays: Mapping[str, Array]


def _outline(arrays: Mapping[str, Array]) -> object:
    """What must be as before for a parcel to be used again. It is on the hot path."""
    values = list(arrays.values())
    try:
        dtypes, shapes = [array.dtype for array in values], [array.shape for array in values]
    except AttributeError:
        odd = next(
            k for k, v in arrays.items() if not (hasattr(v, "dtype") and hasattr(v, "shape"))
        )
        raise InvalidError(f'"{odd}" is no array, but {type(arrays[odd]).__name__}') from None
    return values and place_of(values[0]), list(arrays), dtypes, shapes


class States:
    """A seat's parcels, one for each name that it has published or fetched into arrays."""

    def __init__(self, start: Operations, client: "Client") -> None:
        self._start = start
        self._client = client
        # One is taken out while in use, so neither another thread nor the call after an
        # interrupted one shares its memory.
        self._parcels: dict[tuple[str, bool], tuple[object, Parcel]] = {}

    def forget(self, name: str | None = None) -> None:
        self._parcels = {k: v for k, v in self._parcels.items() if name not in (None, k[0])}

    def _take(self, key: tuple[str, bool], arrays: Mapping[str, Array]) -> tuple[object, Parcel]:
        outline, kept = _outline(arrays), self._parcels.pop(key, None)
        if kept is not None and kept[0] == outline:
            return kept
        del kept  # the new one may need its memory
        place = place_for(list(arrays.values()))
        return outline, Parcel.shaped_like(arrays, place, self._client.alloc)

    def publish(self, name: str, arrays: Mapping[str, Array]) -> int:
        _check_not_bundled()
        outline, parcel = self._take((name, True), arrays)
        parcel.pack(arrays)
        version = self._start.publish(name, parcel.memory).wait()
        self._parcels[name, True] = outline, parcel
        return version

    def fetch(
        self,
        name: str,
        publisher: int | str,
        into: Mapping[str, Array] | None,
        min_version: int,
        like: Array | None,
    ) -> State:
        _check_not_bundled()
        if into is None:
            parcel = Parcel(NumPy() if like is None else place_of(like), 0, self._client.alloc)
            version, parcel, _ = self._fill(parcel, name, publisher, min_version)
            return State(version, parcel.views)

        outline, parcel = self._take((name, False), into)
        version, parcel, has_changed = self._fill(parcel, name, publisher, min_version)
        if has_changed:
            parcel.match(into)
        parcel.unpack(into)
        self._parcels[name, False] = outline, parcel
        return State(version, into)

    def _fill(
        self, parcel: Parcel, name: str, publisher: int | str, min_version: int
    ) -> tuple[int, Parcel, bool]:
        """Returns the version, the parcel or a larger one, and whether its views are new."""
        while True:
            try:
                fetch = self._start.fetch(name, publisher, parcel.memory, min_version=min_version)
                value = fetch.wait()
            except InvalidError as error:  # noqa: PERF203
                if error.needed <= len(parcel.memory):
                    raise
                parcel = Parcel(parcel.place, error.needed, self._client.alloc)
            else:
                size = value.elements if value.dtype == "uint8" and not value.width else 0
                return value.version, parcel, parcel.follow_index(size)


def _check_not_bundled() -> None:
    if this_thread.bundle is not None:
        raise InvalidError("a bundle cannot hold a state dict, which is one operation anyway")
