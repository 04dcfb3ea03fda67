"""Relays, replicas and the external rule keep to --memory-limit with a tensor that is larger than it."""

import fedagg
import pytest

from tests.cluster.relays import reaches
from tests.harness import assert_same, eventually, load_model

from . import gauges
from .models import assert_published, patterned
from .sizes import MIB, size

pytestmark = pytest.mark.release

LIMIT = 100 * MIB
VALUES = size(27_000_000, 256_000_000)
LIMITED = {"memory_limit": LIMIT, "threads": 2, "http": "off", "memory_budget": "4MiB", "max_connections": 16}


def assert_within_limit(server):
    peak = gauges.peak_memory(server)
    print(f"figure: {server.folder.name} peaked at {peak / MIB:.0f} MiB")
    assert peak <= LIMIT


def push(server, name, multiple):
    with fedagg.Client(server.address, name=name) as client:
        client.push(patterned(VALUES, multiple), weight=1, round=1)


def test_a_relay_forwards_the_model_sends_its_sum_and_catches_up(daemon):
    parent = daemon(None, clients_per_round=2, durability="round", **LIMITED)
    relay = daemon(None, rounds=None, upstream=parent.address, upstream_name="site", **LIMITED)
    reaches(relay, "awaiting_model")
    assert relay.client.init("a", patterned(VALUES, 0)).supplied
    reaches(relay, "collecting")
    push(relay, "a", 1)
    push(parent, "b", 3)
    for server in parent, relay:
        assert_published(server, VALUES)
        assert_within_limit(server)


def test_replicas_join_merge_their_sums_and_fetch_the_version(cluster):
    """Momentum's first step is the mean, and gives the replicas an optimiser's state to copy."""
    options = {"clients_per_round": 2, "optimizer": "momentum", "cluster_lease": "30s"}
    leader, follower = cluster(patterned(VALUES, 0), 2, **options, **LIMITED).by_role()
    push(leader, "a", 1)
    push(follower, "b", 3)
    for replica in leader, follower:
        eventually(lambda replica=replica: replica.status().version == 1)
        assert_published(replica, VALUES)
        assert_within_limit(replica)


def test_an_external_rule_reads_an_update_and_publishes(daemon):
    server = daemon(patterned(VALUES, 0), aggregator="external", **LIMITED)
    push(server, "a", 1)
    with fedagg.Admin(server.address) as admin:
        closed = next(admin.closed_rounds())
        (update,) = closed.updates()
        closed.publish({name: 2 * values for name, values in update.weights.items()})
    assert_same(load_model(server.model_path(1)), patterned(VALUES, 2))
    assert_within_limit(server)
