"""One run after another in the same daemon."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import fedagg
import numpy as np
import pytest

from tests.harness import eventually, f32, failure_of, refusal_of, run_cli, save_model

ZEROS = {"w": f32(0, 0)}


def done(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def listed(server):
    runs = json.loads(done(server.cli("run", "list", "--json")))["runs"]
    return [(run["name"], run["state"], run["version"]) for run in runs]


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def refused(call, *arguments, **options):
    with pytest.raises(fedagg.Refused) as raised:
        call(*arguments, **options)
    return raised.value


@pytest.fixture
def served(daemon):
    """A daemon whose first run has finished with [1, 1], and its admin."""
    server = daemon(ZEROS, rounds=1, disk_budget="200M")
    server.client.push("a", {"w": f32(1, 1)})
    server.client.pull(1)
    with fedagg.Admin(server.address, patience=30) as admin:
        yield server, admin


def test_the_commands_run_one_experiment_after_another(daemon, tmp_path):
    server = daemon(ZEROS, rounds=5, set=["lr=0.5"])
    model = tmp_path / "next.safetensors"
    save_model(model, {f"t{i}": f32(i, i, i) for i in range(40)})
    start = "run", "start", "second", "--model", model, "--clients-per-round", 2, "--reproducible"
    server.client.push("a", {"w": f32(1, 1)})
    first = server.client.wait("a", after_round=1).task.run_id
    assert "run 'first' is under way" in server.cli(*start).stderr
    assert not (server.state_dir / "runs.json").exists()

    assert done(server.cli("run", "stop")) == "Stopped run first, with version 1\n"
    assert server.client.wait("a", run_id=first).finished.version == 1
    done(server.cli(*start))
    task = server.client.wait("a").task
    assert (task.round, task.rounds, task.config["lr"].number) == (1, 5, 0.5)
    server.client.push("a", {"t7": f32(1, 1, 1)})
    assert refusal_of(server.client.push, "b", {"w": f32(9, 9)}, run_id=first).reason == "wrong_run"

    server.kill()
    server.restart()
    server.client.push("b", {"t7": f32(3, 3, 3)}, run_id=task.run_id)
    assert server.client.pull(1)["t7"].tolist() == [2, 2, 2]
    assert listed(server) == [("first", "stopped", 1), ("second", "running", 1)]
    assert server.client.wait("a", run_id=first).finished.version == 1
    assert server.client.pull(run_id=first, tensors=["w"])["w"].tolist() == [1, 1]
    server.stop()
    assert first in done(run_cli("verify", server.state_dir))
    assert task.run_id in done(run_cli("verify", server.state_dir / "runs" / "second"))


@pytest.mark.threads
def test_sites_take_part_in_each_run_in_turn(daemon, tmp_path):
    server = daemon(None, rounds=2, clients_per_round=2)

    def site(name, step):
        finals = {}
        with fedagg.Client(server.address, name, state_dir=tmp_path / name, patience=30) as client:
            for run in client.runs():
                if not run.has_model:
                    run.init({"w": f32(100)})
                for task in run.rounds():
                    task.push({"w": task.model["w"] + step * run.config["gain"]}, weight=1)
                finals[run.name] = run.final_model()["w"].tolist()
                if run.name == "c":
                    return finals

    with ThreadPoolExecutor() as pool, fedagg.Admin(server.address, patience=30) as admin:
        sites = [pool.submit(site, "x", 1), pool.submit(site, "y", 3)]
        for name, model, gain in [("a", ZEROS, 1), ("b", None, 10), ("c", {"w": f32(5)}, -1)]:
            admin.start_run(name, model, config={"gain": gain})
            admin.pull(2)
        assert [each.result() for each in sites] == [{"a": [4, 4], "b": [140], "c": [1]}] * 2
        assert [run.name for run in admin.list_runs()] == ["a", "b", "c"]


def test_a_slow_site_is_late_for_its_own_run_and_never_counts_in_the_next(served):
    server, admin = served
    admin.start_run("old", {"w": f32(7, 7), "n": f32(1)}, rounds=3, freeze=["n"])
    with fedagg.Client(server.address, "slow") as client:
        runs = client.runs()
        old = next(runs)
        tasks = old.rounds()
        task = next(tasks)
        admin.stop_run()
        admin.start_run("new", {"w": f32(8, 8), "n": f32(1)})
        with pytest.warns(fedagg.UpdateWarning):
            assert task.push({"w": f32(1, 1)}, weight=1).reason == "run_finished"
        assert list(tasks) == []
        assert not old.init(ZEROS)
        assert (next(runs).name, admin.status().accepted, admin.status().version) == ("new", 0, 0)
        assert old.final_model()["w"].tolist() == [7, 7]
        admin.delete_run("old")
        assert refused(old.final_model).reason == "wrong_run"


@pytest.mark.threads
def test_a_stalled_download_does_not_hold_up_the_next_run(served):
    server, admin = served
    values = np.arange(8 << 20, dtype=np.float32)
    big = admin.start_run("big", {"w": values})
    stalled = server.client.start_pull(0)
    next(stalled)
    admin.stop_run()
    admin.start_run("small", ZEROS)
    stalled.cancel()
    assert np.array_equal(server.client.pull(0, run_id=big)["w"], values)


def test_a_stop_lasts_and_drops_the_open_round(served):
    server, admin = served
    admin.start_run("half", ZEROS, clients_per_round=2, rounds=0)
    server.client.push("a", {"w": f32(1, 1)})
    with ThreadPoolExecutor() as pool, fedagg.Client(server.address) as client:
        client.pull()
        final = pool.submit(client.final_model)
        assert admin.stop_run("half").version == 0
        assert final.result()["w"].tolist() == [0, 0]
    assert "stopped for good" in server.cli("extend", "--rounds", 5).stderr
    server.kill()
    server.restart(rounds=9)
    assert refusal_of(server.client.push, "b", {"w": f32(3, 3)}).reason == "run_finished"
    assert listed(server) == [("first", "finished", 1), ("half", "stopped", 0)]


def test_a_run_that_is_refused_changes_nothing(served):
    server, admin = served
    for name in ["", "..", "../x", "a/b", "/tmp/x", ".hidden", "-x", "a b", "é", "x" * 65, "first"]:
        assert refused(admin.start_run, name, ZEROS).reason == "bad_name"
    for name in ["", "..", "../state", "."]:
        assert refused(admin.delete_run, name).reason == "bad_name"
    for options, complaint in [
        ({"roster": "names.txt"}, "names a file on the server"),
        ({"state_dir": "elsewhere"}, "concerns the daemon"),
        ({"trace": "trace.json"}, "concerns the daemon"),
        ({"roundz": 3}, "the nearest is --rounds"),
        ({"rounds": -1}, "--rounds"),
        ({"min_clients": 3}, "cannot be more than --clients-per-round"),
        ({"freeze": "absent"}, "matches no tensor"),
        ({"dp_noise": 1, "dp_epsilon": 9, "clip_norm": 1}, "takes every caller for an admin"),
    ]:
        assert complaint in str(refused(admin.start_run, "x", ZEROS, **options))
    assert not (server.state_dir / "runs.json").exists()

    (server.state_dir / "runs" / "theirs").mkdir(parents=True)
    assert "is there already" in str(refused(admin.start_run, "theirs", ZEROS))
    too_many = {"aggregator": "median", "clients_per_round": 1000}
    assert "disk" in str(refused(admin.start_run, "x", {"w": np.zeros(1 << 18, np.float32)}, **too_many))
    assert files_in(server.state_dir / "runs") == ["theirs"]
    assert server.client.pull()["w"].tolist() == [1, 1]
    admin.start_run("x", ZEROS)
    assert listed(server) == [("first", "finished", 1), ("x", "running", 0)]


def test_only_admins_manage_runs(daemon):
    server = daemon(ZEROS, dp_noise=1, dp_epsilon=50, clip_norm=1)
    with fedagg.Admin(server.address) as nobody:
        calls = [
            nobody.list_runs,
            nobody.stop_run,
            lambda: nobody.delete_run("first"),
            lambda: nobody.start_run("x"),
        ]
        assert {refused(call).reason for call in calls} == {"unauthenticated"}
    with fedagg.Admin(server.address, token_file=server.state_dir / "admin.token") as admin:
        admin.stop_run()
        admin.start_run("plain", ZEROS, dp_noise=0, dp_epsilon=0)
    assert server.client.status().redacted


def test_a_private_run_keeps_its_secrets_when_the_daemon_is_no_longer_private(daemon):
    server = daemon(None, dp_noise=1, dp_epsilon=50, clip_norm=1)
    with fedagg.Admin(server.address, token_file=server.state_dir / "admin.token") as admin:
        admin.start_run("private", ZEROS, dp_epsilon=40)
    server.restart(
        dp_noise=None, dp_epsilon=None, clip_norm=None, reset=["dp-noise", "dp-epsilon", "clip-norm"]
    )
    status = server.client.status()
    assert (status.redacted, status.privacy.noise, status.privacy.budget) == (True, 1, 40)


def test_delete_removes_that_run_and_nothing_else(served, tmp_path):
    server, admin = served
    home = server.state_dir
    (home / "models" / "notes.txt").write_text("the operator's")
    admin.block("x")
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "kept").touch()
    admin.start_run("a", ZEROS)
    (home / "runs" / "a" / "link").symlink_to(tmp_path / "outside")
    assert "under way" in str(refused(admin.delete_run, "a"))
    admin.delete_run("first")
    server.client.push("x", {"w": f32(2, 2)})
    assert server.client.pull(1)["w"].tolist() == [2, 2]
    admin.delete_run("a")
    assert refused(admin.delete_run, "a").reason == "not_found"
    assert files_in(home) == [
        "audit.log",
        "fedagg.lock",
        "fedagg.reserve",
        "models",
        "models/notes.txt",
        "options.json",
        "runs",
        "runs.json",
    ]
    assert files_in(tmp_path / "outside") == ["kept"]

    server.restart()
    assert (listed(server), server.client.status().state) == ([], "empty")
    assert "no_model" in failure_of(server.client.init, "x", ZEROS)
    admin.start_run("a", {"w": f32(4)})
    assert admin.pull()["w"].tolist() == [4]
    audit = (home / "audit.log").read_bytes()
    assert (audit.count(b"start_run"), audit.count(b"delete_run")) == (2, 2)


def test_a_damaged_run_does_not_keep_the_daemon_from_starting(served):
    server, admin = served
    admin.start_run("a", ZEROS)
    server.stop()
    (server.state_dir / "runs" / "a" / "run.json").write_text("{")
    server.start()
    failed = admin.list_runs()[-1]
    assert (failed.state, "run.json" in failed.failure, server.get("/readyz").status) == ("failed", True, 503)
    admin.stop_run()
    admin.delete_run("a")
    admin.start_run("a", ZEROS)
    assert server.get("/readyz").status == 200


def test_a_start_clears_away_a_run_that_was_half_begun(served):
    server, admin = served
    admin.start_run("a", ZEROS)
    server.kill()
    catalog = server.state_dir / "runs.json"
    catalog.write_text(json.dumps(json.loads(catalog.read_text()) | {"doomed": "b"}))
    shutil.copytree(server.state_dir / "runs" / "a", server.state_dir / "runs" / "b", symlinks=True)
    server.start(optimizer="adam")
    assert os.listdir(server.state_dir / "runs") == ["a"]
    server.client.push("x", {"w": f32(2, 2)})
    assert server.client.pull(1)["w"].tolist() == [2, 2], "it keeps the fixed options that it began with"


def test_descriptors_and_threads_stay_flat(served):
    server, admin = served

    def use_after(runs):
        for number in runs:
            run_id = admin.start_run(f"r{number}", ZEROS)
            server.client.push("a", {"w": f32(1, 1)})
            server.client.pull(1, run_id=run_id)
        server.client.pull(run_id=admin.list_runs()[0].run_id)
        return use()

    def use():
        return [len(os.listdir(f"/proc/{server.process.pid}/{kind}")) for kind in ("fd", "task")]

    descriptors, threads = use_after(range(2))
    use_after(range(2, 12))
    eventually(lambda: use()[0] <= descriptors and use()[1] <= threads)
