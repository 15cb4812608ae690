"""All-reduce through collclient, on its shared memory or on PyTorch's tensors on the GPU."""

import array
import os

import collclient
from method import ELEMENT_BYTES, Rows, Team, Workload, run_peer, slots_for


def on_host(team: Team, client: collclient.Client, group: collclient.Group, size: int) -> Workload:
    count, slots = size // ELEMENT_BYTES, slots_for(2 * size)
    memory = client.alloc(2 * slots * count * ELEMENT_BYTES).cast("f")
    views = [memory[i * count : (i + 1) * count] for i in range(2 * slots)]
    own = array.array("f", [team.rank + 1]) * count
    for view in views[:slots]:
        view[:] = own

    def count_wrong() -> int:
        return count - array.array("f", views[slots].tobytes()).count(sum(range(team.ranks + 1)))

    return Workload(slots, lambda i: group.all_reduce(views[i], views[slots + i]), count_wrong)


def on_gpu(team: Team, group: collclient.Group, size: int) -> Workload:
    import torch

    shape = slots_for(2 * size), size // ELEMENT_BYTES
    inputs = list(torch.full(shape, team.rank + 1.0, device="cuda"))
    outputs = list(torch.zeros(shape, device="cuda"))
    return Workload(
        len(inputs),
        lambda i: group.start.all_reduce(inputs[i], outputs[i]),
        lambda: int((outputs[0] != sum(range(team.ranks + 1))).sum()),
        group.wait,
    )


def run_rank(team: Team, rows: Rows) -> None:
    name = f"python-{os.path.basename(team.directory)}"
    with collclient.connect() as client:
        group = client.join(name, team.rank, team.ranks)
        for row, case in rows.items():
            if case.memory == "gpu":
                team.measure(row, case, on_gpu(team, group, case.size))
            else:
                team.measure(row, case, on_host(team, client, group, case.size))


if __name__ == "__main__":
    run_peer(__doc__, run_rank)
