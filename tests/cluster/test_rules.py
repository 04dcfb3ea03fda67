"""What a cluster computes, against one daemon and the definitions; and what it refuses to."""

import numpy as np
import pytest

from tests.algorithms.test_optimizers import Reference
from tests.algorithms.test_reproducible import CLIENTS, MODEL, make_update
from tests.durability.support import snapshot
from tests.harness import Daemon, assert_mean, assert_same, run_cli

from .support import ZERO, assert_everywhere, assert_verified, w


def test_adam_takes_each_step_once_whoever_leads(cluster):
    random = np.random.default_rng(2)
    model = {"w": random.normal(size=50)}
    replicas = cluster(model, clients_per_round=2, optimizer="adam", bias_correction=True)
    reference = Reference(model["w"], "adam", bias_correction=True)

    def run_round(number, takers):
        deltas = random.normal(size=(2, 50))
        for name, taker, delta, weight in zip("xy", takers, deltas, (1, 3), strict=False):
            taker.push(name, {"w": delta}, weight, delta=True, round=number)
        expected = reference.step(np.average(deltas, axis=0, weights=(1, 3)), number)
        for replica in replicas.running():
            np.testing.assert_allclose(replica.pull(number)["w"], expected, rtol=0, atol=1e-12)

    first, *rest = replicas.by_role()
    run_round(1, [first, *rest])
    first.kill()
    run_round(2, rest)
    # The last to lead has only what it fetched, since its own disk is gone.
    first.wipe()
    first.start()
    replicas.settle()
    for other in rest:
        other.restart()
    assert replicas.settle() is first
    run_round(3, rest)
    assert_verified(first)


def test_reproducible_gives_one_daemons_bytes(cluster, daemon):
    options = {"clients_per_round": CLIENTS, "reproducible": True}
    single, replicas, base = daemon(MODEL, **options), cluster(MODEL, **options), MODEL
    for number in (1, 2):
        updates = [make_update(number, client) for client in range(CLIENTS)]
        for client, (tensors, weight, delta) in enumerate(updates):
            single.client.push(f"site-{client}", tensors, weight, delta=delta)
        for place, client in enumerate(np.random.default_rng(number).permutation(CLIENTS)):
            tensors, weight, delta = updates[client]
            replicas[place % 3].push(f"site-{client}", tensors, weight, delta=delta, round=number)
        expected = single.client.pull(number)
        assert_mean(expected, base, updates)
        assert_everywhere(replicas, number, expected)
        assert replicas[0].pull(number).header.digest == expected.header.digest
        base = expected


@pytest.mark.parametrize(
    "options",
    [
        {"aggregator": "fednova", "max_weight": 5},
        {"aggregator": "scaffold", "population": 9},
        {"clip_norm": 10},
        {"aggregator": "fednova", "clip_norm": 10, "reproducible": True},
        {"aggregator": "scaffold", "optimizer": "yogi", "reproducible": True},
    ],
    ids=lambda options: "-".join(options.get("aggregator", "fedavg").split() + list(options)[1:]),
)
def test_other_rules_agree_with_one_daemon(cluster, daemon, options):
    random = np.random.default_rng(3)
    model = {"w": random.normal(size=99), "bn.running_var": np.ones(5)}
    single = daemon(model, clients_per_round=5, **options)
    replicas = cluster(model, 2, clients_per_round=5, **options)
    shapes = {name: array.shape for name, array in single.client.pull(0).items()}
    for number in (1, 2):
        for client in range(5):
            deltas = {name: random.normal(0, 0.1 + client, shape) for name, shape in shapes.items()}
            update = f"site-{client}", deltas, random.uniform(1, 9)
            fields = {"delta": True, "round": number, "metrics": {"local_steps": random.uniform(1, 50)}}
            single.client.push(*update, **fields)
            replicas[client % 2].push(*update, **fields)
        expected, actual = single.client.pull(number), replicas[0].pull(number)
        assert_everywhere(replicas, number, actual)
        if options.get("reproducible"):
            assert_same(actual, expected)
        for name, array in expected.items():
            np.testing.assert_allclose(actual[name], array, rtol=0, atol=1e-13)
        ours, theirs = replicas[1].history().round[-1], single.client.history().round[-1]
        assert (ours.clipped, ours.weight) == (theirs.clipped, pytest.approx(theirs.weight))
        assert ours.clipped == (4 if "clip_norm" in options else 0)


@pytest.mark.parametrize(
    "flags",
    [
        *(f"--aggregator {rule}" for rule in ("median", "trimmed-mean", "krum", "multi-krum", "bulyan")),
        "--aggregator external",
        "--mode async",
        "--dp-noise 1 --dp-epsilon 8 --clip-norm 1",
    ],
)
def test_what_a_cluster_cannot_honour_is_refused_before_anything_is_written(tmp_path, shared_etcd, flags):
    common = ["--state-dir=state", "--clients-per-round=9", "--listen=127.0.0.1:0", "--http=off"]
    result = run_cli("serve", *common, "--cluster", shared_etcd.endpoints, *flags.split(), cwd=tmp_path)
    assert result.returncode == 2
    assert "cluster" in result.stderr
    assert any(word in result.stderr for word in flags.split()[:2])
    assert not (tmp_path / "state").exists()


def complaint(replica, **changes):
    result = run_cli(*replica.arguments(**changes))
    assert result.returncode == 1, result.stderr
    return result.stderr


def test_a_replica_with_other_fixed_options_is_refused(cluster):
    replicas = cluster(ZERO, 2, clip_norm=100)
    for changes, named in [
        ({"clip_norm": 5}, "clip-norm"),
        ({"optimizer": "adam"}, "optimizer"),
        ({"reproducible": True, "model": None}, "reproducible"),
    ]:
        assert named in complaint(replicas.prepare(**changes))
    replicas[0].push("x", w(1))
    assert_everywhere(replicas, 1, w(1))


def test_a_directory_from_another_run_is_refused_and_left_as_it_is(cluster, tmp_path):
    replicas, others = cluster(ZERO, 2), cluster(ZERO, 1)
    with Daemon(tmp_path / "single", ZERO) as single:
        single.start()
        single.client.push("x", w(7))
        single.client.pull(1)
    others[0].stop()
    for stranger in (single, others[0]):
        before = snapshot(stranger.state_dir)
        assert str(stranger.state_dir) in complaint(replicas.prepare(), state_dir=stranger.state_dir)
        assert snapshot(stranger.state_dir) == before
    replicas[0].push("x", w(1))
    assert_everywhere(replicas, 1, w(1))
