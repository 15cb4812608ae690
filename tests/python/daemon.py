"""A colld on a private socket."""

import os
import subprocess
import tempfile
import time

import collclient


class Daemon:
    def __init__(self, configuration="{}"):
        self._folder = tempfile.TemporaryDirectory(prefix="colld-")
        self.socket = f"{self._folder.name}/socket"
        path = f"{self._folder.name}/colld.json"
        with open(path, "w") as file:
            file.write(configuration)
        program = f"{os.environ['COLLD_BIN']}/colld"
        self.process = subprocess.Popen([program, "--socket", self.socket, "--config", path])

    def __enter__(self):
        while not self._answers():
            assert self.process.poll() is None, "colld did not start"
            time.sleep(0.01)
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        self.process.wait()
        self._folder.cleanup()

    def _answers(self):
        try:
            with collclient.connect(self.socket) as client:
                return client.call("status")
        except collclient.UnavailableError:
            return False
