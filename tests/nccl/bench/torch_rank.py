"""One rank of the comparison: torch_rank.py BACKEND RANK SIZE PORT. Rank 0 prints JSON lines."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch_model import build_model, draw_tokens, train_step

WIDTH, DEPTH = 1024, 8
SEQUENCES, LENGTH = 2, 128  # of each rank's batch
WARM_UP_STEPS, STEPS = 2, 5
LATER_GROUPS = 3

BACKEND = sys.argv[1]
RANK, SIZE, PORT = map(int, sys.argv[2:])


def exchange(store: Any, key: str, value: float) -> list[float]:
    """Also a barrier, and none of the backend's work."""
    store.set(f"{key}/{RANK}", str(value))
    return [float(store.get(f"{key}/{rank}")) for rank in range(SIZE)]


def time_slowest(store: Any, key: str, work: Callable[[], Any]) -> float:
    torch.cuda.synchronize()
    exchange(store, f"{key}/start", 0)
    started = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return max(exchange(store, key, time.perf_counter() - started))


def report(name: str, seconds: float, **more: Any) -> None:
    if RANK == 0:
        print(json.dumps({"name": name, "ms": seconds * 1000, **more}), flush=True)


def measure_first_all_reduces(store: Any) -> None:
    data = torch.ones(1024, device="cuda")
    torch.cuda.Stream()  # PyTorch makes its pool of streams at the first request
    dist.init_process_group(BACKEND, store=store, rank=RANK, world_size=SIZE)
    report("first", time_slowest(store, "first", lambda: dist.all_reduce(data)))

    def in_new_group() -> None:
        dist.all_reduce(data, group=dist.new_group())

    times = [time_slowest(store, f"later{i}", in_new_group) for i in range(LATER_GROUPS)]
    assert data.eq(SIZE ** (1 + LATER_GROUPS)).all()
    report("later", statistics.median(times))


def measure_steps(store: Any) -> None:
    model = DistributedDataParallel(build_model(WIDTH, DEPTH))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    tokens = draw_tokens(RANK, SEQUENCES, LENGTH)
    times = [
        time_slowest(store, f"step{i}", lambda: train_step(model, optimizer, tokens))
        for i in range(WARM_UP_STEPS + STEPS)
    ]
    weights = sum(parameter.sum().item() for parameter in model.parameters())
    assert len(set(exchange(store, "weights", weights))) == 1
    millions = sum(parameter.numel() for parameter in model.parameters()) / 1e6
    detail = f"{millions:.0f} M parameters, {SEQUENCES} x {LENGTH} tokens for each rank"
    report("step", statistics.median(times[WARM_UP_STEPS:]), detail=detail)


def main() -> None:
    store = dist.TCPStore("127.0.0.1", PORT, SIZE, RANK == 0)
    measure_first_all_reduces(store)
    measure_steps(store)
    dist.destroy_process_group()
    store.set(f"done/{RANK}", "")
    if RANK == 0:  # whose process serves the store
        store.wait([f"done/{rank}" for rank in range(SIZE)])


if __name__ == "__main__":
    main()
