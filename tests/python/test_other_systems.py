"""The client on macOS and Windows, against daemons on Linux."""

import json
import os
import subprocess
import sys
from pathlib import Path

import fedagg
import numpy as np
import pytest

from tests.harness import BF16, ROOT, assert_same, f32, load_model
from tests.operate.sites import Federation
from tests.operate.test_own_keys import keygen, succeed

HERE = Path(__file__).parent
PYTHON_OPTIONS = ["-X", "warn_default_encoding"]


def python_for(system):
    """The command and its environment."""
    if system != "wine":
        return [sys.executable, *PYTHON_OPTIONS, HERE / "disguise.py", system], os.environ
    if "WINDOWS_PYTHON" not in os.environ:
        pytest.skip("scripts/test-floors windows runs this")
    path = f"Z:{os.environ['WINDOWS_PACKAGES']};Z:{Path(fedagg.__file__).parents[1]}"
    return ["wine", os.environ["WINDOWS_PYTHON"], *PYTHON_OPTIONS], os.environ | {"PYTHONPATH": path}


def enroll_and_pin(server, folder):
    for name in "abc":
        _, request = keygen(folder, name)
        succeed("enroll", "--request", request, "--dir", server.keys, "--server", "localhost:1", cwd=folder)
    (folder / "peers.json").write_text(succeed("peers", "--dir", server.keys).stdout, newline="\r\n")


@pytest.mark.parametrize("system", ["darwin", "win32", pytest.param("wine", marks=pytest.mark.slow)])
def test_sites_train_keep_state_and_mask(system, serve, closing, tmp_path):
    command, environment = python_for(system)
    plain = serve(clients_per_round=2, rounds=4, local=["head"])
    secure = Federation(tmp_path, {"w": f32(0, 1)}, secure_aggregation=True, clients_per_round=3, rounds=2)
    enroll_and_pin(secure, tmp_path)
    closing.enter_context(secure)

    command += [HERE / "portable_sites.py", plain.address, secure.address]
    sites = subprocess.run(
        command, cwd=tmp_path, env=environment, input="", capture_output=True, errors="replace", timeout=200
    )
    assert sites.returncode == 0, sites.stderr

    report = json.loads((tmp_path / "report.json").read_text())
    # Each round adds (1 * 1 + 3 * 5) / 4.
    expected = {"big": np.full(300_000, 16, np.float32), "half": np.full(3, 16, BF16), "steps": np.array(7)}
    assert_same(load_model(tmp_path / "modèle.safetensors"), expected)
    assert report["head"] in ([2, 2], [10, 10])  # two rounds of whichever name came last
    assert len(report["mapped"]) >= 3  # each large version lay in a scratch file
    assert -1 not in report["mapped"]  # the pool's blocks, of which only Linux can give back a part
    assert "is in use" in report["in_use"]
    assert (tmp_path / "history.csv").read_bytes() == report["csv"].encode()
    assert "東京" in report["csv"]
    assert [file.name for file in tmp_path.glob("état 状態/*") if file.name.startswith("tmp")] == []

    assert report["secure"] == [pytest.approx([6, 7], abs=1e-4)] * 3
    assert len(list((tmp_path / "a.key.record").iterdir())) == 6
    assert "not signed by a trusted CA" in report["untrusted"]
    assert report["server"].startswith("ServerError: the daemon runs only on Linux")


SIMULATION = """
import fedagg, numpy as np, sys

def train(task):
    task.push({"w": task.model["w"] + len(task.name)}, weight=1)

_, model = fedagg.simulate(train, ["a", "bbb"], {"w": np.zeros(1)}, processes=2, address=sys.argv[1])
print(model["w"][0])
"""


@pytest.mark.slow
def test_a_simulation_under_wine_uses_a_daemon_elsewhere(serve):
    command, environment = python_for("wine")
    command += ["-c", SIMULATION, serve(clients_per_round=2, rounds=3).address]
    done = subprocess.run(command, env=environment, input=b"", capture_output=True, timeout=200)
    assert (done.returncode, done.stdout.split()) == (0, [b"6.0"]), done.stderr


def docker_commands(text):
    lines = (" ".join(line.split()) for line in text.replace("\\\n", "").splitlines())
    return [line for line in lines if line.startswith("docker ")]


def test_server_gives_the_deployment_guides_docker_commands(monkeypatch):
    """scripts/test-image runs the guide's commands. These differ only in serving this machine alone."""
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        with pytest.raises(fedagg.ServerError) as raised:
            fedagg.Server()
    guide = (ROOT / "docs/guides/deploy.md").read_text()
    local = guide.replace("fl.example.org", "localhost").replace("7070:7070", "127.0.0.1:7070:7070")
    build, *commands = docker_commands(str(raised.value))
    assert f"`{build}`" in guide
    assert commands == docker_commands(local)
    assert [build, *commands] == docker_commands((ROOT / "docs/guides/systems.md").read_text())
