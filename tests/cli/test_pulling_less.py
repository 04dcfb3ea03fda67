"""pull's --tensor and --since."""

import numpy as np
import pytest

from tests.harness import assert_same, f32, load_model, save_model

from .results import json_of, metadata_of, output_of

MODEL = {"big": np.arange(1000, dtype=np.float32), "head": f32(1, 2), "steps": np.array(3), "none": f32()}


@pytest.fixture
def server(daemon):
    """Version 1 has changed only "head"."""
    started = daemon(MODEL)
    started.client.push("a", {"head": f32(5, 6)})
    started.client.pull(1)
    return started


def test_chosen_tensors(server, tmp_path):
    output_of(server.cli("pull", tmp_path / "out", "--tensor", "head", "--tensor", "steps"))
    assert_same(load_model(tmp_path / "out"), {"head": f32(5, 6), "steps": MODEL["steps"]})
    result = server.cli("pull", tmp_path / "out", "--tensor", "haed")
    assert output_of(result, 1) == ""
    assert "'haed'" in result.stderr


def test_only_what_has_changed_is_fetched(server, tmp_path):
    file = tmp_path / "model"
    for version, fetched in [(0, 4016), (1, 8), (1, 0), (0, 4016)]:
        result = server.cli("pull", file, "--since", file, "--version", version, "--json")
        assert (json_of(result)["fetched_bytes"], result.stderr) == (fetched, "")
        assert_same(load_model(file), MODEL | {"head": f32(5, 6)} if version else MODEL)
        assert metadata_of(file)["fedagg.version"] == str(version)


def test_a_file_that_is_not_as_it_was_pulled_is_not_trusted(server, tmp_path):
    pulled = metadata_of(server.model_path(0))
    for tensors, metadata, notice in [
        (MODEL | {"big": MODEL["big"] + 1}, pulled, "has been altered"),
        (MODEL | {"big": f32(1)}, pulled, "lacks tensor 'big'"),
        (MODEL, pulled | {"fedagg.run": "another"}, "not pulled from this run"),
        (MODEL, None, "not pulled from this run"),
    ]:
        save_model(tmp_path / "old", tensors, metadata)
        result = server.cli("pull", tmp_path / "new", "--since", tmp_path / "old")
        assert "Saved version 1" in output_of(result)
        assert notice in result.stderr
        assert_same(load_model(tmp_path / "new"), MODEL | {"head": f32(5, 6)})


def test_a_name_that_promises_another_format_is_refused(server, tmp_path):
    for name in ("model.npz", "model.PT"):
        (tmp_path / name).write_text("mine")
        result = server.cli("pull", tmp_path / name)
        assert output_of(result, 2) == ""
        assert "model.safetensors" in result.stderr
        assert (tmp_path / name).read_text() == "mine"
    output_of(server.cli("pull", tmp_path / "model.npz.safetensors"))
