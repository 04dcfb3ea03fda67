"""Opaque types and quantised weights are carried byte for byte, and are never averaged."""

import json
import re
import shlex
from pathlib import Path

import fedagg
import grpc
import ml_dtypes
import numpy as np
import pytest

from tests.harness import BF16, Daemon, f32, failure_of, run_cli, save_model
from tests.harness.opaque import carried, pulled, push, read, with_weight, write

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def first(tmp_path):
    return write(tmp_path / "first.safetensors", with_weight(0))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reproducible": True, "optimizer": "momentum", "clip_norm": 100},
        {"aggregator": "median"},
        {"mode": "async"},
    ],
    ids=str,
)
def test_every_type_survives_a_round_and_a_crash(daemon, connect, first, tmp_path, options):
    server = daemon(first, freeze="base.*", clients_per_round=2, **options)
    assert push(server, tmp_path / "a", "a", with_weight(1), "--round", 1).returncode == 0
    server.kill()
    server.start()
    client = connect(server, "b")
    client.push(dict(client.pull()) | {"w": f32(3, 3)}, weight=1, round=1)

    client.pull(1).save(tmp_path / "saved")
    assert read(tmp_path / "saved") == with_weight(2)
    assert pulled(server, tmp_path / "pulled", 1) == with_weight(2)
    assert read(server.model_path(1)) == with_weight(2)
    server.stop()
    assert run_cli("verify", server.state_dir).returncode == 0


def test_arrays_start_a_run_and_are_loaded_in_place(daemon, serve, connect, first, tmp_path):
    model = connect(daemon(first, freeze="base.*")).pull()
    assert model["base.F8_E4M3"].dtype == ml_dtypes.float8_e4m3fn
    assert model["base.F8_E4M3"][8, 1] == 448  # the byte 0x7e
    assert model["base.F4"].shape == (3, 3)
    connect(serve(model, freeze="base.*")).pull().save(tmp_path / "served")
    assert read(tmp_path / "served") == with_weight(0)

    server = daemon(None, freeze="base.*", rounds=1)
    client = connect(server, "a")
    client.init(dict(model))
    for task in client.rounds():
        net = {name: np.zeros(array.shape, array.dtype, order="F") for name, array in model.items()}
        task.load_into(net)
        assert all(net[name].tobytes() == model[name].tobytes() for name in model)
        with pytest.raises(fedagg.ModelMismatch, match="float8_e4m3fn in the model, but float32 in the"):
            task.load_into(net | {"base.F8_E4M3": np.zeros((16, 16), "f4")})
        task.push(net | {"w": f32(1, 1)}, weight=1, compression="int8")
    assert pulled(server, tmp_path / "pulled", 0) == with_weight(0)
    assert carried().items() <= pulled(server, tmp_path / "pulled", 1).items()


def test_an_update_that_changes_one_is_refused(daemon, connect, first, tmp_path):
    server = daemon(first, freeze="base.*")
    for name, tensor in carried().items():
        changed = tensor | {"data": tensor["data"][:-1] + bytes([tensor["data"][-1] ^ 1])}
        result = push(server, tmp_path / "update", "a", with_weight(1) | {name: changed})
        assert f"tensor '{name}' is frozen" in result.stderr
    client = connect(server, "a")
    for update in ({"base.F8_E5M2": np.zeros(256, "u1")}, {"w": np.zeros(2, ml_dtypes.float8_e5m2)}):
        with pytest.raises(fedagg.Refused, match="f8_e5m2") as refused:
            client.push(update, weight=1)
        assert refused.value.reason == "type_mismatch"
    assert server.client.status().version == 0


def test_a_local_one_stays_at_the_site(daemon, connect):
    server = daemon(None, local="own")
    client = connect(server, "a")
    client.init({"own": np.ones(3, ml_dtypes.float8_e5m2), "w": f32(0)})
    client.push({"own": np.ones(5, ml_dtypes.float8_e5m2), "w": f32(1)}, weight=1)
    assert dict(connect(server).pull(1)) == {"w": 1}


def test_large_ones_pass_through_scratch_files(daemon, tmp_path):
    large = carried(F4=[4099, 2048], F6_E2M3=[1001, 1004], C64=[70_001])
    path = write(tmp_path / "large.safetensors", with_weight(0, large))
    plan = json.loads(run_cli("plan", "--json", "--model", path, "--freeze", "base.*").stdout)
    assert {row["name"]: row["bytes"] for row in plan["tensors"] if row["frozen"]} == {
        name: len(tensor["data"]) for name, tensor in large.items()
    }
    server = daemon(path, freeze="base.*")
    server.stop()
    limit = json.loads(run_cli("plan", "--json", *server.arguments()[1:]).stdout)["memory"]["least_limit"]
    server.start(memory_limit=limit)
    assert "(deleted)" in Path(f"/proc/{server.process.pid}/maps").read_text()
    assert push(server, tmp_path / "update", "a", with_weight(1, large)).returncode == 0
    assert pulled(server, tmp_path / "pulled", 1) == with_weight(1, large)


def test_a_client_that_may_not_know_the_types_is_told_to_upgrade(daemon, first):
    server = daemon(first, freeze="base.*")
    assert failure_of(server.client.pull) == (grpc.StatusCode.UNIMPLEMENTED, "unsupported")
    assert server.client.pull(tensors=["w"])["w"].tolist() == [0, 0]


def test_they_are_saved_in_a_sharded_folder(daemon, connect, tmp_path):
    (start := tmp_path / "start").mkdir()
    write(start / "model.safetensors", with_weight(0))
    (start / "config.json").write_text("{}")
    server = daemon(start, freeze="base.*")
    connect(server).pull().save_pretrained(tmp_path / "python", max_shard_size=20)
    assert server.cli("pull", tmp_path / "command", "--format=hf", "--max-shard-size=20").returncode == 0
    for folder in (tmp_path / "python", tmp_path / "command"):
        index = json.loads((folder / "model.safetensors.index.json").read_text())
        found = {name: read(folder / shard)[name] for name, shard in index["weight_map"].items()}
        assert found == with_weight(0)
        assert index["metadata"]["total_size"] == sum(len(each["data"]) for each in found.values())


# ---- Refusals at the start

U8, I8, I32, F8 = (np.ones((4, 4), dtype) for dtype in ("u1", "i1", "i4", ml_dtypes.float8_e4m3fn))
SCALE, STATE = np.ones(4, "f4"), np.ones(9, "u1")
BITSANDBYTES = {
    "weight.absmax": SCALE,
    "weight.quant_map": SCALE,
    "weight.quant_state.bitsandbytes__nf4": STATE,
}
LAYERS = {
    "fp8": {"weight": F8, "weight_scale_inv": SCALE},
    "fp8 with no scale": {"weight": F8},
    "GPTQ": {"qweight": I32, "qzeros": I32, "scales": SCALE, "g_idx": np.arange(4, dtype="i4")},
    "bitsandbytes": {"weight": U8, **BITSANDBYTES},
    "bitsandbytes in floats": {"weight": np.ones((4, 1), BF16), **BITSANDBYTES},
    "LLM.int8": {"weight": I8, "SCB": SCALE, "weight_format": np.array(0, "u1")},
    "compressed-tensors": {"weight_packed": I32, "weight_scale": SCALE, "weight_shape": np.array([4, 32])},
    "MXFP4": {"up_blocks": U8, "up_scales": U8},
    "a name with quotes": {"it's [1]": F8},
}
ORDINARY = {
    "layers.0.norm.weight": SCALE,
    "layers.0.norm.weight_scale": SCALE,
    "layers.0.norm.num_batches_tracked": np.array(3),
    "layers.0.proj.lora_A.weight": SCALE,
    "layers.0.proj.bias": SCALE,
    "steps": np.array([3], "i4"),
    "steps_scale": SCALE,
    "confusion": I32,
}


def plan(tmp_path, model, *flags):
    save_model(tmp_path / "model.safetensors", model)
    return run_cli("plan", "--json", "--model", tmp_path / "model.safetensors", *flags)


@pytest.mark.parametrize("layer", LAYERS)
def test_the_suggested_flags_freeze_the_quantised_tensors_and_no_others(tmp_path, layer):
    quantised = {f"layers.{i}.proj.{name}": part for i in range(40) for name, part in LAYERS[layer].items()}
    refusal = plan(tmp_path, ORDINARY | quantised)
    assert refusal.returncode != 0
    name, flags = re.search("tensor '(.*?)' is .* start the run with (.*)", refusal.stderr).groups()
    assert name in quantised
    rows = json.loads(plan(tmp_path, ORDINARY | quantised, *shlex.split(flags)).stdout)["tensors"]
    assert {row["name"] for row in rows if row["frozen"]} == quantised.keys()


def test_scales_are_averaged_only_as_statistics_of_frozen_codes(tmp_path):
    model = LAYERS["fp8"] | ORDINARY
    assert "'weight_scale_inv' is part of" in plan(tmp_path, model, "--freeze=weight").stderr
    assert (
        "'weight_scale_inv' is part of"
        in plan(tmp_path, model, "--local=weight", "--statistics=*_inv").stderr
    )
    assert plan(tmp_path, model, "--freeze=weight", "--statistics=*_inv").returncode == 0


def test_a_folder_that_says_it_is_quantised_is_believed(daemon, connect, tmp_path):
    quanto = {"proj.weight._data": I8, "proj.weight._scale": SCALE, "steps": np.array([3], "i4")}
    save_model(tmp_path / "model.safetensors", quanto)
    (tmp_path / "config.json").write_text('{"quantization_config": null}')
    assert run_cli("plan", "--model", tmp_path).returncode == 0
    config = json.dumps({"quantization_config": {"quant_method": "quanto"}}, indent=2)
    (tmp_path / "config.json").write_text(config)
    assert run_cli("plan", "--model", tmp_path).stderr.endswith("with --freeze '*._data'\n")
    with pytest.raises(fedagg.Error, match=r"--freeze '\*\._data'"):
        connect(daemon(None), "a").init(quanto, {"hf.file.config.json": config})


def test_serve_and_init_refuse_one_that_is_not_frozen(daemon, connect, first, tmp_path):
    result = run_cli(*Daemon(tmp_path / "refused", first).arguments())
    assert "tensor 'base.F8_E4M3' is f8_e4m3, so it cannot be averaged" in result.stderr
    client = connect(daemon(None), "a")
    with pytest.raises(fedagg.Error, match=r"--freeze '\*\.qweight'"):
        client.init({"proj.qweight": I32, "w": SCALE})
    client.init({"w": SCALE})


@pytest.mark.ml
def test_pytorch_types_come_back_as_safetensors_loads_them(daemon, connect, tmp_path):
    import safetensors.torch
    import torch

    known = {name: tensor for name, tensor in carried().items() if "F6" not in name}
    expected = safetensors.torch.load_file(write(tmp_path / "first.safetensors", with_weight(0, known)))

    def assert_expected(state):
        safetensors.torch.save_file({name: t.contiguous() for name, t in state.items()}, tmp_path / "state")
        assert read(tmp_path / "state") == with_weight(0, known)

    def blank(tensor):
        """Transposed, if it is a matrix, so that it is not filled directly."""
        zeros = torch.zeros(tensor.numel() * tensor.element_size(), dtype=torch.uint8).view(tensor.dtype)
        return zeros.reshape(tensor.shape[::-1]).t()

    server = daemon(None, freeze="base.*", rounds=1)
    client = connect(server, "a")
    client.init(expected)
    assert pulled(server, tmp_path / "pulled", 0) == with_weight(0, known)
    assert_expected(client.pull().torch())
    for task in client.rounds():
        net = torch.nn.Module()
        net.base, net.w = torch.nn.Module(), torch.nn.Parameter(torch.ones(2))
        for name in known:
            net.base.register_buffer(name.removeprefix("base."), blank(expected[name]))
        task.load_into(net)
        assert_expected(net.state_dict())
        net.base.F4 = net.base.F4.contiguous()
        task.load_into(net)
        assert_expected(net.state_dict())
        net.w.data += 1
        client.push(net, weight=1, round=1)
        break
    assert pulled(server, tmp_path / "pulled", 1) == with_weight(1, known)
