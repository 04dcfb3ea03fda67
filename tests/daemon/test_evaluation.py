"""Evaluation, and what depends on it: pruning, the best version, stopping early, and exit."""

import math
import resource
import subprocess

import grpc
import pytest

from tests.harness import eventually, f32, failure_of, load_model, refusal_of

MODEL = {"w": f32(0)}


def ask(client, name):
    """What that evaluating client is to do now, and on which version."""
    response = client.wait(name, evaluates=True, no_wait=True)
    kind = response.WhichOneof("answer")
    if kind == "heartbeat":
        return kind, None
    return kind, response.finished.version if kind == "finished" else getattr(response, kind).base_version


def publish(client, *versions):
    """Version v holds the value v."""
    for version in versions:
        for number in range(client.status().clients_per_round):
            client.push(f"trainer-{number}", {"w": f32(version)}, round=version)
        client.pull(version)


def score(client, first, *values):
    """One client evaluates that version and each next one, which are published as need be."""
    for version, value in enumerate(values, first):
        if client.status().version < version:
            publish(client, version)
        assert ask(client, "a") == ("evaluate", version)
        assert client.report("a", version, score=value, negated=-value)


def concluded(client):
    return [(row.version, row.clients, row.timed_out) for row in client.history().evaluation]


def best_value(server):
    return load_model(server.state_dir / "models/best.safetensors")["w"].item()


def test_every_nth_version_with_the_first_and_the_last(daemon):
    client = daemon(MODEL, rounds=5, evaluate_every=3).client
    steps = []
    while (step := ask(client, "a"))[0] != "finished":
        steps.append(f"{step[0]} {step[1]}")
        if step[0] == "evaluate":
            assert ask(client, "a") == step
            assert client.report("a", step[1])
        else:
            publish(client, step[1] + 1)
    assert ", ".join(steps) == "evaluate 0, task 0, task 1, task 2, evaluate 3, task 3, task 4, evaluate 5"
    assert concluded(client) == [(0, 1, False), (3, 1, False), (5, 1, False)]


def test_a_first_report_stands_and_bad_ones_leave_no_trace(daemon):
    client = daemon(MODEL, clients_per_round=2).client
    assert not client.report("a", 1)
    assert not client.report("a", 2**64 - 1)
    assert failure_of(client.report, "", 0)[1] == "bad_name"
    assert failure_of(client.report, "a", 0, -1)[1] == "bad_weight"
    assert failure_of(client.report, "a", 0, loss=math.nan)[1] == "bad_metric"
    assert failure_of(client.report, "a", 0, **{f"m{number}": 1 for number in range(65)})[1] == "bad_metric"
    assert failure_of(client.report, "a", 0, run_id="another")[1] == "wrong_run"
    assert client.report("a", 0, loss=1)
    assert client.report("a", 0, loss=50)
    assert client.status().evaluating == [0]
    assert client.report("no data", 0, 0, loss=50)
    assert client.report("a", 0, loss=50)
    assert not client.report("late", 0, loss=50)
    history = client.history(per_client=True)
    assert [(row.clients, row.weight, row.metrics) for row in history.evaluation] == [(2, 1, {"loss": 1})]
    assert [row.client for row in history.evaluated] == ["a", "no data"]
    assert client.status().evaluating == []


@pytest.mark.threads
def test_a_dead_client_delays_one_evaluation_and_no_round(daemon):
    server = daemon(MODEL, rounds=3, evaluate_timeout="2s", exit_when_done=True)
    client = server.client
    assert ask(client, "dead") == ("evaluate", 0)
    score(client, 0, 1, 2, 3, 4)
    eventually(lambda: not client.status().evaluating)
    assert concluded(client) == [(0, 1, True), (1, 1, False), (2, 1, False), (3, 1, False)]
    assert not client.report("dead", 0)
    server.wait_for_exit()


def test_the_last_version_can_be_evaluated_after_the_only_other_client_has_died(daemon):
    client = daemon(MODEL, rounds=2, evaluate_timeout="2s").client
    ask(client, "dead")
    publish(client, 1, 2)
    eventually(lambda: not client.status().evaluating)
    score(client, 2, 1)
    assert concluded(client) == [(0, 0, True), (2, 1, False)]


@pytest.mark.threads
def test_exit_waits_for_the_last_evaluation_across_a_crash(daemon):
    server = daemon(MODEL, rounds=1, exit_when_done=True)
    ask(server.client, "slow")
    score(server.client, 0, 1)
    server.client.report("slow", 0)
    score(server.client, 1, 1)
    server.kill()
    server.restart()
    with pytest.raises(subprocess.TimeoutExpired):
        server.process.wait(4)  # longer than it would stay with nothing to wait for
    assert ask(server.client, "a") == ("finished", 1)
    assert ask(server.client, "slow") == ("evaluate", 1)
    assert server.client.report("slow", 1)
    assert concluded(server.client) == [(0, 2, False), (1, 2, False)]
    server.wait_for_exit()


def test_pruning_waits_for_evaluations_across_a_crash(daemon):
    server = daemon(MODEL, keep_versions=1, evaluate_every=2)
    score(server.client, 0, 1)
    publish(server.client, 1, 2, 3, 4, 5)
    eventually(lambda: server.kept_versions() == [2, 4, 5])
    server.kill()
    server.restart()
    score(server.client, 2, 1)
    assert server.kept_versions() == [4, 5]
    assert server.client.pull(4)["w"].item() == 4
    score(server.client, 4, 1)
    assert server.kept_versions() == [5]


def test_a_slow_client_skips_versions_and_loses_no_work(daemon):
    server = daemon(MODEL, rounds=20, keep_versions=1)
    client = server.client
    assert ask(client, "a") == ("evaluate", 0)
    publish(client, *range(1, 21))
    eventually(lambda: server.kept_versions() == [0, *range(14, 21)])
    score(client, 0, 1)
    score(client, 14, *[1] * 7)
    assert concluded(client) == [(version, 1, False) for version in (0, *range(14, 21))]


def test_a_client_far_behind_the_others_is_not_waited_for(daemon):
    server = daemon(MODEL, keep_versions=1)
    ask(server.client, "dead")
    score(server.client, 0, *[1] * 9)
    assert concluded(server.client) == [(version, 1, version == 0) for version in range(9)]
    assert server.kept_versions() == [8]


@pytest.mark.parametrize("goal", ["score:max", "negated:min"])
def test_the_best_version_is_kept(daemon, goal):
    server = daemon(MODEL, keep_versions=2, keep_best=goal)
    assert not server.client.status().HasField("best_version")
    score(server.client, 0, 1, 3, 3, 2, 2)
    assert [row.best for row in server.client.history().evaluation] == [True, True, False, False, False]
    server.kill()
    (server.state_dir / "models/best.safetensors").unlink()
    server.restart()
    score(server.client, 5, 2)
    assert (server.client.status().best_version, best_value(server), server.kept_versions()) == (
        1,
        1,
        [1, 4, 5],
    )
    score(server.client, 6, 4)
    assert (server.client.status().best_version, best_value(server), server.kept_versions()) == (6, 6, [5, 6])


def test_the_best_version_outlives_a_change_of_mind(daemon):
    server = daemon(MODEL, keep_versions=1, keep_best="score:max")
    score(server.client, 0, 1, 9, 5, 4)
    server.restart(keep_best=None, reset=["keep-best"])
    score(server.client, 4, 3)
    assert (best_value(server), server.kept_versions()) == (1, [1, 4])
    server.restart(keep_best="score:min", reset=None)  # by which version 0 was best, but it has gone
    score(server.client, 5, 6)
    server.restart()
    score(server.client, 6, 6)
    assert (server.client.status().best_version, best_value(server), server.kept_versions()) == (4, 4, [4, 6])


def test_a_metric_that_nobody_reports_is_pointed_out(daemon):
    server = daemon(MODEL, keep_best="acc:max", stop_after_stalled=1)
    score(server.client, 0, 1, 1, 1)
    assert server.client.status().state == "open"
    assert "nobody reported 'acc'" in server.log


@pytest.mark.threads
def test_a_run_that_stalls_stops_until_the_limit_is_changed(daemon):
    server = daemon(MODEL, rounds=0, keep_best="score:max", stop_after_stalled=2, min_improvement=1)
    score(server.client, 0, 10, 9, 12, 12.5)
    server.kill()
    server.restart()
    waiting, pulling = server.client.start_wait("b", after_round=9), server.client.start_pull(9)
    next(waiting), next(pulling)
    score(server.client, 4, 13)
    assert list(waiting)[-1].finished.version == 4
    assert failure_of(list, pulling) == (grpc.StatusCode.NOT_FOUND, "not_found")
    server.kill()
    server.restart()
    status = server.client.status()
    assert (status.state, status.rounds, status.stopped_early, status.best_version) == (
        "finished",
        4,
        True,
        4,
    )
    assert refusal_of(server.client.push, "b", MODEL).reason == "run_finished"
    server.restart(stop_after_stalled=5)
    assert (ask(server.client, "a"), server.client.status().stopped_early) == (("task", 4), False)
    publish(server.client, 5)
    server.restart(stop_after_stalled=2)
    assert server.client.status().state == "open"


@pytest.mark.parametrize(("rounds", "is_early"), [(10, True), (2, False)])
def test_a_round_under_way_is_completed_before_the_stop(daemon, rounds, is_early):
    client = daemon(
        MODEL, rounds=rounds, clients_per_round=2, keep_best="score:max", stop_after_stalled=1
    ).client
    score(client, 0, 5, 4)
    client.push("a", MODEL)
    client.report("b", 1, score=4)
    assert ask(client, "b") == ("task", 1)
    client.push("b", MODEL)
    client.pull(2)
    score(client, 2, 3)
    assert (ask(client, "a"), client.status().stopped_early) == (("finished", 2), is_early)


@pytest.mark.threads
def test_an_evaluation_that_cannot_be_stored_is_recorded_once_it_can(daemon):
    server = daemon(MODEL, log_level="error")
    client, pid = server.client, server.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    assert failure_of(client.report, "a", 0) == (grpc.StatusCode.UNAVAILABLE, "storage_failed")
    assert (client.status().evaluating, concluded(client)) == ([0], [])
    resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
    eventually(lambda: not client.status().evaluating)
    assert client.report("a", 0)
    server.kill()
    server.restart()
    assert concluded(server.client) == [(0, 1, False)]
    assert len(server.client.history(per_client=True).evaluated) == 1
