"""push --wait, and what a push does about an update that was lost or rolled back after its receipt."""

import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import eventually, f32, save_model

from .results import json_of, output_of

MODEL = {"w": f32(0, 0)}


@pytest.fixture
def waiting_push(push):
    """Gives `waiting_push(server, *options)`, the future of a push that has its receipt."""
    with ThreadPoolExecutor() as pool:

        def start(server, *options):
            result = pool.submit(push, server, "a", {"w": f32(2, 4)}, "--wait", *options)
            eventually(lambda: server.client.status().accepted == 1)
            return result

        yield start


@pytest.mark.parametrize("is_lost", [False, True])
def test_wait_returns_once_the_update_is_published(daemon, waiting_push, is_lost):
    server = daemon(MODEL, clients_per_round=2, durability="round")
    result = waiting_push(server)
    if is_lost:
        server.kill()
        server.start()
    assert not result.done()
    server.client.push("b", {"w": f32(4, 6)})
    assert "Published in version 1" in output_of(result.result())
    assert server.client.pull()["w"].tolist() == [3, 5]


def test_wait_sends_again_when_a_replica_is_lost(cluster, waiting_push):
    replicas = cluster(MODEL, clients_per_round=2, away_limit="1s")
    result = waiting_push(replicas[0])
    replicas[0].wipe()
    replicas[0].start()
    replicas[1].push("b", {"w": f32(4, 6)})
    output_of(result.result())
    assert replicas[1].pull(1)["w"].tolist() == [3, 5]


def test_wait_takes_no_place_in_the_next_cohort(daemon, push):
    server = daemon(MODEL, cohort=True, over_select=1)
    assert json_of(push(server, "a", {"w": f32(1, 1)}, "--wait", "--json"))["round"] == 1
    status = server.client.status()
    assert (status.version, status.selected) == (1, 0)


@pytest.mark.parametrize("order", [["rollback", "--to", 0], ["run", "stop"]], ids=["rollback", "stop"])
def test_wait_fails_if_the_update_is_dropped(daemon, waiting_push, order):
    server = daemon(MODEL, clients_per_round=2)
    result = waiting_push(server, "--json")
    output_of(server.cli(*order))
    assert json_of(result.result(), 3)["reason"] == "dropped"


@pytest.fixture
def send(push, tmp_path):
    def run(server, round, *delta):
        options = ["--delta", "--top-k", 0.5, "--residual", tmp_path / "residual", "--round", round]
        output_of(push(server, "a", {"w": f32(*delta)}, *options))

    return run


@pytest.mark.parametrize("fate", ["lost", "rolled back"])
def test_a_dropped_update_leaves_the_residual_as_it_was(daemon, send, fate):
    server = daemon(MODEL, clients_per_round=2, durability="round")
    send(server, 1, 4, 3)
    server.client.push("b", {}, weight=0, round=1)
    send(server, 2, 50, 60)
    if fate == "lost":
        server.kill()
        server.start()
        for name in "bc":
            server.client.push(name, {}, weight=0, round=2)
    else:
        output_of(server.cli("rollback", "--to", 1))
    server.client.pull(2)
    for _ in range(2):  # the same command again sends the same bytes
        send(server, 3, 0, 0)
    server.client.push("b", {}, weight=0, round=3)
    assert server.client.pull(3)["w"].tolist() == [4, 3]


def test_a_residual_does_not_bring_back_what_a_rollback_has_undone(daemon, send):
    server = daemon(MODEL)
    send(server, 1, 50, 60)
    server.client.pull(1)
    output_of(server.cli("rollback", "--to", 0))
    send(server, 3, 2, 1)
    send(server, 4, 0, 0)
    assert server.client.pull(4)["w"].tolist() == [2, 1]


def test_a_residual_is_for_its_owner_alone(daemon, push, send, tmp_path):
    server, residual = daemon(MODEL), tmp_path / "residual"
    send(server, 1, 4, 3)
    assert stat.S_IMODE(residual.stat().st_mode) == 0o600
    residual.chmod(0o644)
    output_of(push(server, "a", MODEL, "--delta", "--top-k", 0.5, "--residual", residual, weight=0))
    assert stat.S_IMODE(residual.stat().st_mode) == 0o600


def test_a_metric_that_is_not_finite_costs_only_itself(daemon, push):
    server = daemon(MODEL)
    result = push(server, "a", {"w": f32(1, 1)}, "--metric", "auc=nan", "--metric", "loss=0.5", "--wait")
    output_of(result)
    assert "metric 'auc'" in result.stderr
    assert dict(server.client.history().round[0].metrics) == {"loss": 0.5}


def test_weights_from_an_old_pull_are_stale(daemon, tmp_path):
    server, old, trained = daemon(MODEL), tmp_path / "old", tmp_path / "trained"
    output_of(server.cli("pull", old))
    save_model(trained, {"w": f32(1, 1)})
    server.client.push("b", {"w": f32(5, 5)})
    for arguments in [old], [trained, "--base", old]:
        result = server.cli("push", *arguments, "--name", "a", "--weight", 1, "--json")
        assert json_of(result, 3)["reason"] == "stale_round"
