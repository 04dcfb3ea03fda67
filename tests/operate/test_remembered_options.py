"""A state directory remembers the options of its run from one start to the next."""

import fedagg
import pytest

from tests.harness import eventually, f32, run_cli

MODEL = {"w": f32(0)}
FORGOTTEN = dict.fromkeys(["model", "rounds", "clients_per_round", "keep_versions", "set", "reset"])


def train(server, rounds):
    for _ in range(rounds):
        number = server.client.status().version + 1
        server.client.push("a", {"w": f32(number)}, round=number)
        server.client.pull(number)


def task_config(server):
    config = server.client.wait("a").task.config
    return {key: value.ListFields()[0][1] for key, value in config.items()}


def forget(server):
    """Leaves the directory as one that never recorded its options."""
    server.stop()
    (server.state_dir / "options.json").unlink()


def test_a_bare_restart_keeps_the_end_the_versions_and_the_rule(daemon):
    server = daemon(MODEL, rounds=7, keep_versions=0, clip_norm=100)
    train(server, 7)
    server.restart(**FORGOTTEN, clip_norm=None)
    status = server.client.status()
    assert (status.state, status.rounds, status.settings["clip-norm"]) == ("finished", 7, "100")
    assert "earlier start: --rounds 7 --clients-per-round 1 --keep-versions 0 --clip-norm 100" in server.log

    server.restart(rounds=8)
    train(server, 1)
    server.restart(rounds=None)
    assert server.client.status().state == "finished"
    assert server.kept_versions() == list(range(9))

    server.restart(reset=["keep-versions", "rounds"])
    eventually(lambda: server.kept_versions() == [4, 5, 6, 7, 8])
    server.restart(reset=None)
    assert (server.client.status().state, server.client.status().rounds) == ("open", 0)


def test_set_is_remembered_until_it_is_given_again(daemon):
    server = daemon(MODEL, set=["lr=0.5", "epochs=2", "tag=x"])
    server.restart(set=None)
    assert task_config(server) == {"lr": 0.5, "epochs": 2, "tag": "x"}
    server.restart(set=None, reset=["set.tag"])
    assert task_config(server) == {"lr": 0.5, "epochs": 2}
    server.restart(set=["steps=3"], reset=None)
    assert task_config(server) == {"steps": 3}
    server.restart(set=None, reset=["set"])
    assert task_config(server) == {}


def test_a_file_and_a_variable_count_as_giving(daemon, tmp_path, monkeypatch):
    (tmp_path / "fedagg.yaml").write_text("set:\n  lr: 0.5\n")
    monkeypatch.setenv("FEDAGG_ROUNDS", "4")
    server = daemon(MODEL, rounds=None, config=tmp_path / "fedagg.yaml")
    monkeypatch.delenv("FEDAGG_ROUNDS")
    server.restart(config=None)
    assert (server.client.status().rounds, task_config(server)) == (4, {"lr": 0.5})


def test_a_python_server_remembers_its_size_and_keeps_text_as_text(tmp_path):
    config = {"code": "007", "lang": "no", "lr": 0.5, "augment": False}
    fedagg.Server(MODEL, state_dir=tmp_path, clients_per_round=3, config=config).close()
    with (
        fedagg.Server(state_dir=tmp_path) as server,
        fedagg.Client(server.address, "a") as client,
    ):
        assert (client.status().clients_per_round, next(client.rounds()).config) == (3, config)


def test_a_local_option_is_never_remembered(daemon):
    server = daemon(MODEL, insecure=True)
    server.stop()
    refused = run_cli(*server.arguments(insecure=None, listen="0.0.0.0:0", check=True))
    assert "add --insecure" in refused.stderr


def test_an_admins_change_stands_until_the_option_changes_or_is_reset(daemon):
    server = daemon(MODEL, rounds=3, set=["lr=1"])
    assert server.cli("extend", "--rounds", 9).returncode == 0
    assert server.cli("adjust", "--set", "lr=2", "--set", "extra=1").returncode == 0
    for changes in ({}, FORGOTTEN):
        server.restart(**changes)
        assert (server.client.status().rounds, task_config(server)) == (9, {"lr": 2, "extra": 1})
    server.restart(rounds=5, reset=["set.extra"])
    server.restart(rounds=3, reset=None)
    assert (server.client.status().rounds, task_config(server)) == (3, {"lr": 2})


def test_a_later_run_inherits_what_is_remembered(daemon):
    server = daemon(MODEL, rounds=1, set=["lr=1"])
    train(server, 1)
    server.restart(**FORGOTTEN)
    started = server.cli("run", "start", "next", "--model", server.model_path(0), "--rounds", 4)
    assert started.returncode == 0, started.stderr
    server.restart()
    assert (server.client.status().rounds, task_config(server)) == (4, {"lr": 1})


def test_check_and_plan_use_what_is_remembered_and_store_nothing(daemon):
    server = daemon(MODEL, clients_per_round=9, min_clients=8, keep_versions=0)
    stored = (server.state_dir / "options.json").read_bytes()
    bare = ["--state-dir", server.state_dir]
    assert "--min-clients 8" in run_cli("serve", *bare, "--check", "--rounds", 99).stderr
    refused = run_cli("serve", *bare, "--check", "--clients-per-round", 4)
    assert refused.returncode == 2
    assert "--min-clients is remembered from an earlier start, and --reset min-clients" in refused.stderr
    model = ["--model", server.model_path(0), "--json"]
    spelled_out = run_cli("plan", *model, "--clients-per-round", 9, "--keep-versions", 0, "--rounds", 10)
    assert run_cli("plan", *model, *bare).stdout == spelled_out.stdout != run_cli("plan", *model).stdout
    assert (server.state_dir / "options.json").read_bytes() == stored


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reset": ["round"]}, "there is no option 'round'; the nearest is 'rounds'"),
        ({"reset": ["insecure"]}, "--insecure is never remembered"),
        ({"reset": ["rounds"]}, "'rounds' is both reset and given"),
        ({"reset": ["clip-norm"], "clip_norm": None}, "--clip-norm is fixed for the run"),
        ({"reset": ["clients-per-round"], "clients_per_round": None}, "missing --clients-per-round"),
        ({"clip_norm": 2, "rounds": 99}, "that cannot change"),
    ],
)
def test_a_refused_start_changes_nothing(daemon, changes, message):
    server = daemon(MODEL, clip_norm=1)
    server.stop()
    stored = (server.state_dir / "options.json").read_bytes()
    assert message in run_cli(*server.arguments(**changes)).stderr
    assert (server.state_dir / "options.json").read_bytes() == stored


def test_a_damaged_file_is_refused(daemon):
    server = daemon(MODEL, keep_versions=70)
    server.stop()
    path = server.state_dir / "options.json"
    path.write_text(path.read_text().replace('"70"', '"7"'))
    refused = run_cli(*server.arguments(keep_versions=None))
    assert (refused.returncode, "options.json: it is corrupt" in refused.stderr) == (1, True)


@pytest.mark.parametrize(
    ("keep", "before", "kept_after"),
    [(0, 7, range(14)), (0, 2, range(9)), (6, 7, range(2, 14)), (None, 7, range(9, 14))],
)
def test_a_directory_without_the_file_loses_no_version_that_it_was_keeping(daemon, keep, before, kept_after):
    server = daemon(MODEL, rounds=None, keep_versions=keep)
    train(server, before)
    forget(server)
    server.start(keep_versions=None)
    assert "--rounds is not given, so the run has no end" in server.log
    train(server, 6)
    server.stop()
    assert server.kept_versions() == list(kept_after)


def test_a_directory_without_the_file_keeps_the_end_that_an_admin_set(daemon):
    server = daemon(MODEL, rounds=1)
    assert server.cli("extend", "--by", 1).returncode == 0
    train(server, 2)
    forget(server)
    server.start(rounds=None)
    assert "assumed from the run's files: --rounds 1 --keep-versions 0" in server.log
    assert server.client.status().state == "finished"


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"byzantine": 1}, "--byzantine has no effect"),
        ({"cluster_name": "x"}, "--cluster-name has no effect"),
        ({"set": ["augment=no"]}, "clients would get augment as the text 'no'"),
        ({"cohort": True}, "needs --population or --roster"),
        ({"roster": "roster", "over_select": 2}, "'site' looks like a heading"),
    ],
)
def test_a_directory_without_the_file_goes_on_under_a_command_that_a_new_one_refuses(
    daemon, tmp_path, monkeypatch, changes, warning
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "roster").write_text("site\nSmith, J\n")
    server = daemon(MODEL, aggregator="scaffold")
    refused = run_cli(*server.arguments(check=True, **changes))
    assert (refused.returncode > 0, warning in refused.stderr) == (True, True)
    forget(server)
    server.start(**changes)
    server.restart()
    assert server.log.count(warning) >= 2
    assert server.client.wait("Smith, J").task.round == 1
    assert server.cli("run", "stop").returncode == 0
    assert "--krum-keep has no effect" in server.cli("run", "start", "next", "--krum-keep", 1).stderr


def test_a_run_that_awaits_its_model_survives_a_restart_that_takes_an_options_effect_away(daemon):
    server = daemon(None, hold=True)
    assert server.cli("run", "start", "next", "--abandon-after", "5s").returncode == 0
    server.stop()
    server.start(hold=None, reset="hold")
    assert "cannot be opened" not in server.log
    assert server.client.status().state == "empty"
    assert "serving run 'next'" in server.log


def test_a_directory_without_the_file_keeps_the_quorum_that_an_admin_set(daemon):
    server = daemon(MODEL, clients_per_round=3, min_clients=2)
    assert server.cli("adjust", "--clients-per-round", 5, "--min-clients", 4).returncode == 0
    forget(server)
    server.start(min_clients=None)
    assert (server.client.status().clients_per_round, server.client.status().min_clients) == (5, 4)


def test_a_directory_without_the_file_keeps_the_versions_of_a_run_that_has_no_model_yet(daemon):
    server = daemon(None, keep_versions=0)
    assert server.cli("run", "start", "next").returncode == 0
    forget(server)
    server.start(keep_versions=None)
    server.client.init("a", MODEL)
    train(server, 7)
    server.stop()
    assert (server.state_dir / "runs/next/models/000000.safetensors").exists()
