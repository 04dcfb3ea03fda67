"""The same command on the same state directory continues the run."""

import time

import numpy as np
import pytest

from tests.harness import Update, assert_mean, assert_same, f32, push_messages, run_cli, save_model, sparse

MODEL = {"w": f32(0, 0)}
ENDINGS = pytest.mark.parametrize("ending", ["stop", "kill"])


@ENDINGS
@pytest.mark.parametrize("durability", ["update", "round"])
def test_a_run_continues_from_its_last_version(daemon, ending, durability):
    server = daemon(MODEL, durability=durability)
    for number in (1, 2):
        server.client.push(
            "a", {"w": f32(1, 2)}, weight=number, delta=True, round=number, metrics={"loss": 1 / 3}
        )
    published, before = server.client.pull(2), server.client.status()
    getattr(server, ending)()
    server.start()
    after = server.client.status()
    assert (after.run_id, after.version, after.open_round, after.accepted) == (before.run_id, 2, 3, 0)
    assert after.history == before.history
    assert after.awaited == ["a"]
    assert server.client.pull().header == published.header
    assert server.client.pull(1)["w"].tolist() == [1, 2]
    server.client.push("a", {"w": f32(1, 2)}, delta=True, run_id=before.run_id, round=3, base_version=2)
    assert server.client.pull(3)["w"].tolist() == [3, 6]


@pytest.mark.threads
@pytest.mark.parametrize("budget", ["1MiB", "64MiB"])
def test_acknowledged_updates_survive_any_number_of_crashes(daemon, budget):
    rng = np.random.default_rng(3)
    size = 300_001
    model = {"w": rng.normal(size=size).astype(np.float32), "steps": np.array(0)}
    updates = [
        Update({"w": rng.normal(size=size).astype(np.float32)}, site + 1, site % 2 == 0) for site in range(9)
    ]
    updates += [Update({}, 0), Update({"steps": np.array(7), "w": sparse([5, 1], f32(1, 2), (size,))}, 0.5)]
    server = daemon(model, clients_per_round=len(updates), memory_budget=budget)
    for site, update in enumerate(updates):
        server.client.push(str(site), update.tensors, update.weight, delta=update.delta, metrics={"loss": 2})
        if site in (0, 8, 9):
            server.kill()
            server.start()
            assert server.client.status().accepted == site + 1
    assert_mean(server.client.pull(1), model, updates)
    (summary,) = server.client.status().history
    assert (summary.abstained, summary.weight, dict(summary.metrics)) == (1, 45.5, {"loss": 2})


def test_a_crash_just_after_the_last_receipt_loses_no_round(daemon):
    ones = {"w": np.ones(500_000, np.float32)}
    server = daemon(ones, rounds=4)
    for number in range(1, 5):
        server.client.push("a", ones, delta=True, round=number)
        server.kill()
        server.start()
    assert_same(server.client.pull(4), {"w": 5 * ones["w"]})
    assert [summary.round for summary in server.client.status().history] == [1, 2, 3, 4]


@ENDINGS
def test_an_upload_cut_off_by_a_restart_leaves_no_trace(daemon, ending):
    ones = np.ones(600_000, np.float32)
    server = daemon({"w": 0 * ones}, memory_budget="1MiB")
    with server.client.upload(*push_messages("a", {"w": 9 * ones})) as upload:
        upload.admission()
        time.sleep(0.1)
        getattr(server, ending)()
    server.start()
    server.client.push("a", {"w": ones}, round=1)
    assert_same(server.client.pull(1), {"w": ones})


def test_a_client_whose_update_survived_is_not_asked_for_it_again(daemon):
    server = daemon(MODEL, clients_per_round=2)
    server.client.push("a", MODEL)
    server.kill()
    server.start()
    waiting = server.client.start_wait("a", after_round=1, pushed_round=1)
    assert next(waiting).HasField("heartbeat")
    server.client.push("b", MODEL)
    assert list(waiting)[-1].task.round == 2


def test_under_round_durability_a_lost_update_is_asked_for_again(daemon):
    server = daemon(MODEL, clients_per_round=2, durability="round")
    run_id = server.client.push("a", {"w": f32(1, 1)}).run_id
    server.kill()
    server.start()
    resend = server.client.wait("a", after_round=1, pushed_round=1).resend
    assert (resend.run_id, resend.round, resend.base_version) == (run_id, 1, 0)
    assert not server.client.push("a", {"w": f32(1, 1)}, round=1).repeated
    server.client.push("b", {"w": f32(3, 3)})
    assert server.client.pull(1)["w"].tolist() == [2, 2]


def test_downtime_does_not_count_toward_the_timeout(daemon):
    server = daemon(MODEL, clients_per_round=2, min_clients=1, round_timeout="1h")
    began = time.monotonic()
    server.client.push("a", MODEL)
    server.stop()
    time.sleep(1)
    server.start()
    assert server.client.status().round_seconds <= time.monotonic() - began - 1


def test_a_recovered_round_still_times_out(daemon):
    server = daemon(MODEL, clients_per_round=2, min_clients=1, round_timeout="1h")
    server.client.push("a", {"w": f32(1, 2)})
    server.restart(round_timeout="100ms")
    assert server.client.pull(1)["w"].tolist() == [1, 2]


def test_a_recovered_round_closes_if_it_now_has_enough(daemon):
    server = daemon(MODEL, clients_per_round=5)
    for value in (1, 2, 6):
        server.client.push(str(value), {"w": f32(value, 0)})
    server.restart(clients_per_round=2)
    assert server.client.pull(1)["w"].tolist() == [3, 0]


def test_a_finished_run_stays_finished_until_it_is_given_more_rounds(daemon):
    server = daemon(MODEL, rounds=1)
    server.client.push("a", {"w": f32(1, 2)})
    server.client.pull(1)
    server.restart()
    assert server.client.wait("a").finished.version == 1
    server.restart(rounds=2, model=None, threads=1, kernel_backend="reference")
    server.client.push("a", {"w": f32(1, 2)}, delta=True, round=2)
    assert server.client.pull(2)["w"].tolist() == [2, 4]


def test_a_pull_after_a_restart_leaves_out_nothing_that_changed(daemon):
    server = daemon(MODEL | {"v": f32(0)})
    server.client.push("a", {"w": f32(1, 2)})
    server.client.pull(1)
    server.restart()
    assert server.client.pull(since_version=0)["w"].tolist() == [1, 2]


@pytest.mark.parametrize("option", ["model", "accumulate"])
def test_a_fixed_option_cannot_change(daemon, tmp_path, option):
    save_model(tmp_path / "other.safetensors", {"w": f32(0, 1)})
    changes = {"model": tmp_path / "other.safetensors", "accumulate": "f32"}
    server = daemon(MODEL, clients_per_round=2)
    server.client.push("a", MODEL)
    server.stop()
    result = run_cli(*server.arguments(**{option: changes[option]}))
    assert result.returncode == 1
    assert option in result.stderr
    server.start()
    assert server.client.status().accepted == 1


def test_a_damaged_version_is_not_served(daemon):
    server = daemon(MODEL)
    server.client.push("a", {"w": f32(1, 2)})
    server.client.pull(1)
    server.stop()
    path = server.model_path(1)
    path.chmod(0o644)
    path.write_bytes(path.read_bytes()[:-1] + b"\x41")
    result = run_cli(*server.arguments(), timeout=10)
    assert result.returncode == 1
    assert path.name in result.stderr


@pytest.mark.parametrize("durability", ["update", "round"])
def test_a_receipt_says_whether_it_is_durable(daemon, durability):
    client = daemon({"w": f32(0)}, durability=durability).client
    assert client.push("a", {"w": f32(1)}).durable == (durability == "update")
