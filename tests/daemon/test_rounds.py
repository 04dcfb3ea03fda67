"""When a round opens and closes, and what it leaves behind."""

import time

import grpc
import pytest
import safetensors

from tests.harness import assert_same, eventually, f32, failure_of, load_model, push_messages, refusal_of

MODEL = {"w": f32(0, 0)}


def play_rounds(client, first, last):
    """Version r is [r, r]."""
    for number in range(first, last + 1):
        client.push("a", {"w": f32(number, number)}, round=number)
    client.pull(last)


def test_a_new_run_serves_the_initial_model_as_version_0(daemon):
    model = {"w": f32(1, 2), "b": f32(3)}
    server = daemon(model, rounds=7, clients_per_round=3, min_clients=2, round_timeout="90s")
    status = server.client.status()
    assert (status.state, status.version, status.open_round, status.rounds) == ("open", 0, 1, 7)
    assert (status.accepted, status.clients_per_round, status.min_clients) == (0, 3, 2)
    assert (status.round_timeout_seconds, status.tensors, status.model_bytes) == (90, 2, 12)
    assert status.run_id
    assert status.server_version
    assert_same(server.client.pull(), model)
    assert_same(load_model(server.model_path(0)), model)


def test_a_round_closes_with_its_last_place(daemon):
    client = daemon(MODEL, clients_per_round=3).client
    for position, name in enumerate("abc", 1):
        status = client.status()
        assert (status.state, status.version, status.accepted) == ("open", 0, position - 1)
        receipt = client.push(name, {"w": f32(position, 0)}, weight=2)
        assert (receipt.run_id, receipt.round, receipt.client) == (status.run_id, 1, name)
        assert (receipt.position, receipt.weight, receipt.payload_bytes) == (position, 2, 8)
        assert not receipt.repeated
    assert client.pull(1)["w"].tolist() == [2, 0]
    status = client.status()
    assert (status.state, status.version, status.open_round, status.accepted) == ("open", 1, 2, 0)
    (summary,) = status.history
    assert (summary.round, summary.accepted, summary.weight, summary.payload_bytes) == (1, 3, 6, 24)
    assert (summary.timed_out, summary.missing_count) == (False, 0)


def test_each_version_is_a_safetensors_file(daemon):
    server = daemon(MODEL)
    for version in (1, 2):
        play_rounds(server.client, version, version)
        assert_same(load_model(server.model_path(version)), {"w": f32(version, version)})
        assert (server.state_dir / "models/latest.safetensors").samefile(server.model_path(version))
        with safetensors.safe_open(server.model_path(version), "numpy") as file:
            assert file.metadata()["fedagg.version"] == str(version)
            assert file.metadata()["fedagg.run"] == server.client.status().run_id


@pytest.mark.threads
def test_a_push_for_the_next_round_is_held_while_the_last_is_published(daemon):
    client = daemon(MODEL, rounds=30).client
    for number in range(1, 31):
        assert (
            client.push("a", {"w": f32(1, 2)}, delta=True, round=number, base_version=number - 1).round
            == number
        )
    assert client.pull(30)["w"].tolist() == [30, 60]


def test_a_dead_client_is_left_behind_and_named(daemon):
    server = daemon(MODEL, clients_per_round=2, min_clients=1, round_timeout="2s")
    server.client.wait("dead-site")
    server.client.push("live-site", {"w": f32(1, 2)})
    assert server.client.pull(1)["w"].tolist() == [1, 2]
    (summary,) = server.client.status().history
    assert (summary.accepted, summary.timed_out, summary.missing, summary.missing_count) == (
        1,
        True,
        ["dead-site"],
        1,
    )
    assert summary.seconds >= 2
    assert "dead-site" in server.log


def test_the_timeout_runs_from_the_first_accepted_update(daemon):
    client = daemon(MODEL, clients_per_round=2, min_clients=1, round_timeout="200ms").client
    client.wait("a")
    refusal_of(client.push, "a", {"w": f32(1)})
    time.sleep(0.4)
    status = client.status()
    assert (status.state, status.version, status.round_seconds) == ("open", 0, 0)
    client.push("a", {"w": f32(1, 2)})
    client.pull(1)
    assert client.status().history[0].seconds >= 0.2


def test_below_quorum_a_round_keeps_what_it_has_and_closes_on_reaching_it(daemon):
    client = daemon(MODEL, clients_per_round=3, min_clients=2, round_timeout="100ms").client
    client.push("a", {"w": f32(1, 1)})
    time.sleep(0.3)
    status = client.status()
    assert (status.state, status.version, status.accepted) == ("open", 0, 1)
    client.push("b", {"w": f32(3, 3)})
    assert refusal_of(client.push, "c", {"w": f32(9, 9)}, round=1).reason == "stale_round"
    assert client.pull(1)["w"].tolist() == [2, 2]


def test_quorum_alone_does_not_close_a_round(daemon):
    client = daemon(MODEL, clients_per_round=3, min_clients=1, round_timeout="1h").client
    assert [client.push(name, MODEL).round for name in "abcd"] == [1, 1, 1, 2]


def test_the_quorum_is_by_default_the_whole_round(daemon):
    client = daemon(MODEL, clients_per_round=2, round_timeout="50ms").client
    client.push("a", MODEL)
    time.sleep(0.2)
    assert client.push("b", MODEL).round == 1
    assert client.status().min_clients == 2


def test_a_round_awaits_those_who_took_its_task_or_were_in_the_last(daemon):
    client = daemon(MODEL, clients_per_round=2).client
    client.wait("only-watched-round-1")
    client.push("a", MODEL)
    client.push("b", MODEL)
    client.pull(1)
    client.wait("new")
    client.push("a", MODEL)
    status = client.status()
    assert (sorted(status.awaited), status.awaited_count) == (["b", "new"], 2)


def test_lists_of_names_are_cut_short_but_counted(daemon):
    client = daemon(MODEL).client
    for number in range(120):
        client.wait(f"site-{number}")
    status = client.status()
    assert (len(status.awaited), status.awaited_count) == (100, 120)
    client.push("site-0", MODEL)
    client.pull(1)
    (summary,) = client.status().history
    assert (len(summary.missing), summary.missing_count) == (20, 119)


def test_a_late_joiner_gets_the_current_model_and_a_straggler_the_open_round(daemon):
    client = daemon(MODEL).client
    play_rounds(client, 1, 4)
    task = client.wait("late").task
    assert (task.round, task.base_version) == (5, 4)
    assert client.pull()["w"].tolist() == [4, 4]
    refusal = refusal_of(client.push, "straggler", MODEL, round=4)
    assert (refusal.reason, refusal.open_round, refusal.retry_after_ms) == ("stale_round", 5, 0)


def test_an_update_that_its_round_outruns_is_not_carried_into_the_next(daemon):
    client = daemon(MODEL).client
    header, chunk = push_messages("slow", {"w": f32(9, 9)})
    with client.upload(header) as upload:
        assert upload.admission().round == 1
        play_rounds(client, 1, 1)
        refusal = refusal_of(upload.finish, chunk)
    assert (refusal.reason, refusal.open_round) == ("stale_round", 2)
    assert client.status().accepted == 0


def test_an_update_for_an_earlier_run_at_the_same_address_is_refused(daemon):
    earlier = daemon(MODEL)
    task = earlier.client.wait("a").task
    earlier.stop()
    client = daemon(MODEL, listen=earlier.address).client
    assert refusal_of(client.push, "a", MODEL, run_id=task.run_id, round=task.round).reason == "wrong_run"
    assert failure_of(client.pull, run_id=task.run_id)[1] == "wrong_run"
    assert failure_of(client.wait, "a", run_id=task.run_id)[1] == "wrong_run"
    assert client.push("a", MODEL, run_id=client.status().run_id).position == 1


def test_a_finished_run_serves_its_model_and_takes_no_update(daemon):
    client = daemon(MODEL, rounds=2).client
    play_rounds(client, 1, 2)
    status = client.status()
    assert (status.state, status.version, status.open_round) == ("finished", 2, 0)
    for number in (0, 3):
        refusal = refusal_of(client.push, "b", MODEL, round=number)
        assert (refusal.reason, refusal.open_round, refusal.retry_after_ms) == ("run_finished", 0, 0)
    assert client.pull()["w"].tolist() == [2, 2]


def test_an_endless_run_remembers_its_last_100_rounds(daemon):
    client = daemon(MODEL, rounds=0, durability="round").client
    play_rounds(client, 1, 103)
    status = client.status()
    assert (status.state, status.rounds) == ("open", 0)
    assert [summary.round for summary in status.history] == list(range(4, 104))


@pytest.mark.parametrize(("keep", "kept"), [(None, range(3, 8)), (2, range(6, 8)), (0, range(8))])
def test_only_the_newest_versions_are_kept(daemon, keep, kept):
    server = daemon(MODEL, keep_versions=keep)
    play_rounds(server.client, 1, 7)
    eventually(lambda: [version for version in range(8) if server.model_path(version).exists()] == list(kept))
    for version in range(8):
        if version in kept:
            assert server.client.pull(version)["w"].tolist() == [version, version]
        else:
            assert failure_of(server.client.pull, version) == (grpc.StatusCode.NOT_FOUND, "not_found")


def test_metrics_are_averaged_by_weight_over_those_who_sent_them(daemon):
    client = daemon(MODEL, clients_per_round=3).client
    client.push("a", MODEL, weight=10, metrics={"accuracy": 0.5, "loss": -2})
    client.push("b", MODEL, weight=30, metrics={"accuracy": 0.9})
    client.push("abstainer", {}, weight=0, metrics={"accuracy": 100})
    for name in "abc":
        client.push(name, MODEL, round=2)
    client.pull(2)
    first, second = client.status().history
    assert dict(first.metrics) == pytest.approx({"accuracy": 0.8, "loss": -2})
    assert not second.metrics


def test_names_and_metrics_at_their_limits_are_accepted(daemon):
    client = daemon(MODEL).client
    name = "é" * 64
    metrics = {f"{number:0128}": 1e100 for number in range(64)}
    assert client.push(name, MODEL, weight=2.0**53, metrics=metrics).client == name
    client.pull(1)
    assert dict(client.status().history[0].metrics) == pytest.approx(metrics)
