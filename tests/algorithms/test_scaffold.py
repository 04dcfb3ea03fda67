"""--aggregator scaffold, and its helper."""

import json

import fedagg
import numpy as np
import pytest

from tests.harness import BF16, f32, load_model, refusal_of, run_cli, save_model

CONTROL = "fedagg.control."
# Each site minimises curvature * (w - target)^2 / 2.
SITES = {
    "a": (np.array([1.0, 4.0]), np.array([-3.0, 2.0])),
    "b": (np.array([4.0, 1.0]), np.array([1.0, -5.0])),
    "c": (np.array([0.5, 2.0]), np.array([6.0, 0.0])),
}
OPTIMUM = sum(curvature * target for curvature, target in SITES.values()) / sum(c for c, _ in SITES.values())
RATE, STEPS = 0.05, 10


def gradient(name, w):
    curvature, target = SITES[name]
    return curvature * (w - target)


def train(task, weight=1, delta=False):
    scaffold, w = fedagg.Scaffold(task), task.model["w"].copy()
    for _ in range(STEPS):
        gradients = {"w": gradient(task.name, w)}
        scaffold.correct(gradients)
        w -= RATE * gradients["w"]
    return scaffold.push({"w": w - task.model["w"] if delta else w}, weight=weight, delta=delta)


def option_two(cohorts, weights):
    """The paper's algorithm. Gives the last model and control variate."""
    x, c, own = np.zeros(2), np.zeros(2), dict.fromkeys(SITES, np.zeros(2))
    for cohort in cohorts:
        models, changes = [], []
        for name in cohort:
            y = x
            for _ in range(STEPS):
                y = y - RATE * (gradient(name, y) - own[name] + c)
            models.append(y)
            changes.append((x - y) / (STEPS * RATE) - c)
            own[name] = own[name] + changes[-1]
        x = np.average(models, axis=0, weights=[weights[name] for name in cohort])
        c = c + len(cohort) / len(SITES) * np.mean(changes, axis=0)
    return x, c


def assert_as_in_the_paper(server, cohorts, weights):
    result = server.client.pull(len(cohorts))
    np.testing.assert_allclose([result["w"], result[CONTROL + "w"]], option_two(cohorts, weights), atol=1e-12)


@pytest.mark.threads
def test_cohorts_and_crashes_on_both_sides_give_the_papers_result(daemon, tmp_path):
    server = daemon({"w": np.zeros(2)}, aggregator="scaffold", clients_per_round=2, population=3)
    cohorts, weights = ["ab", "ca", "bc", "ab"], {"a": 1, "b": 5, "c": 2}
    for number, cohort in enumerate(cohorts, 1):
        for name in cohort:
            with fedagg.Client(server.address, name, state_dir=tmp_path / name) as client:
                task = next(client.rounds())
                assert task.round == number
                train(task, weights[name], delta=name == "b")
            if (number, name) == (3, "b"):
                server.kill()
                server.restart()
    assert_as_in_the_paper(server, cohorts, weights)
    server.stop()
    assert run_cli("verify", server.state_dir).returncode == 0


def test_only_an_update_that_counts_changes_the_clients_own(daemon):
    server = daemon({"w": np.zeros(2)}, aggregator="scaffold", population=3)
    with fedagg.Client(server.address, "a") as a, fedagg.Client(server.address, "b") as b:
        late = next(b.rounds())
        train(next(a.rounds()))
        with pytest.warns(fedagg.UpdateWarning):
            assert not train(late).accepted
        task = next(b.rounds())
        with pytest.raises(fedagg.Refused):
            train(task, weight=-1)
        train(task)
        train(next(b.rounds()))
    assert_as_in_the_paper(server, ["a", "b", "b"], {"a": 1, "b": 1})


def test_an_update_whose_receipt_was_lost_still_changes_the_clients_own(daemon, tmp_path):
    server = daemon({"w": np.zeros(2)}, aggregator="scaffold", population=3)
    with fedagg.Client(server.address, "a", state_dir=tmp_path / "a", patience=0.2) as client:
        task = next(client.rounds())
        server.kill()
        with pytest.raises(fedagg.Unavailable):
            train(task)
    server.restart()
    with fedagg.Client(server.address, "a", state_dir=tmp_path / "a") as client:
        train(next(client.rounds()))
    assert_as_in_the_paper(server, ["a", "a"], {"a": 1})


def test_it_reaches_the_optimum_that_fedavg_misses(daemon):
    def error_under(aggregator, train):
        options = {"aggregator": aggregator, "clients_per_round": 3, "rounds": 10, "durability": "round"}
        with fedagg.Client(daemon({"w": np.zeros(2)}, **options).address, names=SITES) as client:
            for task in client.rounds():
                train(task)
            return np.linalg.norm(client.final_model()["w"] - OPTIMUM)

    def train_plainly(task):
        w = task.model["w"]
        for _ in range(STEPS):
            w -= RATE * gradient(task.name, w)
        task.push({"w": w}, weight=1)

    assert error_under("scaffold", train) < 5e-3
    assert error_under("fedavg", train_plainly) > 0.4


def test_trained_parameters_get_a_control_that_python_does_not_show(daemon, tmp_path):
    model = {
        "w": np.ones(3, BF16),
        "w.fixed": f32(1),
        "own": f32(1),
        "mask": f32(-np.inf),
        "bn.running_mean": f32(1),
        "n": np.array(1),
    }
    options = {"aggregator": "scaffold", "freeze": "*.fixed", "local": "own", "rounds": 1}
    server = daemon(None, **options)
    with fedagg.Client(server.address, "a") as client:
        assert client.init(model | {CONTROL + "w": f32(9, 9, 9), CONTROL + "gone": f32(9)})
        assert not client.init(model)
        first = server.client.pull(0)
        assert first.keys() - model.keys() == {CONTROL + "w"}
        assert (first[CONTROL + "w"].dtype, first[CONTROL + "w"].tolist()) == (np.float32, [0, 0, 0])

        task = next(client.rounds())
        target = {name: np.zeros_like(array) for name, array in model.items()}
        task.load_into(target)
        with pytest.raises(fedagg.Refused, match=r"fedagg\.Scaffold"):
            task.push(target, weight=1)
        task.push({}, weight=0)
        client.final_model().load_into(target)
        client.final_model().save(tmp_path / "final.safetensors")
        for shown in (task.model, client.pull(), target, load_model(tmp_path / "final.safetensors")):
            assert set(shown) == set(model)

    save_model(tmp_path / "model.safetensors", model)
    flags = ["--aggregator", "scaffold", "--freeze", "*.fixed", "--local", "own", "--json"]
    plan = json.loads(run_cli("plan", "--model", tmp_path / "model.safetensors", *flags).stdout)
    assert plan["payload_bytes"] == len(first.payload)


def test_controls_are_clipped_by_their_own_norm_and_neither_frozen_by_a_pattern_nor_optimised(daemon):
    options = {"freeze": "f*", "clip_norm": 1, "optimizer": "adam", "population": 4}
    server = daemon({"w": f32(0), "fixed": f32(0)}, aggregator="scaffold", **options)
    assert refusal_of(server.client.push, "a", {"w": f32(1)}).reason == "incomplete"
    server.client.push("a", {"w": f32(5), CONTROL + "w": f32(100)}, 7)
    assert server.client.pull(1)[CONTROL + "w"].tolist() == [1 / 4]


@pytest.mark.parametrize("source", ["roster", "quorum", "adjust"])
def test_the_population_is_all_the_clients_though_a_round_has_one(daemon, tmp_path, source):
    (tmp_path / "roster").write_text("a\nb\nc\n")
    options = {
        "roster": {"roster": tmp_path / "roster", "over_select": 3},
        "quorum": {"clients_per_round": 3, "min_clients": 1, "round_timeout": "1ms"},
        "adjust": {"clients_per_round": 3},
    }
    server = daemon({"w": np.zeros(2)}, aggregator="scaffold", **options[source])
    if source == "adjust":
        assert server.cli("adjust", "--clients-per-round", 1).returncode == 0
    with fedagg.Client(server.address, "a") as client:
        train(next(client.rounds()))
    assert_as_in_the_paper(server, ["a"], {"a": 1})


def test_sampling_from_an_unknown_population_is_refused_or_noticed(daemon):
    server = daemon({"w": f32(0)}, aggregator="scaffold")
    assert "needs --population or --roster" in run_cli(*server.arguments(cohort=True, check=True)).stderr
    for round, name in enumerate("ab", 1):
        server.client.push(name, {"w": f32(1), CONTROL + "w": f32(1)}, round=round)
        server.client.pull(round)
    assert "2 clients take part, but scaffold's control variate is scaled for 1" in server.log


def test_a_clipped_control_stays_the_mean_of_the_clients_own(daemon):
    options = {"aggregator": "scaffold", "clients_per_round": 3, "rounds": 40, "clip_norm": 1}
    server = daemon({"w": np.zeros(2)}, **options)
    with fedagg.Client(server.address, names=list(SITES)) as client:
        for task in client.rounds():
            train(task)
        np.testing.assert_allclose(client.final_model()["w"], OPTIMUM, atol=1e-3)
    assert np.linalg.norm(server.client.pull(40)[CONTROL + "w"]) < 1e-2


def test_a_population_below_a_round_is_refused(tmp_path):
    flags = ["--aggregator", "scaffold", "--clients-per-round", 3, "--population", 2]
    result = run_cli("serve", "--state-dir", tmp_path, *flags)
    assert result.returncode == 2
    assert "--population" in result.stderr
