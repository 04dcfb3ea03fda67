"""Asking a script for help installs and builds nothing."""

import os
import shutil
import subprocess

import pytest

from tests.harness import ROOT

SCRIPTS = [
    str(path.relative_to(ROOT))
    for path in sorted([*ROOT.glob("scripts/*"), *ROOT.glob("bench/*")])
    if path.is_file() and os.access(path, os.X_OK)
]


@pytest.mark.parametrize("command", [*SCRIPTS, "scripts/example cnn"])
def test_help_changes_nothing(command, tmp_path):
    """The script runs in a bare copy, where each program that could install or build only leaves a mark."""
    copy, stand_ins = tmp_path / "copy", tmp_path / "bin"
    for folder in ("scripts", "bench"):
        shutil.copytree(ROOT / folder, copy / folder)
    stand_ins.mkdir()
    for name in ("apt-get", "cmake", "dpkg-query", "micromamba", "ninja", "python3", "sudo"):
        (stand_ins / name).write_text(f'#!/bin/sh\ntouch "{copy}/ran-{name}"\nexit 1\n')
        (stand_ins / name).chmod(0o755)
    before = set(copy.rglob("*"))

    environment = os.environ | {"PATH": f"{stand_ins}:{os.environ['PATH']}"}
    result = subprocess.run(
        [*command.split(), "--help"], cwd=copy, env=environment, capture_output=True, text=True, timeout=60
    )

    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.strip()
    assert set(copy.rglob("*")) == before
