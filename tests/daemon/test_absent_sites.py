"""What the history and the best version make of sites that are missing."""

import pytest

from tests.harness import eventually, f32

MODEL = {"w": f32(0)}


def play(server, names):
    version = server.client.status().version
    for name in names:
        server.client.push(name, MODEL)
    if len(names) < server.client.status().clients_per_round:
        assert server.cli("close").returncode == 0
    server.client.pull(version + 1)
    return list(server.client.status().history[-1].missing)


def test_an_absent_site_is_named_in_every_round_until_it_returns_or_is_blocked(daemon):
    server = daemon(MODEL, clients_per_round=2, rounds=0)
    assert play(server, "ab") == []
    assert [play(server, "a") for _ in range(6)] == [["b"]] * 6
    assert server.cli("rollback", "--to", 7).returncode == 0
    server.kill()
    server.restart()
    assert play(server, "a") == ["b"]
    assert play(server, "ab") == []
    assert play(server, "a") == ["b"]
    assert server.cli("block", "b").returncode == 0
    server.restart()
    assert play(server, "a") == []


def test_names_that_never_return_do_not_pile_up(daemon):
    server = daemon(MODEL, clients_per_round=40)
    for number in range(5):
        missing = play(server, [f"{number}-{index}" for index in range(40)])
    assert server.client.status().history[-1].missing_count == 40 + 100
    assert all(name.startswith("3-") for name in missing)


def evaluate(server, version, **accuracies):
    client = server.client
    for name in accuracies:
        assert client.wait(name, evaluates=True).evaluate.base_version == version
    for name, accuracy in accuracies.items():
        assert client.report(name, version, accuracy=accuracy)
    eventually(lambda: len(client.history().evaluation) > version)
    return client.status()


@pytest.mark.parametrize(
    ("survivor", "accuracy", "best"),
    [
        ("easy", 0.8, 0),
        ("hard", 0.6, 1),
    ],  # the mean rises although it is worse, or falls although it is better
)
def test_evaluations_are_compared_on_the_sites_that_they_share(daemon, survivor, accuracy, best):
    server = daemon(MODEL, keep_best="accuracy:max", stop_after_stalled=1, evaluate_timeout="1s")
    evaluate(server, 0, easy=0.9, hard=0.5)
    server.restart()
    play(server, "a")
    status = evaluate(server, 1, **{survivor: accuracy})
    assert (status.best_version, status.stopped_early) == (best, best == 0)
    assert status.evaluations[1].metrics["accuracy"] == accuracy
    server.restart()
    assert server.client.status().best_version == best


def test_a_restart_keeps_the_best_even_if_the_version_that_it_beat_has_gone(daemon):
    server = daemon(MODEL, keep_best="accuracy:max", keep_versions=2, evaluate_timeout="1s")
    evaluate(server, 0, a=0.5, b=0.9)
    play(server, "a")
    evaluate(server, 1, a=0.7, b=0.1)
    play(server, "a")
    assert evaluate(server, 2, a=0.6).best_version == 2  # better than version 0 on a, though not than 1
    eventually(lambda: server.kept_versions() == [1, 2])
    server.restart()
    assert server.client.status().best_version == 2
