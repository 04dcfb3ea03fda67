"""The life of a push: admission, chunks, and the ways it can be cut off."""

import os
import time
from pathlib import Path

import grpc
import numpy as np
import pytest

from tests.harness import (
    assert_same,
    eventually,
    f32,
    failure_of,
    pb,
    push_messages,
    refusal_of,
    rows,
    sparse,
)

MODEL = {"w": np.zeros(50, np.float32)}
ONES = {"w": np.ones(50, np.float32)}
NINES = {"w": np.full(50, 9, np.float32)}


def test_the_admission_predicts_the_payload(daemon):
    client = daemon({"w": f32([0, 0], [0, 0]), "v": f32(0, 0, 0), "u": f32(0)}).client
    tensors = {"w": rows([1], f32([1, 2]), (2, 2), np.int64), "v": sparse([2], f32(1), (3,)), "u": np.ones(1)}
    header, chunk = push_messages("a", tensors)
    with client.upload(header) as upload:
        admission = upload.admission()
        assert (admission.round, admission.payload_bytes, admission.offset) == (1, 16 + 8 + 8, 0)
        assert upload.finish(chunk).payload_bytes == admission.payload_bytes


def test_chunks_may_be_empty_or_single_bytes(daemon):
    client = daemon(MODEL).client
    client.push("a", ONES, chunk=[0, 1])
    assert_same(client.pull(1), ONES)


def test_only_the_first_header_message_speaks_for_the_update(daemon):
    client = daemon({"w": f32(5), "v": f32(5)}).client
    first, second, chunk = push_messages("a", {"w": f32(1), "v": f32(2)}, weight=2, per_header=1)
    second.header.MergeFrom(pb.PushHeader(client="b", weight=7, delta=True, round=9))
    receipt = client.send([first, second, chunk])
    assert (receipt.client, receipt.weight) == ("a", 2)
    assert_same(client.pull(1), {"w": f32(1), "v": f32(2)})


def test_fields_from_a_later_protocol_are_ignored(daemon):
    client = daemon(MODEL).client
    messages = push_messages("a", ONES)
    unknown_field = b"\xa0\x06\x01"
    for message in [*messages, messages[0].header]:
        message.MergeFromString(unknown_field)
    client.send(messages)
    assert_same(client.pull(1), ONES)


def test_receipts_and_refusals_show_their_cost(daemon):
    client = daemon(MODEL).client
    refusal = refusal_of(client.push, "a", {"w": np.full(50, np.nan, np.float32)})
    for cost in (refusal.cost, client.push("a", ONES).cost):
        assert cost.bytes["in"] >= 200
        assert "Push::Receive" in cost.seconds
        assert all(phase.startswith("Push") and seconds >= 0 for phase, seconds in cost.seconds.items())


def test_a_refusal_reaches_a_client_that_is_sending_ahead(daemon):
    client = daemon(MODEL).client
    for _ in range(5):
        assert refusal_of(client.push, "a", {"w": np.zeros(4_000_000, np.float32)}).reason == "shape_mismatch"
    assert client.push("a", ONES).position == 1


def test_a_chunk_may_not_pass_one_mebibyte(daemon):
    model = {"w": np.ones(600_000, np.float32)}
    client = daemon(model).client
    failure = failure_of(client.push, "a", model, chunk=2**20 + 1)
    assert failure == (grpc.StatusCode.RESOURCE_EXHAUSTED, "limit_exceeded")
    assert client.push("a", model, chunk=2**20).position == 1


@pytest.mark.parametrize("chunks_sent", [0, 1, 2], ids=["none", "half", "all"])
def test_a_cancelled_push_leaves_no_trace(daemon, chunks_sent):
    client = daemon(MODEL).client
    with client.upload(*push_messages("a", NINES, chunk=100)[: 1 + chunks_sent]) as upload:
        upload.admission()
        time.sleep(0.1)
        assert client.status().accepted == 0
    assert client.push("a", ONES, round=1).position == 1
    assert_same(client.pull(1), ONES)


def test_a_push_that_passes_its_deadline_leaves_no_trace(daemon):
    client = daemon(MODEL).client
    with client.upload(*push_messages("a", NINES), timeout=0.3) as upload:
        assert failure_of(upload.receipt)[0] == grpc.StatusCode.DEADLINE_EXCEEDED
    client.push("a", ONES, round=1)
    assert_same(client.pull(1), ONES)


def test_a_stalled_push_does_not_stand_in_the_way_of_its_retry(daemon):
    client = daemon(MODEL, memory_budget="1MiB").client
    with client.upload(*push_messages("a", NINES, chunk=100)[:2]) as stalled:
        stalled.admission()
        client.push("a", ONES)
        assert_same(client.pull(1), ONES)


def test_the_idle_limit_ends_a_frozen_upload_but_not_a_slow_one(daemon):
    client = daemon(MODEL, clients_per_round=2, idle_timeout="2s").client
    with client.upload(*push_messages("frozen", NINES, chunk=100)[:2]) as frozen, client.upload() as slow:
        for message in push_messages("slow", ONES, chunk=4):
            slow.send(message)
            time.sleep(0.1)
        assert slow.finish().position == 1
        assert failure_of(frozen.receipt) == (grpc.StatusCode.DEADLINE_EXCEEDED, "timeout")
    client.push("frozen", ONES)
    assert_same(client.pull(1), ONES)


def test_descriptors_and_files_do_not_creep(daemon):
    model = {"w": np.ones(300_000, np.float32)}
    server = daemon(model, rounds=0, memory_budget="1MiB", keep_versions=1)

    def holdings():
        descriptors = list(Path(f"/proc/{server.process.pid}/fd").iterdir())
        # Each round leaves a small record of who counted in rounds/, on purpose.
        files = [names for folder, _, names in os.walk(server.state_dir) if Path(folder).name != "rounds"]
        return len(descriptors), sum(map(len, files))

    def play(rounds):
        for number in rounds:
            with server.client.upload(*push_messages("quitter", model, round=number)[:2]) as upload:
                upload.admission()
                refusal_of(server.client.push, "poisoner", {"w": np.nan * model["w"]})
            server.client.push("a", model, round=number)
            server.client.pull(number)

    play(range(1, 6))
    descriptors, files = holdings()
    play(range(6, 26))
    eventually(lambda: holdings()[0] <= descriptors and holdings()[1] <= files, timeout=10)
