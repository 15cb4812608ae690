"""Trains with four processes, twice. The second time one is killed, and its replacement joins.

    python train.py        # with a colld running

Both runs end with the same loss, to the bit.
"""

import multiprocessing
import os
import signal
import sys
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import collclient
import numpy as np
from numpy.typing import NDArray

RANKS, STEPS, FEATURES, BATCH = 4, 200, 32, 64
VICTIM, FATAL_STEP = 2, 80
LEARNING_RATE = 0.02

Vector = NDArray[np.float64]


def batch(step: int, rank: int) -> tuple[Vector, Vector]:
    """It depends on nothing but its arguments, so a replacement sees the same data."""
    truth = np.random.default_rng(0).normal(size=FEATURES)
    generator = np.random.default_rng([step, rank])
    inputs = generator.normal(size=(BATCH, FEATURES))
    return inputs, inputs @ truth + generator.normal(scale=0.1, size=BATCH)


def loss_and_gradient(weights: Vector, step: int, rank: int) -> tuple[float, Vector]:
    inputs, targets = batch(step, rank)
    errors = inputs @ weights - targets
    return float(errors @ errors) / BATCH, 2 * inputs.T @ errors / BATCH


def catch_up(group: collclient.Group, weights: Vector, step: int) -> tuple[Vector, int]:
    """A failure can leave the ranks a step apart, so all take the state of the furthest."""
    steps = np.zeros(group.size, np.int64)
    group.all_gather(np.array([step], np.int64), steps)
    latest = np.empty_like(weights)
    group.broadcast(weights, latest, root=int(steps.argmax()))
    return latest, int(steps.max())


def train(name: str, rank: int, fatal_step: int | None, report: Connection) -> None:
    weights: Vector = np.zeros(FEATURES)
    step = 0
    with collclient.connect() as client:
        group = client.join(name, rank, RANKS, timeout=60)
        while True:
            try:
                weights, step = catch_up(group, weights, step)
                while step < STEPS:
                    if step == fatal_step:
                        os.kill(os.getpid(), signal.SIGKILL)
                    _, gradient = loss_and_gradient(weights, step, rank)
                    group.all_reduce(gradient, op="avg")
                    weights, step = weights - LEARNING_RATE * gradient, step + 1
                loss = np.array(loss_and_gradient(weights, step, rank)[0])
                group.all_reduce(loss, op="avg")
                break
            except collclient.PeerLostError as error:
                print(f"rank {rank} at step {step}: {error}", flush=True)
                group.recover()
    if rank == 0:
        report.send(float(loss))


def run(name: str, fatal_step: int | None) -> float:
    context = multiprocessing.get_context("spawn")
    result, report = context.Pipe(duplex=False)

    def start(rank: int, fatal_step: int | None = None) -> BaseProcess:
        process = context.Process(target=train, args=(name, rank, fatal_step, report), daemon=True)
        process.start()
        return process

    ranks = [start(rank, fatal_step if rank == VICTIM else None) for rank in range(RANKS)]
    ranks[VICTIM].join()
    if ranks[VICTIM].exitcode == -signal.SIGKILL:
        print(f"rank {VICTIM} was killed; starting its replacement", flush=True)
        ranks[VICTIM] = start(VICTIM)
    report.close()
    for process in ranks:
        process.join()
    return float(result.recv())


def main() -> None:
    losses = []
    with collclient.connect() as client:
        for label, fatal_step in (("undisturbed", None), ("with a replacement", FATAL_STEP)):
            name = f"train-{os.getpid()}"
            losses.append(run(name, fatal_step))
            client.destroy_group(name)
            print(f"final loss, {label}: {losses[-1]!r}", flush=True)
    sys.exit(0 if losses[0] == losses[1] else "the losses differ")


if __name__ == "__main__":
    main()
