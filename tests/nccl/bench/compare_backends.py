"""Compares PyTorch through colld with Gloo and NCCL, for ranks that share one card."""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
CONTENDERS = ["colld", "Gloo", "NCCL"]
TITLES = {
    "step": "DDP step",
    "first": "First all-reduce of the first process group",
    "later": "`new_group` and its first all-reduce",
    "in_c": "`ncclCommInitRank` and the first all-reduce, from C",
}


def run_together(commands: list[tuple[list[str], dict[str, str]]], timeout: float) -> list[Any]:
    """The JSON lines of the first command, as far as it came."""
    deadline = time.monotonic() + timeout
    processes = [
        subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True)
        for command, variables in commands
    ]
    try:
        while time.monotonic() < deadline:
            statuses = [process.poll() for process in processes]
            if any(statuses) or None not in statuses:
                break
            time.sleep(0.05)
    finally:
        for process in processes:
            process.kill()
    lines = processes[0].communicate()[0].splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


def measure(contender: str, ranks: int, bin_dir: Path, timeout: float) -> dict[str, Any]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    prefix = [str(bin_dir / "collctl"), "run", "--"] if contender == "colld" else []
    program = [*prefix, sys.executable, str(HERE / "torch_rank.py")]
    program += ["gloo" if contender == "Gloo" else "nccl"]
    common = {"PYTHONPATH": str(HERE.parent), "OMP_NUM_THREADS": "1"}
    common |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    commands = [
        ([*program, str(rank), str(ranks), port], common | {"NCCL_HOSTID": f"rank{rank}"})
        for rank in range(ranks)
    ]
    rows = {row["name"]: row for row in run_together(commands, timeout)}
    if contender != "Gloo":
        peer = [*prefix, str(bin_dir / "peer-nccl"), str(ranks), "1", "4096"]
        for row in run_together([(peer, common)], timeout):
            if row.get("wrong") == 0:
                rows["in_c"] = {"ms": row["time_us"] / 1000}
    progress = {name: round(row["ms"], 2) for name, row in rows.items()}
    print(f"{contender}, {ranks} ranks: {progress}", file=sys.stderr)
    return rows


def print_comparison(results: dict[int, dict[str, dict[str, Any]]]) -> None:
    print("Milliseconds of the slowest rank, in float32. NCCL has one NCCL_HOSTID for each rank.\n")
    print("| | Ranks | colld | Gloo | NCCL | Gloo / colld | NCCL / colld |")
    print("| --- |" + " ---: |" * 6)
    for name, title in TITLES.items():
        for ranks, by_contender in results.items():
            rows = [by_contender[contender].get(name) for contender in CONTENDERS]
            own = rows[0]
            times = [f"{row['ms']:.1f}" if row else "" for row in rows]
            ratios = [f"{row['ms'] / own['ms']:.1f}" if row and own else "" for row in rows[1:]]
            detail = f": {own['detail']}" if own and "detail" in own else ""
            print(f"| {' | '.join([title + detail, str(ranks), *times, *ratios])} |", flush=True)


def print_overhead(program: Path, timeout: float) -> None:
    for row in run_together([([str(program)], {})], timeout):
        through, direct = row["nccl_us"], row["direct_us"]
        print(f"A repeated call takes {through:.2f} µs as ncclAllReduce and {direct:.2f} µs as")
        print(f"coll_all_reduce, so the NCCL library adds {through - direct:.2f} µs.\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, required=True)
    parser.add_argument("--ranks", type=int, nargs="*", default=[2, 4])
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each contender")
    options = parser.parse_args()

    print_overhead(options.bin / "nccl-overhead", options.timeout)
    print_comparison(
        {
            ranks: {name: measure(name, ranks, options.bin, options.timeout) for name in CONTENDERS}
            for ranks in options.ranks
        }
    )


if __name__ == "__main__":
    main()
