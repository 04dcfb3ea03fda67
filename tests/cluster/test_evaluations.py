"""Evaluations, when each call of a client may reach another replica."""

import pytest

from tests.harness import assert_same, eventually, load_model
from tests.harness.cluster import patiently

from .support import ZERO, assert_verified, w


def report(replica, name, version, weight=1, **metrics):
    return patiently(replica.client.report, name, version, weight, **metrics)


def task_of(replica, name):
    answer = replica.wait(name, evaluates=True)
    return answer.WhichOneof("answer")


def scores(replica, count):
    eventually(lambda: len(replica.history().evaluation) == count)
    return [(row.version, row.clients, row.metrics["loss"], row.best) for row in replica.history().evaluation]


@pytest.mark.threads
def test_reports_meet_and_the_best_version_is_kept_everywhere(cluster, shared_etcd):
    replicas = cluster(ZERO, clients_per_round=2, rounds=4, keep_versions=1, keep_best="loss:min")
    losses = [9, 2, 5, 6, 7]
    for version, loss in enumerate(losses):
        for k, name in enumerate("xy"):
            replicas[(version + k) % 3].pull(version)
            assert task_of(replicas[(version + k) % 3], name) == "evaluate"
        for k, (name, offset, weight) in enumerate([("x", -3, 1), ("y", 1, 3)]):
            told, again, asked = (replicas[(version + k + step) % 3] for step in (1, 2, 0))
            assert report(told, name, version, weight, loss=loss + offset)
            assert report(again, name, version, weight, loss=1000)  # a repeat
            assert task_of(asked, name) == ("task" if version < 4 else "finished")
        for k, name in enumerate("xy" if version < 4 else ""):
            replicas[k].push(name, w(version + 1), round=version + 1)

    expected = [(version, 2, loss, version < 2) for version, loss in enumerate(losses)]
    replicas[0].restart()
    replicas.add()
    for replica in replicas:
        assert scores(replica, 5) == expected
        eventually(lambda replica=replica: replica.kept_versions() == [1, 4])
        assert replica.status().best_version == 1
        assert_same(load_model(replica.state_dir / "models/best.safetensors"), w(1))
    assert not report(replicas[1], "z", 2, loss=0)
    assert len(replicas[1].history(per_client=True).evaluated) == 10
    assert all("/jurors/4/" in key for key in shared_etcd.keys(replicas.prefix + "live/jurors/"))
    assert_verified(replicas[-1])


def test_a_client_that_has_only_asked_is_awaited_by_the_leader(cluster):
    leader, follower = cluster(ZERO, 2, keep_versions=1).by_role()
    assert task_of(follower, "slow") == "evaluate"
    eventually(lambda: leader.status().evaluating == [0])
    for number in (1, 2):
        leader.push("x", w(number), round=number)
    assert_same(leader.pull(2), w(2))
    assert_same(leader.pull(0), ZERO)
    assert report(leader, "slow", 0, loss=1)
    assert scores(follower, 1) == [(0, 1, 1, False)]


def test_a_replica_that_joins_late_fetches_the_versions_that_are_kept(cluster):
    replicas = cluster(ZERO, 2, keep_versions=3, optimizer="momentum")
    for number in range(1, 6):
        replicas[0].push("x", w(number), round=number)
        replicas[0].pull(number)
    late = replicas.add()
    eventually(lambda: late.kept_versions() == [3, 4, 5])
    assert_same(late.pull(3), replicas[0].pull(3))
    assert_verified(late)
