"""Several daemons on this machine, joined by mpirun over loopback."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from processes import stop_process_groups

FORMING_SECONDS = 30
LINKS = 4  # on each of two nodes

NCCL_ENVIRONMENT = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_plm": "isolated",  # needs no ssh
    "OMPI_MCA_odls_base_sigkill_timeout": "0",  # or ending a job takes seconds
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_pml": "ob1",
}
OVER_TCP = {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}


class ClusterError(Exception):
    pass


@dataclass
class Cluster:
    bin: Path
    nodes: int
    host_threads: int  # of each daemon; 0 shares out what one daemon would take
    gpu: str | None = None  # the UUID of the card on which every daemon has a worker
    links: int = 0  # of each node; 0 takes $COLLD_BENCH_LINKS or the default

    def threads(self) -> int:
        return self.host_threads or max(1, len(os.sched_getaffinity(0)) * 3 // 4 // self.nodes)

    def links_per_node(self) -> int:
        # Larger clusters only count control messages, of which further links carry none.
        default = LINKS if self.nodes == 2 else 1
        return self.links or int(os.environ.get("COLLD_BENCH_LINKS", default))

    def configuration(self, node: str) -> dict[str, Any]:
        # NCCL accepts several ranks on a card if it takes them for different hosts.
        worker = {"device": self.gpu, "environment": NCCL_ENVIRONMENT | {"NCCL_HOSTID": node}}
        return {"host_threads": self.threads(), "gpus": [worker] if self.gpu else []}

    def ask(self, socket: str, command: str) -> Any:
        """A command's JSON, or None if the daemon does not answer."""
        collctl = [str(self.bin / "collctl"), command, "--json", "--socket", socket]
        with contextlib.suppress(subprocess.SubprocessError):
            answer = subprocess.check_output(
                collctl, stderr=subprocess.DEVNULL, timeout=FORMING_SECONDS
            )
            return json.loads(answer)
        return None

    def has_joined(self, socket: str) -> bool:
        nodes = self.ask(socket, "nodes")
        return nodes is not None and nodes["state"] == "joined"

    @contextlib.contextmanager
    def running(self) -> Iterator[list[str]]:
        """Gives the daemons' sockets. Their log is shown if they fail."""
        with tempfile.TemporaryDirectory() as name, open(Path(name) / "log", "a") as log:
            directory = Path(name)
            sockets = [str(directory / f"node{i}.sock") for i in range(self.nodes)]
            environment = MPI_ENVIRONMENT | OVER_TCP | {"OMPI_MCA_orte_tmpdir_base": name}
            processes: list[subprocess.Popen[bytes]] = []

            def start(command: list[str]) -> None:
                process = subprocess.Popen(
                    command,
                    env=os.environ | environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
                processes.append(process)

            def wait_until_all(what: str, is_so: Callable[[str], object]) -> None:
                deadline = time.monotonic() + FORMING_SECONDS
                for socket in sockets:
                    while not is_so(socket):
                        if has_ended(processes) or time.monotonic() > deadline:
                            raise ClusterError(f"the daemons did not {what}")
                        time.sleep(0.02)

            try:
                mpirun = ["mpirun", "--oversubscribe", "--bind-to", "none"]
                for socket in sockets:
                    node, config = Path(socket).stem, Path(socket).with_suffix(".json")
                    config.write_text(json.dumps(self.configuration(node)))
                    options = [f"--socket={socket}", f"--node={node}", f"--config={config}"]
                    start([str(self.bin / "colld"), *options])
                    link = [str(self.bin / "colld-link"), f"--socket={socket}"]
                    mpirun += ["-n", str(self.links_per_node()), *link, ":"]
                wait_until_all("start", lambda socket: self.ask(socket, "status"))
                start(mpirun[:-1])
                wait_until_all("join", self.has_joined)
                yield sockets
                if has_ended(processes):
                    raise ClusterError("a daemon or mpirun has ended")
            except ClusterError:
                print((directory / "log").read_text(errors="replace"), file=sys.stderr)
                raise
            finally:
                stop_process_groups(processes)


def has_ended(processes: "list[subprocess.Popen[bytes]]") -> bool:
    return any(process.poll() is not None for process in processes)
