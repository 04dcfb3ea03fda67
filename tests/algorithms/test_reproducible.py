"""--reproducible: the same updates give the same bytes, however they come."""

import itertools
import json

import numpy as np
import pytest

from tests.harness import (
    BF16,
    Update,
    assert_mean,
    assert_same,
    blocks,
    eventually,
    rows,
    run_cli,
    save_model,
    sparse,
)

CLIENTS = 7
SHAPE = (70, 1001)  # more than one range of a fold and of a collapse, with rows that end in a tail
MODEL = {
    "wide": np.zeros(SHAPE),  # f64, so that no final rounding hides a bit
    "single": np.zeros(301, np.float32),
    "half": np.zeros(45, np.float16),
    "brain": np.zeros(45, BF16),
    "bn.running_var": np.ones(19),
    "counts": np.zeros(41, np.int32),
    "steps": np.zeros(3, np.int64),
    "flags": np.zeros(21, bool),
}


def make_update(round_, client, whole=False):
    """Clients differ in type, layout, size and weight. Unless `whole`, some are sparse or incomplete."""
    rng = np.random.default_rng([round_, client])

    def draw(shape, dtype=np.float64):
        return (rng.normal(size=shape) * 10.0 ** rng.integers(-9, 3, shape)).astype(dtype)

    tensors = {
        name: rng.integers(0 if array.dtype == bool else -99, 2, array.shape).astype(array.dtype)
        if array.dtype.kind in "ib"
        else draw(array.shape, array.dtype)
        for name, array in MODEL.items()
    }
    size = tensors["wide"].size
    if client == 1:
        tensors["wide"] = draw(SHAPE, np.float32)
    elif client == 2:
        tensors["wide"] = blocks(draw(-(-size // 64)), rng.integers(-128, 128, SHAPE), 64)
        tensors["single"] = blocks(
            draw(-(-MODEL["single"].size // 16)), rng.integers(-8, 8, MODEL["single"].shape), 16, "I4"
        )
    elif client in (3, 4) and not whole:
        tensors["wide"] = sparse(np.sort(rng.permutation(size)[:5000]), draw(5000), SHAPE)
    elif client == 5 and not whole:
        tensors["wide"] = rows(rng.permutation(SHAPE[0])[:9], draw((9, SHAPE[1]), np.float32), SHAPE)
        del tensors["single"]
    return Update(tensors, rng.uniform(0.1, 9), delta=client % 3 == 1)


def push(server, client, update):
    metrics = {"local_steps": 1.1 + 3.7 * client}  # for FedNova
    server.client.push(f"site-{client}", update.tensors, update.weight, delta=update.delta, metrics=metrics)


def run_plainly(daemon, rounds, **options):
    server = daemon(MODEL, clients_per_round=CLIENTS, threads=1, durability="round", **options)
    for updates in rounds:
        version = server.client.status().version
        for client, update in enumerate(updates):
            push(server, client, update)
        yield server.client.pull(version + 1)


def run_roughly(daemon, rounds, **options):
    """In other orders, and killed in the middle of each round, to go on with other local options."""
    server = daemon(MODEL, clients_per_round=CLIENTS, threads=3, kernel_backend="reference", **options)
    changes = [
        {"threads": 2, "kernel_backend": "blas", "memory_budget": "1MiB"},
        {"threads": 3, "kernel_backend": "reference", "memory_budget": None},
    ]
    for version, updates in enumerate(rounds, 1):
        for place, client in enumerate(np.random.default_rng(version).permutation(CLIENTS)):
            if place == 3:
                server.kill()
                server.restart(**changes[(version - 1) % len(changes)])
            push(server, client, updates[client])
        yield server.client.pull(version)


def make_rounds(count, whole=False):
    return [[make_update(round_, client, whole) for client in range(CLIENTS)] for round_ in range(count)]


@pytest.mark.threads
def test_fedavg_is_right_and_the_same_however_it_comes(daemon):
    rounds = make_rounds(2)
    plain = list(run_plainly(daemon, rounds, reproducible=True))
    for base, model, updates in zip([MODEL, *plain], plain, rounds, strict=False):
        assert_mean(model, base, updates)
    for model, expected in zip(run_roughly(daemon, rounds, reproducible=True), plain, strict=True):
        assert_same(model, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "adam", "clip_norm": 4000},
        {"optimizer": "yogi", "aggregator": "median"},
        {"optimizer": "adagrad", "aggregator": "trimmed-mean", "clip_norm": 4000},
        {"optimizer": "momentum", "aggregator": "fednova", "max_weight": 3.3},
        {"aggregator": "scaffold", "population": 11},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_rules_and_optimizers_are_the_same_too(daemon, options):
    rounds = make_rounds(2, whole=options.get("aggregator") in ("median", "trimmed-mean"))
    if options.get("aggregator") == "scaffold":
        for update in itertools.chain(*rounds):
            update.tensors["fedagg.control.wide"] = update.tensors["wide"]
    plain = run_plainly(daemon, rounds, reproducible=True, **options)
    rough = run_roughly(daemon, rounds, reproducible=True, **options)
    for model, expected in zip(rough, plain, strict=True):
        assert_same(model, expected)


def means_in_every_order(daemon, values, **options):
    server = daemon({"w": np.zeros(1, np.float32)}, clients_per_round=len(values), **options)
    for version, order in enumerate(itertools.permutations(values), 1):
        for client, value in enumerate(order):
            push(server, client, Update({"w": np.array([value], np.float32)}))
        yield server.client.pull(version)["w"].item()


def test_plain_sums_do_depend_on_the_order(daemon):
    values = [2.0**60, 3, -(2.0**60)]
    assert set(means_in_every_order(daemon, values)) == {0, 1}
    assert set(means_in_every_order(daemon, values, reproducible=True)) == {1}


def test_extremes_come_back_and_cost_their_neighbours_nothing(daemon):
    values = np.resize([5e300, 5e-324, -0.0, 0.0, -5e300, 1 / 3, -2.5e-310, 1e-300, 2.0**-1022], 50)
    model = {"w": np.ones(50), "small": np.zeros(50, np.int8)}
    server = daemon(model, clients_per_round=2, reproducible=True)
    for client in range(2):
        push(server, client, Update({"w": values}))
    assert_same(server.client.pull(1), model | {"w": values})

    for client in range(2):
        push(server, client, Update({"small": np.arange(50, dtype=np.int8) + client}, 0.1))
    assert server.client.pull(2)["small"].tolist() == [low + low % 2 for low in range(50)]  # ties to even


def test_a_checkpoint_holds_the_bins_and_the_weights(daemon):
    (updates,) = rounds = make_rounds(1)
    (expected,) = run_plainly(daemon, rounds, reproducible=True)
    server = daemon(MODEL, clients_per_round=CLIENTS, reproducible=True, disk_budget="1MiB")
    for client in (6, 5, 4):
        push(server, client, updates[client])
    eventually((server.state_dir / "journal" / "000001.checkpoint").exists)
    server.kill()
    assert run_cli("verify", server.state_dir).returncode == 0
    server.restart(disk_budget=None)
    for client in (3, 2, 1, 0):
        push(server, client, updates[client])
    assert_same(server.client.pull(1), expected)


def test_the_plan_counts_24_bytes_an_element(tmp_path):
    save_model(tmp_path / "model.safetensors", {"w": np.zeros(1024, np.float32)})
    result = run_cli("plan", "--model", tmp_path / "model.safetensors", "--reproducible", "--json")
    assert json.loads(result.stdout)["memory"]["sums"] == 24 * 1024
    assert "FedAvg(f32, binned, dense)" in result.stdout


@pytest.mark.parametrize(
    "other", ["--accumulate f32", "--mode async", "--aggregator krum", "--aggregator external"]
)
def test_what_cannot_keep_the_promise_is_refused(tmp_path, other):
    words = ["--rounds", 1, "--clients-per-round", 9, "--reproducible", *other.split()]
    result = run_cli("serve", "--state-dir", tmp_path / "state", *words)
    assert result.returncode == 2
    assert f"--reproducible cannot be combined with {other}" in result.stderr
