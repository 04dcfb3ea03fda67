"""The types that are never averaged reach every relay and every replica unchanged."""

import fedagg

from tests.harness.opaque import pulled, push, with_weight, write

from .relays import reaches, relay
from .support import assert_verified

__all__ = ["relay"]


def test_they_pass_up_and_down_a_tree(daemon, relay, tmp_path):
    source = daemon(write(tmp_path / "first.safetensors", with_weight(0)), freeze="base.*")
    root = daemon(None, freeze="base.*")
    site = relay(root, joins=False)
    reaches(site, "awaiting_model")
    with fedagg.Client(source.address) as reader, fedagg.Client(site.address, "a") as client:
        client.init(reader.pull())
    reaches(site, "collecting")
    assert push(site, tmp_path / "update", "a", with_weight(1), "--round", 1).returncode == 0
    for server in (root, site):
        assert pulled(server, tmp_path / "pulled", 1) == with_weight(1)


def test_every_replica_has_them(cluster, tmp_path):
    replicas = cluster(write(tmp_path / "first.safetensors", with_weight(0)), 2, freeze="base.*")
    leader, follower = replicas.by_role()
    assert push(follower, tmp_path / "update", "a", with_weight(1), "--round", 1).returncode == 0
    for replica in (leader, follower):
        assert pulled(replica, tmp_path / "pulled", 1) == with_weight(1)
    assert_verified(follower)
