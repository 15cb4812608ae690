"""All-reduce through PyTorch on Gloo, dense and sparse. PyTorch reduces in place."""

import datetime
import json
import os

import torch
import torch.distributed as dist
from cases import HEIGHT, WIDTH
from method import ELEMENT_BYTES, PERIOD, Rows, Team, Workload, run_peer, slots_for


def dense(team: Team, size: int, device: str) -> Workload:
    count = size // ELEMENT_BYTES
    period = torch.arange(PERIOD, dtype=torch.float32, device=device)
    pattern = period.repeat(count // PERIOD + 1)[:count]
    tensors = [pattern + team.rank for _ in range(slots_for(2 * size))]

    def count_wrong() -> int:
        return int((tensors[0] != pattern * team.ranks + sum(range(team.ranks))).sum())

    return Workload(len(tensors), lambda slot: dist.all_reduce(tensors[slot]), count_wrong)


def sparse_rows(seed: int, n_rows: int) -> torch.Tensor:
    """One row from each band of the height, out of order, as in collctl bench."""
    generator = torch.Generator().manual_seed(seed)
    band_height = HEIGHT // n_rows
    bands = torch.randperm(n_rows, generator=generator)
    return bands * band_height + torch.randint(band_height, (n_rows,), generator=generator)


def sparse_values(rows: torch.Tensor) -> torch.Tensor:
    return ((rows[:, None] + torch.arange(WIDTH)) % PERIOD).float()


def sparse(team: Team, size: int, device: str) -> Workload:
    torch.sparse.check_sparse_tensor_invariants.disable()
    n_rows = size // (WIDTH * ELEMENT_BYTES)
    slots = slots_for((1 + team.ranks) * (size + 8 * n_rows))
    own_rows = [sparse_rows(slot * team.ranks + team.rank, n_rows) for slot in range(slots)]
    inputs = [(rows[None].to(device), sparse_values(rows).to(device)) for rows in own_rows]
    latest: list[torch.Tensor] = []

    def all_reduce(slot: int) -> None:
        # The result replaces the tensor's arrays, so each call wraps the inputs anew.
        tensor = torch.sparse_coo_tensor(*inputs[slot], (HEIGHT, WIDTH))
        dist.all_reduce(tensor)
        latest[:] = [tensor]

    def count_wrong() -> int:
        sent = torch.cat([sparse_rows(rank, n_rows) for rank in range(team.ranks)])
        rows, repeats = torch.unique(sent, return_counts=True)
        expected = sparse_values(rows) * repeats[:, None]
        result = latest[0].cpu().coalesce()
        if not torch.equal(result.indices()[0], rows):
            return int(expected.numel())
        return int((result.values() != expected).sum())

    return Workload(slots, all_reduce, count_wrong)


def run_rank(team: Team, rows: Rows) -> None:
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // team.ranks))
    dist.init_process_group(
        "gloo",
        init_method=f"file://{team.directory}/store",
        rank=team.rank,
        world_size=team.ranks,
        timeout=datetime.timedelta(seconds=60),
    )
    for row, case in rows.items():
        plan = dense if case.operation == "all_reduce" else sparse
        team.measure(row, case, plan(team, case.size, "cuda" if case.memory == "gpu" else "cpu"))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    print(json.dumps({"version": str(torch.__version__).split("+")[0]}), flush=True)
    run_peer(__doc__, run_rank)
