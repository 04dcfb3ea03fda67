"""--mode async, against FedBuff in f64 NumPy."""

import json
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import fedagg
import numpy as np
import pytest

from tests.harness import (
    BF16,
    assert_same,
    eventually,
    f32,
    load_model,
    push_messages,
    refusal_of,
    run_cli,
    save_model,
    sparse,
    ulp_distance,
)


class Sent(NamedTuple):
    base: int
    tensors: dict[str, Any]
    weight: float
    delta: bool


def fedbuff(versions, updates, exponent):
    """The next version. Parameters step from the newest, and the rest are means of the clients' values."""
    result = {}
    for name, newest in versions[-1].items():
        values, weights = [], []
        for update in updates:
            if name not in update.tensors or update.weight == 0:
                continue
            base = versions[update.base][name].astype(np.float64)
            sent = update.tensors[name].astype(np.float64)
            step = sent if update.delta and name != "steps" else sent - base
            if name in ("steps", "bn.running_var"):
                values.append(base + step)
            else:
                values.append(newest.astype(np.float64) + step / (len(versions) - update.base) ** exponent)
            weights.append(update.weight)
        result[name] = np.average(values, axis=0, weights=weights) if values else newest.astype(np.float64)
    return result


def random_model(rng):
    return {
        "fc.weight": rng.normal(size=(3, 50_000)).astype(np.float32),
        "fc.bias": rng.normal(size=7).astype(BF16),
        "bn.running_var": rng.random(5).astype(np.float32),
        "empty": np.zeros(0, np.float32),
        "steps": rng.integers(1000, size=3),
    }


def push(server, name, base, tensors, weight=1.0, **fields):
    return server.client.push(name, tensors, weight, base_version=base, **fields)


def advance(server, count, value=0):
    """Publishes that many versions of a run that takes one update for each."""
    for _ in range(count):
        version = server.client.status().version
        push(server, "quick", version, {"w": f32(value)}, delta=True)
        server.client.pull(version + 1)


@pytest.mark.threads
@pytest.mark.parametrize("exponent", [0.5, 0])
def test_mixed_stale_updates_follow_the_reference_through_kills(daemon, exponent):
    rng = np.random.default_rng(3)
    versions = [random_model(rng)]
    options = {"max_staleness": 3, "staleness_exponent": exponent, "keep_versions": 1, "threads": 2}
    server = daemon(versions[0], mode="async", clients_per_round=5, **options)
    for newest in range(6):
        updates = []
        for k in range(5):
            tensors = {name: array for name, array in random_model(rng).items() if rng.random() < 0.8}
            base = int(rng.integers(max(newest - 3, 0), newest + 1))
            updates.append(Sent(base, tensors, rng.random() * 100 * (k != 1), bool(rng.integers(2))))
            receipt = push(server, f"{newest}-{k}", *updates[-1][:3], delta=updates[-1].delta)
            assert (receipt.round, receipt.staleness, receipt.position) == (base + 1, newest - base, k + 1)
            if exponent and (newest, k) == (4, 3):
                server.kill()
                server.restart()
        expected = fedbuff(versions, updates, exponent)
        versions.append(server.client.pull(newest + 1))
        assert versions[-1]["steps"].tolist() == np.rint(expected.pop("steps")).tolist()
        for name, exact in expected.items():
            assert np.all(ulp_distance(versions[-1][name], exact) < (1.01 if name == "fc.bias" else 0.51)), (
                name
            )
        behind = [newest - update.base for update in updates]
        summary = server.client.status().history[-1]
        assert (summary.mean_staleness, summary.max_staleness) == (np.mean(behind), max(behind))
        records = server.client.history(per_client=True).trained[-5:]
        assert [(record.version, record.staleness) for record in records] == [(newest + 1, s) for s in behind]
    eventually(lambda: server.kept_versions() == [3, 4, 5, 6])


def test_an_optimiser_takes_the_discounted_step(daemon):
    model = {"w": f32(1), "bn.running_var": f32(1)}
    server = daemon(model, mode="async", staleness_exponent=1, optimizer="momentum", beta1=0.5, server_lr=1)
    push(server, "a", 0, {"w": f32(5), "bn.running_var": f32(0.5)})
    push(server, "b", 0, {"w": f32(3), "bn.running_var": f32(0.25)})
    assert_same(server.client.pull(2), {"w": f32(5 + 0.5 * 4 + 2 / 2), "bn.running_var": f32(0.25)})


def test_a_stale_update_is_clipped_from_its_own_base(daemon):
    model = {"w": f32(0), "bn.running_var": f32(1)}
    server = daemon(model, mode="async", staleness_exponent=1, clip_norm=5, clients_per_round=2)
    for name in "ab":
        push(server, name, 0, {"w": f32(-4), "bn.running_var": f32(2)})
    push(server, "c", 0, {"w": f32(6), "bn.running_var": f32(9)})  # 10 from version 0, so it is halved
    push(server, "a", 1, {"w": f32(-3), "bn.running_var": f32(3)})
    expected = {"w": f32(-4 + (3 / 2 + 1) / 2), "bn.running_var": f32(((2 + 1 + 4) / 2 + 3) / 2)}
    assert_same(server.client.pull(2), expected)


def test_a_variance_is_the_clients_value_however_it_travels(daemon):
    name = "bn.running_var"
    server = daemon({name: f32(1, 1)}, mode="async")
    push(server, "a", 0, {name: f32(0.125, 0.125)})
    push(server, "b", 0, {name: f32(0.25, 0)})  # as a step from version 1, this would be negative
    push(server, "c", 0, {name: f32(-0.5, -1)}, delta=True)
    push(server, "d", 0, {name: sparse([], f32(), (2,))})
    assert [server.client.pull(v)[name].tolist() for v in (2, 3, 4)] == [[0.25, 0], [0.5, 0], [1, 1]]


def test_a_site_has_one_place_in_a_version_whichever_bases_it_names(daemon):
    server = daemon({"w": f32(0)}, mode="async", clients_per_round=2)
    for name in "ab":
        push(server, name, 0, {"w": f32(0)})
    server.client.pull(1)
    push(server, "greedy", 0, {"w": f32(1)})
    server.kill()
    server.restart()
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(push, server, "greedy", 1, {"w": f32(1)})
        with pytest.raises(TimeoutError):
            second.result(timeout=0.5)
        push(server, "a", 1, {"w": f32(1)})
        assert (second.result().round, second.result().staleness) == (2, 1)
    assert [row.client for row in server.client.history(per_client=True).trained][2:] == ["greedy", "a"]


def test_waiting_for_a_place_uses_up_no_patience(daemon, tmp_path):
    server = daemon({"w": f32(0)}, mode="async", clients_per_round=3)
    for name in "abc":
        push(server, name, 0, {"w": f32(0)})
    server.client.pull(1)
    for name in ("python", "cli"):
        push(server, name, 0, {"w": f32(1)})
    save_model(tmp_path / "update.safetensors", {"w": f32(1)})
    command = ["push", tmp_path / "update.safetensors", "--name", "cli", "--weight", 1, "--round", 2]
    with fedagg.Client(server.address, "python", patience=8) as client, ThreadPoolExecutor(2) as pool:
        from_python = pool.submit(client.push, {"w": f32(1)}, weight=1, round=2)
        from_cli = pool.submit(server.cli, *command, "--patience", "8s")
        with server.client.upload(*push_messages("cli", {"w": f32(1)}, round=2)) as later:
            assert next(later.call).WhichOneof("answer") is None  # a heartbeat, after 10 s
        assert not wait([from_python, from_cli], timeout=2).done
        server.kill()
        server.restart()
        push(server, "a", 1, {"w": f32(1)})
        assert (from_python.result().staleness, from_cli.result().returncode) == (1, 0)


def test_an_upload_outlasts_publications_until_it_is_too_stale(daemon):
    server = daemon({"w": f32(0)}, mode="async", max_staleness=3)
    slow, slower = (push_messages(name, {"w": f32(8)}) for name in ("slow", "slower"))
    with server.client.upload(slow[0]) as first, server.client.upload(slower[0]) as second:
        assert first.admission().round == second.admission().round == 1
        advance(server, 3, value=1)
        assert first.finish(*slow[1:]).staleness == 3
        assert server.client.pull(4)["w"].tolist() == [3 + 8 / 2]
        refusal = refusal_of(second.receipt)
    assert (refusal.reason, refusal.open_round) == ("stale_round", 5)
    assert "versions 1 to 4" in refusal.message


def test_a_broken_upload_resumes_in_a_later_round(daemon):
    server = daemon({"w": f32(0), "big": np.zeros(1 << 19, np.float32)}, mode="async")
    tensors = {"big": np.ones(1 << 19, np.float32)}
    header, first, second = push_messages("slow", tensors, round=1, upload_id=b"id")
    with server.client.upload(header, first) as upload:
        upload.admission()
        advance(server, 1)
    advance(server, 2)
    header.header.resume = True
    with server.client.upload(header) as upload:
        offset = upload.admission().offset
        assert offset > 0
        first.chunk = first.chunk[offset:]
        assert upload.finish(first, second).staleness == 3
    assert np.all(server.client.pull(4)["big"] == 0.5)


def test_a_receipt_repeats_for_as_long_as_its_update_could_count(daemon):
    server = daemon({"w": f32(0)}, mode="async", max_staleness=104, rounds=0)
    advance(server, 2)
    for base in (0, 2, 1, 3, 4, 5):
        push(server, "a", base, {"w": f32(base)})
    server.client.pull(8)
    advance(server, 96)
    for _ in range(2):
        receipt = push(server, "a", 0, {"w": f32(0)})
        assert (receipt.repeated, receipt.round, receipt.staleness, receipt.position) == (True, 1, 2, 1)
        assert refusal_of(push, server, "a", 1, {"w": f32(9)}).reason == "already_counted"
        assert server.client.status().version == 104
        server.kill()
        server.restart()


def test_the_limit_can_change_between_starts(daemon):
    server = daemon({"w": f32(0)}, mode="async", max_staleness=3, keep_versions=1)
    advance(server, 4, value=1)
    eventually(lambda: server.kept_versions() == [1, 2, 3, 4])
    server.restart(max_staleness=9, clients_per_round=2)
    assert refusal_of(push, server, "a", 0, {"w": f32(9)}).reason == "stale_round"
    push(server, "a", 1, {"w": f32(9)})
    for _ in range(2):  # the journal still needs version 1
        server.restart(max_staleness=0)
    assert refusal_of(push, server, "b", 3, {"w": f32(6)}).reason == "stale_round"
    push(server, "b", 4, {"w": f32(6)})
    assert server.client.pull(5)["w"].tolist() == [4 + (8 / 2 + 2) / 2]
    eventually(lambda: server.kept_versions() == [5])


def test_a_damaged_base_stops_a_start_until_it_is_removed(daemon):
    server = daemon({"w": f32(0)}, mode="async")
    advance(server, 2)
    server.restart(clients_per_round=2)
    push(server, "a", 0, {"w": f32(1)})
    server.stop()
    assert run_cli("verify", server.state_dir).returncode == 0
    path = server.model_path(0)
    path.write_bytes(path.read_bytes()[:-1] + b"\1")
    for result in (run_cli(*server.arguments()), run_cli("verify", server.state_dir)):
        assert result.returncode == 1
        assert path.name in result.stderr
    path.unlink()
    assert run_cli("verify", server.state_dir).returncode == 0


def test_a_base_that_could_overflow_the_sum_is_refused(daemon):
    server = daemon({"w": f32(1e30)}, mode="async", accumulate="f32")
    push(server, "a", 0, {"w": f32(0)})
    server.client.pull(1)
    refusal = refusal_of(push, server, "b", 0, {"w": f32(0)}, 2**40)
    assert (refusal.reason, refusal.tensor) == ("out_of_range", "w")


def test_too_few_clients_wait_for_the_timeout_and_its_quorum(daemon):
    server = daemon({"w": f32(0)}, mode="async", clients_per_round=3, round_timeout="20ms")
    push(server, "a", 0, {"w": f32(1)})
    eventually(lambda: "stays open" in server.log)
    server.restart(min_clients=1)
    assert server.client.pull(1)["w"].tolist() == [1]
    assert server.client.status().history[0].timed_out


def test_the_command_line_takes_the_base_from_the_file(daemon, tmp_path):
    server = daemon({"w": f32(1)}, mode="async")
    path = tmp_path / "trained.safetensors"
    save_model(path, {"w": f32(5)}, {"fedagg.version": "0"})
    advance(server, 3, value=1)
    command = ("push", path, "--name", "a", "--weight", 1)
    assert "Accepted as update 1 of round 4, with staleness 3" in server.cli(*command).stdout
    receipt = json.loads(server.cli(*command, "--json").stdout)
    assert (receipt["repeated"], receipt["round"], receipt["staleness"]) == (True, 1, 3)
    server.client.pull(4)
    assert_same(load_model(server.model_path(4)), {"w": f32(4 + 4 / 2)})


def test_the_python_loop_resends_a_stale_update_that_a_restart_lost(daemon):
    options = {"durability": "round", "clients_per_round": 2, "rounds": 2, "staleness_exponent": 1}
    server = daemon({"w": f32(0)}, mode="async", **options)
    with ThreadPoolExecutor(1) as pool, fedagg.Client(server.address, "slow", patience=60) as client:
        tasks = client.rounds()
        task = next(tasks)
        for name in "ab":
            push(server, name, 0, {"w": f32(2)})
        assert task.push({"w": f32(8)}, weight=1).staleness == 1
        rest = pool.submit(list, tasks)
        server.kill()
        server.restart()
        eventually(lambda: server.client.status().accepted == 1)
        push(server, "a", 1, {"w": f32(4)})
        assert rest.result() == []
        assert client.final_model()["w"].tolist() == [2 + (8 / 2 + 2) / 2]


@pytest.mark.threads
@pytest.mark.filterwarnings("ignore::fedagg.UpdateWarning")
def test_quick_python_clients_finish_the_run_without_the_slow_one(daemon):
    server = daemon({"w": f32(0)}, mode="async", clients_per_round=2, rounds=20, max_staleness=20)

    def train(name):
        with fedagg.Client(server.address, name, patience=60) as client:
            for task in client.rounds():
                receipt = task.push({"w": task.model["w"] + 1}, weight=1)
                assert receipt.accepted or receipt.reason == "run_finished"

    assert server.client.wait("slow").task.round == 1
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(train, "abcd"))
    records = server.client.history(per_client=True).trained
    assert len({(record.client, record.version - record.staleness) for record in records}) == 40
    steps = [(1 + record.staleness) ** -0.5 for record in records]
    assert server.client.pull(20)["w"][0] == pytest.approx(sum(steps) / 2, rel=1e-5)


def test_the_plan_counts_the_versions_that_stay(tmp_path):
    save_model(tmp_path / "init.safetensors", {"w": np.zeros(1000, np.float32)})
    command = ("plan", "--model", tmp_path / "init.safetensors", "--clients-per-round", 10, "--json")
    plan = json.loads(run_cli(*command, "--mode", "async", "--max-staleness", 30).stdout)
    assert plan["disk"]["versions"] == 32 * 4000
    assert plan["memory"]["algorithm"] > 30 * 10 * 256
