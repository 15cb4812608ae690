"""What is particular to PyTorch, and to streams."""

import contextlib
import signal
import subprocess
import sys

import collclient
import pytest
from collclient import _arrays
from kinds import Foreign, lacks

torch = pytest.importorskip("torch")

NO_GPU = lacks("torch", needs_gpu=True)
NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(bool(NO_GPU), reason=str(NO_GPU))]
NARROW = [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
SLOW_KERNEL_CYCLES = 40_000_000

on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])


def on_gpu(test):
    return NEEDS_GPU[0](NEEDS_GPU[1](test))


@on_each_device
def test_narrow_floats(group, device):
    for dtype in NARROW:
        tensor = torch.tensor([0.5, 2.0]).to(dtype).to(device)
        group.all_reduce(tensor)
        assert tensor.cpu().float().tolist() == [1.5, 6], dtype


@on_each_device
def test_parameters_and_slices(group, device):
    parameter = torch.nn.Parameter(torch.ones(4, 2, device=device))
    group.all_reduce(parameter[1:3])
    assert parameter[:, 0].tolist() == [1, 3, 3, 1]


@on_each_device
def test_a_module_is_handed_over(group, device):
    def module(seed):
        torch.manual_seed(seed)
        made = torch.nn.Sequential(torch.nn.Linear(700, 900).bfloat16(), torch.nn.BatchNorm1d(4))
        for i, dtype in enumerate(NARROW):
            made.register_buffer(f"narrow{i}", torch.rand(5).to(dtype))
        return {**made.to(device).state_dict(keep_vars=True), "on the host": torch.rand(2)}

    own = module(group.rank)
    if group.rank == 0:
        group.publish_state("module", own)
    with torch.inference_mode():
        group.fetch_state("module", 0, own)
    group.fetch_state("module", 0, own)
    for key, tensor in module(0).items():
        assert torch.equal(own[key].cpu().float(), tensor.cpu().float()), key


def test_a_shared_tensor(client, alone):
    tensor = client.zeros((2, 3), torch.bfloat16)
    alone.all_reduce(torch.ones(6, dtype=torch.bfloat16), tensor)
    assert tensor.tolist() == [[1] * 3] * 2
    assert client.zeros(0, torch.float32).shape == (0,)


def test_tensors_without_plain_memory_are_refused(alone):
    for tensor in (torch.eye(2).to_sparse(), torch.ones(2, device="meta"), torch.ones(1).expand(3)):
        with pytest.raises(collclient.InvalidError):
            alone.publish("value", tensor)


@on_gpu
def test_operations_take_their_place_on_the_stream(group):
    stream = torch.cuda.Stream()
    for count in (16, 4_000_000):
        for way in ("current", "interface", "given"):
            tensor = torch.zeros(count, device="cuda").fill_(0).add_(0)
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                # The way that PyTorch takes before it has DLPack's exchange interface.
                assert _arrays.describe(tensor)[-1] == stream.cuda_stream
                torch.cuda._sleep(SLOW_KERNEL_CYCLES)
                tensor.fill_(1)
            with contextlib.nullcontext() if way == "given" else torch.cuda.stream(stream):
                array = Foreign(tensor) if way == "interface" else tensor
                handle = group.start.all_reduce(array, stream=stream if way == "given" else None)
            with torch.cuda.stream(stream):
                assert tensor.add_(1).cpu().unique().tolist() == [4], (count, way)
            handle.wait()


@on_gpu
def test_a_large_tensor_is_not_copied(client, group):
    tensor = torch.ones(200_000_000, dtype=torch.uint8, device="cuda")
    group.all_reduce(tensor)
    assert client.call("status")["buffers"]["gpu_bytes"] >= 3 * tensor.numel()
    group.barrier()
    assert tensor[-1].item() == 3


@on_gpu
def test_a_graph_replays_its_operations(group):
    tensor, graph = torch.zeros(1000, device="cuda"), torch.cuda.CUDAGraph()
    group.all_reduce(tensor.add_(0))
    with torch.cuda.graph(graph):
        group.all_reduce(tensor.add_(1))
    for _ in range(2):
        graph.replay()
    group.wait()
    assert tensor[-1].item() == 12


@on_gpu
def test_ctrl_c_ends_a_call_that_blocks_in_the_library(client):
    client.create_group("pair", 2)
    code = (
        "import collclient, signal, torch\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "group = collclient.connect().join('pair', 0, 2)\n"
        "group.all_reduce(torch.zeros(4), torch.empty(4, device='cuda'))\n"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        try:
            while not client.call("group.info", group="pair")["seats"][0].get("pending"):
                with pytest.raises(subprocess.TimeoutExpired):
                    process.wait(0.05)
            process.send_signal(signal.SIGINT)
            assert process.wait(8) == -signal.SIGINT
        finally:
            process.kill()
