"""GetHistory gives every round and evaluation, and on request each client's part."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import f32, pb

MODEL = {"w": f32(0, 0)}


def test_training_and_evaluation_are_kept_apart(daemon):
    client = daemon(MODEL, clients_per_round=2).client
    client.report("a", 0, 1, accuracy=0.25)
    client.report("b", 0, 3, accuracy=0.75, loss=2)
    client.push("a", MODEL, 10, metrics={"accuracy": 0.5})
    assert client.history(per_client=True).trained == []  # the round is still open
    client.push("b", MODEL, 30, metrics={"accuracy": 0.9})
    client.pull(1)

    history = client.history(per_client=True)
    assert [(row.round, row.weight, row.metrics) for row in history.round] == [(1, 40, {"accuracy": 0.8})]
    assert history.evaluation == [
        pb.EvaluationSummary(
            version=0, clients=2, weight=4, metrics={"accuracy": 0.625, "loss": 2}, sole_metrics=["loss"]
        )
    ]
    assert history.trained == [
        pb.ClientRecord(version=1, client="a", weight=10, metrics={"accuracy": 0.5}, payload_bytes=8),
        pb.ClientRecord(version=1, client="b", weight=30, metrics={"accuracy": 0.9}, payload_bytes=8),
    ]
    assert history.evaluated == [
        pb.ClientRecord(version=0, client="a", weight=1, metrics={"accuracy": 0.25}),
        pb.ClientRecord(version=0, client="b", weight=3, metrics={"accuracy": 0.75, "loss": 2}),
    ]
    brief = client.history()
    assert (brief.round, brief.evaluation) == (history.round, history.evaluation)
    assert brief.trained == brief.evaluated == []


def test_it_reaches_back_further_than_the_status(daemon):
    server = daemon(MODEL, rounds=130, durability="round")
    for version in range(130):
        assert server.client.report("a", version, loss=version)
        server.client.push("a", MODEL)
        server.client.pull(version + 1)
    server.kill()
    server.restart()
    history, status = server.client.history(), server.client.status()
    assert [row.round for row in history.round] == list(range(1, 131))
    assert [row.metrics["loss"] for row in history.evaluation] == list(range(130))
    assert (list(status.history), list(status.evaluations)) == (history.round[30:], history.evaluation[30:])


@pytest.mark.threads
@pytest.mark.parametrize("count", [64, 150])
def test_a_crowd_spans_pages(daemon, count):
    client = daemon(MODEL, clients_per_round=count).client
    names = sorted(f"site-{number}" for number in range(count))
    metrics = {f"{number:0128}": number for number in range(64)}

    def take_part(name):
        assert client.report(name, 0, **metrics)
        client.push(name, MODEL, metrics=metrics)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(take_part, names))
    client.pull(1)
    abandoned = client.stub.GetHistory(pb.HistoryRequest(per_client=True))
    next(abandoned)
    abandoned.cancel()
    history = client.history(per_client=True)
    for rows in (history.trained, history.evaluated):
        assert sorted(row.client for row in rows) == names
        assert all(row.metrics == metrics for row in rows)
