"""What the comparison asks of the C benchmarks."""

import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.harness import BUILD, ROOT


def run(program, *arguments):
    return subprocess.run(
        [BUILD / program, *arguments], capture_output=True, text=True, timeout=120, check=False
    )


def ingest(folder, tensors, *arguments):
    save_file(tensors, folder / "shapes")
    return run(
        "fedagg-bench-ingest",
        "--quick",
        "--json",
        f"--folder={folder}",
        f"--model={folder}/shapes",
        *arguments,
    )


def test_ingest_takes_a_models_shapes_and_type(tmp_path):
    shapes = {"matrix": (30, 7), "scalar": ()}
    result = ingest(
        tmp_path, {name: np.zeros(of, ml_dtypes.bfloat16) for name, of in shapes.items()}, "--probe"
    )
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert (report["settings"]["values"], report["settings"]["tensors"]) == (211, 2)
    push = report["stages"]["push"]
    assert push["gb_per_second"]["most"] == pytest.approx(
        push["updates_per_second"]["most"] * 422e-9, rel=0.01
    )
    assert 0 < report["mean_error_ulps"] <= 1  # half for the rounding, and half for bf16's carried remainder
    delays = {name: delay["milliseconds"]["median"] for name, delay in report["delays"].items()}
    assert set(delays) == {"publish", "memcpy", "status_p50", "status_p99", "status_p99_beside_sink"}
    assert delays["status_p50"] <= delays["status_p99"]


@pytest.mark.parametrize("options", [(), ("--tls",)])
def test_ingest_throttles_the_daemon_and_the_sinks_alike(tmp_path, options):
    result = ingest(tmp_path, {"a": np.zeros(250_000, np.float32)}, "--throttle=80", "--rounds=1", *options)
    assert result.returncode == 0, result.stderr
    stages = json.loads(result.stdout)["stages"]
    for name in ["push", "tcp_sink", "batching_sink"] + ["tls_sink"] * len(options):
        # Four links of 10 MB/s. A slow machine can only lower the rate.
        assert 0 < stages[name]["gb_per_second"]["most"] < 4 * 0.0125


def test_ingest_refuses_a_model_of_mixed_types(tmp_path):
    result = ingest(tmp_path, {"a": np.zeros(2, np.float32), "b": np.zeros(2, np.float16)})
    assert result.returncode == 1
    assert "all f32, all f16 or all bf16" in result.stderr


def test_a_burst_counts_each_row_once(daemon, tmp_path):
    server = daemon({"values": np.zeros(2, np.float32)}, clients_per_round=100)
    rows = np.float32([[1, 2], [5, 10]] * 50)
    save_file({"values": rows, "weights": np.float64([3, 1] * 50)}, tmp_path / "rows")
    burst = ["fedagg-bench-burst", tmp_path / "rows", f"--server={server.address}"]

    first = run(*burst)
    assert first.returncode == 0, first.stderr
    assert float(first.stdout) > 0
    assert (
        run("fedagg", "pull", tmp_path / "mean", "--version=1", f"--server={server.address}").returncode == 0
    )
    assert list(load_file(tmp_path / "mean")["values"]) == [2, 4]

    for again, reason in [(run(*burst), "had one before"), (run(*burst, "--round=9"), "was refused")]:
        assert (again.returncode, again.stdout) == (1, "")
        assert reason in again.stderr


def test_kernels_reports_every_try_of_the_chosen_kernels():
    names = ["FedAvg(f32, f64, dense)", "FedAvg(f32, i32, f64, sparse)"]
    options = ["--json", "--values=5000", "--repeats=3", "--skip-reference", f"--filter={'|'.join(names)}"]
    report = json.loads(run("fedagg-bench-kernels", *options).stdout)
    assert {kernel["name"] for kernel in report["kernels"]} == set(names)
    assert max(report["memory_read_tries"]) == report["memory_read_gb_per_second"]
    for kernel in report["kernels"]:
        assert kernel["backend"] != "reference"
        assert (len(kernel["input_tries"]), max(kernel["input_tries"])) == (3, kernel["input_gb_per_second"])


def test_the_lora_benchmark_agrees_with_numpy():
    sizes = ["--sites=3", "--rank=4", "--layers=2", "--width=32", "--all-linear"]
    output = subprocess.check_output(
        [sys.executable, ROOT / "bench/lora_close.py", *sizes],
        text=True,
    )
    assert output.startswith("3 sites, 14 pairs of rank 4")
    assert "times as fast" in output
