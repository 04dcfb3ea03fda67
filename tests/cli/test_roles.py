"""What `push`, `pull`, `plan` and `run start` make of tied, local and statistic tensors."""

import json

import numpy as np
import pytest

from tests.harness import assert_same, f32, load_model, run_cli, save_model
from tests.harness.roles import SECRET, assert_nowhere, init_with_roles, statistic, tied

TIED = {"wte": f32(1, 2), "w": f32(3), "lm_head": tied("wte", f32(0, 0))}


def bytes_sent(result):
    assert result.returncode == 0, result.stderr
    return int(json.loads(result.stdout)["payload_bytes"])


@pytest.mark.parametrize("options", [[], ["--round", 1], ["--wire", "bf16"]])
def test_push_never_sends_a_local_tensor(daemon, push, options):
    server = daemon({"w": np.zeros(2, np.float16), "head": f32(0)}, local="head", clients_per_round=2)
    update = {"head": SECRET, "w": np.ones(2, np.float16)}
    assert bytes_sent(push(server, "a", update, "--json", *options)) == 4
    assert_nowhere(server.state_dir)


def test_a_tied_tensor_travels_once_and_is_saved_under_every_name(daemon, push, tmp_path):
    server = daemon(None)
    init_with_roles(server.client, TIED)
    path = tmp_path / "pulled"
    assert server.cli("pull", path).returncode == 0
    assert_same(load_model(path), {"wte": f32(1, 2), "w": f32(3), "lm_head": f32(1, 2)})

    assert "are tied" in push(server, "a", {"wte": f32(5, 6), "lm_head": f32(5, 7)}).stderr
    trained = {"lm_head": f32(5, 6), "wte": f32(5, 6)}
    assert bytes_sent(push(server, "a", trained, "--json", "--base", server.model_path(0))) == 8
    result = server.cli("pull", path, "--version", 1, "--since", path, "--json")
    assert (json.loads(result.stdout)["fetched_bytes"], result.stderr) == (8, "")
    assert_same(load_model(path), {"wte": f32(5, 6), "w": f32(3), "lm_head": f32(5, 6)})
    assert server.cli("pull", tmp_path / "part", "--tensor", "lm_head").returncode == 0
    assert_same(load_model(tmp_path / "part"), {"lm_head": f32(5, 6)})


def test_a_tied_tensor_has_one_residual_whichever_names_are_pushed(daemon, push, tmp_path):
    server = daemon(None)
    init_with_roles(server.client, {"wte": f32(0, 0, 0), "lm_head": tied("wte", f32(0, 0, 0))})
    options = ["--delta", "--top-k", 0.3, "--residual", tmp_path / "residual", "--wait"]
    zeros = f32(0, 0, 0)
    for update in {"lm_head": f32(3, 2, 1)}, {"wte": zeros, "lm_head": zeros}, {"wte": zeros}:
        result = push(server, "a", update, *options)
        assert result.returncode == 0, result.stderr
    assert server.client.pull(3)["wte"].tolist() == [3, 2, 1]


def test_a_withheld_tensor_cannot_be_pulled_by_name(daemon, tmp_path):
    server = daemon(None, local="head")
    init_with_roles(server.client, {"w": f32(0), "head": SECRET})
    result = server.cli("pull", tmp_path / "part", "--tensor", "w", "--tensor", "head")
    assert (result.returncode, (tmp_path / "part").exists()) == (1, False)
    assert "tensor 'head' is local" in result.stderr


def test_a_run_started_from_a_pulled_file_keeps_the_roles(daemon, tmp_path):
    server = daemon(None, local="head")
    init_with_roles(server.client, TIED | {"head": SECRET, "spread": statistic(f32(1))})
    path = tmp_path / "pulled"
    assert "no local tensors, such as 'head'" in server.cli("pull", path).stderr
    assert sorted(load_model(path)) == ["lm_head", "spread", "w", "wte"]
    plan = run_cli("plan", "--model", path, "--local", "head").stdout
    assert "; also named lm_head\n" in plan
    assert "; statistic\n" in plan

    assert server.cli("run", "stop").returncode == 0
    start = ["run", "start", "next", "--model", path, "--local", "head", "--freeze", "lm_head"]
    private = ["--dp-noise", 1, "--dp-epsilon", 100, "--clip-norm", 1]
    assert "--local 'spread'" in server.cli(*start, *private).stderr
    assert server.cli(*start).returncode == 0
    rows = server.client.pull().header.tensors
    assert [row.name for row in rows if row.frozen] == ["wte", "lm_head"]
    assert [row.name for row in rows if row.statistic] == ["spread"]
    assert not init_with_roles(server.client, TIED | {"head": SECRET, "spread": f32(1)}).supplied


def test_names_whose_values_have_come_to_differ_are_untied(daemon, tmp_path):
    model = {"a": f32(1), "b": f32(2)}
    save_model(tmp_path / "edited", model, {"fedagg.roles": '{"tied": {"b": "a"}}'})
    assert_same(daemon(tmp_path / "edited").client.pull(), model)


@pytest.mark.parametrize("how", [["--top-k", 0.125], ["--wire", "int8"], ["--wire", "bf16"]])
@pytest.mark.parametrize(
    ("name", "statistics"), [("bn.running_var", None), ("bn/moving_variance:0", None), ("spread", "spread")]
)
def test_a_statistic_is_never_compressed(daemon, push, tmp_path, how, name, statistics):
    ones = np.ones(8, np.float32)
    server = daemon({"w": ones, name: ones}, statistics=statistics)
    trained = f32(0.05, 0.1, 1, 1, 1, 1, 1, 1)
    for version in (0, 1):
        options = ["--base", server.model_path(version), "--residual", tmp_path / "residual", *how]
        assert push(server, "a", {"w": trained, name: trained}, *options).returncode == 0
        model = server.client.pull(version + 1)
        np.testing.assert_allclose(model[name], trained, rtol=0, atol=1e-7)
        assert version == 1 or not np.allclose(model["w"], trained, rtol=0, atol=1e-5)


@pytest.mark.parametrize("how", [["--top-k", 0.5], ["--wire", "int8"]])
def test_positional_names_are_not_compressed_until_the_statistics_are_named(daemon, push, how):
    model = {"0": f32(1, 1)}
    result = push(daemon(model), "a", model, "--delta", *how)
    assert result.returncode == 1
    assert "--statistics" in result.stderr
    assert push(daemon(model, statistics="none"), "a", model, "--delta", *how).returncode == 0
