"""push, pull and status, against the daemon."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.harness import DTYPES, assert_same, f32, load_model, save_model

from .results import metadata_of, output_of


def test_a_round_from_the_shell(daemon, push, tmp_path):
    server = daemon({"w": f32(0, 0)}, clients_per_round=2)
    first = push(server, "a", {"w": f32(1, 1)}, "--metric", "accuracy=0.5", weight=10)
    assert "Accepted as update 1 of round 1: a, weight 10" in output_of(first)
    assert first.stderr == ""
    assert "1 of 10, with 1 of 2 updates" in output_of(server.cli("status"))
    output_of(push(server, "b", {"w": f32(5, 9)}, "--metric=accuracy=0.9", weight=30))

    pulled = server.cli("pull", tmp_path / "mean", "--version", 1)
    assert "Saved version 1" in output_of(pulled)
    assert_same(load_model(tmp_path / "mean"), {"w": f32(4, 7)})
    assert "accuracy=0.8" in output_of(server.cli("status"))


def test_json_output(daemon, push, tmp_path):
    server = daemon({"w": f32(0, 0)}, clients_per_round=2)
    run_id = server.client.status().run_id
    receipt = json.loads(output_of(push(server, "a", {"w": f32(1, 1)}, "--json")))
    assert (receipt["run_id"], receipt["round"], receipt["client"]) == (run_id, 1, "a")
    assert receipt["cost"]["bytes"]["in"] >= receipt["payload_bytes"] == 8

    status = json.loads(output_of(server.cli("status", "--json")))
    assert (status["run_id"], status["version"], status["accepted"]) == (run_id, 0, 1)

    assert json.loads(output_of(server.cli("pull", "é", "--json", cwd=tmp_path))) == {
        "file": "é",
        "run_id": run_id,
        "version": 0,
        "tensors": 1,
        "model_bytes": 8,
        "fetched_bytes": 8,
    }


def test_every_type_and_the_metadata_come_back(daemon, tmp_path):
    model = {name: np.arange(3).astype(dtype) for name, dtype in DTYPES.items()}
    model |= {"scalar": np.array(7), "empty": np.zeros((2, 0), np.float32)}
    save_model(tmp_path / "init", model, {"format": "pt", "note": 'é\n"'})
    server = daemon(tmp_path / "init")
    output_of(server.cli("push", tmp_path / "init", "--name", "a", "--weight", 3))
    output_of(server.cli("pull", tmp_path / "out", "--version", 1))
    for path in (tmp_path / "out", server.model_path(1)):
        assert_same(load_model(path), model)
        assert metadata_of(path).items() >= {
            ("format", "pt"),
            ("note", 'é\n"'),
            ("fedagg.run", server.client.status().run_id),
            ("fedagg.version", "1"),
        }


def test_a_pulled_file_names_its_round(daemon, push, tmp_path):
    server = daemon({"w": f32(0)})
    output_of(server.cli("pull", tmp_path / "base"))
    pulled = metadata_of(tmp_path / "base")
    assert "round 1" in output_of(push(server, "a", {"w": f32(1)}, metadata=pulled))
    server.client.pull(1)

    again = push(server, "a", {"w": f32(1)}, metadata=pulled)
    assert "Already accepted" in output_of(again)
    late = push(server, "b", {"w": f32(2)}, metadata=pulled)
    assert output_of(late, 3) == ""
    assert "stale_round" in late.stderr
    assert "--round" in late.stderr
    forced = push(server, "b", {"w": f32(2)}, "--round", 2, metadata=pulled)
    assert "round 2" in output_of(forced)


def test_a_file_from_another_run_is_refused(daemon, push):
    other = daemon({"w": f32(0)}).model_path(0)
    result = push(daemon({"w": f32(0)}), "a", {"w": f32(1)}, metadata=metadata_of(other))
    assert output_of(result, 3) == ""
    assert "wrong_run" in result.stderr


@pytest.mark.parametrize("version", ["two", str(2**64 - 1)])
def test_a_version_that_makes_no_sense(daemon, push, version):
    server = daemon({"w": f32(0)})
    result = push(server, "a", {"w": f32(1)}, metadata={"fedagg.version": version})
    assert output_of(result, 1) == ""
    assert "give --round" in result.stderr


@pytest.mark.parametrize(("flag", "payload_bytes"), [("--delta", 4000 + 8), ("--sparse", 2 * (4 + 4) + 8)])
def test_deltas_apply_to_floats_only(daemon, push, flag, payload_bytes):
    base, change = np.ones((10, 100), np.float32), np.zeros((10, 100), np.float32)
    change[0, 3], change[9, 99] = 2, -4
    server = daemon({"w": base, "steps": np.array(10)})
    result = push(server, "a", {"w": change, "steps": np.array(12)}, flag, "--json")
    assert json.loads(output_of(result))["payload_bytes"] == payload_bytes
    assert_same(server.client.pull(1), {"w": base + change, "steps": np.array(12)})


@pytest.mark.parametrize(
    ("tensors", "weight", "reason"),
    [
        ({"w": f32(1, 2, 3)}, 1, "shape_mismatch"),
        ({"module.w": f32(1, 2)}, 1, "unknown_tensor"),
        ({"w": f32(1, np.nan)}, 1, "non_finite"),
        ({"w": f32(1, 2)}, -1, "bad_weight"),
    ],
)
def test_a_refusal_has_status_3(daemon, push, tensors, weight, reason):
    result = push(daemon({"w": f32(0, 0)}), "a", tensors, "--json", weight=weight)
    refusal = json.loads(output_of(result, 3))
    assert refusal["reason"] == reason
    assert result.stderr == f"fedagg: refused ({reason}): {refusal['message']}\n"


def test_pull_waits_for_a_version(daemon, tmp_path):
    server = daemon({"w": f32(0)})
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.cli, "pull", tmp_path / "out", "--version", 2)
        for version in (1, 2):
            server.client.push("a", {"w": f32(version)})
            server.client.pull(version)
        output_of(waiting.result())
    assert_same(load_model(tmp_path / "out"), {"w": f32(2)})


def test_a_failed_pull_leaves_the_old_file(daemon, tmp_path):
    (tmp_path / "out").write_text("old")
    result = daemon({"w": f32(0)}).cli("pull", tmp_path / "out", "--version", 11)
    assert output_of(result, 1) == ""
    assert (tmp_path / "out").read_text() == "old"


def test_pull_writes_through_a_link(daemon, tmp_path):
    (tmp_path / "real").write_text("old")
    (tmp_path / "link").symlink_to("real")
    output_of(daemon({"w": f32(5)}).cli("pull", tmp_path / "link"))
    assert_same(load_model(tmp_path / "real"), {"w": f32(5)})


def test_patience_waits_for_a_server_to_start(daemon):
    server = daemon({"w": f32(0)})
    server.stop()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.cli, "status", "--patience", "1m")
        server.start()
        assert "version 0" in output_of(waiting.result())


def test_status_names_who_is_missing(daemon):
    server = daemon({"w": f32(0)}, rounds=2, clients_per_round=2, min_clients=1, round_timeout="1s")
    server.client.wait("slow")
    assert "Awaiting  slow\n" in output_of(server.cli("status"))
    server.client.push("quick", {"w": f32(1)})
    server.client.pull(1)
    assert "(timed out without slow)" in output_of(server.cli("status"))
