"""With a guard on, no number that one site claims decides for the others."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.harness import eventually, f32

MODEL = {"w": f32(0)}
HONEST = {"a": (10, 1.0), "b": (20, 1.5), "c": (30, 2.0), "d": (40, 3.0)}  # weight and loss
GUARDS = [
    {"aggregator": "median"},
    {"aggregator": "trimmed-mean", "max_weight": 100},
    {"aggregator": "multi-krum"},
    {"max_weight": 100},
    {"max_weight": 100, "clip_norm": 10},
]


def test_multi_krum_ignores_claimed_weights(daemon):
    server = daemon(MODEL, aggregator="multi-krum", clients_per_round=5)
    for name, value, weight in [("a", 1, 1), ("b", 2, 1), ("c", 3, 1), ("boastful", 6, 1e12), ("far", 99, 1)]:
        server.client.push(name, {"w": f32(value)}, weight)
    assert server.client.pull(1)["w"].tolist() == [3]


def test_the_default_trimmed_mean_guards_a_round_of_four(daemon):
    server = daemon(MODEL, aggregator="trimmed-mean", clients_per_round=4)
    for name, value in [("a", 1), ("b", 2), ("c", 4), ("far", 1e9)]:
        server.client.push(name, {"w": f32(value)})
    assert server.client.pull(1)["w"].tolist() == [3]


@pytest.mark.parametrize("guards", GUARDS)
def test_one_sites_weight_and_metric_are_bounded_in_rounds_and_evaluations(daemon, guards):
    server = daemon(MODEL, clients_per_round=5, **guards)
    for name, (weight, loss) in ({"liar": (2**53, 1e100)} | HONEST).items():
        if name == "c":
            server.kill()
            server.restart()
        assert server.client.report(name, 0, weight, loss=loss)
        server.client.push(name, {"w": f32(1)}, weight, metrics={"loss": loss})
    server.client.pull(1)
    winsorized = np.average([1, 1.5, 2, 3, 3], weights=[10, 20, 30, 40, 100])
    history = server.client.history()
    for summary in (history.round[0], history.evaluation[0]):
        assert summary.metrics["loss"] == pytest.approx(2 if "aggregator" in guards else winsorized)
        assert summary.weight == pytest.approx(100 + guards.get("max_weight", 2**53))


def test_metrics_that_are_not_outliers_keep_their_weighted_mean(daemon):
    server = daemon(MODEL, clients_per_round=4, clip_norm=1)
    for name, (weight, loss) in HONEST.items():
        server.client.push(name, MODEL, weight, metrics={"loss": loss})
    server.client.pull(1)
    assert server.client.history().round[0].metrics["loss"] == pytest.approx(2.2)


def test_an_outlier_is_bounded_in_a_round_too_large_to_keep_every_value(daemon):
    server = daemon(MODEL, clients_per_round=1026, max_weight=1)

    def push(number):
        server.client.push(f"site-{number}", MODEL, metrics={"loss": 1 + number % 2})

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(push, range(1025)))
    server.client.push("liar", MODEL, 2**53, metrics={"loss": 1e100})
    server.client.pull(1)
    assert server.client.history().round[0].metrics["loss"] == pytest.approx(1.5, rel=1e-12)


@pytest.mark.parametrize("guards", GUARDS)
def test_one_site_neither_picks_the_best_version_nor_stops_the_run(daemon, guards):
    options = {"rounds": 3, "keep_best": "accuracy:max", "stop_after_stalled": 1}
    client = daemon(MODEL, clients_per_round=5, **options, **guards).client
    for version in range(4):
        client.pull(version)
        assert client.report("liar", version, 2**53, accuracy=-1e100 if version else 1e100)
        for name in HONEST:
            assert client.report(name, version, 100, accuracy=0.5 + version / 100)
        for name in [*HONEST, "liar"] if version < 3 else []:
            client.push(name, MODEL, round=version + 1)
    status = client.status()
    assert (status.best_version, status.stopped_early) == (3, False)


@pytest.mark.parametrize("company", ["", "a"])
def test_a_site_in_a_small_evaluation_does_not_decide_against_the_others(daemon, company):
    options = {"keep_best": "loss:min", "stop_after_stalled": 1, "evaluate_timeout": "1s"}
    client = daemon(MODEL, aggregator="median", **options).client
    small = [{"liar": -1e100} | dict.fromkeys(company, 5), {"liar": -1e100} | dict.fromkeys(company, 3)]
    for version, losses in enumerate([small[0], dict.fromkeys([*HONEST, "liar"], 2), small[1]]):
        client.pull(version)
        for name in losses:
            assert client.wait(name, evaluates=True).HasField("evaluate")
        for name, loss in losses.items():
            assert client.report(name, version, loss=loss)
        if version < 2:
            client.push("a", MODEL)
    eventually(lambda: len(client.history().evaluation) == 3)
    status = client.status()
    assert (status.best_version, status.stopped_early) == (1, False)


def test_an_old_base_does_not_take_a_statistic_past_the_clip(daemon):
    name = "bn.running_mean"
    server = daemon({name: f32(0)}, mode="async", clip_norm=1)
    for version in range(3):
        server.client.push("honest", {name: f32(version + 1)}, base_version=version)
    server.client.push("liar", {name: f32(-99)}, base_version=0, delta=True)
    assert server.client.pull(4)[name].tolist() == [2]


@pytest.mark.parametrize("http", ["127.0.0.1:0", "off"])
def test_the_log_names_a_rounds_outliers(daemon, http):
    server = daemon(MODEL, clients_per_round=6, http=http)
    usual = {"a": 1, "b": 1.25, "c": 1, "d": 1.25}
    for version, odd in enumerate([{"huge": 5000, "tiny": 0.001}, {"huge": 1, "tiny": 1}], 1):
        for name, step in (usual | odd).items():
            server.client.push(name, {"w": f32(step)}, delta=True)
        server.client.pull(version)
    assert re.findall(r"round \d+ has \d+ outlier.*", server.log) == [
        "round 1 has 2 outliers: the median norm of its updates is 1.12, "
        "but 'huge' has 5e+03, 'tiny' has 0.001"
    ]
