"""The documented limits that a peer or a model can reach: each is allowed, and one more is refused."""

import grpc
import numpy as np
import pytest

from tests.harness import blocks, f32, pb, push_messages, refusal_of, run_cli
from tests.transport.peer import PUSH, STATUS, Peer, framed

from .models import patterned, write_zeros
from .sizes import MIB, full_only

MODEL = {"w": f32(0, 0)}
EXHAUSTED = grpc.StatusCode.RESOURCE_EXHAUSTED, "limit_exceeded"
OK = grpc.StatusCode.OK, None


def in_blocks_of(block):
    return {"tensors": {"w": blocks([1], [1, 2], block)}}


PUSH_LIMITS = {
    "client name": (lambda bytes_: {"name": "é" * 32 + "x" * (bytes_ - 64)}, 128, 129, "bad_name"),
    "least weight": (lambda weight: {"weight": weight}, 2.0**-32, np.nextafter(2.0**-32, 0), "bad_weight"),
    "most weight": (lambda weight: {"weight": weight}, 2.0**53, 2.0**53 + 2, "bad_weight"),
    "metrics": (lambda count: {"metrics": {f"m{n}": 1 for n in range(count)}}, 64, 65, "bad_metric"),
    "metric name": (lambda bytes_: {"metrics": {"m" * bytes_: 1}}, 128, 129, "bad_metric"),
    "metric value": (
        lambda value: {"metrics": {"m": value}},
        1e100,
        np.nextafter(1e100, np.inf),
        "bad_metric",
    ),
    "upload id": (lambda bytes_: {"upload_id": bytes(bytes_)}, 32, 33, "malformed"),
    "least block": (in_blocks_of, 16, 8, "malformed"),
    "most block": (in_blocks_of, 4096, 8192, "malformed"),
}


@pytest.mark.parametrize("limit", PUSH_LIMITS)
def test_a_limit_on_an_update(daemon, limit):
    fields_for, at, past, reason = PUSH_LIMITS[limit]
    client = daemon(MODEL).client
    usual = {"name": "a", "tensors": MODEL}
    assert refusal_of(client.push, **usual | fields_for(past)).reason == reason
    assert client.push(**usual | fields_for(at)).position == 1


@pytest.mark.parametrize(
    ("model_for", "at", "reason"),
    [
        (lambda bytes_: {"n" * bytes_: f32(1)}, 1024, "bad_name"),
        (lambda rank: {"w": np.ones([1] * rank, np.float32)}, 32, "limit_exceeded"),
    ],
    ids=["tensor name", "rank"],
)
def test_a_limit_on_a_tensor(daemon, model_for, at, reason):
    client = daemon(model_for(at)).client
    assert refusal_of(client.push, "a", model_for(at + 1)).reason == reason
    assert client.push("a", model_for(at)).position == 1
    assert list(client.pull(1)) == list(model_for(at))


@full_only
@pytest.mark.parametrize("excess", [0, 1])
def test_the_number_of_tensors(tmp_path, excess):
    model = write_zeros(tmp_path / "model.safetensors", "F32", {f"{n}": 1 for n in range(2**18 + excess)})
    result = run_cli("plan", "--model", model, timeout=600)
    assert result.returncode == excess
    assert "262144" in (result.stderr if excess else result.stdout).replace(",", "")


@pytest.mark.parametrize(("excess", "status"), [(0, OK), (1, EXHAUSTED)])
def test_the_size_of_a_message(daemon, excess, status):
    header, chunk = push_messages("a", MODEL)
    room = MIB + (64 << 10) + excess - header.ByteSize() - 4
    unknown_field = b"\x7a" + bytes([room & 127 | 128, room >> 7 & 127 | 128, room >> 14]) + bytes(room)
    with Peer(daemon(MODEL).address) as peer:
        assert peer.call(PUSH, framed(header.SerializeToString() + unknown_field, chunk)).status == status


@pytest.mark.parametrize(("excess", "status"), [(0, OK), (1, EXHAUSTED)])
def test_the_size_of_a_header_list(daemon, excess, status):
    headers = {":method": "POST", ":scheme": "http", ":path": STATUS, ":authority": "test"}
    headers |= {"te": "trailers", "content-type": "application/grpc", "padding": ""}
    used = sum(len(name) + len(value) + 32 for name, value in headers.items())  # as HTTP/2 counts it
    headers["padding"] = "x" * ((16 << 10) + excess - used)
    with Peer(daemon(MODEL).address) as peer:
        assert peer.call(STATUS, framed(pb.StatusRequest()), headers).status == status


def test_the_metrics_of_a_round(daemon):
    client = daemon(MODEL, clients_per_round=3).client
    for site, count in enumerate([64, 64, 1]):
        client.push(f"{site}", MODEL, metrics={f"{site}-{n}": 1 for n in range(count)})
    client.pull(1)
    (summary,) = client.status().history
    assert (summary.accepted, len(summary.metrics), "2-0" in summary.metrics) == (3, 128, False)


def test_a_receipt_can_be_repeated_for_four_closed_rounds(daemon):
    client = daemon(MODEL).client
    for number in range(1, 6):
        client.push("a", MODEL, round=number)
        client.pull(number)
    assert client.push("a", MODEL, round=2).repeated
    assert refusal_of(client.push, "a", MODEL, round=1).reason == "stale_round"


@pytest.mark.parametrize(("values", "is_kept"), [(MIB // 4, True), (MIB // 4 - 1, False)])
def test_the_smallest_upload_that_can_be_resumed(daemon, values, is_kept):
    model = patterned(values, 1)
    server = daemon(model)
    with Peer(server.address) as peer:
        peer.send(peer.open(PUSH), framed(*push_messages("a", model, chunk=1000, upload_id=b"id")[:2]))
        peer.sync()
        with server.client.upload(push_messages("a", model, upload_id=b"id", resume=True)[0]) as resumed:
            assert resumed.admission().offset == (1000 if is_kept else 0)
