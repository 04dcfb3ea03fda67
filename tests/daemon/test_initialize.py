"""With no --model, the first client to call Initialize supplies version 0."""

import functools
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from tests.harness import (
    BF16,
    assert_same,
    dense,
    eventually,
    f32,
    failure_of,
    init_messages,
    load_model,
    pb,
    read_download,
    refusal_of,
    sparse,
)

MODEL = {
    "half": np.array([1, 2, 3], BF16),
    "w": np.arange(600_000, dtype=np.float32).reshape(600, 1000),
    "steps": np.array(7, np.int64),
    "none": np.zeros((0, 4), np.float32),
}
SMALL = {"w": f32(1, 2)}


def init_unless_busy(client, name, tensors):
    try:
        return client.init(name, tensors)
    except grpc.RpcError as error:
        if dict(error.trailing_metadata())["fedagg-reason"] != "busy":
            raise


def test_the_first_model_becomes_version_0_and_outlives_a_crash(daemon):
    server = daemon(None)
    result = server.client.init("a", MODEL, per_header=1, chunk=[7, 1 << 20], metadata={"base": "gpt2"})
    assert result.supplied
    assert_same(load_model(server.model_path(0)), MODEL)
    server.kill()
    server.restart()
    model = server.client.pull()
    assert_same(model, MODEL)
    assert (model.version, model.header.run_id, model.header.metadata["base"]) == (0, result.run_id, "gpt2")
    assert not server.client.init("a", MODEL).supplied


@pytest.mark.threads
def test_calls_before_there_is_a_model(daemon):
    server = daemon(None)
    client = server.client
    waiting, pulling = client.start_wait("b"), client.start_pull()
    assert next(waiting).HasField("heartbeat")
    assert next(pulling).HasField("heartbeat")
    assert (client.status().state, client.history().round) == ("empty", [])
    assert [server.get(path).status for path in ("/readyz", "/status", "/metrics")] == [200] * 3
    assert refusal_of(client.push, "b", SMALL).reason == "no_model"
    assert failure_of(client.report, "b", 0) == (grpc.StatusCode.FAILED_PRECONDITION, "no_model")
    assert failure_of(client.wait, "b", run_id="earlier")[1] == "wrong_run"

    run_id = client.init("a", SMALL).run_id
    task = list(waiting)[-1].task
    assert (task.run_id, task.round) == (run_id, 1)
    assert read_download(pulling)[1] == SMALL["w"].tobytes()
    client.push("b", {"w": f32(3, 4)})
    assert client.pull(1)["w"].tolist() == [3, 4]


def test_later_models_are_compared_without_an_upload(daemon):
    client = daemon(MODEL).client
    header = init_messages("b", {name: array + array for name, array in reversed(MODEL.items())})[0]
    with client.start_init(header) as call:
        result = next(call.call).result
    assert (result.supplied, result.run_id) == (False, client.status().run_id)
    others = {
        "shape_mismatch": MODEL | {"w": MODEL["w"].T},
        "type_mismatch": MODEL | {"half": f32(1, 2, 3)},
        "unknown_tensor": MODEL | {"extra": f32(1)},
        "size_mismatch": {"w": MODEL["w"]},
    }
    for reason, other in others.items():
        assert failure_of(client.init, "b", other, per_header=2)[1] == reason
    assert_same(client.pull(), MODEL)


@pytest.mark.threads
def test_of_many_at_once_exactly_one_supplies_it(daemon):
    client = daemon(None).client

    def join(number):
        return eventually(functools.partial(init_unless_busy, client, str(number), {"w": f32(number)}))

    with ThreadPoolExecutor(12) as pool:
        results = list(pool.map(join, range(12)))
    assert [number for number, result in enumerate(results) if result.supplied] == client.pull()["w"].tolist()
    assert len({result.run_id for result in results}) == 1


@pytest.mark.threads
@pytest.mark.parametrize("fate", ["cancels", "freezes"])
def test_a_client_that_breaks_off_makes_way_for_the_next(daemon, fate):
    client = daemon(None, idle_timeout="1s" if fate == "freezes" else None).client
    header, chunk, *_ = init_messages("a", MODEL)
    with client.start_init(header, chunk) as first:
        assert first.admission().payload_bytes == sum(array.nbytes for array in MODEL.values())
        if fate == "cancels":
            assert failure_of(client.init, "b", SMALL) == (grpc.StatusCode.UNAVAILABLE, "busy")
            first.cancel()
        assert eventually(lambda: init_unless_busy(client, "b", SMALL)).supplied
    assert_same(client.pull(), SMALL)


def test_a_client_that_only_trickles_gives_way(daemon):
    client = daemon(None, idle_timeout="2s").client
    with client.start_init(next(iter(init_messages("a", MODEL)))) as first:
        first.admission()

        def trickle_and_try():
            first.send(pb.InitRequest(chunk=b"\0"))
            return init_unless_busy(client, "b", SMALL)

        assert eventually(trickle_and_try).supplied
        assert failure_of(list, first.call) == (grpc.StatusCode.UNAVAILABLE, "busy")


def test_a_bad_model_leaves_no_trace(daemon):
    server = daemon(None)
    header, chunk = init_messages("a", SMALL)
    w = dense(SMALL["w"])
    twice = pb.InitRequest(header={"client": "a", "tensors": [w.describe("w")] * 2})
    calls = [
        ("bad_name", init_messages("", SMALL)),
        ("bad_name", init_messages("a", {"two\nlines": w})),
        ("bad_name", init_messages("a", {"__metadata__": w})),
        ("invalid", init_messages("a", {})),
        ("repeated_tensor", [twice]),
        ("type_mismatch", init_messages("a", {"w": w.claiming(dtype=99)})),
        ("malformed", init_messages("a", {"w": sparse([0], f32(1), (2,))})),
        ("limit_exceeded", init_messages("a", {"w": w.claiming(shape=[1] * 33)})),
        ("limit_exceeded", init_messages("a", {"w": w.claiming(shape=[2**44])})),
        ("limit_exceeded", init_messages("a", {"w": w.claiming(shape=[2**63, 4])})),
        ("malformed", []),
        ("malformed", [chunk, header]),
        ("malformed", [header, header, chunk]),
        ("size_mismatch", [header]),
        ("size_mismatch", [header, chunk, chunk]),
        ("digest_mismatch", [header, chunk, pb.InitRequest(digest=bytes(16))]),
    ]
    before = {path.name for path in server.state_dir.iterdir()}
    found = [failure_of(server.client.send_init, messages)[1] for _, messages in calls]
    assert found == [reason for reason, _ in calls]
    assert {path.name for path in server.state_dir.iterdir()} == before
    assert server.client.init("a", SMALL).supplied


def test_a_model_that_the_patterns_do_not_fit_is_refused_before_its_bytes(daemon):
    server = daemon(None, freeze="encoder.*")
    with server.client.start_init(init_messages("a", SMALL)[0]) as call:
        assert failure_of(call.admission)[1] == "invalid"
    assert "--freeze 'encoder.*' matches no tensor" in server.log
    assert server.client.init("a", SMALL | {"encoder.w": f32(5)}).supplied
    assert [tensor.name for tensor in server.client.pull().header.tensors if tensor.frozen] == ["encoder.w"]


def test_it_stops_cleanly_in_the_middle(daemon):
    server = daemon(None)
    with server.client.start_init(*init_messages("a", MODEL)[:2]) as call:
        call.admission()
        server.restart()
    assert server.client.status().state == "empty"
