"""The machine, and the daemons that a site needs on it."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mps
from cases import Site
from cluster import NCCL_ENVIRONMENT, Cluster, ClusterError
from processes import stop_process_groups

STARTING_SECONDS = 30


@dataclass
class Machine:
    build: Path
    host_threads: int = 0  # of each daemon in a cluster
    gpu: dict[str, Any] | None = None  # the first that is ready, as in colld's status

    def program(self, name: str) -> Path:
        return self.build / "bin" / name

    def cluster(self, site: Site) -> Cluster:
        uuid = self.gpu["uuid"] if self.gpu and site.nodes_have_gpu else None
        return Cluster(self.build / "bin", site.nodes, self.host_threads, uuid)

    def ask(self, socket: str, command: str) -> Any:
        return self.cluster(Site()).ask(socket, command)

    def on_own_gpu(self) -> dict[str, str]:
        """Puts a peer on the GPU that colld uses."""
        return {"CUDA_VISIBLE_DEVICES": self.gpu["uuid"]} if self.gpu else {}


def confinement(site: Site) -> list[str]:
    """What goes in front of a command."""
    cores = sorted(os.sched_getaffinity(0))[: site.cores]
    return ["taskset", "-c", ",".join(map(str, cores))] if cores else []


def worker_names(site: Site) -> list[str]:
    return [f"worker{i}" for i in range(site.workers)]


def configuration(machine: Machine, site: Site) -> dict[str, Any]:
    if site.cores:
        return {"gpus": []}
    # NCCL accepts several ranks on a card if it takes them for different hosts.
    workers = [
        {
            "name": name,
            "device": machine.gpu["uuid"],
            "environment": NCCL_ENVIRONMENT | {"NCCL_HOSTID": name},
        }
        for name in worker_names(site)
        if machine.gpu
    ]
    return {"gpus": workers} if workers else {}


@contextlib.contextmanager
def lone_daemon(machine: Machine, site: Site) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as name:
        socket, config, log = (Path(name) / file for file in ("socket", "colld.json", "log"))
        config.write_text(json.dumps(configuration(machine, site)))
        command = [str(machine.program("colld")), f"--socket={socket}", f"--config={config}"]
        with log.open("w") as output:
            daemon = subprocess.Popen(
                confinement(site) + command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            deadline = time.monotonic() + STARTING_SECONDS
            while not (socket.exists() and machine.ask(str(socket), "status")):
                if daemon.poll() is not None or time.monotonic() > deadline:
                    raise ClusterError("colld did not start")
                time.sleep(0.02)
            yield [str(socket)]
        except ClusterError:
            print(log.read_text(errors="replace"), file=sys.stderr)
            raise
        finally:
            stop_process_groups([daemon])


class Stage:
    """Keeps one site's daemons running until another's are needed, and MPS to the end."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.site: Site | None = None
        self.sockets: list[str] = []
        self.daemons = contextlib.ExitStack()
        self.mps_server = contextlib.ExitStack()
        self.complaints: list[str] = []

    def set_mps(self, wanted: bool) -> None:
        if wanted == (mps.server is not None):
            return
        self.close()
        if wanted:
            self.mps_server.enter_context(mps.running())

    def enter(self, site: Site) -> list[str]:
        """Returns the daemons' sockets."""
        self.set_mps(site.mps)
        if site == self.site:
            return self.sockets
        self.stop_daemons()
        mps.note_work(True)
        self.sockets = self.daemons.enter_context(
            self.machine.cluster(site).running()
            if site.nodes > 1
            else lone_daemon(self.machine, site)
        )
        self.site = site
        for gpu in (self.machine.ask(self.sockets[0], "gpus") or {}).get("gpus", []):
            if gpu.get("mps", site.mps) != site.mps:
                self.complaints.append(
                    f"{gpu['name']} ran {'without' if site.mps else 'under'} MPS"
                )
        return self.sockets

    def stop_daemons(self, after_failure: bool = False) -> None:
        """After a failure they show their logs."""
        self.site = None
        try:
            with self.daemons:
                if after_failure:
                    raise ClusterError
        except ClusterError as error:
            if not after_failure:
                self.complaints.append(str(error))

    def close(self) -> None:
        try:
            with self.mps_server:
                self.stop_daemons()
        except mps.MpsError as error:
            self.complaints.append(str(error))
