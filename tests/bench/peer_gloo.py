"""All-reduce through PyTorch on Gloo, dense and sparse. Each result is a line of JSON.

The method and its constants are those of libclient/collctl/method/measure.c. PyTorch reduces in
place, so the result that is checked is the first one. All rank counts and sizes share one launch,
because importing torch takes seconds.
"""

import argparse
import datetime
import json
import os
import tempfile
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.multiprocessing

ROTATION_BYTES = 256 << 20
MAX_SLOTS = 128
WARM_UP_LAPS = 2
WARM_UP_SECONDS = 0.4
MIN_ITERATIONS = 3
MAX_ITERATIONS = 100_000
ELEMENT_BYTES = 4
PERIOD = 4093

Operation = Callable[[int], object]  # takes a slot


def over_ranks(own: float, op: "dist.ReduceOp.RedOpType") -> float:
    value = torch.tensor([own], dtype=torch.float64)
    dist.all_reduce(value, op=op)
    return float(value.item())


def slots_for(bytes_in_and_out: int) -> int:
    return max(1, min(ROTATION_BYTES // bytes_in_and_out, MAX_SLOTS))


class Bench:
    """One rank's measurements."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.rank: int = dist.get_rank()
        self.ranks: int = dist.get_world_size()
        self.on_gpu: bool = options.memory == "gpu"
        self.device = torch.device("cuda:0" if self.on_gpu else "cpu")
        self.counters = torch.zeros(256, device=self.device)
        self.launch_kernel()

    def launch_kernel(self) -> None:
        if self.on_gpu:
            self.counters.add_(1)

    def wait(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()

    def time_iterations(self, operation: Operation, slots: int, first: int, count: int) -> float:
        self.wait()
        dist.barrier()
        start = time.perf_counter()
        for iteration in range(first, first + count):
            self.launch_kernel()
            operation(iteration % slots)
        self.wait()
        return over_ranks(time.perf_counter() - start, dist.ReduceOp.MAX)

    def warm_up(self, operation: Operation, slots: int) -> float:
        """Follows the first operation. Returns the latest time of one."""
        done, batch, left, each = 1, 1, WARM_UP_SECONDS, 0.0
        while batch > 0:
            seconds = self.time_iterations(operation, slots, done, batch)
            each = seconds / batch
            left -= seconds
            done += batch
            batch = min(done, WARM_UP_LAPS * slots - done, int(left / each))
        return each

    def measure(self, name: str, size: int, operation: Operation, slots: int, wrong: int) -> None:
        fitting = int(self.options.budget / 1e3 / self.warm_up(operation, slots))
        iterations = max(MIN_ITERATIONS, min(fitting, MAX_ITERATIONS))
        row = {
            "operation": name,
            "ranks": self.ranks,
            "size": size,
            "time_us": self.time_iterations(operation, slots, 0, iterations) / iterations * 1e6,
            "wrong": int(over_ranks(wrong, dist.ReduceOp.SUM)),
            "iterations": iterations,
        }
        if self.rank == 0:
            print(json.dumps(row), flush=True)

    def dense(self, size: int) -> None:
        count = size // ELEMENT_BYTES
        slots = slots_for(2 * size)
        period = torch.arange(PERIOD, dtype=torch.float32, device=self.device)
        pattern = period.repeat(count // PERIOD + 1)[:count]
        tensors = [pattern + self.rank for _ in range(slots)]

        def all_reduce(slot: int) -> None:
            dist.all_reduce(tensors[slot])

        all_reduce(0)
        expected = pattern * self.ranks + sum(range(self.ranks))
        self.measure("all_reduce", size, all_reduce, slots, int((tensors[0] != expected).sum()))

    def sparse_rows(self, rank: int, slot: int, n_rows: int) -> torch.Tensor:
        """One row from each band of the height, out of order, as in collctl bench."""
        generator = torch.Generator().manual_seed(slot * self.ranks + rank)
        band_height = self.options.height // n_rows
        bands = torch.randperm(n_rows, generator=generator)
        return bands * band_height + torch.randint(band_height, (n_rows,), generator=generator)

    def sparse_values(self, rows: torch.Tensor) -> torch.Tensor:
        return ((rows[:, None] + torch.arange(self.options.width)) % PERIOD).float()

    def count_wrong_sparse(self, result: torch.Tensor, n_rows: int) -> int:
        sent = torch.cat([self.sparse_rows(rank, 0, n_rows) for rank in range(self.ranks)])
        rows, repeats = torch.unique(sent, return_counts=True)
        expected = self.sparse_values(rows) * repeats[:, None]
        result = result.cpu().coalesce()
        if not torch.equal(result.indices()[0], rows):
            return int(expected.numel())
        return int((result.values() != expected).sum())

    def sparse(self, size: int) -> None:
        shape = (self.options.height, self.options.width)
        n_rows = size // (self.options.width * ELEMENT_BYTES)
        slots = slots_for((1 + self.ranks) * (size + 8 * n_rows))
        rows = [self.sparse_rows(self.rank, slot, n_rows) for slot in range(slots)]
        inputs = [(r[None].to(self.device), self.sparse_values(r).to(self.device)) for r in rows]

        def all_reduce(slot: int) -> torch.Tensor:
            # The result replaces the tensor's arrays, so each call wraps the inputs anew.
            tensor = torch.sparse_coo_tensor(*inputs[slot], shape, check_invariants=False)
            dist.all_reduce(tensor)
            return tensor

        wrong = self.count_wrong_sparse(all_reduce(0), n_rows)
        self.measure("sparse_all_reduce", size, all_reduce, slots, wrong)


def run_rank(rank: int, ranks: int, store: str, options: argparse.Namespace) -> None:
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // ranks))
    dist.init_process_group(
        "gloo",
        init_method=f"file://{store}",
        rank=rank,
        world_size=ranks,
        timeout=datetime.timedelta(seconds=60),
    )
    bench = Bench(options)
    for size in options.sizes:
        bench.dense(size)
    for size in options.sparse_sizes:
        bench.sparse(size)
    dist.barrier()
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", choices=["gpu", "host"], required=True)
    parser.add_argument("--ranks", type=int, nargs="+", required=True)
    parser.add_argument("--budget", type=int, required=True, metavar="MS")
    parser.add_argument("--sizes", type=int, nargs="*", default=[], metavar="BYTES")
    parser.add_argument("--sparse-sizes", type=int, nargs="*", default=[], metavar="BYTES")
    parser.add_argument("--height", type=int, required=True)
    parser.add_argument("--width", type=int, required=True)
    options = parser.parse_args()

    print(json.dumps({"version": str(torch.__version__).split("+")[0]}), flush=True)
    for ranks in options.ranks:
        with tempfile.TemporaryDirectory() as directory:
            # Forking is safe because this process never touches CUDA or starts a thread pool.
            torch.multiprocessing.start_processes(
                run_rank, (ranks, f"{directory}/store", options), ranks, start_method="fork"
            )


if __name__ == "__main__":
    main()
