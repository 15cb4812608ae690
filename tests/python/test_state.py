"""Publishing and fetching state dicts."""

import collclient
import numpy as np
import pytest


def model(kind, value):
    return {
        "weight": kind.adopt(np.full((600, 500), value, np.float32)),
        "transposed": kind.adopt(np.arange(6.0).reshape(2, 3) * value).T,
        "half": kind.of([value] * 3, "float16"),
        "steps": kind.of(value, "int64"),
        "mask": kind.of([value % 2, 0], "bool"),
        "short": kind.of([value], "int16"),
        "empty": kind.zeros((0, 4)),
    }


def assert_equal(kind, found, expected):
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        assert found[key].dtype == array.dtype, key
        assert np.array_equal(kind.read(found[key]), kind.read(array)), key


def test_a_state_arrives_in_given_or_new_arrays(group, kind):
    if not kind.takes_states:
        return
    into = model(kind, 0)
    for version in (1, 2):
        expected = model(kind, version)
        if group.rank == 0:
            assert group.publish_state("model", expected) == version
        given = into if group.rank != 2 else dict(reversed(into.items()))
        assert group.fetch_state("model", 0, given, min_version=version).version == version
        assert_equal(kind, into, expected)
        assert_equal(kind, group.fetch_state("model", 0, like=into["half"]).arrays, expected)
        assert group.fetch_state("model", 0).arrays["half"].tolist() == [version] * 3
        group.barrier()


def test_a_fetch_never_mixes_versions(group, kind):
    if not kind.takes_states:
        return
    last, state = 30, model(kind, 0)
    if group.rank == 0:
        for version in range(1, last + 1):
            group.publish_state("model", model(kind, version))
    version = 0
    while version < last:
        version = group.fetch_state("model", 0, state, min_version=version + 1).version
        assert_equal(kind, state, model(kind, version))


@pytest.mark.parametrize(
    ("published", "complaint"),
    [
        ({"a": np.ones(3), "b": np.ones(900)}, 'into lacks "b"'),
        ({}, 'state lacks "a"'),
        ({"a": np.ones((3, 1))}, r"float64 \(3, 1\)"),
        ({"a": np.ones(3, np.int64)}, "published as int64"),
    ],
)
def test_another_layout_is_refused_and_nothing_is_written(alone, published, complaint):
    into = {"a": np.zeros(3)}
    alone.publish_state("model", into)
    alone.fetch_state("model", 0, into)
    alone.publish_state("model", published)
    for _ in range(2):
        with pytest.raises(collclient.InvalidError, match=complaint):
            alone.fetch_state("model", 0, into)
    assert not into["a"].any()
    alone.barrier()


def test_a_plain_value_does_not_pass_for_the_state_before_it(alone):
    into = {"a": np.zeros(3)}
    alone.publish_state("model", into)
    alone.fetch_state("model", 0, into)
    alone.publish("model", b"")
    with pytest.raises(collclient.InvalidError, match="not published as a state"):
        alone.fetch_state("model", 0, into)


@pytest.mark.parametrize("state", [{"a": 3}, {1: np.ones(1)}, {"a": np.array([None])}])
def test_only_named_arrays_are_published(alone, state):
    with pytest.raises(collclient.InvalidError):
        alone.publish_state("model", state)


def test_a_state_outlives_its_publisher_until_it_is_dropped(client):
    with client.join("serve", 0, 2, worker="trainer") as trainer:
        trainer.publish_state("model", {"a": np.arange(3)})
    server = client.join("serve", 1, timeout=0.05)
    assert server.fetch_state("model", "trainer").arrays["a"].tolist() == [0, 1, 2]
    client.join("serve", 0).drop("model")
    assert server.values() == []
    with pytest.raises(collclient.DeadlineError):
        server.fetch_state("model", "trainer")
