"""Every operation, among three processes, on every kind of array."""

import collclient
import numpy as np
import pytest


def test_all_reduce_in_place_and_into_an_output(group, kind):
    array, out = kind.of([[group.rank, 1], [2, 3]]), kind.zeros(4)
    group.all_reduce(array, out)
    assert kind.list(out) == [3, 3, 6, 9]
    group.all_reduce(array, op="max")
    assert kind.list(array) == [[2, 1], [2, 3]]


def test_every_operator_and_plain_type(group, kind):
    for dtype in ("int8", "uint8", "int32", "uint32", "int64", "uint64", "f2", "f4", "f8"):
        for op, expected in {"sum": 9, "prod": 24, "min": 2, "max": 4, "avg": 3}.items():
            array = kind.of([group.rank + 2], dtype)
            group.all_reduce(array, op=op)
            assert kind.list(array) == [expected], (dtype, op)


def test_large_scalar_and_empty_arrays(group, kind):
    ramp = np.arange(3_000_001, dtype=np.int32)
    large, scalar = kind.adopt(ramp * group.rank), kind.of(2)
    for array in (large, scalar, kind.zeros((0, 3))):
        group.all_reduce(array)
    assert np.array_equal(kind.read(large), ramp * 3)
    assert kind.list(scalar) == 6


def test_scaled_sums(group, kind):
    for scale in (group.rank / 2, kind.of([group.rank / 2])):
        array = kind.of([2, 4])
        group.all_reduce(array, scale=scale)
        assert kind.list(array) == [3, 6]


def test_operations_with_a_root(group, kind):
    is_root = group.rank == 1
    array = kind.of([group.rank, 5])
    group.reduce(array, root=1)
    assert kind.list(array) == ([3, 15] if is_root else [group.rank, 5])
    group.broadcast(array, root=1)
    assert kind.list(array) == [3, 15]

    whole, share = kind.zeros(3) if is_root else None, kind.zeros(1)
    group.gather(kind.of([group.rank + 7]), whole, root=1)
    group.scatter(whole, share, root=1)
    assert kind.list(share) == [group.rank + 7]


def test_operations_on_shares(group, kind):
    rank, whole, share = group.rank, kind.zeros(3), kind.zeros(1)
    group.all_gather(kind.of([rank + 1]), whole)
    assert kind.list(whole) == [1, 2, 3]
    group.reduce_scatter(whole, share)
    assert kind.list(share) == [3 * (rank + 1)]
    group.all_to_all(kind.of([10 * rank + peer for peer in range(3)]), whole)
    assert kind.list(whole) == [rank, 10 + rank, 20 + rank]


def test_uneven_operations(group, kind):
    rank, counts = group.rank, [0, 1, 2]
    mine, out = kind.of([rank] * rank), kind.zeros(5)
    assert group.all_gather_v(mine, out) == counts
    assert kind.list(out) == [1, 2, 2, 0, 0]
    whole = kind.zeros(3) if rank == 0 else None
    assert group.gather_v(mine, whole, root=0) == counts

    share = kind.zeros(rank)
    group.scatter_v(whole, counts if rank == 0 else None, share, root=0)
    assert kind.list(share) == [rank] * rank
    group.reduce_scatter_v(kind.of([1, 2, 3]), counts, share)
    assert kind.list(share) == [[], [3], [6, 9]][rank]

    out = kind.zeros(3 * rank)
    group.all_to_all_v(kind.of([rank] * 3), counts, out, [rank] * 3)
    assert kind.list(out) == [peer for peer in range(3) for _ in range(rank)]


def test_too_small_an_output_says_what_is_needed(group, kind):
    with pytest.raises(collclient.InvalidError) as caught:
        group.all_gather_v(kind.zeros(4), kind.zeros(11))
    assert caught.value.needed == 12


def test_sparse_operations(group, kind):
    mine = [[], [7, 2], [7]][group.rank]
    rows = kind.of(mine, "int64")
    values = kind.adopt(np.full((len(mine), 2), group.rank, np.float32))
    out_rows, out_values = kind.zeros(4, "int64"), kind.zeros((4, 2))
    assert group.sparse_all_gather(rows, values, out_rows, out_values, height=9) == [0, 2, 1]
    assert kind.list(out_rows)[:3] == [7, 2, 7]
    assert group.sparse_all_reduce(rows, values, out_rows, out_values, height=9) == 2
    assert kind.list(out_rows)[:2] == [2, 7]
    assert kind.list(out_values)[:2] == [[1, 1], [3, 3]]


def test_a_bundle_passes_arrays_round_a_ring(client, group, kind):
    after, before = (group.rank + 1) % 3, (group.rank - 1) % 3
    out, total = kind.zeros(2), kind.zeros(3)
    with client.bundle():
        group.start.send(kind.of([group.rank] * 2), after, tag=4)
        with client.bundle():
            group.start.recv(out, before, tag=4)
        counts = group.start.all_gather_v(kind.of([1]), total)
    assert counts.done()
    assert (kind.list(out), counts.wait()) == ([before] * 2, [1, 1, 1])


def test_values_are_fetched_by_any_rank(group, kind):
    assert group.publish("dense", kind.of([group.rank, 8], "int32")) == 1
    group.publish_sparse("rows", kind.of([5], "int64"), kind.of([[1, 2]]), height=6)
    peer, out = (group.rank + 1) % 3, kind.zeros(3, "int32")
    value = group.fetch("dense", peer, out)
    assert (value.version, value.dtype, value.elements) == (1, "int32", 2)
    assert kind.list(out) == [peer, 8, 0]

    out = kind.zeros(64, "uint8")
    wanted = [collclient.Wanted("dense", peer), collclient.Wanted("rows", peer)]
    _, sparse = group.fetch_many(wanted, out)
    assert (sparse.height, sparse.width, sparse.elements) == (6, 2, 2)
    assert np.frombuffer(kind.read(out), np.int64, 1, sparse.rows_offset).tolist() == [5]
    assert np.frombuffer(kind.read(out), np.float32, 2, sparse.offset).tolist() == [1, 2]


def test_a_mismatch_names_the_rank_and_recovery_goes_on(group, kind):
    group.barrier()
    with pytest.raises(collclient.MismatchError) as caught:
        group.all_reduce(kind.zeros(5 if group.rank == 2 else 4))
    assert (caught.value.ranks, caught.value.epoch, caught.value.written) == ((2,), 1, False)
    assert group.recover() == 1
    array = kind.of([1])
    group.all_reduce(array)
    assert (kind.list(array), group.epoch) == ([3], 2)


def test_a_strided_array_is_refused_on_every_rank(group, kind):
    array = kind.zeros((4, 4))
    group.barrier()  # a rank that joined after the refusal would be in the next epoch
    if group.rank == 1:
        array = type(array)(array.tensor.T) if hasattr(array, "tensor") else array.T
    with pytest.raises(collclient.InvalidError, match="not contiguous"):
        group.all_reduce(array)
    with pytest.raises(collclient.InvalidError, match="not contiguous") as caught:
        group.wait()
    assert caught.value.ranks == (1,)


def test_derived_groups(group):
    ends = group.subgroup(f"{group.name}-ends", [2, 0])
    assert (ends and (ends.rank, ends.parent_ranks)) == [(1, (2, 0)), None, (0, (2, 0))][group.rank]
    half = group.split(f"{group.name}-half", None if group.rank == 0 else 5, key=-group.rank)
    if half:
        array = np.array([group.rank])
        half.broadcast(array, root=0)
        assert (half.name, array[0]) == (f"{group.name}-half/5", 2)
    assert group.local_rank == group.rank
    group.barrier()
