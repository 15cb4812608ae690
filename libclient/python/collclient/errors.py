"""One exception for each of the protocol's kinds of error."""

from typing import ClassVar


class Error(Exception):
    """A failure that colld or the client reports."""

    kind: ClassVar[str]
    ranks: tuple[int, ...] = ()
    """The ranks at fault, ascending."""
    epoch: int = 0
    """The epoch that broke, or 0."""
    written: bool = False
    """Whether the output may have changed."""
    needed: int = 0
    """The capacity that would have sufficed, or 0."""


class InvalidError(Error, ValueError):
    """An argument was refused."""

    kind = "invalid"


class NotFoundError(Error, LookupError):
    """There is no such group, member or value."""

    kind = "not_found"


class ExistsError(Error):
    """The seat or name is taken, or the group has another size."""

    kind = "exists"


class DeniedError(Error):
    """The group belongs to another user."""

    kind = "denied"


class LimitError(Error):
    """A quota or the memory ran out."""

    kind = "limit"


class MismatchError(Error):
    """The ranks asked for different things."""

    kind = "mismatch"


class DeadlineError(Error):
    """The operation's deadline passed."""

    kind = "timeout"


class PeerLostError(Error):
    """A rank that the operation needs has died or left."""

    kind = "peer_lost"


class AbortedError(Error):
    """The group was aborted or destroyed."""

    kind = "aborted"


class UnavailableError(Error):
    """colld, or a GPU worker or node that the operation needs, is not there."""

    kind = "unavailable"


_BY_KIND = {error.kind: error for error in Error.__subclasses__()}


def _from_failure(
    kind: str,
    message: bytes,
    ranks: bytes = b"",
    epoch: int = 0,
    written: int = 0,
    needed: int = 0,
) -> Error:
    """Called by the extension module with the fields of a coll_failure."""
    error = _BY_KIND[kind](message.decode(errors="replace"))
    error.ranks = tuple(memoryview(ranks).cast("i"))
    error.epoch, error.written, error.needed = epoch, bool(written), needed
    return error
