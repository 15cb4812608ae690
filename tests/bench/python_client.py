"""Measures the Python client: what it adds to a call, and handing a state dict to another process.

    python3 tests/bench/python_client.py BUILD_DIR

It needs collclient and NumPy installed, and PyTorch for tensors. It starts a colld of its own.
"""

import argparse
import contextlib
import ctypes
import importlib.util
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import collclient
import numpy as np

COUNT = 16
CALLS, ROUNDS = 500, 41
HIDDEN, VOCABULARY = 1024, 50257
WARM_UP = 3


@contextlib.contextmanager
def private_daemon(build: Path) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        socket = os.environ["COLLD_SOCKET"] = f"{folder}/socket"
        with subprocess.Popen([build / "bin/colld", "--socket", socket]) as daemon:
            try:
                while not os.path.exists(socket) and daemon.poll() is None:
                    time.sleep(0.05)
                time.sleep(0.05)  # it binds before it listens
                yield folder
            finally:
                daemon.terminate()


def microseconds_each(loop: Callable[[], object]) -> float:
    start = time.perf_counter()
    loop()
    return (time.perf_counter() - start) / CALLS * 1e6


def compare_calls(
    label: str, group: collclient.Group, c_loop: Any, arrays: Any, addresses: list[int]
) -> None:
    send, recv = arrays

    def in_c() -> None:
        assert c_loop(*addresses, COUNT, CALLS)

    def in_python() -> None:
        for _ in range(CALLS):
            group.all_reduce(send, recv)

    rounds = [(microseconds_each(in_c), microseconds_each(in_python)) for _ in range(ROUNDS)]
    c, python = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"| {label} | {c:.2f} | {python:.2f} | {python - c:.2f} |", flush=True)


def measure_calls(loop_library: Path, devices: list[str]) -> None:
    library, shared = ctypes.CDLL(str(loop_library)), ctypes.c_void_p()
    c_loop = library.call_loop_run
    c_loop.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_long]
    c_loop.restype = library.call_loop_open.restype = ctypes.c_bool
    assert library.call_loop_open(ctypes.byref(shared), ctypes.c_size_t(8 * COUNT))
    assert shared.value

    print(f"\nA waited all-reduce of {4 * COUNT} bytes in a group of one, median in µs\n")
    print("| Arrays | C | Python | Added |\n|---|---|---|---|")
    with collclient.connect() as client:
        group = client.join("bench-python", 0, 1)
        addresses = [shared.value, shared.value + 4 * COUNT]
        compare_calls("NumPy, shared", group, c_loop, client.zeros((2, COUNT)), addresses)
        plain = np.zeros((2, COUNT), np.float32)
        compare_calls("NumPy", group, c_loop, plain, [row.ctypes.data for row in plain])
        for device in devices:
            import torch

            tensors = torch.zeros(2, COUNT, device=device)
            addresses = [row.data_ptr() for row in tensors]
            compare_calls(f"PyTorch, {device}", group, c_loop, tensors, addresses)


def transformer_state(layers: int, device: str) -> dict[str, Any]:
    """The tensors of a GPT-2 in bfloat16, each allocated by itself."""
    import torch

    shapes = {"tokens": (VOCABULARY, HIDDEN), "positions": (1024, HIDDEN)}
    linear = {"qkv": (3, 1), "projection": (1, 1), "up": (4, 1), "down": (1, 4)}
    sizes: dict[str, tuple[int, ...]] = dict(shapes)
    for layer in range(layers):
        for name, (rows, columns) in linear.items():
            sizes[f"layers.{layer}.{name}.weight"] = (rows * HIDDEN, columns * HIDDEN)
            sizes[f"layers.{layer}.{name}.bias"] = (rows * HIDDEN,)
        for name in ("norm1.weight", "norm1.bias", "norm2.weight", "norm2.bias"):
            sizes[f"layers.{layer}.{name}"] = (HIDDEN,)
    return {k: torch.zeros(size, dtype=torch.bfloat16, device=device) for k, size in sizes.items()}


def hand_over(rank: int, options: argparse.Namespace, folder: str) -> None:
    """Times from the sender's call until the receiver's tensors hold the data."""
    import torch
    import torch.distributed as gloo

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    gloo.init_process_group("gloo", f"file://{folder}/gloo", rank=rank, world_size=2)
    state = transformer_state(options.layers, options.device)
    size = sum(tensor.nbytes for tensor in state.values())
    flat = {"all": torch.zeros(size // 2, dtype=torch.bfloat16, device=options.device)}
    group = collclient.connect().join("bench-state", rank, 2)
    synchronize = torch.cuda.synchronize if options.device == "cuda" else lambda: None

    def by_colld(version: int) -> None:
        if rank == 0:
            group.publish_state("model", state)
        else:
            group.fetch_state("model", 0, state, min_version=version)

    def by_gloo_each(_: int) -> None:
        for work in [gloo.broadcast(tensor, 0, async_op=True) for tensor in state.values()]:
            work.wait()

    def by_gloo_flat(_: int) -> None:
        gloo.broadcast(flat["all"], 0)

    def once(way: Callable[[int], None], tensors: dict[str, Any], version: int) -> float:
        for tensor in tensors.values():
            tensor.fill_(version if rank == 0 else 0)
        synchronize()
        group.barrier()
        start = time.monotonic()
        way(version)
        synchronize()
        times = np.zeros(4)
        group.all_gather(np.array([start, time.monotonic()]), times)
        assert torch.stack([(tensor == version).all() for tensor in tensors.values()]).all()
        return float(times[3] - times[0]) * 1000

    if rank == 0:
        print(f"\n{size / 1e9:.3f} GB in {len(state)} tensors on {options.device}, in ms\n")
        print("| Way | First | Median | Slowest | Repeats |\n|---|---|---|---|---|")
    for label, way, tensors, warm_up, repeats in (
        ("`publish_state` and `fetch_state`", by_colld, state, WARM_UP, options.repeats),
        ("Gloo, a broadcast for each tensor", by_gloo_each, state, 1, 3),
        ("Gloo, one broadcast of as many bytes", by_gloo_flat, flat, 1, 3),
    ):
        times = [once(way, tensors, 1 + i) for i in range(warm_up + repeats)]
        median, slowest = statistics.median(times[warm_up:]), max(times[warm_up:])
        if rank == 0:
            row = f"| {label} | {times[0]:.2f} | {median:.2f} | {slowest:.2f} | {repeats} |"
            print(row, flush=True)
    gloo.destroy_process_group()


def measure_state(options: argparse.Namespace, folder: str) -> None:
    context = multiprocessing.get_context("spawn")
    with context.Pool(2) as pool:
        pool.starmap(hand_over, [(rank, options, folder) for rank in range(2)], chunksize=1)


def find_devices() -> list[str]:
    if not importlib.util.find_spec("torch"):
        return []
    import torch

    return ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures the Python client.")
    parser.add_argument("build", type=Path, help="the folder of a built tree")
    parser.add_argument("--layers", type=int, default=36, help="of the model; 36 make 1 GB")
    parser.add_argument("--repeats", type=int, default=30, choices=range(1, 251), metavar="N")
    options, devices = parser.parse_args(), find_devices()

    with private_daemon(options.build) as folder:
        measure_calls(options.build / "lib/libcall_loop.so", devices)
        if devices:
            options.device = devices[-1]
            measure_state(options, folder)


if __name__ == "__main__":
    main()
