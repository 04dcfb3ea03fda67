"""fedagg.flower says what it needs, where Flower is too old to import."""

import re
import subprocess
import sys

import pytest

from tests.harness import ROOT


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python itself is too old for the adapter")
def test_an_old_flower_is_named_with_the_floor_that_the_package_declares(tmp_path):
    [floor] = re.findall(r'"(flwr>=[\d.]+)"', (ROOT / "clients/python/pyproject.toml").read_text())
    installed = tmp_path / "flwr-1.9.0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: flwr\nVersion: 1.9.0\n")
    command = [sys.executable, "-m", "fedagg.flower", "--help"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 1
    assert f"found Flower 1.9.0: pip install '{floor}'" in result.stderr
