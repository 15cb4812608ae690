"""Collectives on NumPy, PyTorch and CuPy arrays, run by the node's colld.

with collclient.connect() as client:
    group = client.join("train", rank, size)
    group.all_reduce(gradients, op="avg")
"""

from collclient._native import VERSION as _VERSION
from collclient.bundle import Bundle
from collclient.client import Client, connect
from collclient.errors import (
    AbortedError,
    DeadlineError,
    DeniedError,
    Error,
    ExistsError,
    InvalidError,
    LimitError,
    MismatchError,
    NotFoundError,
    PeerLostError,
    UnavailableError,
)
from collclient.group import Group
from collclient.handle import Handle
from collclient.operations import Op, Operations
from collclient.state import State
from collclient.values import Value, Wanted

__version__ = _VERSION

__all__ = [
    "AbortedError",
    "Bundle",
    "Client",
    "DeadlineError",
    "DeniedError",
    "Error",
    "ExistsError",
    "Group",
    "Handle",
    "InvalidError",
    "LimitError",
    "MismatchError",
    "NotFoundError",
    "Op",
    "Operations",
    "PeerLostError",
    "State",
    "UnavailableError",
    "Value",
    "Wanted",
    "connect",
]
