"""Replicas that are killed, with and without their disks, and an etcd that is gone."""

import grpc
import numpy as np
import pytest

from tests.durability.support import filled
from tests.harness import assert_same, eventually, failure_of, pb, pb_grpc, push_messages, refusal_of
from tests.harness.cluster import Cluster
from tests.harness.etcd import Etcd

from .support import (
    ZERO,
    assert_everywhere,
    assert_not_published,
    assert_unavailable,
    assert_verified,
    await_resend,
    discards,
    is_left_alone,
    outcome,
    w,
)


@pytest.mark.threads
@pytest.mark.parametrize("role", [0, 1], ids=["leader", "follower"])
def test_a_round_waits_for_a_replica_that_comes_back_with_its_disk(cluster, role):
    replicas = cluster(ZERO, clients_per_round=4).by_role()
    victim, other = replicas[role], replicas[2]
    victim.push("x", w(4))
    victim.push("y", w(8))
    victim.kill()
    assert_verified(victim)
    assert other.push("x", w(4), round=1).repeated
    assert is_left_alone(other, "y", 1)
    other.push("z", w(16))
    other.push("last", w(32))
    assert_not_published(other, 1, patience=0.3)

    victim.start()
    assert_everywhere(replicas, 1, w(15))
    assert victim.contributors(1) == ["x", "y", "z", "last"]
    assert discards(other, 1) == []


def test_a_checkpoint_brings_back_only_the_replicas_own_updates(cluster):
    size = 100_000
    a, b = replicas = cluster(filled(0, size), 2, clients_per_round=10, disk_budget="2MiB")
    for client in range(8):
        taker = b if client in (1, 4) else a
        eventually(lambda taker=taker, k=client: outcome(taker, str(k), filled(k, size)) != "busy")
    eventually(lambda: any(a.state_dir.glob("journal/*.checkpoint")))
    for client in (8, 9):
        a.kill()
        assert_verified(a)
        a.start()
        assert a.push("0", filled(0, size), round=1).repeated
        eventually(lambda k=client: outcome(a, str(k), filled(k, size)) != "busy")
    assert_everywhere(replicas, 1, filled(4.5, size))
    assert a.contributors(1) == list("0123456789")
    assert discards(b, 1) == []


def test_all_replicas_are_killed_at_once(cluster):
    replicas = cluster(ZERO, clients_per_round=4)
    for replica, name, value in zip(replicas, "xyz", (4, 8, 16), strict=True):
        replica.push(name, w(value))
    for replica in replicas:
        replica.kill()
    for replica in replicas:
        replica.start()
    replicas[0].push("last", w(32))
    assert_everywhere(replicas, 1, w(15))
    assert discards(replicas[0], 1) == []


def test_under_round_durability_a_restart_gives_up_its_updates_at_once(cluster):
    a, b = replicas = cluster(ZERO, 2, clients_per_round=3, durability="round", away_limit="1h")
    a.push("x", w(1000))
    b.push("y", w(3))
    a.kill()
    a.start()
    await_resend(b, "x", 1)
    assert is_left_alone(a, "y", 1)
    assert not a.push("x", w(6), round=1).repeated
    a.push("z", w(9))
    assert_everywhere(replicas, 1, w(6))
    assert discards(b, 1) == [(a.address, 1, "lost")]


def test_a_replica_with_an_empty_disk_copies_the_run_and_its_clients_send_again(cluster):
    a, b = replicas = cluster(ZERO, 2, clients_per_round=2, away_limit="200ms")
    a.push("x", w(1))
    b.push("y", w(3))
    assert_everywhere(replicas, 1, w(2))
    a.push("x", w(1000), round=2)
    a.wipe()
    a.start()
    await_resend(b, "x", 2)
    assert_same(a.pull(1), w(2))
    assert not a.push("x", w(5), round=2).repeated
    b.push("y", w(7), round=2)
    assert_everywhere(replicas, 2, w(6))
    assert [each[:2] for each in discards(a, 2)] == [(a.address, 1)]
    assert a.history(per_client=True) == b.history(per_client=True)
    assert_verified(a)


@pytest.mark.parametrize("returns", ["in the round", "later"])
def test_past_the_limit_a_whole_sum_is_discarded_and_never_comes_back(cluster, returns):
    leader, victim, other = replicas = cluster(ZERO, clients_per_round=3, away_limit="500ms").by_role()
    victim.push("x", w(1000))
    victim.push("y", w(3))
    victim.stop()
    other.push("z", w(6))  # which fills the round, so that it has to open again
    for name in "xy":
        await_resend(other, name, 1)
    assert is_left_alone(other, "z", 1)
    eventually(lambda: leader.status().accepted == 1)

    if returns == "in the round":
        victim.start()
    taker = victim if victim.process else leader
    assert not taker.push("y", w(3), round=1).repeated
    taker.push("x", w(9), round=1)
    assert_same(other.pull(1), w(6))
    if returns == "later":
        victim.start()
    assert_everywhere(replicas, 1, w(6))
    for replica in replicas:
        assert discards(replica, 1) == [(victim.address, 2, "away")]
        assert replica.contributors(1) == ["z", "y", "x"]

    for name, value in zip("xyz", (1, 2, 6), strict=True):
        victim.push(name, w(value), round=2)
    assert_everywhere(replicas, 2, w(3))
    assert discards(leader, 2) == []


def test_a_leader_that_wakes_from_a_pause_publishes_nothing_of_its_own(cluster):
    replicas = cluster(ZERO, clients_per_round=2, away_limit="200ms")
    old, b, c = replicas.by_role()
    old.push("x", w(1000))
    old.pause()
    with old.client.upload(*push_messages("y", w(3000), round=1)) as waiting:
        waiting.end()  # it finds a full round of its own when it wakes
        await_resend(b, "x", 1)
        b.push("x", w(1), round=1)
        c.push("z", w(3), round=1)
        assert_everywhere([b, c], 1, w(2))
        old.resume()
        assert refusal_of(waiting.receipt).reason in ("unavailable", "stale_round")
    assert_everywhere(replicas, 1, w(2))
    assert discards(old, 1) == [(old.address, 1, "away")]
    assert replicas.settle() is not old


def test_a_version_on_offer_gives_way_when_its_only_holder_stays_away(cluster):
    replicas = cluster(ZERO, clients_per_round=1, away_limit="200ms")
    old, *rest = replicas.by_role()
    for replica in rest:
        replica.stop()
    old.push("x", w(1000))
    eventually(lambda: any(old.state_dir.glob("offer/*.safetensors")))
    old.pause()
    for replica in rest:
        replica.start()
    await_resend(rest[0], "x", 1)
    rest[0].push("y", w(1), round=1)
    assert_everywhere(rest, 1, w(1))
    old.resume()
    assert_everywhere(replicas, 1, w(1))
    assert old.contributors(1) == ["y"]
    assert_verified(old)


def test_without_etcd_pushes_are_refused_for_now_and_pulls_go_on(tmp_path):
    with (
        Etcd(tmp_path / "etcd") as etcd,
        Cluster(tmp_path, etcd.endpoints, ZERO, clients_per_round=2) as replicas,
    ):
        a, b = replicas.grow(2)
        a.push("x", w(1))
        b.push("y", w(3))
        assert_everywhere(replicas, 1, w(2))
        a.push("x", w(5), round=2)

        etcd.kill()
        for restarts in (False, True):
            if restarts:
                a.kill()
                a.start()
                a.status()  # once it has found that it must serve what it has
            for replica in replicas:
                assert_unavailable(replica, "y", w(1000), round=2)
                assert_same(replica.client.pull(), w(2))
                assert_same(replica.client.pull(0), ZERO)
                assert "etcd" in eventually(lambda replica=replica: replica.client.status().cluster.trouble)
                assert failure_of(replica.client.wait, "x", after_round=2)[0] == grpc.StatusCode.UNAVAILABLE

        etcd.start()
        b.push("y", w(7), round=2)
        assert_everywhere(replicas, 2, w(6))
        assert discards(a, 2) == []


def test_a_replica_that_starts_without_etcd_does_not_answer_by_its_own_options(tmp_path):
    with (
        Etcd(tmp_path / "etcd") as etcd,
        Cluster(tmp_path, etcd.endpoints, ZERO, rounds=1) as replicas,
    ):
        a, b = replicas.grow(2)
        a.push("x", w(1))
        assert_everywhere(replicas, 1, w(1))
        b.restart(rounds=2, hold=True)
        eventually(lambda: a.status().state == "held")

        etcd.kill()
        a.kill()
        a.start()
        assert a.status().version == 1
        admin = pb_grpc.AdminStub(a.client.channel)
        for call in (
            lambda: list(admin.AwaitTurn(pb.TurnRequest(), timeout=60)),
            lambda: admin.Release(pb.ReleaseRequest(round=2), timeout=60),
            lambda: a.client.wait("x", after_round=1),
        ):
            assert failure_of(call)[0] == grpc.StatusCode.UNAVAILABLE

        etcd.start()
        b.restart(rounds=1)
        eventually(lambda: a.status().state == "finished")
        assert_verified(a)


def test_a_claim_whose_answer_never_came_counts_once_if_at_all(tmp_path):
    """A paused etcd finds the claims in its sockets when it wakes, long after the pushes were refused."""
    model = {"w": np.zeros(3)}
    x, y, z = ({"w": 3 * row} for row in np.eye(3))
    with (
        Etcd(tmp_path / "etcd") as etcd,
        Cluster(tmp_path, etcd.endpoints, model, clients_per_round=3) as replicas,
    ):
        a, b = replicas.grow(2)
        etcd.pause()
        assert_unavailable(a, "x", x, round=1)
        assert_unavailable(b, "y", y, round=1)
        assert_same(a.client.pull(), model)
        etcd.resume()
        b.push("x", x, round=1)
        b.push("y", y, round=1)
        a.push("z", z, round=1)
        assert_everywhere(replicas, 1, {"w": np.ones(3)})
        assert discards(a, 1) == []
