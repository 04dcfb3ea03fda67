"""The commands read and write a model of any size in a few tens of MiB, by the kernel's count."""

import json
import os
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from tests.harness import BINARY, assert_same, f32, load_model, save_model

from .sizes import MIB, size

pytestmark = pytest.mark.release

BOUND = 64 * MIB  # what docs/reference/cli.md promises
SHAPES = {"large": (size(4201, 120_001), 4099)} | {f"small.{n:02}": (500, 500) for n in range(8)}

# A child's ru_maxrss starts from its parent's, so a small process stands between pytest and the command.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Models(NamedTuple):
    base: dict
    change: dict
    trained: dict
    base_file: Path
    trained_file: Path


def pattern(period, shift=0):
    """Small integers, which every float type holds exactly."""
    cycle = np.arange(period, dtype=np.float32) + shift
    return {name: np.resize(cycle, shape) for name, shape in SHAPES.items()}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Each block of 256 values in the change reaches 127, so int8 holds it exactly."""
    folder = tmp_path_factory.mktemp("models")
    base, change = pattern(101), pattern(255, -127)
    for part in change.values():
        part[1::3] = 0
        part.flat[::256] = 127
    trained = {name: base[name] + change[name] for name in SHAPES}
    save_model(folder / "base", base)
    save_model(folder / "trained", trained)
    yield Models(base, change, trained, folder / "base", folder / "trained")
    for path in folder.iterdir():
        path.unlink()


@pytest.fixture
def streamed(tmp_path):
    """Runs a command, and checks its peak memory, and that it leaves no scratch file."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()

    def run(*arguments):
        command = [sys.executable, "-S", "-c", MEASURE, BINARY, *map(str, arguments)]
        environment = os.environ | {"TMPDIR": str(scratch)}
        result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        peak = 1024 * int(result.stdout.split()[-1])
        print(f"figure: fedagg {arguments[0]} peaked at {peak / MIB:.0f} MiB")
        assert peak <= BOUND
        assert not list(scratch.iterdir())

    return run


@pytest.fixture
def server(daemon, models):
    return daemon(models.base_file, durability="round")


@pytest.fixture
def push(server, streamed):
    """Gives the version that the push makes."""

    def run(path, *options, number=1):
        streamed("push", path, "--server", server.address, "--name", "a", "--weight", 1, "--wait", *options)
        return load_model(server.model_path(number))

    return run


def test_pulls(server, models, streamed, tmp_path):
    out = tmp_path / "out"
    streamed("pull", out, "--server", server.address)
    assert_same(load_model(out), models.base)
    changed = {"large": models.trained["large"]}
    server.client.push("a", changed)
    streamed("pull", out, "--server", server.address, "--version", 1, "--since", out)
    assert_same(load_model(out), models.base | changed)
    streamed("pull", out, "--server", server.address, "--tensor", "large")
    assert_same(load_model(out), changed)
    server.stop()
    streamed("verify", server.state_dir)


def test_masked_pushes(daemon, models, streamed):
    """Two sites give the base, and one downloads it."""
    server = daemon(models.base_file, durability="round", secure_aggregation=True, clients_per_round=3)

    def push(name, options):
        site = ["--server", server.address, "--name", name, "--weight", 1]
        streamed("push", models.trained_file, *site, "--wait", *options)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(push, "abc", [["--base", models.base_file]] * 2 + [[]]))
    mean = load_model(server.model_path(1))
    assert all(np.abs(mean[name] - models.trained[name]).max() < 2e-5 for name in SHAPES)


def save_shards(path, tensors):
    path.mkdir()
    for name, values in tensors.items():
        save_model(path / f"{name}.safetensors", {name: values})
    index = {"weight_map": {name: f"{name}.safetensors" for name in tensors}}
    (path / "model.safetensors.index.json").write_text(json.dumps(index))


def save_npz(path, tensors):
    with path.open("wb") as file:
        np.savez(file, **tensors)


def save_foreign_npz(path, tensors):
    """As numpy.savez_compressed does, but at the quickest level."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, values in tensors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values.astype(">f4", order="F"))


@pytest.mark.parametrize("save", [save_shards, save_foreign_npz, *size([], [save_npz])])
def test_a_push_of_each_format(models, push, tmp_path, save):
    save(tmp_path / "update", models.trained)
    assert_same(push(tmp_path / "update"), models.trained)


@pytest.mark.parametrize("form", ["", "--rows --wire f16", "--wire int8", *size([], ["--sparse"])])
def test_a_push_of_each_form_of_delta(models, push, form):
    assert_same(push(models.trained_file, "--base", models.base_file, *form.split()), models.trained)


def test_a_residual_carries_what_top_k_left(models, push, tmp_path):
    """A third of the change is zeros, so two halves carry it all."""
    options = ["--top-k", 0.5, "--residual", tmp_path / "residual"]
    first = push(models.trained_file, "--base", models.base_file, *options)
    sent = first["large"] - models.base["large"]
    assert np.count_nonzero(sent) == round(sent.size / 2)
    assert np.abs(sent[sent != 0]).min() >= np.abs(models.change["large"] - sent).max()
    assert_same(push(models.base_file, "--base", models.base_file, *options, number=2), models.trained)


def test_a_run_starts_from_a_large_model(daemon, models, streamed):
    server = daemon({"w": f32(0)}, rounds=1)
    server.client.push("a", {}, weight=0)
    server.client.pull(1)
    streamed("run", "start", "next", "--model", models.base_file, "--server", server.address)
    assert_same(server.client.pull(0), models.base)
    streamed("plan", "--model", models.base_file)
