"""Tied, local and statistic tensors, as the daemon stores them and tells its clients."""

import json
import shlex
import time

import grpc
import numpy as np
import pytest
import safetensors
import xxhash

from tests.harness import (
    BF16,
    assert_same,
    blocks,
    dense,
    eventually,
    f32,
    failure_of,
    init_messages,
    load_model,
    pb,
    push_messages,
    read_download,
    refusal_of,
    run_cli,
    save_model,
    sparse,
)
from tests.harness.roles import SECRET, assert_nowhere, init_with_roles, statistic, tied

TIED = {"wte": f32(1, 2), "w": f32(3), "lm_head": tied("wte", f32(0, 0))}
BATCH_NORM = {"w": f32(0), "bn.running_mean": f32(0, 0), "bn.running_var": f32(1, 1)}
POSITIONAL = {"0": f32(0, 0), "1": f32(1, 1)}
PRIVATE = {"dp_noise": 1, "dp_epsilon": 100, "clip_norm": 1}


def record_in(path):
    with safetensors.safe_open(path, "np") as file:
        return json.loads(file.metadata()["fedagg.roles"])


def refused_init(server, tensors, **options):
    with pytest.raises(grpc.RpcError) as raised:
        init_with_roles(server.client, tensors, **options)
    assert server.client.status().state == "empty"
    return raised.value.details()


def refused_start(tmp_path, model, *options):
    save_model(tmp_path / "refused", model)
    arguments = ["--state-dir", tmp_path / "unused", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    result = run_cli(
        "serve",
        "--model",
        tmp_path / "refused",
        "--clients-per-round",
        1,
        "--rounds",
        1,
        *arguments,
        *options,
    )
    assert result.returncode == 1
    return result.stderr


# ---- Tied names


def test_tied_names_are_stored_and_sent_once(daemon):
    server = daemon(None)
    init_with_roles(server.client, TIED, per_header=1)
    assert sorted(load_model(server.model_path(0))) == ["w", "wte"]
    assert record_in(server.model_path(0)) == {"tied": {"lm_head": "wte"}}

    header, payload = read_download(server.client.start_pull(takes_roles=True))
    assert [(row.name, row.tied_to) for row in header.tensors] == [("wte", ""), ("lm_head", "wte"), ("w", "")]
    assert payload == f32(1, 2, 3).tobytes()
    assert header.digest == xxhash.xxh3_128_digest(payload)

    header, payload = read_download(server.client.start_pull(takes_roles=True, tensors=["lm_head"]))
    assert [(row.name, row.tied_to) for row in header.tensors] == [("lm_head", "")]
    assert payload == f32(1, 2).tobytes()


def test_a_client_that_takes_no_roles_gets_bytes_for_every_name(daemon):
    server = daemon(None)
    init_with_roles(server.client, TIED)
    model = server.client.pull()
    assert_same(model, {"wte": f32(1, 2), "lm_head": f32(1, 2), "w": f32(3)})
    assert model.header.digest == xxhash.xxh3_128_digest(model.payload)
    for offset in range(len(model.payload) + 1):
        header, rest = read_download(server.client.start_pull(offset=offset))
        assert (rest, header.digest) == (model.payload[offset:], model.header.digest)

    server.client.push("a", {"lm_head": f32(5, 6)})
    changes = server.client.pull(1, since_version=0)
    assert_same(changes, {"wte": f32(5, 6), "lm_head": f32(5, 6)})
    assert changes.header.digest == xxhash.xxh3_128_digest(f32(5, 6, 5, 6, 3).tobytes())


def test_a_tied_tensor_counts_and_is_clipped_once_under_any_names(daemon):
    server = daemon(None, clients_per_round=3, clip_norm=5)
    init_with_roles(server.client, TIED)
    both = {"lm_head": f32(3, 4), "w": f32(0), "wte": f32(3, 4)}  # a norm of 5, if it counts once
    first = server.client.push("a", both, delta=True, round=1, chunk=3)
    assert first.digest == xxhash.xxh3_128_digest(f32(3, 4, 0, 3, 4).tobytes())
    server.client.push("b", {"lm_head": f32(0, 10)}, delta=True)
    server.kill()
    server.restart()
    assert server.client.push("a", both, delta=True, round=1).repeated
    server.client.push("c", {"wte": f32(0, 0)}, delta=True)
    assert server.client.pull(1)["wte"].tolist() == [1 + 3 / 3, 2 + (4 + 5) / 3]


def test_a_tied_tensor_is_noised_once(daemon):
    server = daemon(None, **PRIVATE)
    zeros = np.zeros(20_000, np.float32)
    init_with_roles(server.client, {"wte": zeros, "lm_head": tied("wte", zeros)})
    server.client.push("a", {"wte": zeros, "lm_head": zeros})
    model = server.client.pull(1)
    assert model["wte"].tobytes() == model["lm_head"].tobytes()
    assert model["wte"].std() == pytest.approx(1, abs=0.05)  # two draws would give 1.41


def test_different_values_under_tied_names_are_refused(daemon):
    server = daemon(None)
    init_with_roles(server.client, TIED)
    refusal = refusal_of(server.client.push, "a", {"wte": f32(1, 1), "w": f32(0), "lm_head": f32(1, 2)})
    assert refusal.reason == "repeated_tensor"
    assert "'wte' and 'lm_head' are tied" in refusal.message
    assert (
        refusal_of(server.client.push, "a", {"wte": f32(1, 1), "lm_head": f32(1)}).reason == "shape_mismatch"
    )


@pytest.mark.parametrize("name", ["wte", "lm_head"])
def test_a_pattern_for_any_name_applies_to_the_tensor(daemon, name):
    server = daemon(None, freeze=name)
    init_with_roles(server.client, TIED)
    assert [row.name for row in server.client.pull().header.tensors if row.frozen] == ["wte", "lm_head"]
    for sent in ("wte", "lm_head"):
        assert refusal_of(server.client.push, "a", {sent: f32(9, 9)}).reason == "frozen_tensor"


def test_a_tied_parameter_has_one_control_variate(daemon):
    server = daemon(None, aggregator="scaffold", population=1)
    init_with_roles(server.client, TIED)
    server.client.push("a", {"wte": f32(1, 1), "fedagg.control.lm_head": f32(2, 3)}, delta=True)
    assert server.client.pull(1)["fedagg.control.wte"].tolist() == [2, 3]
    again = daemon(server.model_path(1))
    assert list(again.client.pull()) == ["wte", "lm_head", "w"]


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        ({"a": tied("b", f32(0))}, "not in the header"),
        ({"a": tied("a", f32(0))}, "not in the header"),
        ({"a": f32(0), "b": tied("a", f32(0)), "c": tied("b", f32(0))}, "not in the header with bytes"),
        ({"a": f32(0), "b": tied("a", f32(0, 0))}, "another type or shape"),
    ],
)
def test_a_bad_tie_is_refused(daemon, tensors, words):
    assert words in refused_init(daemon(None), tensors)


@pytest.mark.parametrize(
    "record", ["", "[]", '{"tied": {"a": 1}}', '{"statistics": "w"}', '{"withheld": [1]}']
)
def test_a_bad_record_of_roles_is_refused(daemon, record):
    assert "fedagg.roles" in refused_init(daemon(None), {"w": f32(0)}, metadata={"fedagg.roles": record})


@pytest.mark.parametrize("stored", ["wte", "lm_head"])
def test_a_tied_module_joins_a_run_whose_file_had_one_of_the_names(daemon, stored):
    server = daemon({stored: f32(1, 2), "w": f32(3)})
    assert not init_with_roles(server.client, TIED, per_header=1).supplied
    assert failure_of(init_with_roles, server.client, TIED | {"more": f32(0)})[1] == "unknown_tensor"


def test_a_later_init_cannot_keep_the_daemon_guessing_at_unknown_names(daemon):
    long = "layer." * 40
    server = daemon({f"{long}{index}": f32(0) for index in range(256)})
    further = {f"{long}tied-{index}": tied(f"{long}0", f32(0)) for index in range(5000)}
    model = dict(server.client.pull()) | further
    began = time.monotonic()
    assert not init_with_roles(server.client, model, per_header=100).supplied
    assert time.monotonic() - began < 10  # to guess at each name takes over a minute

    header, _ = init_messages("a", {"other": f32(0)}, takes_roles=True)
    header.header.more = True
    assert failure_of(server.client.send_init, [header, header])[1] == "repeated_tensor"


def test_a_tie_in_the_header_outranks_an_older_record(daemon):
    server = daemon(None)
    model = {"a": tied("b", f32(0)), "b": f32(1), "c": f32(1)}
    init_with_roles(server.client, model, metadata={"fedagg.roles": json.dumps({"tied": {"b": "c"}})})
    server.client.push("site", {"a": f32(2), "c": f32(3)})
    assert_same(server.client.pull(1), {"a": f32(2), "b": f32(2), "c": f32(3)})


# ---- Local tensors


def test_an_init_leaves_out_the_bytes_of_local_tensors(daemon):
    server = daemon(None, local="lm_*")
    header, _ = init_messages("a", TIED, takes_roles=True)
    with server.client.start_init(header) as upload:
        admission = upload.admission()
        assert (list(admission.withheld), admission.payload_bytes) == ([0, 2], 4)
        upload.send(pb.InitRequest(chunk=f32(3).tobytes()))
        upload.end()
        assert next(upload.call).result.supplied
    header, payload = read_download(server.client.start_pull(takes_roles=True))
    assert [row.name for row in header.tensors if row.local and row.withheld] == ["wte", "lm_head"]
    assert (payload, header.digest) == (f32(3).tobytes(), xxhash.xxh3_128_digest(payload))


def test_a_client_that_takes_no_roles_supplies_the_starting_values_of_local_tensors(daemon):
    server = daemon(None, local="head")
    server.client.init("a", {"w": f32(0), "head": f32(7)})
    assert server.client.pull()["head"].tolist() == [7]


@pytest.mark.parametrize("size", [1, 400_000])
@pytest.mark.parametrize("aggregator", ["fedavg", "median"])
def test_local_bytes_that_are_sent_anyway_never_reach_the_disk(daemon, size, aggregator):
    server = daemon(None, local="head*", clients_per_round=3, aggregator=aggregator, memory_budget="1MiB")
    head = np.tile(SECRET, size)

    def model(value):
        return {"head1": head, "w": np.full(size, value, np.float32), "head2": SECRET, "b": f32(value)}

    init_with_roles(server.client, model(0) | {"head1": SECRET})
    server.client.push("a", model(1), round=1, chunk=[7, 100_000])
    server.client.push("b", model(2))
    server.kill()
    assert_nowhere(server.state_dir)
    assert run_cli("verify", server.state_dir).returncode == 0
    server.restart()
    assert server.client.push("a", model(1), round=1).repeated
    server.client.push("c", model(3))
    assert_same(server.client.pull(1), model(2) | {"head1": f32(0, 0), "head2": f32(0, 0)})


def test_an_upload_with_local_bytes_resumes_where_it_broke_off(daemon):
    server = daemon({"head": f32(0), "w": np.zeros(500_000, np.float32)}, local="head")
    update = {"head": np.tile(SECRET, 200_000), "w": np.arange(500_000, dtype=np.float32)}
    header, *chunks = push_messages("a", update, round=1, upload_id=b"id", resume=True)
    payload = b"".join(message.chunk for message in chunks)

    def send_up_to(end):
        with server.client.upload(header) as upload:
            offset = upload.admission().offset
            rest = payload[offset:end]
            upload.send(
                *(pb.PushRequest(chunk=rest[at : at + 500_000]) for at in range(0, len(rest), 500_000))
            )
            if end == len(payload):
                return upload.finish()
            server.client.status()  # time for some of it to leave
        return offset == end

    for end in (1_000_001, 2_000_001, len(payload)):  # within the local tensor, and within the other
        eventually(lambda end=end: send_up_to(end))
    assert np.array_equal(server.client.pull(1)["w"], update["w"])


def test_a_local_tensor_has_its_own_sites_shape_and_type(daemon):
    server = daemon(None, local="head", clients_per_round=2)
    init_with_roles(server.client, {"w": f32(0), "head": f32(1, 1)})
    other = {"w": f32(4), "head": np.ones((7, 3), np.float64)}
    assert not server.client.init("b", other).supplied
    assert not server.client.init("c", {"w": f32(0)}).supplied
    endless = dense(f32(0)).claiming(shape=[1 << 40])
    assert refusal_of(server.client.push, "b", {"head": endless}).reason == "limit_exceeded"
    short = refusal_of(server.client.push, "b", {"head": dense(f32(0)).claiming(shape=[2])})
    assert (short.reason, short.tensor) == ("size_mismatch", "head")
    server.client.push("b", other)
    server.client.push("a", {"w": f32(2)})
    assert server.client.pull(1)["w"].tolist() == [3]


def test_a_withheld_tensor_cannot_be_shared_by_the_next_run(daemon, tmp_path):
    server = daemon(None, local="head")
    init_with_roles(server.client, {"w": f32(0), "head": SECRET})
    plan = ["plan", "--model", server.model_path(0)]
    assert "add --local 'head'" in run_cli(*plan).stderr
    assert run_cli(*plan, "--local", "head").returncode == 0
    save_model(tmp_path / "filled", {"w": f32(0), "head": f32(1)}, {"fedagg.roles": '{"withheld": ["head"]}'})
    assert daemon(tmp_path / "filled").client.pull()["head"].tolist() == [1]


# ---- Statistics


def test_marked_statistics_join_the_usual_ones_and_outlast_the_run(daemon):
    options = {"optimizer": "momentum", "server_lr": 2}
    server = daemon(None, **options)
    init_with_roles(server.client, {"w": f32(1), "spread": statistic(f32(1)), "bn.running_var": f32(1)})
    update = {"w": f32(0.25), "spread": f32(0.25), "bn.running_var": f32(0.25)}
    expected = update | {"w": f32(1 + 2 * (0.25 - 1))}
    server.restart()
    server.client.push("a", update)
    assert_same(server.client.pull(1), expected)
    assert server.cli("rollback", "--to", 0).returncode == 0
    header = server.client.pull(2).header
    assert [row.name for row in header.tensors if row.statistic] == ["spread", "bn.running_var"]

    second = daemon(server.model_path(2), **options)
    second.client.push("a", update)
    assert_same(second.client.pull(1), expected)


def test_verify_notices_a_changed_record(daemon):
    server = daemon(None)
    init_with_roles(server.client, TIED)
    server.stop()
    path = server.model_path(0)
    path.write_bytes(path.read_bytes().replace(b"lm_head", b"lm_hand"))
    result = run_cli("verify", server.state_dir)
    assert result.returncode == 1
    assert "is corrupt" in result.stdout + result.stderr


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "adam"},
        {"aggregator": "fednova"},
        {"aggregator": "scaffold", "population": 1},
        {"mode": "async"},
        PRIVATE,
    ],
)
def test_positional_names_need_to_be_told_their_statistics(daemon, options):
    server = daemon(None, **options)
    assert "--statistics none" in refused_init(server, POSITIONAL)
    assert init_with_roles(server.client, POSITIONAL, marks_statistics=True).supplied
    for told in (daemon(server.model_path(0), **options), daemon(POSITIONAL, statistics="none", **options)):
        assert not told.client.pull().header.statistics_unknown


def test_positional_names_are_averaged_but_not_compressed(daemon, tmp_path):
    assert "--optimizer adam" in refused_start(tmp_path, {"arr_0": f32(1)}, "--optimizer", "adam")
    server = daemon(POSITIONAL)
    assert server.client.pull().header.statistics_unknown
    assert "--statistics" in refusal_of(server.client.push, "a", {"1": blocks([0.1], [1, 1], 16)}).message
    assert "--statistics" in refusal_of(server.client.push, "a", {"1": sparse([0], f32(-2), [2])}).message
    server.client.push("a", {"1": f32(2, 2)})
    assert server.client.pull(1)["1"].tolist() == [2, 2]

    told = daemon(POSITIONAL, statistics="1")
    assert [row.statistic for row in told.client.pull().header.tensors] == [False, True]
    assert record_in(told.model_path(0)) == {"statistics": ["1"]}


@pytest.mark.parametrize(
    "delta", [sparse([1], f32(-1.8), [2]), blocks([1.01 / 127], [0, -127], 16), np.array([0, -1.01], BF16)]
)
def test_a_compressed_delta_cannot_make_a_variance_negative(daemon, delta):
    server = daemon(BATCH_NORM | {"bn.running_mean": f32(1, 1)})
    refusal = refusal_of(server.client.push, "a", {"bn.running_var": delta}, delta=True)
    assert (refusal.reason, refusal.tensor) == ("out_of_range", "bn.running_var")
    server.client.push(
        "a", {"bn.running_mean": delta, "bn.running_var": sparse([0], f32(-1), [2])}, delta=True
    )
    model = server.client.pull(1)
    assert model["bn.running_mean"][1] < 0
    assert model["bn.running_var"].tolist() == [0, 1]


@pytest.mark.parametrize("name", ["z_mean.bn.running_var", "z_mean/moving_variance:0"])
def test_a_variance_is_guarded_in_a_layer_that_is_called_mean(daemon, name):
    server = daemon({name: f32(1, 1)})
    refusal = refusal_of(server.client.push, "a", {name: sparse([1], f32(-1.8), [2])}, delta=True)
    assert refusal.reason == "out_of_range"


def test_noise_is_refused_for_statistics_with_the_flags_to_add(daemon, tmp_path):
    private = ["--dp-noise", 1, "--dp-epsilon", 100, "--clip-norm", 1]
    message = refused_start(tmp_path, BATCH_NORM, *private)
    advice = shlex.split(message.split("by adding")[1].split(",")[0])
    assert sorted(advice[1::2]) == ["*.running_mean", "*.running_var"]
    daemon(BATCH_NORM, local=advice[1::2], **PRIVATE)
    daemon(BATCH_NORM, freeze="bn.*", **PRIVATE)

    marked = {"a.weight": f32(0), "b.weight": statistic(f32(1)), "mask": statistic(f32(-np.inf))}
    assert "adding --local 'b.weight'," in refused_init(daemon(None, **PRIVATE), marked)


# ---- Values that are not finite


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, BF16])
def test_a_nan_is_refused_and_only_infinities_mark_a_mask(daemon, tmp_path, dtype):
    broken = {"w": f32(0), "mask": np.array([-np.inf, np.nan], dtype)}
    assert "'mask' of the initial model has a NaN at index 1" in refused_start(tmp_path, broken)
    server = daemon(None)
    assert failure_of(server.client.init, "a", broken)[1] == "non_finite"
    server.client.init("a", broken | {"mask": np.array([-np.inf, 0], dtype)})
    assert [row.name for row in server.client.pull().header.tensors if row.frozen] == ["mask"]
