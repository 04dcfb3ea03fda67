"""Replicas and relays serve the same deltas as one daemon does."""

import pytest

from tests.algorithms.test_download_compression import INT8, floats, steps_for, train
from tests.harness import assert_same, eventually, read_download, run_cli
from tests.harness.deltas import catch_up

from .relays import reaches, relay
from .support import assert_verified

__all__ = ["relay"]

MODEL = floats()


def chain(server, base, version):
    header, payload = read_download(server.client.start_pull(version, delta_base=base))
    return header.deltas, payload


@pytest.mark.threads
def test_every_replica_serves_deltas_also_after_a_change_of_leader(cluster, daemon):
    alone, replicas = daemon(MODEL, **INT8), cluster(MODEL, **INT8)

    def advance(version, running):
        expected = train(alone, MODEL, version)
        running[-1].push("a", steps_for(MODEL, version), delta=True, round=version)
        for replica in running:
            assert_same(replica.pull(version), expected)
            assert chain(replica, version - 1, version) == chain(alone, version - 1, version)

    leader, *others = replicas.by_role()
    advance(1, [leader, *others])
    leader.stop()
    replicas.settle()
    advance(2, others)
    advance(3, others)
    leader.start()
    leader.pull(3)
    eventually(lambda: chain(leader, 1, 3) == chain(alone, 1, 3))
    assert chain(leader, 1, 3)[0] == 2
    for replica in replicas:
        assert_verified(replica)


def test_a_relay_serves_its_parents_deltas_also_those_that_it_skipped(daemon, relay):
    root = daemon(MODEL, **INT8)
    site = relay(root)
    held = site.client.pull()
    assert held.header.offers_deltas
    site.client.push("a", steps_for(MODEL, 1), delta=True, round=1)
    assert catch_up(site.client, held, 1).deltas == 1
    assert chain(site, 0, 1) == chain(root, 0, 1)

    held = site.client.pull(1)
    site.kill()
    for seed in (2, 3):
        train(root, {"single": MODEL["single"]}, seed)
    site.restart()
    assert catch_up(site.client, held, 3).deltas == 2
    assert chain(site, 1, 3) == chain(root, 1, 3)
    reaches(site, "collecting")
    site.stop()
    assert not list(site.state_dir.glob("models/*.optimizer"))
    assert "kept deltas     3" in run_cli("verify", site.state_dir).stdout
    assert "the parent decides" in run_cli(*site.arguments(**INT8)).stderr
