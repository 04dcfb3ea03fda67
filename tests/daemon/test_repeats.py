"""A client is its name, and counts once a round."""

import numpy as np
import pytest
import xxhash

from tests.harness import Client, eventually, f32, pb, push_messages, refusal_of

MODEL = {"w": f32(0, 0), "v": f32(0, 0)}
UPDATE = {"w": f32(1, 2)}


def assert_repeats(again, first):
    assert again.repeated
    for field in ("run_id", "round", "client", "weight", "digest", "position", "payload_bytes"):
        assert getattr(again, field) == getattr(first, field), field


def test_an_update_whose_receipt_was_lost_counts_once(daemon):
    client = daemon(MODEL, clients_per_round=2).client
    with client.upload(*push_messages("a", UPDATE, round=1)) as unread:
        unread.end()
        eventually(lambda: client.status().accepted == 1)
    again = client.push("a", UPDATE, round=1)
    assert (again.repeated, again.position) == (True, 1)
    client.push("b", {"w": f32(3, 4)})
    assert client.pull(1)["w"].tolist() == [2, 3]


def test_the_same_update_is_known_however_it_is_framed(daemon):
    client = daemon(MODEL, clients_per_round=3).client
    metrics = {f"m{number}": number for number in range(20)}
    client.push("other", MODEL)
    first = client.push("a", MODEL, weight=3, metrics=metrics)
    reordered = dict(reversed(metrics.items()))
    assert_repeats(client.push("a", MODEL, weight=3, metrics=reordered, chunk=3, per_header=1), first)
    assert_repeats(client.push("a", MODEL, weight=3, metrics=metrics, round=1, run_id=first.run_id), first)
    assert client.status().accepted == 2


@pytest.mark.parametrize(
    "change",
    [
        {"tensors": {"w": f32(1, 3)}},
        {"tensors": {"v": f32(1, 2)}},
        {"tensors": {"w": f32(1, 2).view(np.float16)[:2]}},
        {"weight": 2},
        {"delta": True},
        {"metrics": {"loss": 2}},
        {"metrics": {"gain": 1}},
    ],
    ids=["value", "tensor", "type", "weight", "delta", "metric value", "metric name"],
)
def test_a_different_update_is_refused(daemon, change):
    client = daemon(MODEL, clients_per_round=2).client
    update = {"name": "a", "tensors": UPDATE, "metrics": {"loss": 1}}
    client.push(**update)
    refusal = refusal_of(client.push, **update | change)
    assert (refusal.reason, refusal.open_round, refusal.retry_after_ms) == ("already_counted", 1, 0)
    client.push("b", {"w": f32(3, 4)})
    assert client.pull(1)["w"].tolist() == [2, 3]


def test_a_client_is_its_name_and_not_its_connection(daemon):
    server = daemon(MODEL, clients_per_round=3)
    first = server.client.push("a", UPDATE)
    server.client.close()
    with Client(server.address) as reconnected:
        assert_repeats(reconnected.push("a", UPDATE), first)
        assert reconnected.push("A", UPDATE).position == 2


def test_receipts_last_for_four_rounds(daemon):
    client = daemon(MODEL).client
    receipts = {number: client.push("a", {"w": f32(number, 0)}, round=number) for number in range(1, 6)}
    client.pull(5)
    for number in range(2, 6):
        assert_repeats(client.push("a", {"w": f32(number, 0)}, round=number), receipts[number])
    assert refusal_of(client.push, "a", {"w": f32(1, 0)}, round=1).reason == "stale_round"
    assert refusal_of(client.push, "a", {"w": f32(9, 9)}, round=5).reason == "already_counted"
    assert client.status().accepted == 0


def test_the_same_bytes_in_a_new_round_are_a_new_update(daemon):
    client = daemon(MODEL).client
    receipts = [client.push("a", UPDATE, delta=True) for _ in range(2)]
    assert [(receipt.round, receipt.repeated) for receipt in receipts] == [(1, False), (2, False)]
    assert client.pull(2)["w"].tolist() == [2, 4]


def test_the_last_receipt_of_a_run_outlasts_it(daemon):
    client = daemon(MODEL, rounds=1).client
    first = client.push("a", UPDATE, round=1)
    client.pull(1)
    assert_repeats(client.push("a", UPDATE, round=1), first)


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_receipts_outlast_a_restart(daemon, ending):
    server = daemon(MODEL, clients_per_round=2)
    receipts = [
        server.client.push(name, UPDATE, round=number) for name, number in [("b", 1), ("a", 1), ("a", 2)]
    ]
    getattr(server, ending)()
    server.start()
    for first in receipts:
        assert_repeats(server.client.push(first.client, UPDATE, round=first.round), first)
    assert refusal_of(server.client.push, "a", UPDATE, weight=2, round=2).reason == "already_counted"
    assert server.client.status().accepted == 1


def test_the_digest_is_xxh3_of_the_chunks_and_may_be_sent_first_or_last(daemon):
    tensors = {"w": np.arange(5000, dtype=np.float32), "v": f32(1)}
    digest = xxhash.xxh3_128_digest(tensors["w"].tobytes() + tensors["v"].tobytes())
    client = daemon(tensors, clients_per_round=3).client
    assert client.push("silent", tensors, chunk=777).digest == digest
    assert client.push("first", tensors, digest=digest).digest == digest
    assert client.send([*push_messages("last", tensors), pb.PushRequest(digest=digest)]).digest == digest


def test_a_repeat_that_gives_its_digest_needs_no_upload(daemon):
    client = daemon(MODEL).client
    first = client.push("a", UPDATE, round=1)
    with client.upload(push_messages("a", UPDATE, round=1, digest=first.digest)[0]) as upload:
        assert_repeats(upload.receipt(), first)
