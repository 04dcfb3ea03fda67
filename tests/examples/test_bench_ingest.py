"""The end-to-end benchmark runs, and its figures agree with each other."""

import json
import subprocess

import pytest

from tests.harness import BUILD


def run_bench(folder, *arguments):
    command = [BUILD / "fedagg-bench-ingest", "--quick", "--folder", folder, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert list(folder.iterdir()) == []
    return result


@pytest.mark.parametrize(
    ("option", "more_stages", "ratios"),
    [("--durability=round", [], 3), ("--durability=update", ["disk"], 4), ("--tls", ["tls_sink"], 5)],
)
def test_json_has_every_stage_and_a_right_mean(tmp_path, option, more_stages, ratios):
    result = run_bench(tmp_path, "--json", "--rounds", "1", "--concurrency", "3", option)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    speed = {name: stage["gb_per_second"]["median"] for name, stage in report["stages"].items()}

    assert set(speed) == {"push", "round", "tcp_sink", "pull", "tcp_source", *more_stages}
    gigabytes = report["settings"]["values"] * 4 / 1e9
    for name, stage in report["stages"].items():
        assert speed[name] == pytest.approx(stage["updates_per_second"]["median"] * gigabytes, rel=0.01)
    assert len(report["ratios"]) == ratios
    for name, ratio in report["ratios"].items():
        subject, limit = name.split("/")
        assert ratio["throughput"]["median"] == pytest.approx(speed[subject] / speed[limit], rel=0.01)
    assert report["peak_memory_bytes"] > gigabytes * 1e9
    assert 0 < report["mean_error_ulps"] <= 0.5


def test_the_table_says_what_includes_publishing(tmp_path):
    result = run_bench(tmp_path, "--fresh-memory", "--", "--accumulate", "f32")
    assert result.returncode == 0, result.stderr
    for words in ("push, to the last receipt", "push, fold and publish", "bare TCP sink", "peak memory"):
        assert words in result.stdout


def test_a_refused_update_fails_the_run(tmp_path):
    result = run_bench(tmp_path, "--concurrency", "1", "--", "--clients-per-round", "3")
    assert (result.returncode, result.stdout) == (1, "")
    assert "round 1" in result.stderr


def test_bad_arguments_are_named(tmp_path):
    own = run_bench(tmp_path, "--clients", "0")
    assert own.returncode == 2
    assert "--clients" in own.stderr
    passed_on = run_bench(tmp_path, "--", "--no-such-option")
    assert passed_on.returncode == 1
    assert "--no-such-option" in passed_on.stderr
