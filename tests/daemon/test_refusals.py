"""Bad input of every kind gets its reason, and the round goes on as if it had never come."""

import grpc
import numpy as np
import pytest

from tests.harness import (
    BF16,
    Packed,
    assert_same,
    blocks,
    dense,
    f32,
    failure_of,
    pb,
    push_messages,
    refusal_of,
    rows,
    sparse,
)

SHAPE = (2, 3)
ONES = np.ones(SHAPE, np.float32)
MODEL = {
    "fc.weight": 0 * ONES,
    "half": np.array([0, 60000], np.float16),
    "double": np.zeros(2),
    "steps": np.array([0, 0]),
    "flags": np.array([False, False]),
    "mask": f32(0, -np.inf),
}
GOOD = {"fc.weight": 100 * ONES}
HEADER, CHUNK = push_messages("b", GOOD)


@pytest.fixture
def client(daemon):
    """A round that has one of its two updates. After the test, "b" completes it and finds no trace."""
    client = daemon(MODEL, clients_per_round=2).client
    client.push("a", {"fc.weight": ONES})
    yield client
    assert client.push("b", {"fc.weight": 3 * ONES}).position == 2
    assert_same(client.pull(1), MODEL | {"fc.weight": 2 * ONES})
    (summary,) = client.status().history
    assert (summary.accepted, summary.weight, dict(summary.metrics)) == (2, 2, {})


def refusal_at_header(client, messages):
    """Sends no chunk and leaves the stream open: the refusal must come in place of an admission."""
    with client.upload(*(message for message in messages if message.HasField("header"))) as upload:
        return refusal_of(upload.admission)


def assert_final(refusal, reason, tensor=""):
    assert (refusal.reason, refusal.tensor) == (reason, tensor), refusal.message
    assert (refusal.open_round, refusal.retry_after_ms) == (1, 0)
    assert refusal.message.isprintable()
    assert tensor in refusal.message


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table.keys())


@cases(
    {
        "no name": ("bad_name", {"name": ""}),
        "long name": ("bad_name", {"name": "x" * 129}),
        "name with a newline": ("bad_name", {"name": "b\nforged log line"}),
        "no weight": ("bad_weight", {"weight": None}),
        "negative weight": ("bad_weight", {"weight": -1}),
        "NaN weight": ("bad_weight", {"weight": np.nan}),
        "infinite weight": ("bad_weight", {"weight": np.inf}),
        "tiny weight": ("bad_weight", {"weight": np.nextafter(2.0**-32, 0)}),
        "huge weight": ("bad_weight", {"weight": 2.0**53 + 2}),
        "NaN metric": ("bad_metric", {"metrics": {"loss": np.nan}}),
        "huge metric": ("bad_metric", {"metrics": {"loss": -1.1e100}}),
        "unnamed metric": ("bad_metric", {"metrics": {"": 1}}),
        "long metric name": ("bad_metric", {"metrics": {"m" * 129: 1}}),
        "metric name with an escape": ("bad_metric", {"metrics": {"\x1b[2J": 1}}),
        "too many metrics": ("bad_metric", {"metrics": {f"m{number}": 1 for number in range(65)}}),
        "another run": ("wrong_run", {"run_id": "another"}),
        "another base": ("wrong_base", {"round": 1, "base_version": 1}),
        "a base still to come": ("wrong_base", {"base_version": 1}),
        "no tensors": ("size_mismatch", {"tensors": {}}),
        "short digest": ("malformed", {"digest": b"short"}),
    }
)
def test_a_bad_header_field(client, case):
    reason, fields = case
    assert_final(refusal_at_header(client, push_messages(**{"name": "b", "tensors": GOOD} | fields)), reason)


@pytest.mark.parametrize("number", [2, 2**64 - 1])
def test_a_round_that_has_not_opened(client, number):
    refusal = refusal_at_header(client, push_messages("b", GOOD, round=number))
    assert (refusal.reason, refusal.open_round) == ("future_round", 1)


@cases(
    {
        "prefixed": ("unknown_tensor", "module.fc.weight", ONES, ["prefix", "'module.'"]),
        "misspelt": ("unknown_tensor", "fc.wieght", ONES, ["fc.weight"]),
        "transposed": ("shape_mismatch", "fc.weight", ONES.T, ["[2, 3]", "[3, 2]"]),
        "broadcastable": ("shape_mismatch", "fc.weight", ONES[0], ["[2, 3]", "[3]"]),
        "flattened": ("shape_mismatch", "fc.weight", ONES.ravel(), ["[6]"]),
        "extra axis": ("shape_mismatch", "fc.weight", ONES[..., None], ["[2, 3, 1]"]),
        "sparse in another shape": ("shape_mismatch", "fc.weight", sparse([0], f32(1), (6,)), ["[6]"]),
        "overflowing shape": ("limit_exceeded", "fc.weight", dense(ONES).claiming(shape=(2**63 + 1, 6)), []),
        "too many axes": ("limit_exceeded", "fc.weight", dense(ONES).claiming(shape=[1] * 33), ["33"]),
        "no type": ("type_mismatch", "fc.weight", dense(ONES).claiming(dtype=0), []),
        "type after the last": ("type_mismatch", "fc.weight", dense(ONES).claiming(dtype=14), []),
        "negative type": ("type_mismatch", "fc.weight", dense(ONES).claiming(dtype=-1), []),
        "integers for floats": ("type_mismatch", "fc.weight", ONES.astype(np.int32), ["i32"]),
        "floats for integers": ("type_mismatch", "steps", f32(1, 2), ["i64", "f32"]),
        "narrower integers": ("type_mismatch", "steps", np.ones(2, np.int32), ["i64", "i32"]),
        "sparse integers": ("type_mismatch", "steps", sparse([0], np.array([1]), (2,)), ["sparse"]),
        "unknown layout": ("malformed", "fc.weight", dense(ONES).claiming(layout=4), []),
        "narrow indices": ("type_mismatch", "fc.weight", sparse([0], f32(1), SHAPE, np.int16), ["i16"]),
        "more entries than places": (
            "bad_index",
            "fc.weight",
            sparse(range(7), f32(*range(7)), SHAPE),
            ["7"],
        ),
        "overflowing entries": ("bad_index", "fc.weight", rows([], f32(), SHAPE).claiming(entries=2**62), []),
        "block of 0": ("malformed", "fc.weight", blocks([1], ONES, 0), []),
        "block of 24": ("malformed", "fc.weight", blocks([1], ONES, 24), ["24"]),
        "i4 outside blocks": (
            "type_mismatch",
            "fc.weight",
            blocks([1], ONES, 16, "I4").claiming(layout="DENSE"),
            ["i4", "blocks"],
        ),
        "blocks of floats": (
            "type_mismatch",
            "fc.weight",
            blocks([1], ONES, 16).claiming(dtype="F32"),
            ["i8"],
        ),
    }
)
def test_a_bad_description(client, case):
    reason, name, tensor, words = case
    refusal = refusal_at_header(
        client, push_messages("b", {"double": np.ones(2), name: tensor}, per_header=1)
    )
    assert_final(refusal, reason, name)
    assert all(word in refusal.message for word in words), refusal.message


@pytest.mark.parametrize("name", ["", "x" * 1025, "fc\nweight"], ids=lambda name: repr(name[:12]))
def test_a_bad_tensor_name(client, name):
    refusal = refusal_at_header(client, push_messages("b", {name: ONES}))
    assert refusal.reason == "bad_name"
    assert refusal.message.isprintable()


def test_a_tensor_described_twice(client):
    first = pb.PushRequest(header=HEADER.header)
    first.header.more = True
    assert_final(refusal_at_header(client, [first, HEADER]), "repeated_tensor", "fc.weight")


def ending_in(value, dtype=np.float32):
    return np.array([[1, 1, 1], [1, 1, value]], dtype)


@cases(
    {
        "NaN": ("non_finite", "fc.weight", ending_in(np.nan)),
        "infinity": ("non_finite", "fc.weight", ending_in(-np.inf)),
        "NaN in f64": ("non_finite", "fc.weight", ending_in(np.nan, np.float64)),
        "infinity in f16": ("non_finite", "fc.weight", ending_in(np.inf, np.float16)),
        "NaN in bf16": ("non_finite", "fc.weight", ending_in(np.nan, BF16)),
        "sparse NaN": ("non_finite", "fc.weight", sparse([0, 4], f32(1, np.nan), SHAPE)),
        "NaN in a row": ("non_finite", "fc.weight", rows([1], f32([1, 1, np.nan]), SHAPE)),
        "NaN scale": ("non_finite", "fc.weight", blocks([np.nan], 0 * ONES, 16)),
        "too large for f32": ("out_of_range", "fc.weight", ending_in(1e39, np.float64)),
        "too large for f16": ("out_of_range", "half", f32(-70000, 0)),
        "too large for the sum": ("out_of_range", "double", np.array([0, 1e308])),
        "too large once added": ("out_of_range", "half", sparse([1], f32(10000), (2,))),
        "i4 too large once scaled": ("out_of_range", "half", blocks([20000], [0, -8], 16, "I4")),
        "too large once scaled": ("out_of_range", "half", blocks([1000], [127, 0], 16)),
        "boolean 2": ("out_of_range", "flags", Packed({"dtype": "BOOL", "shape": (2,)}, b"\1\2")),
        "index at the end": ("bad_index", "fc.weight", sparse([0, 6], f32(1, 1), SHAPE)),
        "negative index": ("bad_index", "fc.weight", sparse([-1], f32(1), SHAPE)),
        "index that wraps in 32 bits": ("bad_index", "fc.weight", sparse([2**32], f32(1), SHAPE, np.int64)),
        "repeated index": ("bad_index", "fc.weight", sparse([1, 1], f32(1, 1), SHAPE)),
        "repeated index, apart": ("bad_index", "fc.weight", sparse([4, 0, 2, 4], f32(1, 1, 1, 1), SHAPE)),
        "row at the end": ("bad_index", "fc.weight", rows([2], ONES[:1], SHAPE)),
        "repeated row": ("bad_index", "fc.weight", rows([1, 1], ONES, SHAPE, np.int64)),
        "changed mask": ("frozen_tensor", "mask", f32(1, -np.inf)),
        "sparse change to a mask": ("frozen_tensor", "mask", sparse([0], f32(1), (2,))),
    }
)
def test_a_bad_value(client, case):
    reason, name, tensor = case
    messages = push_messages("b", {"steps": np.array([9, 9]), name: tensor}, 4, metrics={"loss": 1}, chunk=5)
    assert_final(refusal_of(client.send, messages), reason, name)


def test_a_dense_delta_that_would_overflow_the_model(client):
    assert_final(refusal_of(client.push, "b", {"half": MODEL["half"]}, delta=True), "out_of_range", "half")


def test_a_value_that_would_overflow_an_f32_sum(daemon):
    client = daemon({"w": f32(0)}, accumulate="f32").client
    assert_final(refusal_of(client.push, "a", {"w": f32(1e36)}, weight=1e6), "out_of_range", "w")


def chunk(data):
    return pb.PushRequest(chunk=data)


def unfinished_header():
    return pb.PushRequest(
        header=pb.PushHeader(client="b", weight=1, tensors=HEADER.header.tensors, more=True)
    )


@cases(
    {
        "nothing": ("malformed", []),
        "an empty message": ("malformed", [pb.PushRequest(), HEADER, CHUNK]),
        "a chunk first": ("malformed", [CHUNK, HEADER]),
        "a second header": ("malformed", [HEADER, HEADER, CHUNK]),
        "a header after the chunks": ("malformed", [HEADER, CHUNK, HEADER]),
        "an unfinished header": ("malformed", [unfinished_header()]),
        "a chunk inside the header": ("malformed", [unfinished_header(), CHUNK]),
        "a short digest": ("malformed", [HEADER, CHUNK, pb.PushRequest(digest=b"short")]),
        "no chunks": ("size_mismatch", [HEADER]),
        "a byte too few": ("size_mismatch", [HEADER, chunk(CHUNK.chunk[:-1])]),
        "a byte too many": ("size_mismatch", [HEADER, chunk(CHUNK.chunk + b"\0")]),
        "a chunk too many": ("size_mismatch", [HEADER, CHUNK, chunk(b"\0")]),
        "a wrong digest first": ("digest_mismatch", push_messages("b", GOOD, digest=bytes(16))),
        "a wrong digest last": ("digest_mismatch", [HEADER, CHUNK, pb.PushRequest(digest=bytes(16))]),
    }
)
def test_a_bad_stream(client, case):
    reason, messages = case
    refusal = refusal_of(client.send, messages)
    assert (refusal.reason, refusal.open_round) == (reason, 1), refusal.message


def header_with(old, new):
    return push_messages("site", GOOD)[0].SerializeToString().replace(old, new)


@cases(
    {
        "noise": b"\xff" * 20,
        "a header cut short": HEADER.SerializeToString()[:-1],
        "a name that is not UTF-8": header_with(b"site", b"si\xc0\xaf"),
        "a name that a NUL would cut to another": header_with(b"site", b"b\0te"),
        "a tensor name with a NUL": header_with(b"fc.weight", b"double\0ht"),
    }
)
def test_bytes_that_are_no_message_fail_the_call(client, case):
    push = client.channel.stream_stream("/fedagg.v1.Aggregator/Push")
    call = push(iter([case, CHUNK.SerializeToString()]))
    assert failure_of(list, call) == (grpc.StatusCode.INVALID_ARGUMENT, "malformed")


@pytest.mark.threads
@pytest.mark.parametrize("budget", ["1MiB", "64MiB"])
def test_a_large_update_is_checked_wherever_it_is_staged(daemon, budget):
    ones = np.ones(1_000_003, np.float32)
    client = daemon({"w": 0 * ones}, memory_budget=budget).client
    for index in (0, 2**18 - 1, 2**18, ones.size - 1):
        poisoned = ones.copy()
        poisoned[index] = np.nan
        refusal = refusal_of(client.push, "a", {"w": poisoned}, chunk=2**20 - 1)
        assert_final(refusal, "non_finite", "w")
        assert f"index {index}" in refusal.message
    indices = np.append(np.arange(500_000), 0)
    repeated = sparse(indices, ones[: indices.size], ones.shape)
    assert_final(refusal_of(client.push, "a", {"w": repeated}), "bad_index", "w")
    client.push("a", {"w": 2 * ones})
    assert_same(client.pull(1), {"w": 2 * ones})
