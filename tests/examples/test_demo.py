"""scripts/demo, scripts/demo-cluster and the example that they run."""

import gzip
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.harness import BUILD, ROOT, eventually

EXAMPLE = BUILD / "fedagg-fashion-mnist"
DATA = Path(os.environ.get("FASHION_MNIST_DIR", "/usr/share/datasets/fashion-mnist"))


def start_demo(folder, script="demo"):
    return subprocess.Popen(
        [ROOT / "scripts" / script],
        env=os.environ | {"FEDAGG_BUILD": str(BUILD), "FEDAGG_DEMO_DIR": str(folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def programs_under(process):
    """The command lines of the demo's server, sites and watcher, by process id."""
    found = {}
    for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
        try:
            words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
        except (FileNotFoundError, ProcessLookupError):
            continue
        if words[1:2] in (["serve"], ["train"], ["watch"]):
            found[int(pid)] = words
    return found


def run_example(*arguments, **options):
    return subprocess.run(
        [EXAMPLE, *arguments], capture_output=True, text=True, timeout=60, check=False, **options
    )


def read_idx(name, header_bytes):
    return np.frombuffer(gzip.decompress((DATA / name).read_bytes()), np.uint8, offset=header_bytes)


def accuracy_of(path):
    model = safetensors.numpy.load_file(path)
    images = read_idx("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 784) / 255
    hidden = np.maximum(images @ model["hidden.weight"].T + model["hidden.bias"], 0)
    scores = hidden @ model["output.weight"].T + model["output.bias"]
    return 100 * np.mean(scores.argmax(axis=1) == read_idx("t10k-labels-idx1-ubyte.gz", 8))


def test_the_demo_trains_a_good_model_over_what_an_earlier_run_left(tmp_path):
    (tmp_path / "state/models").mkdir(parents=True)
    (tmp_path / "state/models/000000.safetensors").write_text("from an earlier run")
    with start_demo(tmp_path) as demo:
        try:
            output, errors = demo.communicate(timeout=600)
        finally:
            demo.terminate()
    assert demo.returncode == 0, errors

    model = tmp_path / "model.safetensors"
    printed = re.findall(r"round +(\d+) +test accuracy ([\d.]+)%", output)
    assert [int(number) for number, _ in printed] == list(range(1, 11))
    assert accuracy_of(model) >= 84
    assert accuracy_of(model) == pytest.approx(float(printed[-1][1]), abs=0.03)
    assert run_example("evaluate", model).stdout == f"test accuracy {printed[-1][1]}%\n"
    assert str(model) in output

    assert re.search(r"^Push::Receive +100 +[\d.]+ ms$", output, re.MULTILINE)
    mean_bytes = int(re.search(r"^Push in +100 +(\d+)", output, re.MULTILINE)[1])
    assert 0 < mean_bytes - 4 * (785 * 200 + 201 * 10) < 1000


@pytest.mark.release
def test_the_cluster_demo_trains_through_the_loss_of_a_replica_and_of_the_leader(tmp_path):
    with start_demo(tmp_path, "demo-cluster") as demo:
        try:
            output, errors = demo.communicate(timeout=280)
        finally:
            demo.terminate()
    assert demo.returncode == 0, errors
    assert re.search(r"Killed replica-., a follower.*Killed replica-., the leader", errors, re.DOTALL)
    assert re.findall(r"^ +(\d+) +10 +60000 ", output, re.MULTILINE) == [str(n) for n in range(1, 11)]
    assert accuracy_of(tmp_path / "model.safetensors") >= 84
    copies = [path.read_bytes() for path in tmp_path.glob("state/*/models/000010.safetensors")]
    assert len(copies) == 2
    assert copies[0] == copies[1]


@pytest.mark.parametrize(
    ("victim", "complaint"),
    [("train", r"site-\d+ failed with status 137"), ("serve", "server failed with status 137"), (None, "")],
)
def test_the_demo_fails_clearly_and_leaves_no_process(tmp_path, victim, complaint):
    with start_demo(tmp_path) as demo:
        try:
            programs = eventually(lambda: len(found := programs_under(demo)) == 12 and found)
            if victim:
                os.kill(next(pid for pid, words in programs.items() if words[1] == victim), 9)
            else:
                demo.terminate()
            _, errors = demo.communicate(timeout=60)
        finally:
            demo.terminate()
    assert demo.returncode != 0
    assert re.search(complaint, errors)
    assert [pid for pid in programs if Path(f"/proc/{pid}").exists()] == []


def test_a_site_sends_its_update_again_when_a_restart_has_lost_it(daemon, tmp_path):
    initial = tmp_path / "initial.safetensors"
    assert run_example("init", initial).returncode == 0
    server = daemon(initial, rounds=1, clients_per_round=2, durability="round")
    command = [EXAMPLE, "train", server.address, "1", "100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as site:
        try:
            first = site.stdout.readline()
            server.kill()
            server.restart()
            assert site.stdout.readline() == first
            server.client.push("other", {}, weight=0)
            assert site.wait(60) == 0
        finally:
            site.kill()
    assert "counted as update 1" in first
    assert server.client.pull(1).payload != server.client.pull(0).payload


def test_missing_or_cut_data_is_named(tmp_path):
    model = tmp_path / "initial.safetensors"
    run_example("init", model)
    elsewhere = os.environ | {"FASHION_MNIST_DIR": str(tmp_path)}
    missing = run_example("evaluate", model, env=elsewhere)
    assert missing.returncode == 1
    assert "dataset-fashion-mnist" in missing.stderr

    images = "t10k-images-idx3-ubyte.gz"
    (tmp_path / images).write_bytes((DATA / images).read_bytes()[:100_000])
    cut = run_example("evaluate", model, env=elsewhere)
    assert cut.returncode == 1
    assert f"cannot read Fashion-MNIST images from {tmp_path / images}" in cut.stderr
