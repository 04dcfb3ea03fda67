"""Other users of the machine can read only published models, and an update is erased once it cannot count."""

import os
import re
import shutil
import stat

import numpy as np
import pytest

from tests.cluster.relays import reaches, relay
from tests.cluster.support import await_resend
from tests.harness import assert_same, eventually, push_messages, run_cli, save_model

from .support import filled

__all__ = ["relay"]

SMALL, LARGE = 1000, 600_000  # in the journal, and in a file of its own that is worth resuming
SECRET = 1.2345
MODEL_FILE = re.compile(r"(runs/\w+/)?models/\w+\.safetensors")


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def assert_only_models_are_shared(folder):
    for path in folder.rglob("*"):
        name, mode = str(path.relative_to(folder)), stat.S_IMODE(path.stat().st_mode)
        if path.is_dir():
            assert mode == (0o700 if path.name in ("journal", "rounds", "offer") else 0o755), name
        else:
            assert mode == (0o644 if MODEL_FILE.fullmatch(name) else 0o600), name


def open_to_all(folder):
    for path in folder.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)


def order(server, *words):
    result = server.cli(*words)
    assert result.returncode == 0, result.stderr


def start_run(server, name, size):
    save_model(server.folder / "next.safetensors", filled(0, size))
    order(server, "run", "start", name, "--model", server.folder / "next.safetensors")


def test_a_daemons_files_are_private_even_if_it_finds_them_otherwise(daemon, tmp_path):
    logs = tmp_path / "logs"
    logs.mkdir()
    options = {"trace": logs / "trace.json", "cost_log": logs / "costs.jsonl"}
    server = daemon(filled(0, LARGE), clients_per_round=2, optimizer="adam", **options)
    for run in ("first", "second"):
        if run != "first":
            order(server, "run", "stop")
            start_run(server, run, LARGE)
        for name in "ab":
            server.client.push(name, filled(1, LARGE))
        server.client.pull(1)
        server.client.push("a", filled(1, LARGE))
        order(server, "block", "c")
    for _ in range(2):
        server.stop()
        assert_only_models_are_shared(server.state_dir)
        assert_only_models_are_shared(logs)
        (logs / "costs.jsonl.1").touch()
        open_to_all(server.state_dir)
        open_to_all(logs)
        server.start()


def test_an_operators_own_files_keep_their_modes(daemon):
    server = daemon(filled(0, SMALL))
    (server.state_dir / "notes.txt").touch()
    server.restart()
    assert stat.S_IMODE((server.state_dir / "notes.txt").stat().st_mode) == 0o644


def test_the_files_of_replicas_and_of_a_relay_are_private(cluster, relay):
    replicas = cluster(filled(0, SMALL), 2, optimizer="adam")
    site = relay(replicas[0])
    site.client.push("a", filled(1, SMALL))
    for server in (*replicas, site):
        eventually(server.model_path(1).exists)
    for server in (site, *replicas):
        server.stop()
        assert_only_models_are_shared(server.state_dir)
    open_to_all(replicas[0].state_dir)
    replicas[0].start()
    replicas[0].stop()
    assert_only_models_are_shared(replicas[0].state_dir)


def holders(server):
    """The files that hold the update's values, or the sums of a round that has only that update."""
    patterns = [np.full(16, np.float32(SECRET), dtype).tobytes() for dtype in (np.float32, np.float64)]
    found = []
    for path in server.state_dir.rglob("*"):
        try:
            data = path.read_bytes()
        except (FileNotFoundError, IsADirectoryError):
            continue
        found += [path.name] if any(pattern in data for pattern in patterns) else []
    return found


def push_secret(server, size):
    server.client.push("a", filled(SECRET, size))
    eventually(lambda: holders(server))


@pytest.mark.parametrize(
    ("size", "options"),
    [(SMALL, {}), (LARGE, {}), (LARGE, {"disk_budget": "3MiB"}), (SMALL, {"aggregator": "median"})],
    ids=["segment", "payload", "checkpoint", "robust"],
)
def test_a_stopped_run_keeps_no_update(daemon, size, options):
    server = daemon(filled(0, size), clients_per_round=3, **options)
    push_secret(server, size)
    if "disk_budget" in options:
        eventually(lambda: holders(server) == ["000001.checkpoint"])
    order(server, "run", "stop")
    assert holders(server) == []
    server.restart()
    assert_same(server.client.pull(), filled(0, size))
    server.stop()
    assert run_cli("verify", server.state_dir).returncode == 0


@pytest.mark.parametrize("has_successor", [False, True])
def test_a_start_erases_what_a_stop_has_left(daemon, tmp_path, has_successor):
    server = daemon(filled(0, LARGE), clients_per_round=3)
    push_secret(server, LARGE)
    shutil.copytree(server.state_dir / "journal", tmp_path / "journal")
    order(server, "run", "stop")
    if has_successor:
        start_run(server, "second", SMALL)
    server.stop()
    shutil.copytree(tmp_path / "journal", server.state_dir / "journal", dirs_exist_ok=True)
    server.start()
    assert holders(server) == []


@pytest.mark.parametrize("ending", ["stop", "start"])
def test_a_run_that_finished_in_a_round_keeps_its_updates_only_while_it_can_be_extended(daemon, ending):
    server = daemon(filled(0, SMALL), clients_per_round=2)
    for name in "ab":
        server.client.push(name, filled(1, SMALL))
    server.client.pull(1)
    push_secret(server, SMALL)
    server.restart(rounds=1)
    assert holders(server)
    if ending == "stop":
        order(server, "run", "stop")
    else:
        start_run(server, "second", SMALL)
    assert holders(server) == []


def test_a_rollback_erases_the_round_that_it_discards(daemon):
    server = daemon(filled(0, LARGE), clients_per_round=2)
    push_secret(server, LARGE)
    order(server, "rollback", "--to", 0)
    eventually(lambda: not holders(server))


@pytest.mark.parametrize("ending", ["finish", "rollback", "stop"])
def test_an_upload_that_broke_off_is_erased_once_it_could_not_count(daemon, ending):
    server = daemon(
        filled(0, LARGE), mode="async", rounds=1 if ending == "finish" else 9, memory_budget="1MiB"
    )
    messages = push_messages("a", filled(SECRET, LARGE), round=1, upload_id=b"one", chunk=100_000)
    with server.client.upload(*messages[:-1]):
        eventually(lambda: holders(server))
    if ending == "finish":
        server.client.push("b", filled(1, LARGE), round=1)
    else:
        order(server, *{"rollback": ("rollback", "--to", 0), "stop": ("run", "stop")}[ending])
    eventually(lambda: not holders(server))


def test_an_early_stop_erases_an_upload_that_broke_off(daemon):
    server = daemon(filled(0, LARGE), keep_best="score:max", stop_after_stalled=1, memory_budget="1MiB")
    assert server.client.wait("b", evaluates=True).evaluate.base_version == 0
    assert server.client.report("b", 0, score=0.9)
    server.client.push("b", filled(1, LARGE))
    server.client.pull(1)
    messages = push_messages("a", filled(SECRET, LARGE), round=2, upload_id=b"one", chunk=100_000)
    with server.client.upload(*messages[:-1]):
        eventually(lambda: holders(server))
    assert server.client.wait("b", evaluates=True).evaluate.base_version == 1
    assert server.client.report("b", 1, score=0.1)
    assert server.client.status().state == "finished"
    eventually(lambda: not holders(server))


def test_a_relay_erases_its_round_when_its_parent_is_stopped(daemon, relay):
    root = daemon(filled(0, SMALL))
    site = relay(root, clients_per_round=2)
    push_secret(site, SMALL)
    order(root, "run", "stop")
    reaches(site, "finished")
    assert holders(site) == []
    site.stop()
    assert run_cli("verify", site.state_dir).returncode == 0


def test_a_replica_erases_an_update_that_the_round_went_on_without(cluster):
    leader, other, _ = cluster(filled(0, LARGE), 3, clients_per_round=2, away_limit="200ms").by_role()
    other.push("a", filled(SECRET, LARGE))
    other.kill()
    assert holders(other)
    leader.push("b", filled(1, LARGE), round=1)
    await_resend(leader, "a", 1)
    leader.push("c", filled(1, LARGE), round=1)
    leader.pull(1)
    other.start()
    eventually(lambda: not holders(other))
