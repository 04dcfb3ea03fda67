"""Replicas that run on, but whose packets vanish."""

import pytest

from tests.harness import assert_same

from .support import (
    ZERO,
    assert_everywhere,
    assert_not_published,
    assert_unavailable,
    await_resend,
    discards,
    w,
)


@pytest.mark.parametrize("cut_from", ["all", pytest.param("etcd", marks=pytest.mark.slow)])
def test_a_leader_that_is_cut_off_publishes_nothing_and_catches_up(network, cut_from):
    etcd = network.etcd()
    replicas = network.cluster(etcd, ZERO, clients_per_round=2, away_limit="200ms")
    old, b, c = replicas.by_role()
    old.push("x", w(1000))
    network.cut([old], etcd.members + ([b, c] if cut_from == "all" else []))
    assert_unavailable(old, "y", w(3000), round=1)

    await_resend(b, "x", 1)
    for number in (1, 2):
        b.push("x", w(number), round=number)
        c.push("z", w(3 * number), round=number)
        assert_everywhere([b, c], number, w(2 * number))
    assert_not_published(old, 1, patience=0.2)
    assert_same(old.client.pull(), ZERO)

    network.heal()
    assert replicas.settle() is not old
    assert_same(old.pull(2), w(4))
    old.push("x", w(5), round=3)
    old.push("y", w(7), round=3)
    assert_everywhere(replicas, 3, w(6))
    assert discards(old, 1) == [(old.address, 1, "away")]
    assert old.history(per_client=True) == b.history(per_client=True)


@pytest.mark.slow
@pytest.mark.parametrize("role", [0, 1], ids=["leader", "follower"])
def test_rounds_go_on_without_a_replica_that_only_etcd_can_reach(network, role):
    etcd = network.etcd()
    replicas = network.cluster(etcd, ZERO, clients_per_round=2, away_limit="500ms").by_role()
    victim = replicas[role]
    b, c = rest = [replica for replica in replicas if replica is not victim]
    network.cut([victim], rest)
    victim.push("x", w(1000))
    b.push("y", w(3))

    await_resend(c, "x", 1)
    c.push("x", w(1), round=1)
    b.push("y", w(3), round=1)  # a repeat, unless the victim as leader gave up on this replica
    assert_everywhere(rest, 1, w(2))
    assert (victim.address, 1, "unreachable") in discards(b, 1)
    assert_not_published(victim, 1, patience=0.2)

    network.heal()
    assert_everywhere([victim], 1, w(2))
    victim.push("x", w(5), round=2)
    c.push("y", w(7), round=2)
    assert_everywhere(replicas, 2, w(6))


@pytest.mark.slow
def test_replicas_turn_to_the_members_of_etcd_that_have_a_quorum(network):
    etcd = network.etcd(members=3)
    a, b = replicas = network.cluster(etcd, ZERO, 2, clients_per_round=2)
    a.push("x", w(1))
    network.cut(etcd.members[:1], etcd.members[1:])
    b.push("y", w(3), round=1)
    assert_everywhere(replicas, 1, w(2))
    assert discards(a, 1) == []
