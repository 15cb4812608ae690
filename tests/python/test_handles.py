"""Handles, bundles and threads."""

import select
import weakref
from concurrent.futures import ThreadPoolExecutor

import collclient
import numpy as np
import pytest


def test_a_handle_follows_its_operation(pair):
    out = np.zeros(2)
    handle = pair[0].start.recv(out, 1)
    assert not handle.done()
    assert not handle.arrived()
    assert not select.select([handle], [], [], 0)[0]
    with pytest.raises(TimeoutError):
        handle.wait(0.03)
    pair[1].send(np.ones(2), 0)
    assert select.select([handle], [], [], 10)[0]
    assert (handle.wait(), handle.done(), handle.arrived()) == (None, True, True)
    assert out.tolist() == [1, 1]


def test_an_array_lives_until_its_operation_ends_even_without_the_handle(pair):
    array, out = np.arange(100_000.0), np.zeros(100_000)
    alive = weakref.ref(array)
    pair[0].start.send(array, 1)
    del array
    assert alive() is not None
    pair[1].recv(out, 0)
    pair[0].wait()
    assert alive() is None
    assert out[-1] == 99_999


def test_dropped_handles_do_not_pile_up_behind_a_slow_one(pair):
    pair[0].start.recv(np.zeros(1), 1, tag=1)
    arrays = []
    for _ in range(100):
        array = np.zeros(1)
        arrays.append(weakref.ref(array))
        pair[0].start.send(array, 1)
        pair[1].recv(np.zeros(1), 0)
    assert sum(alive() is not None for alive in arrays) < 10


def test_the_group_raises_once_what_no_handle_has(alone):
    alone.set_timeout(0.01)
    alone.start.fetch("absent", 0, np.zeros(1))
    with pytest.raises(collclient.DeadlineError):
        alone.wait()
    alone.wait()


def test_a_failure_is_raised_at_every_wait(pair):
    handle = pair[0].start.barrier()
    pair[1].abort()
    with pytest.raises(collclient.AbortedError):
        handle.wait()
    pair[0].leave()
    with pytest.raises(collclient.AbortedError):
        handle.wait()


def test_a_bundle_spans_seats_and_need_not_wait(client, pair):
    arrays = [np.array([1.0]), np.array([2.0])]
    with client.bundle(wait=False):
        handles = [seat.start.all_reduce(mine) for seat, mine in zip(pair, arrays, strict=True)]
    handles[1].wait()
    assert (handles[0].done(), arrays[0][0]) == (True, 3)


def test_a_bundle_that_raises_submits_nothing(client, alone):
    out = np.zeros(1)
    with pytest.raises(collclient.InvalidError, match=r"use group\.start"), client.bundle():
        alone.start.all_reduce(np.ones(1), out)
        alone.barrier()
    with pytest.raises(collclient.InvalidError):
        alone.wait()
    assert out[0] == 0


def test_a_refusal_that_is_caught_still_refuses_its_bundle(client, pair):
    with pytest.raises(collclient.InvalidError, match="not list"), client.bundle():
        pair[0].start.barrier()
        with pytest.raises(collclient.InvalidError):
            pair[1].start.all_reduce([1])


def test_waits_let_other_threads_run(pair):
    def count(seat):
        total = np.zeros(1, np.int64)
        for _ in range(300):
            seat.all_reduce(np.ones(1, np.int64), total)
        return total[0]

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(count, pair)) == [2, 2]


def test_threads_may_share_a_seat_and_a_handle(pair):
    with ThreadPoolExecutor(8) as pool:
        handle = pair[0].start.barrier()
        waits = [pool.submit(handle.wait) for _ in range(3)]
        versions = pool.map(lambda _: pair[0].publish("value", b"x"), range(200))
        assert sorted(versions) == list(range(1, 201))
        pair[1].barrier()
        assert [wait.result() for wait in waits] == [None] * 3


@pytest.mark.parametrize("call", [lambda seat: seat.barrier(), lambda seat: seat.split("part", 0)])
def test_closing_frees_a_thread_that_waits(client, pair, call):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(call, pair[0])
        while not client.call("group.info", group="pair")["seats"][0]["pending"]:
            pass
        client.close()
        assert isinstance(waiting.exception(10), collclient.Error)
