"""`auto` chooses between BLAS and SIMD by the calibration that `fedagg kernels --calibrate` saves."""

import json
import os

import pytest

from tests.harness import run_cli

F64, F32, MIXED = "FedAvg(f64, f64, dense)", "FedAvg(f32, f32, dense)", "FedAvg(f32, f64, dense)"


def kernels(cache, *options):
    return run_cli("kernels", *options, env=os.environ | {"XDG_CACHE_HOME": str(cache)})


def choices(cache, *options):
    rows = json.loads(kernels(cache, "--json", *options).stdout)["kernels"]
    return {row["name"]: row["backend"] for row in rows if "reason" in row}


@pytest.mark.slow
def test_auto_keeps_blas_where_the_calibration_has_it_within_a_tenth(tmp_path):
    only_simd = dict.fromkeys([F64, F32, MIXED], "simd")
    assert choices(tmp_path) == only_simd
    assert kernels(tmp_path).stdout.count("not calibrated") == 3
    assert not list(tmp_path.iterdir())

    chosen = choices(tmp_path, "--calibrate")
    (saved,) = (tmp_path / "fedagg").iterdir()
    lines = [line.split(" ", 1) for line in saved.read_text().splitlines()]
    assert chosen == {name: "blas" if int(percent) <= 110 else "simd" for percent, name in lines}
    assert chosen.keys() == only_simd.keys()

    saved.write_text(f"110 {F64}\n111 {F32}\n80 {MIXED}\n")
    assert choices(tmp_path) == {F64: "blas", F32: "simd", MIXED: "blas"}
    assert "BLAS took 111% of SIMD's time" in kernels(tmp_path).stdout
    assert choices(tmp_path, "--kernel-backend=simd") == only_simd

    for damaged in ["", f"100 {F64}", f"100 {F64}\nrubbish\n", f"-1 {F64}\n", "1 " + "x" * 5000 + "\n"]:
        saved.write_text(damaged)
        assert choices(tmp_path) == only_simd


def test_a_calibration_that_cannot_be_saved_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    result = kernels(tmp_path / "file", "--calibrate")
    assert result.returncode != 0
    assert str(tmp_path / "file") in result.stderr
