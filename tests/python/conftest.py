"""A test that takes `group` runs in every process of a crew. The others run here, with `client`.

$COLLD_BIN names the folder of the daemon under test.
"""

import os

import collclient
import pytest
from crew import Crew
from kinds import KINDS

from daemon import Daemon


@pytest.fixture(scope="session")
def daemon():
    with Daemon() as started:
        os.environ["COLLD_SOCKET"] = started.socket
        yield started


@pytest.fixture(scope="session")
def crew(daemon):
    with Crew() as started:
        yield started


@pytest.fixture
def client(daemon):
    with collclient.connect(daemon.socket) as connected:
        yield connected
    with collclient.connect(daemon.socket) as janitor:
        for group in janitor.call("group.list")["groups"]:
            if group["group"] != "world":  # it is built in
                janitor.destroy_group(group["group"])


@pytest.fixture
def alone(client):
    return client.join("alone", 0, 1, timeout=20)


@pytest.fixture
def pair(client):
    return [client.join("pair", rank, 2, timeout=20) for rank in range(2)]


@pytest.fixture
def group(crew):
    return crew


@pytest.fixture(params=[pytest.param(name, marks=KINDS[name].marks) for name in KINDS])
def kind(request):
    if reason := KINDS[request.param].missing():
        pytest.skip(reason)
    return request.param


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if "group" not in pyfuncitem.funcargs:
        return None
    pyfuncitem.funcargs["group"].run(pyfuncitem.function, pyfuncitem.funcargs)
    return True
