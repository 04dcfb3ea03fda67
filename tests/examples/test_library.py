"""The parts of the C library that the command line does not reach, by way of small programs."""

import contextlib
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.harness import BF16, BUILD, assert_same, eventually, f32, load_model, pb, save_model


def take_part(server, tmp_path, delta, layout):
    save_model(tmp_path / "delta", {"w": delta})
    command = [BUILD / "library-user", server.address, tmp_path / "delta", str(pb.Layout.Value(layout))]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return set(result.stdout.splitlines())


@pytest.mark.parametrize(
    ("layout", "size"), [("SPARSE", 3 * (8 + 4)), ("ROWS", 2 * (8 + 5 * 4)), ("BLOCKS", 4 * 4 + 50)]
)
def test_wide_indices_and_small_blocks(daemon, tmp_path, layout, size):
    base, delta = np.ones((10, 5), np.float32), np.zeros((10, 5), np.float32)
    delta[1, 0], delta[1, 4], delta[9, 4] = 127, -3, -254
    server = daemon({"w": base})
    assert f"sent {size}" in take_part(server, tmp_path, delta, layout)
    assert_same(server.client.pull(1), {"w": base + delta})


def test_a_task_has_the_config_and_an_outline_the_roles(daemon, tmp_path):
    server = daemon(
        {"w": f32(0), "embed": f32(1), "bn": f32(2)},
        freeze="embed",
        local="bn",
        set=["lr=0.5", "epochs=-3", "augment=true", "optimizer=sgd"],
    )
    assert take_part(server, tmp_path, f32(1), "SPARSE") >= {
        "lr number 0.5",
        "epochs integer -3 -3",
        "augment flag 1",
        "optimizer text sgd",
        "unset absent",
        "w frozen=0 local=0",
        "embed frozen=1 local=0",
        "bn frozen=0 local=1",
    }


def test_a_client_without_a_place_comes_back(daemon, tmp_path):
    server = daemon({"w": f32(0)}, cohort=True, over_select=1)
    assert server.client.wait("first").HasField("task")
    with ThreadPoolExecutor() as pool:
        second = pool.submit(take_part, server, tmp_path, f32(2), "SPARSE")
        eventually(
            lambda: re.search(
                r'_total\{[^}]*"Wait"[^}]*"ok"[^}]*\} ([3-9]|\d\d)', server.get("/metrics").text
            )
        )
        server.client.push("first", {"w": f32(1)})
        second.result()
    assert server.client.pull(2)["w"].tolist() == [3]


def pull_twice(server, folder, capacity, offset):
    command = [BUILD / "library-puller", server.address, str(capacity), str(offset)]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60, check=False)
    return result.returncode, result.stderr


@pytest.mark.parametrize("size", [3, 600_001], ids=["small", "beyond the cache"])
def test_versions_are_pulled_into_the_same_memory(daemon, tmp_path, size):
    random = np.random.default_rng(0)
    versions = [{"w": random.random(size, np.float32), "b": f32(version)} for version in (0, 1)]
    server = daemon(versions[0])
    server.client.push("a", versions[1])
    assert pull_twice(server, tmp_path, capacity=4 * size + 4, offset=8) == (0, "")
    for version, expected in enumerate(versions):
        assert_same(load_file(tmp_path / str(version)), expected)


@pytest.mark.parametrize(
    ("capacity", "offset", "words"),
    [(11, 0, "takes 12 bytes, and the memory given has room for 11"), (12, 4, "aligned")],
)
def test_unfit_memory_is_left_alone(daemon, tmp_path, capacity, offset, words):
    status, message = pull_twice(daemon({"w": f32(1, 2, 3)}), tmp_path, capacity, offset)
    assert status == 1
    assert message.startswith("untouched")
    assert words in message


@pytest.mark.parametrize("is_altered", [False, True])
def test_versions_are_rebuilt_in_memory_from_deltas(daemon, tmp_path, is_altered):
    def model(seed):
        """The narrow types get values of every size, down to their subnormal numbers."""
        values = np.random.default_rng(seed).normal(size=(4, 1280))
        return {
            "double": values[0],
            "single": values[1].astype(np.float32),
            "half": (values[2] * np.logspace(-9, 4, 1280)).astype(np.float16),
            "brain": (values[3] * np.logspace(-42, 30, 1280)).astype(BF16),
        }

    whole, delta = 1280 * (8 + 4 + 2 + 2), 4 * (1280 + 10 * 4)
    server, held = daemon(model(0), download_compression="int8", keep_versions=0), tmp_path / "held"
    assert server.cli("pull", held).returncode == 0
    if is_altered:
        held.write_bytes(held.read_bytes()[:-8] + b"training")
    for version in 1, 2, 3:
        server.client.push("a", model(version), round=version)
        server.client.pull(version)
    command = [BUILD / "library-follower", server.address, held, "1", "3"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 0, result.stderr
    assert list(map(int, result.stdout.split())) == [delta + whole * is_altered, 2 * delta]
    for version in 1, 3:
        assert_same(load_model(tmp_path / str(version)), server.client.pull(version))


@contextlib.contextmanager
def stepper(server, name):
    """Gives `call(word)`, which has the program make that call, if any, and returns its next line."""
    command = [BUILD / "library-stepper", server.address, name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as program:

        def call(word=None):
            if word:
                print(word, file=program.stdin, flush=True)
            return program.stdout.readline().strip()

        try:
            yield call
            program.stdin.close()
            assert program.wait(60) == 0
        finally:
            program.kill()


def test_full_weights_are_for_the_round_after_the_last_pull(daemon):
    server = daemon({"w": f32(0)})
    with stepper(server, "a") as call:
        assert call("weights") == "counted in 1"  # it has never pulled
        server.client.pull(1)
        assert call("pull") == "version 1"
        server.client.push("b", {"w": f32(5)})
        assert call("weights") == "stale_round"
        assert call("delta") == "counted in 3"
        assert server.client.pull(3)["w"].tolist() == [6]
        assert call("pull") == "version 3"
        assert call("weights") == "counted in 4"


def test_a_name_that_another_site_has_used_is_noticed(daemon):
    server = daemon({"w": f32(0)}, clients_per_round=2)
    server.client.push("a", {"w": f32(1)})
    with stepper(server, "a") as call:
        assert "another site has the same name" in call("task")
        server.client.push("b", {"w": f32(1)})
        assert call() == "round 2"


def test_a_task_that_the_end_overtook_comes_again_after_an_extension(daemon):
    server = daemon({"w": f32(0)}, keep_best="score:max", stop_after_stalled=1)
    for version in 0, 1:
        assert server.client.wait("judge", evaluates=True).evaluate.base_version == version
        if version == 0:
            server.client.report("judge", 0, score=1)
            server.client.push("b", {"w": f32(1)})
            server.client.pull(1)
    with stepper(server, "a") as call:
        assert call("task") == "round 2"
        server.client.report("judge", 1, score=0)
        eventually(lambda: server.client.status().state == "finished")
        assert call("task") == "round 0"
        assert server.cli("extend", "--by", 1).returncode == 0
        assert call("task") == "round 2"
