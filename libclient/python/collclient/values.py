"""What a fetch asks for, and what it reports."""

from typing import NamedTuple


class Wanted(NamedTuple):
    """A value by its name and its publisher, which is a rank or a worker's name."""

    name: str
    publisher: int | str
    min_version: int = 0


class Value(NamedTuple):
    """A fetched value. Offsets are in bytes from the start of the output."""

    version: int
    dtype: str
    elements: int
    offset: int
    height: int
    width: int
    """0 for a dense value."""
    rows_offset: int
    """Where a sparse value's `elements // width` row numbers lie, as int64."""
