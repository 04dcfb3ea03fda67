"""An admin's orders hold for the whole cluster, whichever replica takes them."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import fedagg
import numpy as np
import pytest

from tests.algorithms.test_optimizers import Reference
from tests.harness import assert_same, eventually
from tests.operate.test_control import admin_of, order

from .support import ZERO, assert_everywhere, assert_unavailable, assert_verified, outcome, train_until, w


def actions(replica):
    with admin_of(replica) as admin:
        return [(entry.action, entry.detail, entry.time) for entry in admin.audit_log()]


@pytest.mark.threads
def test_each_order_takes_effect_on_the_other_replicas(cluster):
    a, b, c = replicas = cluster(ZERO, clients_per_round=3, rounds=1)
    a.push("x", w(1))
    order(a, "pause")
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(b.push, "y", w(3))
        eventually(lambda: c.status().state == "paused")
        assert "No change" in order(c, "pause")
        assert not held.done()
        order(c, "resume")
        assert held.result().position == 2

    order(b, "block", "a/b")
    assert outcome(c, "a/b", w(1000)) == "not_selected"
    order(c, "close")
    assert_everywhere(replicas, 1, w(2))
    assert a.history().round[0].closed_by_admin

    order(a, "adjust", "--clients-per-round=1", "--set=lr=0.5")
    order(b, "extend", "--by=1")
    order(a, "unblock", "a/b")
    assert c.wait("a/b").task.config["lr"].number == 0.5
    c.push("a/b", w(7))
    assert_everywhere(replicas, 2, w(7))

    late = replicas.add()
    late.wait("x")
    a.restart()
    replicas.settle()
    log = actions(b)
    expected = ["pause", "resume", "block", "close-round", "adjust", "extend", "unblock"]
    assert [row[0] for row in log] == expected
    for replica in replicas:
        status = replica.status()
        assert (status.state, status.rounds, status.clients_per_round) == ("finished", 2, 1)
        assert actions(replica) == log


def test_orders_that_race_are_all_kept(cluster):
    replicas = cluster(ZERO)

    def block(k):
        with admin_of(replicas[k % 3]) as admin:
            admin.block(f"site-{k}")

    with ThreadPoolExecutor(9) as pool:
        list(pool.map(block, range(9)))
    for replica in replicas:
        eventually(lambda replica=replica: replica.status().blocked == [f"site-{k}" for k in range(9)])


@pytest.mark.threads
def test_a_rollback_restores_the_model_and_the_optimiser_everywhere(cluster):
    model = {"w": np.zeros(4)}
    options = {"optimizer": "adam", "bias_correction": True}
    replicas = cluster(model, clients_per_round=2, keep_versions=0, **options)
    leader, b, c = replicas.by_role()
    deltas = np.random.default_rng(4).normal(size=(3, 4))

    def play(number, delta):
        for name, taker in zip("xy", (b, c), strict=True):
            taker.push(name, {"w": delta}, delta=True, round=number)
        return b.pull(number)

    first = play(1, deltas[0])
    play(2, deltas[1])
    leader.push("poisoner", {"w": np.full(4, 1e6)}, round=3)
    assert "no version 9" in b.cli("rollback", "--to=9").stderr
    assert "version 3 has the values of version 1" in order(b, "rollback", "--to=1")
    assert_everywhere(replicas, 3, first)
    summary = c.history().round[2]
    assert (summary.restored_version, summary.discarded, summary.accepted) == (1, 1, 0)
    assert outcome(c, "poisoner", {"w": np.full(4, 1e6)}, round=3) == "stale_round"

    leader.stop()
    reference = Reference(model["w"], "adam", bias_correction=True)
    reference.step(deltas[0], 1)
    np.testing.assert_allclose(play(4, deltas[2])["w"], reference.step(deltas[2], 2), rtol=0, atol=1e-12)
    leader.start()
    assert_same(leader.pull(4), b.pull(4))
    for replica in replicas:
        assert_verified(replica)


def test_a_rollback_ends_a_round_that_waits_for_a_replica(cluster):
    leader, b, c = cluster(ZERO, clients_per_round=2).by_role()
    c.push("x", w(1))
    c.stop()
    b.push("y", w(3))
    eventually(lambda: "is away" in leader.status().cluster.trouble)
    order(b, "rollback", "--to=0")
    c.start()
    assert_everywhere([leader, b, c], 1, ZERO)
    c.push("x", w(5), round=2)
    b.push("y", w(7), round=2)
    assert_everywhere([leader, b, c], 2, w(6))


def test_a_rollback_that_the_leader_cannot_make_is_given_up(cluster):
    leader, b = cluster(ZERO, 2, clients_per_round=2, away_limit="300ms").by_role()
    leader.push("x", w(2))
    b.push("y", w(2))
    assert_everywhere([leader, b], 1, w(2))
    leader.push("x", w(4), round=2)
    leader.model_path(0).write_bytes(b"damaged")
    result = b.cli("rollback", "--to=0")
    assert "the round goes on" in result.stderr
    b.push("y", w(6), round=2)
    assert_everywhere([leader, b], 2, w(5))


@pytest.mark.threads
def test_a_drained_leader_leaves_with_nothing_lost(cluster):
    replicas = cluster(ZERO, clients_per_round=2)
    old, b, c = replicas.by_role()
    old.push("x", w(1))
    assert "holds 1 of round 1's updates" in order(old, "drain", "--no-wait")
    assert old.get("/readyz").status == 503
    assert_unavailable(old, "y", w(1000))
    eventually(lambda: replicas.settle() is not old)
    assert "(draining)" in order(b, "status")
    assert "fedagg_cluster_members 3\n" in c.get("/metrics").text

    with ThreadPoolExecutor(1) as pool:
        draining = pool.submit(order, old, "drain")
        b.push("y", w(3))
        assert "it can be stopped" in draining.result()
    assert_everywhere(replicas, 1, w(2))

    assert "takes updates" in order(old, "drain", "--undo")
    old.push("x", w(5))
    with fedagg.Client(old.address, "x") as client:
        # A replica renews its list of replicas just after it has sent the receipt.
        eventually(lambda: any(replica.updates for replica in client.status().replicas))
        (own,) = (replica for replica in client.status().replicas if replica.answering)
    assert own == fedagg.Replica(old.address, False, True, False, False, 1)
    assert len(json.loads(order(c, "status", "--json"))["cluster"]["replicas"]) == 3


def test_only_a_replica_can_be_drained(daemon):
    result = daemon(ZERO).cli("drain")
    assert result.returncode != 0
    assert "no --cluster" in result.stderr


def test_a_finished_run_is_rolled_back_and_extended_under_a_connected_site(cluster):
    a, b = replicas = cluster(ZERO, 2, rounds=2)
    with fedagg.Client(a.address, "x") as client:
        loop = train_until(client, version=5, model=w)
        eventually(lambda: b.status().state == "finished")
        order(b, "rollback", "--to=1")
        assert_everywhere(replicas, 3, w(1))
        eventually(lambda: a.status().state == "finished")
        b.restart()
        assert b.wait("y").finished.version == 3
        order(b, "extend", "--by=2")
        eventually(lambda: not loop.is_alive())
    assert_everywhere(replicas, 5, w(5))
    for replica in replicas:
        assert_verified(replica)


def test_orders_stand_when_every_replica_is_killed(cluster):
    a, b = replicas = cluster(ZERO, 2, clients_per_round=3)
    a.push("x", w(1))
    for words in ("pause",), ("block", "z"), ("adjust", "--clients-per-round=2"), ("extend", "--by=5"):
        order(b, *words)
    for replica in replicas:
        replica.kill()
    for replica in replicas:
        replica.start()
    replicas.settle()
    for replica in replicas:
        status = replica.status()
        assert (status.state, status.blocked, status.rounds) == ("paused", ["z"], 15)
    order(a, "resume")
    b.push("y", w(3))
    assert_everywhere(replicas, 1, w(2))


def test_a_rounds_timeout_outlasts_a_restart_of_every_replica(cluster):
    a, b = replicas = cluster(ZERO, 2, clients_per_round=2, min_clients=1, round_timeout="1h")
    a.push("x", w(1))
    pushed = time.monotonic()
    eventually(lambda: time.monotonic() > pushed + 2.5)
    for replica in replicas:
        replica.stop()
    for replica in b, a:  # b, which has no update of its own, leads
        replica.start()
        replica.wait("y")
        assert replica.status().round_seconds >= 2
    order(b, "adjust", "--round-timeout=2s")
    assert_everywhere(replicas, 1, w(1))


def test_a_pause_does_not_count_toward_the_timeout_under_another_leader(cluster):
    replicas = cluster(ZERO, clients_per_round=2, min_clients=1, round_timeout="3s")
    leader, b, c = replicas.by_role()
    b.push("x", w(1))
    order(b, "pause")
    paused = time.monotonic()
    leader.stop()
    b.restart()
    eventually(lambda: time.monotonic() > paused + 3)
    order(c, "resume")
    c.push("y", w(3), round=1)
    assert_everywhere([b, c], 1, w(2))
