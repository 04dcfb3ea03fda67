"""f16 and bf16 models, whose rounding remainders are carried from round to round."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.harness import BF16, assert_same, run_cli, ulp_distance

STEP = np.float32(0.002)


def add(server, versions, step=STEP, names="ab", delta=False):
    """Every client adds `step` in f32 to what it pulls. Gives the last version."""
    for _ in range(versions):
        model = server.client.pull()
        sent = {
            name: step + (0 if delta else 1) * values.astype(np.float32) for name, values in model.items()
        }
        for name in names:
            server.client.push(name, sent, delta=delta)
        model = server.client.pull(model.version + 1)
    return model


def assert_rounded_once(values, exact):
    assert np.all(ulp_distance(values, np.full(values.shape, exact)) <= 0.51)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"accumulate": "f32"},
        {"reproducible": True},
        {"mode": "async"},
        {"aggregator": "median"},
        {"aggregator": "krum", "byzantine": 0},
        {"optimizer": "momentum", "beta1": 0},
    ],
)
def test_small_steps_add_up_through_a_crash(daemon, options):
    model = {"w": np.ones(3, BF16), "h": np.full(2, 8, np.float16), "bn.running_var": np.ones(1, BF16)}
    server = daemon(model, clients_per_round=3, rounds=20, keep_versions=1, **options)
    add(server, 1, names="abc")
    server.kill()
    server.restart()
    add(server, 9, names="abc", delta=True)
    for name, values in add(server, 10, names="abc").items():
        assert_rounded_once(values, float(model[name][0]) + 0.04)
    server.stop()
    assert run_cli("verify", server.state_dir).returncode == 0


@pytest.mark.threads
@pytest.mark.parametrize("dtype", [BF16, np.float16])
def test_each_version_is_the_rounded_sum_of_all_steps(daemon, dtype):
    random = np.random.default_rng(1)
    start = random.uniform(1.25, 1.75, 300_001).astype(dtype)
    server = daemon({"w": start}, threads=2)
    exact = start.astype(np.float64)
    for version in range(1, 5):
        step = random.normal(0, 0.002, start.size).astype(np.float32)
        server.client.push("a", {"w": step}, 0.3, delta=True)
        exact += step
        assert np.all(ulp_distance(server.client.pull(version)["w"], exact) <= 0.501)


@pytest.mark.parametrize("dtype", [BF16, np.float16])
def test_equal_full_weights_come_back_exactly_whatever_is_carried(daemon, dtype):
    server = daemon({"w": np.full(4, 1024, dtype)}, clients_per_round=3)
    add(server, 1, np.float32(0.4), names="abc")
    sent = {"w": np.array([1024, 0, 1e-3, -3], dtype)}
    for name, weight in zip("abc", [0.1, 7, 1e6], strict=True):
        server.client.push(name, sent, weight)
    assert_same(server.client.pull(2), sent)


def test_a_large_values_remainder_does_not_swamp_a_small_one(daemon):
    server = daemon({"w": np.full(1, 1024, BF16)})
    add(server, 1, np.float32(3), names="a")
    server.client.push("a", {"w": np.array([0.001], np.float32)})
    assert ulp_distance(server.client.pull(2)["w"], np.array([0.001])) <= 1


@pytest.mark.parametrize("source", [0, 1])
def test_a_rollback_restores_the_remainders(daemon, source):
    server = daemon({"w": np.ones(1, BF16)}, clients_per_round=2, keep_versions=0)
    first = [add(server, 1)["w"].item() for _ in range(3)]
    assert first == [1, 1.0078125, 1.0078125]
    assert server.cli("rollback", "--to", source).returncode == 0
    assert [add(server, 1)["w"].item() for _ in range(2)] == first[source : source + 2]


def test_a_version_that_was_stored_without_remainders_goes_on(daemon):
    server = daemon({"w": np.ones(1, BF16)}, clients_per_round=2)
    add(server, 1)
    server.stop()
    (server.state_dir / "models/000001.optimizer").unlink()
    assert run_cli("verify", server.state_dir).returncode == 0
    server.restart()
    assert [add(server, 1)["w"].item() for _ in range(2)] == [1, 1.0078125]


def test_an_optimisers_state_that_was_stored_without_remainders_goes_on(daemon, tmp_path):
    """The archive is of one round of STEP from ones, by a release that kept no remainders."""
    shutil.unpack_archive(Path(__file__).with_name("stored-without-remainders.tar.xz"), tmp_path)
    assert run_cli("verify", tmp_path / "state").returncode == 0
    server = daemon(None, state_dir=tmp_path / "state", optimizer="momentum", beta1=0)
    models = [add(server, 1, names="a") for _ in range(2)]
    assert [model["w"].item() for model in models] == [1.0078125, 1.0078125]  # its master had the first step
    assert [model["bn.running_var"].item() for model in models] == [1, 1.0078125]


def test_an_f32_model_stores_no_remainders(daemon):
    server = daemon({"w": np.ones(1, np.float32)}, clients_per_round=2)
    add(server, 1)
    assert not list(server.state_dir.glob("models/*.optimizer"))
