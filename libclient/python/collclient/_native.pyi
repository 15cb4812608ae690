from typing import Any, final

VERSION: str

ALL_REDUCE: int
REDUCE: int
REDUCE_SCATTER: int
BROADCAST: int
ALL_GATHER: int
GATHER: int
SCATTER: int
ALL_TO_ALL: int
SEND: int
RECV: int
BARRIER: int
ALL_GATHER_V: int
GATHER_V: int
SCATTER_V: int
REDUCE_SCATTER_V: int
ALL_TO_ALL_V: int
SPARSE_ALL_GATHER: int
SPARSE_ALL_REDUCE: int
PUBLISH: int
PUBLISH_SPARSE: int
FETCH: int

@final
class View:
    count: int
    bytes: int
    width: int
    dtype: int

@final
class Block:
    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Call:
    def submit(self) -> None: ...
    def finishes_in(self, milliseconds: int, /) -> bool: ...
    def result(self) -> Any: ...
    def arrived(self) -> bool: ...
    def descriptor(self) -> int: ...

@final
class Seat:
    def prepare(
        self,
        method: int,
        send: View | None,
        recv: View | None,
        count: int,
        stream: int | None,
        peer: int = 0,
        tag: int = 0,
        op: int = 0,
        scale: float | View | None = None,
        details: tuple[object, ...] = ...,
        /,
    ) -> Call: ...
    def calls(self) -> list[Call]: ...
    def wait(self) -> None: ...
    def abort(self) -> None: ...
    def recover(self) -> None: ...
    def leave(self) -> None: ...
    def derive(self, name: str, ranks: bytes, excludes: bool, /) -> Seat | None: ...
    def split(self, name: str, color: int, key: int, /) -> Seat | None: ...
    def register(self, view: View, /) -> None: ...
    def set_timeout(self, milliseconds: int, /) -> None: ...
    def identity(self) -> tuple[str, int, int, bytes | None]: ...
    def progress(self) -> tuple[int, int]: ...

@final
class Connection:
    def call(self, method: str, params: str, /) -> str: ...
    def join(
        self,
        name: str,
        rank: int,
        size: int,
        gpu: str | None,
        job: str | None,
        worker: str | None,
        timeout_ms: int,
        route: int,
        staging_bytes: int,
        /,
    ) -> Seat: ...
    def alloc(self, size: int, /) -> Block: ...

def connect(path: str | None, /) -> Connection: ...
def source(array: object, /) -> View: ...
def target(array: object, /) -> View: ...
def submit_bundle(calls: tuple[Call, ...], /) -> None: ...
def watch_interrupts() -> None: ...
