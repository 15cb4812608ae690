"""One process for each rank. They last for the whole run, because importing PyTorch is slow."""

import inspect
import itertools
import multiprocessing
import time
import traceback

import collclient
import pytest
from kinds import KINDS

SIZE = 3
DEADLINE_S = 10
PATIENCE_S = 60


def _serve(rank, pipe):
    while True:
        test, name, arguments = pipe.recv()
        try:
            with collclient.connect() as client:
                own = {"client": client}
                if "kind" in arguments:
                    own["kind"] = KINDS[arguments["kind"]](client)
                own["group"] = client.join(name, rank, SIZE, timeout=DEADLINE_S)
                test(**{key: own.get(key, value) for key, value in arguments.items()})
            pipe.send(None)
        except BaseException:
            pipe.send(f"rank {rank}: {traceback.format_exc()}")


class Crew:
    def __init__(self):
        self._numbers = itertools.count()
        self._ranks = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process, _ in self._ranks:
            process.kill()
            process.join()
        self._ranks = []

    def _start(self, rank):
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(rank, theirs), daemon=True)
        process.start()
        return process, ours

    def run(self, test, fixtures):
        """Each rank gets its own `client`, `group` and `kind`, and the other arguments as given."""
        arguments = {
            key: None if key in ("client", "group") else fixtures[key]
            for key in inspect.signature(test).parameters
        }
        self._ranks = self._ranks or [self._start(rank) for rank in range(SIZE)]
        name, deadline = f"test-{next(self._numbers)}", time.monotonic() + PATIENCE_S
        try:
            for _, pipe in self._ranks:
                pipe.send((test, name, arguments))
            verdicts = [
                pipe.recv() if pipe.poll(max(0, deadline - time.monotonic())) else "a rank hangs"
                for _, pipe in self._ranks
            ]
        except (EOFError, OSError):
            verdicts = ["a rank has died"]
        if any(verdict and verdict.startswith("a rank") for verdict in verdicts):
            self.__exit__()
        if any(verdicts):
            pytest.fail("\n".join(filter(None, verdicts)), pytrace=False)
