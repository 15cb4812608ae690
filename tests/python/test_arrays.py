"""What counts as an array, what is refused, and shared memory."""

import array

import collclient
import numpy as np
import pytest


def floats(count):
    return np.zeros(count, np.float32)


REFUSED = {
    "a list": (lambda group: group.all_reduce([1.0]), "not list"),
    "a scalar": (lambda group: group.all_reduce(np.float32(1)), "read-only"),
    "bytes as output": (lambda group: group.all_reduce(b"12"), "read-only"),
    "a step": (lambda group: group.all_reduce(floats(4)[::2]), "not contiguous"),
    "a strided buffer": (lambda group: group.send(memoryview(b"1234")[::2], 0), "not contiguous"),
    "int16": (lambda group: group.all_reduce(np.zeros(1, np.int16)), "no type int16"),
    "another byte order": (lambda group: group.all_reduce(np.zeros(1, ">f4")), "no type"),
    "objects": (lambda group: group.all_reduce(np.array([None])), "no type object"),
    "a short output": (lambda group: group.all_gather(floats(3), floats(2)), "3 elements"),
    "two types": (lambda group: group.all_reduce(floats(1), np.zeros(1)), "must be float32"),
    "an operator": (lambda group: group.all_reduce(floats(1), op="xor"), "xor"),
    "a scaled maximum": (lambda group: group.all_reduce(floats(1), op="max", scale=2), "scale"),
    "a root": (lambda group: group.broadcast(floats(1), root=9), "root"),
    "a stream": (lambda group: group.all_reduce(floats(1), stream="é\n"), "stream"),
    "few counts": (lambda group: group.reduce_scatter_v(floats(1), [], floats(1)), "counts"),
    "large counts": (lambda group: group.reduce_scatter_v(floats(1), [2], floats(2)), "2 elem"),
    "float rows": (
        lambda group: group.sparse_all_reduce(*(floats(1) for _ in range(4)), height=1),
        "rows must be int64",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_explains_itself_and_breaks_the_epoch(alone, case):
    call, complaint = REFUSED[case]
    with pytest.raises(collclient.InvalidError, match=complaint):
        call(alone)
    with pytest.raises(collclient.InvalidError, match=complaint):
        alone.barrier()
    alone.recover()
    alone.barrier()


def test_a_refused_value_breaks_nothing(alone):
    with pytest.raises(collclient.InvalidError):
        alone.publish("value", [1])
    alone.publish("value", floats(2))
    with pytest.raises(collclient.InvalidError, match="is float32, but out is float64"):
        alone.fetch("value", 0, np.zeros(2))
    alone.barrier()


def test_any_buffer_is_an_array(alone):
    out, numbers = bytearray(2), array.array("d", [0])
    alone.broadcast(b"hi", out, root=0)
    alone.all_reduce(np.float64(2), numbers, scale=2)
    assert (out, numbers[0]) == (b"hi", 4)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_numpy_takes_narrow_floats_from_ml_dtypes(pair, name):
    dtype = getattr(pytest.importorskip("ml_dtypes"), name)
    arrays = [np.array([0.5, 3], dtype) for _ in pair]
    for handle in [seat.start.all_reduce(mine) for seat, mine in zip(pair, arrays, strict=True)]:
        handle.wait()
    assert arrays[0].tolist() == [1, 6]


def test_a_shared_array_outlives_its_client(client):
    corner = client.zeros((1024, 1024), np.int64)[-1, -1:]
    client.close()
    corner += 1
    assert corner.tolist() == [1]


def test_shared_memory_goes_with_its_last_array(client):
    def is_mapped():
        with open("/proc/self/maps") as maps:
            return any(line.startswith(f"{address:x}-") and "coll_alloc" in line for line in maps)

    shared = client.zeros(100)
    address = shared.ctypes.data
    assert is_mapped()
    del shared
    assert not is_mapped()
