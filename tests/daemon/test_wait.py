"""Clients wait on the server for something to do."""

import grpc
import pytest

from tests.harness import f32, failure_of

MODEL = {"w": f32(0, 0)}


def test_a_name_that_has_not_been_counted_gets_the_open_round(daemon):
    client = daemon(MODEL, rounds=3, clients_per_round=2).client
    client.push("a", MODEL)
    for _ in range(2):
        task = client.wait("b").task
        assert (task.run_id, task.round, task.base_version, task.rounds) == (client.status().run_id, 1, 0, 3)


@pytest.mark.parametrize("fields", [{}, {"pushed_round": 1}])
def test_a_counted_name_gets_heartbeats_until_the_next_round(daemon, fields):
    client = daemon(MODEL, clients_per_round=2).client
    client.push("a", MODEL)
    waiting = client.start_wait("a", **fields)
    heartbeat = next(waiting).heartbeat
    assert (heartbeat.open_round, heartbeat.accepted, heartbeat.clients_per_round) == (1, 1, 2)
    client.push("b", MODEL)
    task = list(waiting)[-1].task
    assert (task.round, task.base_version) == (2, 1)
    assert client.pull().version == 1


def test_a_client_can_sit_rounds_out(daemon):
    client = daemon(MODEL).client
    waiting = client.start_wait("resting", after_round=2)
    assert next(waiting).HasField("heartbeat")
    client.push("a", MODEL, round=1)
    client.push("a", MODEL, round=2)
    assert list(waiting)[-1].task.round == 3


@pytest.mark.threads
def test_everyone_hears_that_the_run_has_finished(daemon):
    client = daemon(MODEL, rounds=1).client
    waits = [client.start_wait(f"site-{number}", after_round=1) for number in range(20)]
    assert all(next(waiting).HasField("heartbeat") for waiting in waits)
    run_id = client.push("a", MODEL).run_id
    for waiting in [*waits, client.start_wait("a"), client.start_wait("newcomer")]:
        finished = list(waiting)[-1].finished
        assert (finished.run_id, finished.version) == (run_id, 1)


@pytest.mark.parametrize("name", ["", "x" * 129, "two\nlines"], ids=["empty", "long", "control"])
def test_a_wait_needs_a_proper_name(daemon, name):
    client = daemon(MODEL).client
    assert failure_of(client.wait, name) == (grpc.StatusCode.INVALID_ARGUMENT, "bad_name")
    assert client.status().awaited_count == 0


def test_no_wait_ends_the_call_when_there_is_nothing_to_do(daemon):
    client = daemon(MODEL, clients_per_round=2).client
    assert client.wait("a", no_wait=True).task.round == 1
    client.push("a", MODEL)
    assert [response.heartbeat.accepted for response in client.start_wait("a", no_wait=True)] == [1]


def test_tasks_carry_what_the_operator_has_set(daemon):
    def values(task):
        return {key: setting.ListFields()[0][1] for key, setting in task.config.items()}

    server = daemon(MODEL, set=["lr=0.5", "epochs=0", "augment=false", "note=a=b", 'id="7"', "lr=1e-3"])
    expected = {"lr": 0.001, "epochs": 0, "augment": False, "note": "a=b", "id": "7"}
    for task in (server.client.wait("a").task, server.client.wait("a", evaluates=True).evaluate):
        assert values(task) == expected
        assert all(type(value) is type(expected[key]) for key, value in values(task).items())
    server.restart(set="mu=0.1")
    assert values(server.client.wait("a").task) == {"mu": 0.1}
