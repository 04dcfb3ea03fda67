"""The C client library, by way of the command line, against a server that fails or lies."""

import json
import math

import numpy as np
import pytest

from tests.harness import DTYPES, load_model, pb, save_model

from .scripted import RUN, Scripted, digest, drop

VALUES = np.arange(1000, dtype=np.float32)
PAYLOAD = VALUES.tobytes()


# ---- Pulling


def header(**changes):
    fields = {
        "run_id": RUN,
        "version": 6,
        "tensors": [pb.Tensor(name="w", dtype="F32", shape=[1000])],
        "payload_bytes": len(PAYLOAD),
        "digest": digest(PAYLOAD),
    }
    return pb.PullResponse(header=pb.ModelHeader(**fields | changes))


def chunk(data):
    return pb.PullResponse(chunk=data)


def then_drop(*responses):
    def attempt(_, context):
        yield from responses
        drop(context)

    return attempt


def test_a_download_continues_from_its_offset_on_the_same_version(tmp_path):
    requests = []

    def a_little(request, context):
        requests.append(request)
        yield header()
        yield chunk(PAYLOAD[request.offset :][:1501])
        drop(context)

    with Scripted(then_drop(header(more=True)), a_little) as server:
        result = server.cli("pull", tmp_path / "model")
    assert result.returncode == 0, result.stderr
    assert load_model(tmp_path / "model")["w"].tobytes() == PAYLOAD
    assert [(r.run_id, r.version, r.offset) for r in requests] == [
        (RUN, 6, offset) for offset in (0, 1501, 3002)
    ]


def tensors(*shapes, **fields):
    return [pb.Tensor(**{"name": "w", "dtype": "F32", "shape": shape} | fields) for shape in shapes]


@pytest.mark.parametrize(
    ("responses", "complaint"),
    [
        ([header(), chunk(bytes(4000))], "does not match its digest"),
        ([header(), chunk(PAYLOAD[:-1])], "without a whole answer"),
        ([header(), chunk(PAYLOAD + b"x")], "more than the model's 4000 bytes"),
        ([chunk(PAYLOAD)], "before the header"),
        ([header(more=True), chunk(PAYLOAD)], "before the header"),
        ([header(), header()], "too many headers"),
        ([header(digest=b"short")], "no digest"),
        ([header(payload_bytes=1 << 40)], "add up to 4000"),
        ([header(tensors=tensors([1 << 62, 8]))], "too large"),
        ([header(tensors=tensors([500], [500]))], "'w'"),
        ([header(tensors=tensors([1000], dtype=99))], "element type"),
        ([header(tensors=tensors([1000], layout="SPARSE"))], "not dense"),
        ([header(run_id="r" * 1000)], "bad run id"),
    ],
)
def test_a_bad_download_fails_at_once_and_saves_nothing(tmp_path, responses, complaint):
    with Scripted(lambda *_: iter(responses)) as server:
        result = server.cli("pull", tmp_path / "model")
    assert (result.returncode, server.calls) == (1, 1)
    assert complaint in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"version": 7}, "expected version 6"),
        ({"run_id": "another"}, "expected run"),
        ({"digest": bytes(16)}, "changed during the download"),
    ],
)
def test_two_models_are_never_spliced(tmp_path, change, complaint):
    first, second = (
        then_drop(header(), chunk(PAYLOAD[:100])),
        then_drop(header(**change), chunk(PAYLOAD[100:])),
    )
    with Scripted(first, second) as server:
        result = server.cli("pull", tmp_path / "model")
    assert result.returncode == 1
    assert complaint in result.stderr


def test_patience_ends_when_attempts_get_no_further(tmp_path):
    with Scripted(then_drop(header())) as server:
        result = server.cli("pull", tmp_path / "model", "--patience", "1s")
    assert result.returncode == 1
    assert "without progress: " in result.stderr
    assert "dropped on purpose" in result.stderr
    assert server.calls <= 8  # the pauses double from at least 25 ms


# ---- Pushing


def wire_size(tensor):
    width = DTYPES[pb.DType.Name(tensor.dtype)].itemsize
    return tensor.entries * (4 + width) if tensor.layout == pb.SPARSE else math.prod(tensor.shape) * width


class Taker:
    """An attempt that admits an update and reads it, keeping all that came."""

    def __init__(self, offset=0, lose_receipt=False, **receipt):
        self.offset, self.lose_receipt, self.receipt = offset, lose_receipt, receipt

    def __call__(self, requests, context):
        self.headers = [next(requests)]
        while self.headers[-1].header.more:
            self.headers.append(next(requests))
        self.header = self.headers[0].header
        self.tensors = [tensor for message in self.headers for tensor in message.header.tensors]
        size = sum(map(wire_size, self.tensors))
        yield pb.PushResponse(admission=pb.Admission(payload_bytes=size, offset=self.offset))
        *messages, last = requests
        self.chunks, self.digest = [message.chunk for message in messages], last.digest
        self.payload = b"".join(self.chunks)
        if self.lose_receipt:
            drop(context)
        yield receipt(**{"round": self.header.round, "digest": self.digest} | self.receipt)


def receipt(**fields):
    return pb.PushResponse(receipt=pb.Receipt(run_id=RUN, position=1, **fields))


def refusing(**fields):
    return lambda *_: iter([pb.PushResponse(refusal=pb.Refusal(**fields))])


@pytest.fixture
def push(tmp_path):
    def run(server, *options, update=None):
        path = tmp_path / "update.npz"
        np.savez(path, **(update or {"w": VALUES}))
        return server.cli("push", path, "--name", "a", "--weight", "3", "--json", *options)

    return run


def test_many_small_tensors_share_chunks_and_stay_aligned(push):
    kinds = [np.uint8, np.float16, np.float64, np.float32]
    update = {f"layer.{i}.{'x' * 30}": np.full(3, i % 200, kinds[i % 4]) for i in range(4000)}
    update["large"] = np.arange(700_001, dtype=np.float32)
    taker = Taker()
    with Scripted(taker) as server:
        assert push(server, update=update).returncode == 0

    assert len(taker.headers) > 1
    assert max(message.ByteSize() for message in taker.headers) <= 32 << 10
    order = sorted(update, key=lambda name: -update[name].itemsize)
    assert [tensor.name for tensor in taker.tensors] == order
    assert taker.payload == b"".join(update[name].tobytes() for name in order)
    assert taker.digest == digest(taker.payload)
    assert len(taker.chunks) < 10


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_sparse_delta_holds_all_but_the_zeros(tmp_path, dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    save_model(tmp_path / "delta", {"w": np.array([[0, -2, -0.0], [tiny, 0, np.nan]], dtype)})
    taker = Taker()
    with Scripted(taker) as server:
        assert (
            server.cli("push", tmp_path / "delta", "--name", "a", "--weight", "1", "--sparse").returncode == 0
        )
    assert taker.tensors[0].index_dtype == pb.I32
    assert taker.payload == np.int32([1, 3, 5]).tobytes() + np.array([-2, tiny, np.nan], dtype).tobytes()


def test_a_lost_receipt_is_asked_for_again_in_the_same_round(push):
    taker, repeats = Taker(lose_receipt=True), []

    def recognise(requests, _):
        repeats.append(next(requests).header)
        yield receipt(round=7, digest=digest(PAYLOAD), repeated=True)

    with Scripted(taker, recognise) as server:
        result = push(server)
    assert json.loads(result.stdout)["repeated"]
    assert (taker.header.run_id, taker.header.round) == (RUN, 7)
    assert (repeats[0].run_id, repeats[0].round, repeats[0].digest) == (RUN, 7, digest(PAYLOAD))


def test_an_upload_starts_at_the_admitted_offset(push):
    taker = Taker(offset=1001)
    with Scripted(Taker(lose_receipt=True), taker) as server:
        assert push(server).returncode == 0
    assert (taker.payload, taker.digest) == (PAYLOAD[1001:], digest(PAYLOAD))


def test_every_attempt_has_the_same_upload_id_and_another_update_has_another(push):
    first, second, third = Taker(lose_receipt=True), Taker(), Taker()
    with Scripted(first, second, third) as server:
        assert push(server, "--round", 7).returncode == 0
        assert push(server, "--round", 7, update={"w": VALUES + 1}).returncode == 0
    assert second.header.resume
    assert first.header.upload_id == second.header.upload_id != third.header.upload_id


def test_a_refusal_with_a_hint_is_tried_again(push):
    with Scripted(refusing(reason="busy", message="no room", retry_after_ms=10), Taker()) as server:
        result = push(server)
    assert (result.returncode, server.calls) == (0, 2)
    assert "no room; trying again" in result.stderr


@pytest.mark.parametrize(
    "fields",
    [
        {"reason": "shape_mismatch", "tensor": "w"},
        {"reason": "busy", "retry_after_ms": 3_600_000},  # beyond the patience
        {"reason": "from_a_newer_server"},
    ],
)
def test_other_refusals_are_final(push, fields):
    with Scripted(refusing(message="no \x1b[2J", **fields)) as server:
        result = push(server)
    assert (result.returncode, server.calls) == (3, 1)
    assert json.loads(result.stdout).items() >= fields.items()
    assert "no ?[2J" in result.stderr


def test_a_refusal_is_forgotten_once_the_server_is_lost(push):
    with Scripted(refusing(reason="busy", retry_after_ms=1), then_drop()) as server:
        result = push(server, "--patience", "1s")
    assert (result.returncode, result.stdout) == (1, "")


@pytest.mark.parametrize(
    ("attempt", "complaint"),
    [
        (Taker(offset=4001), "from offset 4001"),
        (Taker(digest=bytes(16)), "a different update"),
        (Taker(round=8), "a different update"),
        (then_drop(pb.PushResponse(admission=pb.Admission(payload_bytes=5))), "admitted 5"),
        (lambda *_: iter([]), "without a whole answer"),
    ],
)
def test_an_answer_that_does_not_fit_the_update_is_a_failure(push, attempt, complaint):
    with Scripted(attempt) as server:
        result = push(server)
    assert (result.returncode, server.calls) == (1, 1)
    assert complaint in result.stderr


# ---- History


def test_a_broken_history_starts_again_and_has_no_row_twice():
    rows = [pb.HistoryResponse(round=pb.RoundSummary(round=number)) for number in (1, 2, 3)]
    with Scripted(then_drop(*rows[:2]), lambda *_: iter([*rows, pb.HistoryResponse()])) as server:
        result = server.cli("history", "--json")
    assert [row["round"] for row in json.loads(result.stdout)["rounds"]] == [1, 2, 3]
