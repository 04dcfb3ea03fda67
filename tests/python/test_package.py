"""The package as it is distributed."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import BINARY, ROOT

ROUND_TRIP = """
import fedagg
with fedagg.Server({"w": [0.0]}) as server, fedagg.Client(server.address, "a") as client:
    client.push({"w": [2.5]}, weight=1)
    print(client.pull(1)["w"][0], fedagg.__file__)
"""


def run(*arguments, cwd, **variables):
    environment = os.environ | variables
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


@pytest.mark.ml  # for the build tools
def test_a_wheel_made_from_the_sdist_works_outside_the_checkout(tmp_path):
    run("-m", "hatchling", "build", "--target=sdist", f"--directory={tmp_path}", cwd=ROOT / "clients/python")
    (sdist,) = tmp_path.glob("*.tar.gz")
    shutil.unpack_archive(sdist, tmp_path / "source")
    (source,) = (tmp_path / "source").iterdir()
    run("-m", "hatchling", "build", "--target=wheel", f"--directory={tmp_path}", cwd=source)
    (wheel,) = tmp_path.glob("*.whl")
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")

    output = run("-c", ROUND_TRIP, cwd=tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert output == f"2.5 {tmp_path}/site/fedagg/__init__.py\n"
    assert (tmp_path / "site/fedagg/py.typed").exists()
    # It has no command that could hide the system's.
    assert wheel.name.endswith("-py3-none-any.whl")
    assert not [*tmp_path.glob("site/*.data"), *tmp_path.glob("site/*/entry_points.txt")]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The wheel with the daemon, as it is before auditwheel adds the libraries."""
    stage = tmp_path_factory.mktemp("wheel")
    shutil.copy(BINARY, stage)
    shutil.copy(ROOT / "packaging/wheel/command", stage)
    (stage / "licenses").mkdir()
    build = ["-m", "hatchling", "build", "--target=wheel", f"--directory={stage}"]
    run(*build, cwd=ROOT / "clients/python", FEDAGG_WHEEL_STAGE=str(stage))
    install = ["-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--target=site"]
    run(*install, *stage.glob("*.whl"), cwd=stage)
    return stage / "site"


@pytest.mark.ml
def test_server_finds_the_daemon_in_the_wheel(installed, tmp_path):
    output = run("-c", ROUND_TRIP, cwd=tmp_path, PYTHONPATH=str(installed), PATH="", FEDAGG_BINARY="")
    assert output == f"2.5 {installed}/fedagg/__init__.py\n"


@pytest.mark.ml
def test_the_wheels_command_becomes_the_daemon(installed, tmp_path):
    command = installed / "bin/fedagg"
    options = {"env": {"PYTHONPATH": str(installed)}, "cwd": tmp_path}
    (metadata,) = installed.glob("fedagg-*.dist-info")
    version = subprocess.check_output([command, "--version"], text=True, **options)
    assert version.split() == metadata.stem.split("-")
    assert subprocess.run([command, b"\xff"], capture_output=True, **options).returncode == 2

    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as unread:
        assert subprocess.run([command, "manual"], stdout=unread, **options).returncode == -signal.SIGPIPE

    serve = [
        "serve",
        "--state-dir=run",
        "--clients-per-round=1",
        "--listen=127.0.0.1:0",
        "--http=127.0.0.1:0",
    ]
    with subprocess.Popen([command, *serve], stdout=subprocess.PIPE, **options) as daemon:
        daemon.stdout.readline()
        program = Path(f"/proc/{daemon.pid}/exe").resolve()
        daemon.terminate()
    assert (program, daemon.returncode) == (installed / "fedagg/bin/fedagg", 0)


def test_the_benchmark_runs(tmp_path):
    output = run(ROOT / "bench/python_push.py", "--megabytes=2", "--repeats=1", cwd=tmp_path)
    assert [line.split()[0] for line in output.splitlines()[2:]] == [
        "bare",
        "bare",
        "client.push",
        "task.push",
    ]


def test_the_manuals_whole_run_prints_what_it_says(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/simulation.md").read_text(), re.DOTALL)
    examples = [block for block in blocks if "credentials=" not in block]
    assert len(examples) == 2
    assert run("-c", "".join(examples), cwd=tmp_path) == "".join(
        each.rpartition("# ")[2] for each in examples
    )
