"""Guards, remainders, absent sites and hidden records, through a relay and in a cluster."""

import functools
import json

import numpy as np
import pytest

from tests.harness import BF16, Client, eventually, f32, run_cli
from tests.harness.cluster import patiently

from .relays import MODEL, relay

__all__ = ["relay"]

ONES = {"w": np.ones(2, BF16)}
STEP = {"w": f32(0.002, 0.002)}


def expected(version):
    return [float(np.float32(1 + 0.002 * version).astype(BF16))] * 2


def test_small_steps_add_up_behind_a_relay(daemon, relay):
    site = relay(daemon(ONES))
    for version in range(1, 7):
        site.client.push("a", STEP, delta=True, round=site.client.wait("a").task.round)
        assert site.client.pull(version)["w"].tolist() == expected(version)
    assert not list(site.state_dir.glob("models/*.optimizer"))


def test_a_relay_passes_on_guarded_weights_and_metrics(daemon, relay):
    root = daemon(MODEL)
    site = relay(root, clients_per_round=3, max_weight=10)
    for name, weight, loss in [("a", 10, 1), ("b", 10, 2), ("liar", 2**53, 1e100)]:
        site.client.push(name, MODEL, weight, metrics={"loss": loss})
    root.client.pull(1)
    summary = root.client.history().round[0]
    assert (summary.weight, summary.metrics["loss"]) == (30, pytest.approx(5 / 3))


def test_a_relay_names_its_absent_site_in_rounds_that_it_has_nothing_for(daemon, relay):
    root = daemon(MODEL)
    site = relay(root)
    site.client.push("a", MODEL, round=1)
    for version in (2, 3):
        site.client.pull(version - 1)
        root.client.push("direct", MODEL, round=version)
    site.client.pull(3)
    assert [row.missing for row in site.client.history().round] == [[], ["a"], ["a"]]


def test_a_new_leader_has_the_remainders_the_absent_and_the_best_versions_sites(cluster):
    options = {
        "keep_best": "accuracy:max",
        "evaluate_timeout": "1s",
        "min_clients": 1,
        "round_timeout": "50ms",
    }
    replicas = cluster(ONES, replicas=2, clients_per_round=2, **options)
    first = replicas[0]
    for name, accuracy in [("easy", 0.9), ("hard", 0.5)]:
        assert patiently(first.client.report, name, 0, accuracy=accuracy)

    def play(replica, version, name="easy"):
        replica.push(name, STEP, delta=True, round=version)
        assert replica.pull(version)["w"].tolist() == expected(version)
        assert patiently(replica.client.report, "easy", version, accuracy=0.8)

    play(first, 1, "hard")
    for version in range(2, 7):
        play(first, version)
    eventually(lambda: len(first.history().evaluation) == 7)

    newcomer = replicas.grow(2)[2]
    for replica in replicas[2:]:
        replica.pull(6)
    for replica in replicas[:2]:
        replica.stop()
    for version in (7, 8):
        play(newcomer, version)
    eventually(lambda: len(newcomer.history().evaluation) == 9)
    assert newcomer.status().best_version == 0
    assert [row.missing for row in newcomer.history().round[1:]] == [["hard"]] * 7


def holder_of(credentials):
    """A kind of Client that sends the token in that file with every call."""
    metadata = [("authorization", f"Bearer {json.loads(credentials.read_text())['token']}")]

    class Holder(Client):
        def __init__(self, address):
            super().__init__(address)
            for name, method in vars(self.stub).items():
                setattr(self.stub, name, functools.partial(method, metadata=metadata))

    return Holder


@pytest.mark.parametrize("topology", ["relay", "cluster"])
def test_a_site_sees_only_its_own_records_there_too(tmp_path, daemon, relay, cluster, topology):
    assert run_cli("init", tmp_path / "fed", "--host", "localhost").returncode == 0
    assert run_cli("enroll", "mine", "--token", cwd=tmp_path / "fed").returncode == 0
    as_admin, as_site = (holder_of(tmp_path / f"fed/{name}.credentials") for name in ("admin", "mine"))
    options = {"identities": tmp_path / "fed/identities", "clients_per_round": 2}
    if topology == "relay":
        server = relay(daemon(MODEL), joins=False, **options)
    else:
        server = cluster(MODEL, replicas=2, connect=as_admin, **options)[1]
    with as_admin(server.address) as admin, as_site(server.address) as site:
        eventually(lambda: patiently(admin.status).state == "open")
        for version, weights in enumerate([{"mine": 1, "other": 3}, {"mine": 0, "other": 3}], 1):
            for name, weight in weights.items():
                patiently(admin.wait, name)
                patiently(admin.push, name, MODEL, weight, round=version, metrics={"loss": 4 * weight})
            patiently(admin.pull, version)
        history = patiently(site.history, per_client=True)
        assert [(row.weight, dict(row.metrics)) for row in history.round] == [(4, {"loss": 10}), (0, {})]
        assert [row.client for row in history.trained] == ["mine", "mine"]
        assert '"other"' not in f"{history} {patiently(site.status)}"
