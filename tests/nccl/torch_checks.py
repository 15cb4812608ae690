"""torch.distributed on the nccl backend, as one rank. Arguments choose among the checks."""

import json
import os
import socket
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.nn.parallel import DistributedDataParallel
from torch_model import build_model, draw_tokens, train_step

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
LENGTHS = [8, 3_000_000]  # through a slot, and over several pieces of an expandable segment
STEPS = 8
GIB = 1 << 30


def colld_status() -> Any:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ["COLLD_SOCKET"])
        connection.sendall(b'{"jsonrpc": "2.0", "id": 1, "method": "status"}\n')
        return json.loads(connection.makefile().readline())["result"]


def share(rank: int, length: int, dtype: Any = torch.float32) -> Any:
    """Small whole numbers, so that every result is exact."""
    return (torch.arange(length, device="cuda") % 7 + rank + 1).to(dtype)


def shares(length: int, dtype: Any = torch.float32) -> Any:
    return torch.stack([share(rank, length, dtype) for rank in range(SIZE)])


def same(found: Any, expected: Any) -> None:
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def reductions() -> None:
    op = dist.ReduceOp
    for length in LENGTHS:
        everything = shares(length)
        for operator, expected in [
            (op.SUM, everything.sum(0)),
            (op.PRODUCT, everything.prod(0)),
            (op.MIN, everything.amin(0)),
            (op.MAX, everything.amax(0)),
            (op.AVG, everything.mean(0)),
            (dist._make_nccl_premul_sum(0.5), everything.sum(0) / 2),
            (dist._make_nccl_premul_sum(torch.tensor([2.0]).cuda()), everything.sum(0) * 2),
        ]:
            data = share(RANK, length)
            dist.all_reduce(data, operator)
            same(data, expected)
        for dtype in torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.uint8:
            data = share(RANK, length, dtype)
            dist.all_reduce(data, async_op=True).wait()
            same(data, everything.sum(0).to(dtype))

        data = share(RANK, length)
        dist.reduce(data, SIZE - 1)
        same(data, everything.sum(0) if RANK == SIZE - 1 else everything[RANK])
        dist.reduce_scatter_tensor(data, everything.flatten())
        same(data, everything[RANK] * SIZE)
        dist.reduce_scatter(data, list(everything), op.MAX)
        same(data, everything[RANK])


def movements() -> None:
    for length in LENGTHS:
        everything, data = shares(length), share(RANK, length)
        out = torch.zeros_like(everything)
        dist.all_gather_into_tensor(out, data)
        same(out, everything)
        dist.all_gather(list(out.zero_()), data)
        same(out, everything)
        out.zero_()
        dist.gather(data, list(out) if RANK == 1 else None, 1)
        same(out, everything * (RANK == 1))
        dist.all_to_all_single(out, everything + 10 * RANK)
        transposed = torch.stack([data + 10 * rank for rank in range(SIZE)])
        same(out, transposed)
        dist.all_to_all(list(out.zero_()), list(everything + 10 * RANK))
        same(out, transposed)
        dist.broadcast(data, 1)
        same(data, everything[1])
        dist.scatter(data, list(everything) if RANK == 0 else None, 0)
        same(data, everything[RANK])


def uneven_shares_and_objects() -> None:
    gathered = [torch.zeros(rank + 1, device="cuda") for rank in range(SIZE)]
    dist.all_gather(gathered, share(RANK, RANK + 1))
    same(gathered, [share(rank, rank + 1) for rank in range(SIZE)])
    out = torch.zeros(RANK * SIZE, device="cuda")
    sent = torch.cat([share(RANK, rank) for rank in range(SIZE)])
    dist.all_to_all_single(out, sent, [RANK] * SIZE, list(range(SIZE)))
    same(out, shares(RANK).flatten())
    objects: list[Any] = [None] * SIZE
    dist.all_gather_object(objects, {"rank": RANK})
    assert objects == [{"rank": rank} for rank in range(SIZE)]
    dist.barrier()


def new_groups() -> None:
    members = [list(range(0, SIZE, 2)), list(range(1, SIZE, 2)), [0, SIZE - 1]]
    for ranks in members:
        group = dist.new_group(ranks)
        if RANK in ranks:
            data = share(RANK, 1000)
            dist.all_reduce(data, group=group)
            same(data, shares(1000)[ranks].sum(0))
            dist.destroy_process_group(group)


def sends_and_receives() -> None:
    for length in LENGTHS:
        data, out = share(RANK, length), torch.zeros(length, device="cuda")
        batch = [dist.P2POp(dist.isend, data, NEXT), dist.P2POp(dist.irecv, out, PREVIOUS)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        same(out, share(PREVIOUS, length))
    data, out = share(RANK, 100), torch.zeros(100, device="cuda")
    dist.send(data, RANK ^ 1)
    dist.recv(out, RANK ^ 1)
    same(out, share(RANK ^ 1, 100))


def graphs() -> None:
    buffers = [share(RANK, length) for length in LENGTHS]
    graph = torch.cuda.CUDAGraph()
    dist.barrier()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        for data in buffers:
            dist.all_reduce(data)
    for factor in 1, 2:
        for data in buffers:
            data.copy_(share(RANK, len(data)) * factor)
        graph.replay()
        same(buffers, [shares(length).sum(0) * factor for length in LENGTHS])
    graph.reset()


def losses(model: Any, is_parallel: bool) -> Any:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    found = []
    for step in range(STEPS):
        tokens = draw_tokens(step, 4 * SIZE, 32)
        found.append(
            train_step(model, optimizer, tokens.chunk(SIZE)[RANK] if is_parallel else tokens)
        )
    curve = torch.stack(found)
    if is_parallel:
        dist.all_reduce(curve, dist.ReduceOp.AVG)
    return curve


def follows_one_process(wrap: Callable[[Any], Any]) -> None:
    alone, together = losses(build_model(256, 2), False), losses(wrap(build_model(256, 2)), True)
    if RANK == 0:
        error = (alone - together).abs().max()
        print(f"  loss from {alone[0]:.4f} to {alone[-1]:.4f}, at most {error:.1e} apart")
    assert alone[-1] < alone[0] - 0.1
    torch.testing.assert_close(together, alone, rtol=0, atol=1e-3)


def ddp() -> None:
    follows_one_process(DistributedDataParallel)


def fsdp1() -> None:
    policy = ModuleWrapPolicy({torch.nn.TransformerEncoderLayer})
    follows_one_process(lambda model: FullyShardedDataParallel(model, auto_wrap_policy=policy))


def fsdp2() -> None:
    def shard(model: Any) -> Any:
        for layer in model[1:-2]:
            fully_shard(layer)
        return fully_shard(model)

    follows_one_process(shard)


def empty_cache() -> None:
    data = torch.ones(GIB // 4, dtype=torch.uint8, device="cuda")
    dist.all_reduce(data)
    dist.barrier()
    mapped = colld_status()["buffers"]["gpu_bytes"]
    dist.barrier()
    for rank in range(SIZE):
        if rank == RANK:
            data.untyped_storage().resize_(0)
            torch.cuda.empty_cache()
            assert colld_status()["buffers"]["gpu_bytes"] <= mapped - (RANK + 1) * GIB // 5
        dist.barrier()


def retry_after_running_out() -> None:
    """Fills the card, so it runs only when it is named."""
    data = torch.ones(4 * GIB, dtype=torch.uint8, device="cuda")
    dist.all_reduce(data)
    dist.barrier()
    if RANK == 0:
        retries = torch.cuda.memory_stats()["num_alloc_retries"]
        ballast = torch.empty(torch.cuda.mem_get_info()[0] - GIB, dtype=torch.uint8, device="cuda")
        del data
        # The cached block is of no use to another stream, until it has been freed.
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.empty(4 * GIB, dtype=torch.uint8, device="cuda")
        assert torch.cuda.memory_stats()["num_alloc_retries"] > retries
        del ballast
        torch.cuda.empty_cache()
    dist.barrier()


USUAL = [reductions, movements, uneven_shares_and_objects, new_groups, sends_and_receives]
USUAL += [empty_cache, graphs, ddp, fsdp1, fsdp2]


def main() -> None:
    by_name = {check.__name__: check for check in [*USUAL, retry_after_running_out]}
    workers = [gpu["name"] for gpu in colld_status()["gpus"]]
    os.environ["COLLD_GPU"] = workers[RANK * len(workers) // SIZE]
    device = torch.device("cuda", 0)
    torch.cuda.set_device(device)
    # With a device new_group splits, and without one it makes communicators at their first use.
    is_eager = (SIZE == 4) == (len(workers) == 1)
    dist.init_process_group("nccl", device_id=device if is_eager else None)
    for check in [by_name[name] for name in sys.argv[1:]] or USUAL:
        started = time.monotonic()
        check()
        if RANK == 0:
            print(f"ok {check.__name__} ({time.monotonic() - started:.1f} s)", flush=True)
    dist.destroy_process_group()
    status = colld_status()
    assert status["operations"]["completed"] > 0
    assert (status["batches"]["nccl"] > 0) == (len(workers) > 1)


if __name__ == "__main__":
    main()
