"""What a tree of daemons publishes, and what a relay takes from its parent."""

import concurrent.futures
import json

import grpc
import numpy as np
import pytest

from tests.harness import (
    BF16,
    Update,
    assert_mean,
    assert_same,
    eventually,
    f32,
    refusal_of,
    rows,
    run_cli,
    sparse,
)
from tests.harness.cluster import patiently

from .relays import MODEL, contributors, outcomes, reaches, relay, send, trouble_of, value_of

__all__ = ["relay"]


def mixed_model(random):
    return {
        "dense": random.normal(size=(40, 30)).astype(np.float32),
        "half": random.normal(size=50).astype(BF16),
        "table": random.normal(size=(20, 4)).astype(np.float32),
        "rare": random.normal(size=7),
        "unsent": random.normal(size=3).astype(np.float32),
        "steps": random.integers(-(2**62), 2**62, 5),
        "small": random.integers(0, 255, 9).astype(np.uint8),
        "mask": random.integers(0, 2, 11).astype(bool),
    }


def mixed_updates(random):
    """Whole, delta, sparse, partial and abstaining updates, with weights that are not whole numbers."""

    def some(*names):
        return {name: tensor for name, tensor in mixed_model(random).items() if name in names}

    def noise(*shape):
        return random.normal(size=shape).astype(np.float32)

    return [
        Update(some("dense", "half", "table", "steps", "small", "mask"), 3.25),
        Update(some("dense", "half", "rare", "steps"), 0.7, delta=True),
        Update({"dense": sparse([3, 77, 1100], noise(3), (40, 30))} | some("small", "mask"), 11.1),
        Update({"table": rows([0, 19], noise(2, 4), (20, 4))} | some("rare", "steps", "mask"), 5),
        Update(some("dense"), 0),
        Update(some("dense", "table", "small"), 1000.5),
    ]


def play(servers, updates, number):
    for index, (server, update) in enumerate(zip(servers, updates, strict=True)):
        assert server.client.wait(f"c{index}").task.round == number
        server.client.push(f"c{index}", update.tensors, update.weight, delta=update.delta, round=number)


def two_levels(daemon, relay, model, **options):
    """The root, and where each of six clients goes."""
    root = daemon(model, clients_per_round=3, **options)
    left, right = relay(root, "left", clients_per_round=3), relay(root, "right", clients_per_round=2)
    return root, [left, left, right, right, left, root]


def three_levels(daemon, relay, model, **options):
    root = daemon(model, clients_per_round=2, **options)
    middle = relay(root, "middle", clients_per_round=3)
    left, right = relay(middle, "left", clients_per_round=2), relay(middle, "right", clients_per_round=2)
    return root, [left, right, left, middle, right, root]


@pytest.mark.parametrize("tree", [two_levels, pytest.param(three_levels, marks=pytest.mark.threads)])
def test_a_tree_publishes_the_flat_weighted_mean(daemon, relay, tree):
    random = np.random.default_rng(1)
    base = mixed_model(random)
    root, places = tree(daemon, relay, base, rounds=2)
    for number in 1, 2:
        updates = mixed_updates(random)
        play(places, updates, number)
        published = root.client.pull(number)
        assert_mean(published, base, updates)
        for server in set(places):
            assert server.client.pull(number).payload == published.payload
            assert server.model_path(number).read_bytes() == root.model_path(number).read_bytes()
        base = published
    assert places[0].client.wait("c0").finished.version == 2
    assert [outcome for _, outcome, *_ in outcomes(places[0])] == ["counted", "counted"]


def test_a_reproducible_tree_publishes_the_bytes_of_one_daemon(daemon, relay):
    random = np.random.default_rng(2)
    base = mixed_model(random)
    options = {"reproducible": True, "optimizer": "adam"}
    alone = daemon(base, clients_per_round=6, **options)
    root, places = three_levels(daemon, relay, base, **options)
    for number in 1, 2, 3:
        updates = mixed_updates(random)
        play([alone] * 6, updates, number)
        play(places, updates, number)
        assert root.client.pull(number).payload == alone.client.pull(number).payload
    assert places[0].client.pull(3).payload == alone.client.pull(3).payload != alone.client.pull(2).payload


@pytest.mark.parametrize("reproducible", [False, True])
def test_replicas_count_the_sums_of_relays(daemon, cluster, relay, reproducible):
    random = np.random.default_rng(4)
    base, updates = mixed_model(random), mixed_updates(random)
    leader, keeper, other = replicas = cluster(base, clients_per_round=3, reproducible=reproducible).by_role()
    left, right = relay(keeper, "left", clients_per_round=3), relay(leader, "right", clients_per_round=2)
    play([left, left, right, right, left], updates[:5], 1)
    for site in left, right:
        reaches(site, "awaiting_version")
    keeper.kill()
    keeper.start()
    other.push("direct", updates[5].tensors, updates[5].weight)
    published = left.client.pull(1)
    assert_mean(published, base, updates)
    for replica in replicas:
        assert replica.pull(1).payload == published.payload
        history = replica.history(per_client=True)
        assert [(row.accepted, row.relays, row.relayed) for row in history.round] == [(3, 2, 5)]
        assert {row.client: row.relayed for row in history.trained} == {"left": 3, "right": 2, "direct": 0}
    assert outcomes(left) == [(1, "counted", 3, 0)]
    if reproducible:
        alone = daemon(base, clients_per_round=6, reproducible=True)
        play([alone] * 6, updates, 1)
        assert alone.client.pull(1).payload == published.payload


def test_a_site_has_its_own_cohort_pauses_and_blocks(daemon, relay):
    site = relay(daemon(MODEL), cohort=True, over_select=1)
    assert site.cli("block", "bad").returncode == 0
    assert refusal_of(site.client.push, "bad", MODEL).reason == "not_selected"
    assert site.client.wait("a").task.round == 1
    assert refusal_of(site.client.push, "b", MODEL).reason == "not_selected"
    send(site, "a", 1)
    assert value_of(site, 1) == 1
    assert site.cli("pause").returncode == 0
    assert site.client.wait("b", no_wait=True).WhichOneof("answer") == "heartbeat"
    assert site.cli("resume").returncode == 0
    send(site, "b", 2)
    assert value_of(site, 2) == 2


def test_a_relay_limits_each_of_its_own_clients(daemon, relay):
    root = daemon({"w": f32(1, 1)}, clients_per_round=2)
    site = relay(root, clients_per_round=2, clip_norm=5, max_weight=2)
    site.client.push("far", {"w": f32(31, 41)}, weight=100)  # counts as (4, 5) with weight 2
    site.client.push("near", {"w": f32(2, 1)})
    root.client.push("direct", {"w": f32(10, 9)})
    assert site.client.pull(1)["w"].tolist() == [(2 * 4 + 2 + 10) / 4, (2 * 5 + 1 + 9) / 4]
    assert site.client.status().history[0].clipped == 1


def test_the_terms_of_the_run_are_the_parents(daemon, relay):
    model = {"w": f32(0, 0), "ice[0]": f32(7), "own": f32(8), "mask": f32(-np.inf)}
    settings = ["lr=0.5", 'tag="12"', "deep=true"]
    root = daemon(model, rounds=1, freeze="ice[0]", local="ow*", accumulate="f32", set=settings)
    site = relay(root)
    assert site.client.pull(0).header == root.client.pull(0).header
    assert site.client.wait("a").task == root.client.wait("site").task
    assert site.client.wait("judge", evaluates=True).evaluate.config["lr"].number == 0.5
    assert refusal_of(site.client.push, "a", {"ice[0]": f32(1)}).reason == "frozen_tensor"
    site.client.push("a", {"w": f32(1, 1), "own": f32(9)})
    assert site.client.wait("a").finished.version == 1
    assert_same(site.client.pull(1), model | {"w": f32(1, 1)})
    assert list(site.client.pull(1, since_version=0)) == ["w"]

    assert root.cli("adjust", "--set", "lr=0.25").returncode == 0
    assert root.cli("extend", "--rounds", 3).returncode == 0
    reaches(site, "collecting")
    task = site.client.wait("a").task
    assert (task.round, task.rounds, task.config["lr"].number) == (2, 3, 0.25)


def test_evaluations_stay_at_the_site(daemon, relay):
    root = daemon(MODEL)
    site = relay(root)
    assert site.client.wait("a", evaluates=True).evaluate.base_version == 0
    assert site.client.report("a", 0, accuracy=0.5)
    assert eventually(lambda: site.client.history().evaluation)[0].metrics == {"accuracy": 0.5}
    assert root.client.history().evaluation == []


def test_a_relay_joins_a_run_under_way_and_its_directory_is_a_relays(daemon, relay):
    root = daemon(MODEL)
    for value in 1, 2, 3:
        send(root, "early", value)
    assert value_of(root, 3) == 3
    site = relay(root)
    site.restart()
    assert site.kept_versions() == [3]
    assert list(site.client.pull(3, since_version=2)) == ["w"]
    send(site, "a", 4)
    assert value_of(site, 4) == 4
    assert f"Relay     'site' to {root.address}" in site.cli("status").stdout
    assert json.loads(site.get("/status").text)["upstream"]["parent"] == root.address
    site.stop()
    root.stop()

    verified = run_cli("verify", site.state_dir)
    assert (verified.returncode, "a relay, since version 3" in verified.stdout) == (0, True)
    assert "is a relay's" in run_cli(*site.arguments(upstream=None, upstream_name=None)).stderr
    adopted = root.arguments(model=None, rounds=None, upstream=site.address, upstream_name="x")
    assert "holds a run of its own" in run_cli(*adopted).stderr


def test_a_sites_client_supplies_the_first_model(daemon, relay):
    root = daemon(None, freeze="ice")
    middle = relay(root, "middle", joins=False)
    site = relay(middle, joins=False)
    reaches(site, "awaiting_model")
    with pytest.raises(grpc.RpcError, match="matches no tensor"):
        site.client.init("a", MODEL)
    model = MODEL | {"ice": f32(5)}
    with concurrent.futures.ThreadPoolExecutor() as pool:
        waiting = pool.submit(site.client.wait, "b")
        result = site.client.init("a", model, metadata={"note": "kept"})
        assert (result.supplied, result.run_id) == (True, root.client.status().run_id)
        assert waiting.result().task.round == 1
    assert not site.client.init("b", model).supplied
    assert root.client.pull(0).header.metadata["note"] == "kept"
    send(site, "a", 1)
    assert_same(root.client.pull(1), model | {"w": f32(1, 1)})


def test_a_site_closes_its_round_by_its_own_rules(daemon, relay):
    root = daemon(MODEL, rounds=3)
    site = relay(root, clients_per_round=3, min_clients=2, round_timeout="20ms", exit_when_done=True)
    send(site, "a", 1)
    send(site, "b", 3)
    assert value_of(site, 1) == 2
    send(site, "a", 5)
    assert site.cli("close").returncode == 0
    assert value_of(site, 2) == 5
    assert [(row.timed_out, row.closed_by_admin) for row in site.client.history().round] == [
        (True, False),
        (False, True),
    ]
    assert site.cli("adjust", "--clients-per-round", 1).returncode == 0
    send(site, "a", 9, weight=0)
    assert value_of(site, 3) == 5
    assert contributors(root) == [(1, "site"), (2, "site"), (3, "site")]
    site.wait_for_exit()


def test_orders_that_are_the_roots_are_refused(daemon, relay):
    site = relay(daemon(MODEL))
    orders = [("rollback", "--to", 0), ("extend", "--rounds", 20), ("adjust", "--set", "a=1")]
    for order in [*orders, ("adjust", "--server-lr", 1), ("run", "start", "next"), ("run", "stop")]:
        result = site.cli(*order)
        assert (result.returncode != 0, "this is a relay" in result.stderr) == (True, True), result.stderr


def test_options_that_a_relay_cannot_honour_are_refused(tmp_path):
    serve = [
        "serve",
        "--check",
        "--state-dir",
        tmp_path,
        "--clients-per-round",
        5,
        "--upstream",
        "127.0.0.1:1",
    ]
    assert "--upstream-name" in run_cli(*serve).stderr
    serve += ["--upstream-name", "site"]
    assert "would join its parent's run" in run_cli(*serve).stdout
    for flags in [
        "--model m.safetensors",
        "--rounds 3",
        "--set a=1",
        "--freeze w",
        "--hold",
        "--optimizer adam",
        "--aggregator median",
        "--aggregator fednova",
        "--mode async",
        "--dp-noise 1",
        "--durability round",
        "--cluster 127.0.0.1:1",
    ]:
        refusal = run_cli(*serve, *flags.split()).stderr
        assert "cannot be combined" in refusal
        assert all(flag in refusal for flag in ("--upstream", flags.split()[0]))


@pytest.mark.parametrize(
    ("above", "below", "words"),
    [({"clip_norm": 1}, {}, "--clip-norm"), ({}, {"reproducible": True}, "not --reproducible")],
)
def test_a_relay_does_not_join_a_run_that_it_cannot_serve(daemon, relay, above, below, words):
    site = relay(daemon(MODEL, **above), joins=False, **below)
    trouble_of(site, words)
    assert (site.get("/readyz").status, words in site.get("/readyz").text) == (503, True)
    assert not (site.state_dir / "run.json").exists()


@pytest.mark.parametrize("model", [MODEL, None], ids=["begun", "empty"])
def test_a_relay_tells_its_sites_the_roots_optimiser_and_its_own_clipping(daemon, relay, model):
    root = daemon(model, optimizer="momentum", server_lr=0.25)
    middle = relay(root, "middle", joins=False)
    site = relay(middle, joins=False, clip_norm=2)
    expected = {"optimizer": "momentum", "server-lr": "0.25", "beta1": "0.9", "clip-norm": "2"}
    eventually(lambda: expected.items() <= dict(patiently(site.client.status).settings).items())
