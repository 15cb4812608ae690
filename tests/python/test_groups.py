"""Seats, failures and the ends of clients and processes."""

import importlib.resources
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import collclient
import numpy as np
import pytest

from daemon import Daemon

EXAMPLES = Path(__file__).parents[2] / "libclient/python/examples"


def python(code):
    # A background job inherits SIGINT as ignored.
    prelude = (
        "import collclient, signal\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "group = collclient.connect().join('pair', 1, 2)\n"
    )
    return subprocess.Popen([sys.executable, "-c", prelude + code])


def await_pending(client, rank):
    deadline = time.monotonic() + 20
    while not client.call("group.info", group="pair")["seats"][rank].get("pending"):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_joining(client):
    client.create_group("named", 2)
    first, second = client.join("named", worker="a"), client.join("named")
    assert (first.rank, second.rank, second.size, second.parent_ranks) == (0, 1, 2, None)
    assert (second.rank_of("a"), second.worker_of(0)) == (0, "a")
    with pytest.raises(collclient.ExistsError):
        client.join("named", 0)
    with pytest.raises(collclient.NotFoundError):
        client.join("absent")
    with pytest.raises(collclient.InvalidError):
        client.join("named", -1)


def test_a_deadline_names_the_late_rank(pair):
    pair[0].set_timeout(0.02)
    with pytest.raises(collclient.DeadlineError) as caught:
        pair[0].barrier()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.kind, copy.ranks, str(copy)) == ("timeout", (1,), str(caught.value))


def test_a_survivor_shrinks_the_group_or_meets_a_replacement(client):
    survivor = client.join("pair", 0, 2, timeout=20)
    python("import os; os.kill(os.getpid(), 9)").wait()
    with pytest.raises(collclient.PeerLostError) as caught:
        survivor.barrier()
    assert caught.value.ranks == (1,)
    assert survivor.shrink("rest").size == 1
    survivor.recover()
    with python("group.barrier()") as replacement:
        survivor.barrier()
    assert replacement.returncode == 0


@pytest.mark.parametrize(
    "call", ["group.barrier()", "group.start.barrier(); group.wait()", "group.split('part', 0)"]
)
def test_ctrl_c_ends_a_wait(client, call):
    client.create_group("pair", 2)
    with python(call) as process:
        await_pending(client, 1)
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(5) == -signal.SIGINT
        finally:
            process.kill()


def test_an_interrupted_operation_goes_on(pair):
    def interrupt(*_):
        raise KeyboardInterrupt

    out, before = np.zeros(1), signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(KeyboardInterrupt):
        pair[0].recv(out, 1)
    signal.signal(signal.SIGALRM, before)
    pair[1].send(np.ones(1), 0)
    pair[0].wait()
    assert out[0] == 1


def test_a_process_may_exit_with_an_operation_unfinished(client):
    assert python("group.start.recv(bytearray(9), 0)").wait(20) == 0


def test_handles_that_have_ended_are_refused(client, alone):
    client.close()
    for call in (alone.barrier, alone.wait, alone.recover, alone.values, lambda: client.alloc(1)):
        with pytest.raises(collclient.InvalidError):
            call()
    alone.leave()
    client.close()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_cannot_use_the_parents_seat(alone):
    if (child := os.fork()) == 0:
        try:
            alone.barrier()
        finally:
            os._exit(0 if sys.exc_info()[0] is collclient.InvalidError else 1)
    assert os.waitpid(child, 0)[1] == 0
    alone.barrier()


def test_a_lost_daemon_is_unavailable():
    with Daemon('{"gpus": []}') as daemon, collclient.connect(daemon.socket) as client:
        handle = client.join("pair", 0, 2).start.barrier()
        daemon.process.kill()
        with pytest.raises(collclient.UnavailableError):
            handle.wait()
        daemon.process.wait()
        with pytest.raises(collclient.UnavailableError):
            collclient.connect(daemon.socket)


def test_the_package_is_typed_and_imports_no_framework(client):
    assert importlib.resources.files("collclient").joinpath("py.typed").is_file()
    assert collclient.__version__ == client.call("status")["version"]
    check = "import sys; assert not {'numpy', 'torch', 'cupy'} & sys.modules.keys()"
    assert python(check).wait() == 0


def test_the_example_reaches_the_same_loss_with_a_replacement(daemon):
    output = subprocess.check_output([sys.executable, EXAMPLES / "train.py"], text=True, timeout=90)
    losses = [float(line.split()[-1]) for line in output.splitlines() if "final loss" in line]
    assert "was killed" in output
    assert losses[0] == losses[1] < 0.02
