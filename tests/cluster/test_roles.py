"""Tensor roles reach every relay and every replica."""

import numpy as np

from tests.harness import assert_same, eventually, f32, init_messages, read_download, refusal_of
from tests.harness.cluster import patiently
from tests.harness.roles import SECRET, assert_nowhere, init_with_roles, statistic, tied

from .relays import reaches, relay
from .support import assert_verified

__all__ = ["relay"]

MODEL = {"wte": f32(1, 2), "head": SECRET, "spread": statistic(f32(1)), "lm_head": tied("wte", f32(0, 0))}
OPTIONS = {"local": "head", "optimizer": "momentum", "server_lr": 2}
UPDATE = {"wte": f32(2, 4), "head": np.tile(SECRET, 3), "spread": f32(0.25), "lm_head": f32(2, 4)}
EXPECTED = {"wte": f32(3, 6), "lm_head": f32(3, 6), "head": f32(0, 0), "spread": f32(0.25)}


def roles_at(server):
    header, _ = read_download(server.client.start_pull(takes_roles=True))
    return [(row.name, row.tied_to, row.withheld, row.statistic) for row in header.tensors]


ROLES = [
    ("wte", "", False, False),
    ("lm_head", "wte", False, False),
    ("head", "", True, False),
    ("spread", "", False, True),
]


def test_roles_pass_up_and_down_a_tree(daemon, relay):
    root = daemon(None, **OPTIONS)
    middle = relay(root, "middle", joins=False)
    reaches(middle, "awaiting_model")
    site = relay(middle, joins=False)
    reaches(site, "awaiting_model")

    def is_withheld():  # each relay asks its parent a few times a second
        with site.client.start_init(init_messages("a", MODEL, takes_roles=True)[0]) as upload:
            return list(upload.admission().withheld) == [1]

    eventually(lambda: patiently(is_withheld))
    assert patiently(init_with_roles, site.client, MODEL).supplied
    site.restart()
    reaches(site, "collecting")
    site.client.push("a", UPDATE, round=1)
    for server in (root, middle, site):
        assert_same(server.client.pull(1), EXPECTED)
        assert roles_at(server) == ROLES
        assert_nowhere(server.state_dir)


def test_a_relay_passes_on_the_starting_values_of_a_client_that_takes_no_roles(daemon, relay):
    site = relay(daemon(None, local="head"), joins=False)
    patiently(site.client.init, "a", {"w": f32(0), "head": f32(7)})
    assert site.client.pull()["head"].tolist() == [7]


def test_a_relay_knows_that_the_statistics_are_unknown(daemon, relay):
    site = relay(daemon({"0": f32(1)}))
    assert site.client.pull().header.statistics_unknown


def test_every_replica_has_the_roles(cluster):
    replicas = cluster(None, 2, **OPTIONS)
    assert patiently(init_with_roles, replicas[0].client, MODEL).supplied
    replicas.model = MODEL  # so that it waits for a leader
    leader, follower = replicas.by_role()
    follower.push("a", UPDATE, round=1)
    for replica in (leader, follower):
        assert_same(replica.pull(1), EXPECTED)
        assert roles_at(replica) == ROLES
        assert_nowhere(replica.state_dir)
    assert refusal_of(leader.push, "a", UPDATE | {"wte": f32(0, 0)}, round=2).reason == "repeated_tensor"
    assert_verified(follower)
