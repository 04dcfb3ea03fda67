"""A restart keeps the timers running from where they were, and is checked as an admin's change is."""

import time

import pytest

from tests.harness import eventually, f32, pb, pb_grpc, run_cli

MODEL = {"w": f32(0)}
HOUR = "1h"


def serve_then_stop(server, how):
    """Lets the timers run for over a second. A crash keeps what was saved by the last whole second."""
    time.sleep(1.2 if how == "stop" else 2.2)
    getattr(server, how)()


@pytest.mark.threads
@pytest.mark.parametrize("how", ["stop", "kill"])
def test_the_timers_of_a_round_a_place_and_an_evaluation_go_on(daemon, how):
    timers = ["round_timeout", "abandon_after", "evaluate_timeout"]
    server = daemon(
        MODEL, clients_per_round=3, cohort=True, keep_best="acc:max", **dict.fromkeys(timers, HOUR)
    )
    for name in "ab":
        server.client.wait(name, evaluates=True)
    server.client.report("a", 0, acc=1)
    server.client.wait("slow")
    server.client.push("a", MODEL)
    serve_then_stop(server, how)
    server.start()
    assert server.client.status().round_seconds >= 1
    server.stop()

    # With timers that start again, none of these could run out so soon.
    server.start(**dict.fromkeys(timers, "1s"))
    eventually(lambda: (status := server.client.status()).abandoned and status.HasField("best_version"), 0.7)


def test_time_in_which_the_daemon_is_down_or_paused_does_not_count(daemon):
    server = daemon(MODEL, clients_per_round=2)
    server.client.push("a", MODEL)
    assert server.cli("pause").returncode == 0
    before = server.client.status().round_seconds
    server.restart()
    server.restart()
    assert server.client.status().round_seconds == pytest.approx(before)


def test_a_round_times_out_though_the_daemon_never_runs_for_that_long(daemon):
    server = daemon(MODEL, clients_per_round=2, min_clients=1, round_timeout="2s")
    server.client.push("a", {"w": f32(1)})
    for _ in range(2):
        serve_then_stop(server, "stop")
        server.start()
    assert eventually(lambda: server.client.status().history, 1)[0].timed_out


def test_a_private_round_cannot_be_made_smaller_than_its_updates(daemon):
    server = daemon(MODEL, clients_per_round=4, dp_noise=1e-9, dp_epsilon=1e30, clip_norm=2)
    for name in "abc":
        server.client.push(name, {"w": f32(1)})
    server.stop()
    for check in (True, None):
        refused = run_cli(*server.arguments(clients_per_round=2, check=check))
        assert (refused.returncode, "cannot be less than the 3 updates" in refused.stderr) == (1, True)
    server.start(clients_per_round=3)
    assert server.client.pull(1)["w"] == pytest.approx([1])


def test_a_quorum_cannot_exceed_the_cohort_that_was_named(daemon):
    server = daemon(MODEL, hold=True, clients_per_round=5, min_clients=1)
    pb_grpc.AdminStub(server.client.channel).Release(pb.ReleaseRequest(round=1, cohort=["a", "b"]))
    server.stop()
    assert "could never close" in run_cli(*server.arguments(min_clients=3)).stderr


@pytest.mark.parametrize(("rule", "result"), [("median", 3), ("krum", 3), ("fedavg", 4)])
def test_any_other_round_closes_with_all_the_updates_that_it_has(daemon, rule, result):
    server = daemon(MODEL, aggregator=rule, clients_per_round=9)
    for name, value in zip("abcdefg", [-4, 1.5, 2.5, 3, 3.5, 4.5, 17], strict=True):
        server.client.push(name, {"w": f32(value)})
    server.restart(clients_per_round=5)
    assert server.client.pull(1)["w"].tolist() == [result]


def test_a_stale_update_outlives_its_version_unless_it_needs_it(daemon):
    server = daemon(MODEL, mode="async", clients_per_round=3, staleness_exponent=0)
    for name in "abc":
        server.client.push(name, {"w": f32(1)}, round=1)
    server.client.pull(1)
    server.client.push("full", {"w": f32(100)}, round=1)
    server.client.push("delta", {"w": f32(4)}, round=1, delta=True)
    server.stop()
    server.model_path(0).unlink()
    server.start()
    assert "'full' trained on version 0, which has been removed" in server.log
    server.restart()
    server.client.push("a", {"w": f32(3)}, round=2)
    assert server.client.pull(2)["w"].tolist() == [1 + (4 + 2) / 2]
    weights = {
        row.client: row.weight for row in server.client.history(per_client=True).trained if row.version == 2
    }
    assert weights == {"full": 0, "delta": 1, "a": 1}
    server.stop()
    assert run_cli("verify", server.state_dir).returncode == 0
