"""A private MPS server for the programs that are started meanwhile.

A client that ends with work on the GPU can take the server down, so no signal may reach one until
the server has ended that work.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

CONTROL = "nvidia-cuda-mps-control"
ANSWER_SECONDS = 10


class MpsError(Exception):
    pass


class Server:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.variables = {
            "CUDA_MPS_PIPE_DIRECTORY": str(directory / "pipe"),
            "CUDA_MPS_LOG_DIRECTORY": str(directory / "log"),
        }
        self.may_have_work = False  # from any start of a client until a step has ended well
        self.refusal = ""  # to end a client's work; nothing is signalled or started after it

    def control(self, command: str, *options: str) -> str:
        # The daemon keeps its descriptors, so a pipe would never come to its end.
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            try:
                subprocess.run(
                    [CONTROL, *options],
                    input=f"{command}\n".encode(),
                    stdout=output,
                    stderr=output,
                    env=os.environ | self.variables,
                    timeout=ANSWER_SECONDS,
                    start_new_session=True,
                    check=True,
                )
            except (OSError, subprocess.SubprocessError) as error:
                output.seek(0)
                raise MpsError(f"{CONTROL} {command}: {error} {output.read()}".strip()) from error
            output.seek(0)
            return output.read().strip()

    def list_pids(self, command: str) -> list[str]:
        return [
            line for line in map(str.strip, self.control(command).splitlines()) if line.isdigit()
        ]

    def terminate_clients(self) -> None:
        for server in self.list_pids("get_server_list"):
            listing = f"get_client_list {server}"
            # Newest first: a worker that noticed would be restarted by its daemon.
            for client in sorted(self.list_pids(listing), key=int, reverse=True):
                answer = self.control(f"terminate_client {server} {client}")
                if answer not in ("0", "CUDA_SUCCESS") and client in self.list_pids(listing):
                    raise MpsError(f"terminate_client {server} {client} answers '{answer}'")

    def show_logs(self) -> None:
        for log in sorted((self.directory / "log").iterdir()):
            print(*log.read_text(errors="replace").splitlines()[-20:], sep="\n", file=sys.stderr)


server: Server | None = None


def note_work(may_have_work: bool) -> None:
    if server and server.refusal and may_have_work:
        raise MpsError(server.refusal)
    if server:
        server.may_have_work = may_have_work


def permits_signals() -> bool:
    """Ends the work of all clients if they may have any, and says whether that is confirmed."""
    if server and server.may_have_work and not server.refusal:
        try:
            server.terminate_clients()
            server.may_have_work = False
        except MpsError as error:
            server.refusal = str(error)
            print(error, file=sys.stderr)
        server.show_logs()
    return not (server and server.refusal)


@contextlib.contextmanager
def running() -> Iterator[None]:
    global server
    with tempfile.TemporaryDirectory(prefix="mps-", ignore_cleanup_errors=True) as directory:
        own = Server(Path(directory))
        for folder in own.variables.values():
            os.mkdir(folder)
        own.control("", "-d")
        outer = {name: os.environ[name] for name in own.variables if name in os.environ}
        try:
            server = own
            os.environ.update(own.variables)
            yield
        finally:
            server = None
            for name in own.variables:
                os.environ.pop(name, None)
            os.environ.update(outer)
            own.control("quit")
