"""Prometheus and its rules, the logs, `status --watch`, and what an idle daemon holds."""

import json
import re
import shutil
import socket
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import numpy as np
import pytest

from tests.harness import BINARY, ROOT, eventually, f32, refusal_of, run_cli

MODEL = {"w": f32(0, 0)}
UPDATE = {"w": f32(1, 2)}
DEPLOY = ROOT / "deploy/prometheus"


def lines_of(path):
    """Those that are whole so far."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def test_the_rules_fire_when_they_should():
    subprocess.run(["promtool", "test", "rules", DEPLOY / "alerts_test.yaml"], check=True)


@pytest.fixture
def prometheus(tmp_path):
    """Gives `start(target)`, which runs it on the example configuration, and gives a way to query it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    running = []

    def query(expression):
        url = f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}"
        try:
            with direct.open(url, timeout=10) as answer:
                return [float(row["value"][1]) for row in json.load(answer)["data"]["result"]]
        except OSError:  # it is still starting
            assert running[0].poll() is None
            return []

    def start(target):
        shutil.copy(DEPLOY / "alerts.yaml", tmp_path)
        example = (DEPLOY / "local.yaml").read_text()
        file = tmp_path / "prometheus.yaml"
        file.write_text(example.replace("127.0.0.1:7071", target).replace("15s", "500ms"))
        flags = [
            f"--config.file={file}",
            f"--web.listen-address={address}",
            f"--storage.tsdb.path={tmp_path}/db",
        ]
        running.append(subprocess.Popen(["prometheus", *flags]))
        return query

    yield start
    for process in running:
        process.kill()
        process.wait()


def test_prometheus_scrapes_a_run_and_applies_the_rules(daemon, prometheus):
    server = daemon(MODEL, clients_per_round=2)
    query = prometheus(server.http_address)
    for name in "abc":
        server.client.push(name, UPDATE)
    eventually(lambda: query('fedagg_requests_total{call="Push", outcome="ok"}') == [3])
    eventually(lambda: query("fedagg_model_version") == query("fedagg_round_updates") == [1])
    assert query("fedagg_disk_size_bytes") == [shutil.disk_usage(server.state_dir).total]
    used = set(re.findall(r"fedagg_\w+", (DEPLOY / "alerts.yaml").read_text()))
    assert all(query(name) for name in used - {"fedagg_certificate_expiry_timestamp_seconds"})


def test_a_finished_run_is_not_active(daemon):
    server = daemon(MODEL, rounds=1)
    assert "\nfedagg_run_active 1\n" in server.get("/metrics").text
    server.client.push("a", UPDATE)
    eventually(lambda: "\nfedagg_run_active 0\n" in server.get("/metrics").text)


def test_the_json_log_has_each_rounds_figures(daemon):
    server = daemon(MODEL, clients_per_round=2, log_format="json")
    odd = 'level "é"\\'
    server.client.push("a", UPDATE, weight=10, metrics={odd: 0.5})
    server.client.push("b", UPDATE, weight=30, metrics={odd: 0.9})
    server.client.pull(1)
    failed = run_cli(*server.arguments())
    server.stop()
    assert json.loads(failed.stderr)["level"] == "error"
    lines = lines_of(server.folder / "stderr")
    assert all({"time", "level", "message"} <= line.keys() for line in lines)
    (line,) = [line for line in lines if line.get("event") == "round"]
    expected = {"round": 1, "accepted": 2, "weight": 40, "bytes": 16, "closed_by": "size", "level": "info"}
    assert line.items() >= expected.items()
    assert line["metrics"] == {odd: pytest.approx(0.8)}


@pytest.mark.threads
def test_the_cost_log_has_each_request_and_follows_rotation(daemon, tmp_path):
    path = tmp_path / "costs.jsonl"
    server = daemon(MODEL, cost_log=path)

    def pushes():
        return [line for line in lines_of(path) if line["call"] == "Push"]

    receipt = server.client.push("a", UPDATE)
    (line,) = eventually(pushes)
    assert (line["client"], line["round"], line["outcome"]) == ("a", 1, "ok")
    assert line["bytes"]["in"] == receipt.cost.bytes["in"]
    assert line["wall_seconds"]["Push"] >= receipt.cost.seconds["Push"]
    assert line["wall_seconds"]["Push::Fold"] > 0

    path.rename(tmp_path / "moved")
    refusal_of(lambda: server.client.push("b", {"w": f32(np.nan, 0)}))
    assert [(line["client"], line["outcome"]) for line in eventually(pushes)] == [("b", "non_finite")]

    path.write_text("")
    server.client.push("c", UPDATE)
    assert [line["client"] for line in eventually(pushes)] == ["c"]


def test_the_cost_log_is_bounded_and_outlives_a_torn_line(daemon, tmp_path):
    path = tmp_path / "costs.jsonl"
    earlier = "x" * (2**20 - 20)
    path.write_text(earlier)
    server = daemon(MODEL, cost_log=path, cost_log_limit="1M")
    server.client.status()
    server.stop()
    assert (tmp_path / "costs.jsonl.1").read_text() == earlier + "\n"
    assert [line["call"] for line in lines_of(path)] == ["Status"]


def test_watch_prints_each_change_until_the_run_has_finished(daemon):
    server = daemon(MODEL, rounds=1, clients_per_round=2)
    command = [BINARY, "status", "--watch", "--json", "--interval=10ms", "--server", server.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            assert json.loads(watcher.stdout.readline())["accepted"] == 0
            server.client.push("a", UPDATE)
            assert json.loads(watcher.stdout.readline())["accepted"] == 1
            server.client.push("b", UPDATE)
            assert watcher.wait(60) == 0
            assert json.loads(watcher.stdout.readlines()[-1])["state"] == "finished"
        finally:
            watcher.kill()


@pytest.mark.release
def test_an_idle_daemon_gives_memory_back_and_loses_no_sum(daemon):
    ones = np.ones(10_000_000, np.float32)
    between, midway = (daemon({"w": ones}, clients_per_round=n, durability="round") for n in (1, 2))

    def beyond_the_model(server):
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) * 1024 - ones.nbytes

    for server in (midway, between):
        server.client.push("a", {"w": 3 * ones})
    between.client.pull(1)
    eventually(lambda: beyond_the_model(between) < 20e6)
    sums = 2 * ones.nbytes
    eventually(lambda: sums < beyond_the_model(midway) < sums + 20e6)
    for server in (midway, between):
        server.client.push("b", {"w": 5 * ones})
    assert (midway.client.pull(1)["w"] == 4).all()
    assert (between.client.pull(2)["w"] == 5).all()
