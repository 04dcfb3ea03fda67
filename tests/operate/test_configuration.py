"""Options from a file and from variables, and `serve --check`."""

import os
import re

import fedagg
import pytest

from tests.harness import ROOT, f32, run_cli, save_model

MODEL = {"encoder.w": f32(0, 0), "head.bias": f32(0), "head.w": f32(0)}
BASE = "state-dir: run\nclients-per-round: 2\n"


def with_variables(**variables):
    return ["env", *(f"FEDAGG_{name.upper()}={value}" for name, value in variables.items())]


def check(path, *flags, **variables):
    env = os.environ | {f"FEDAGG_{name.upper()}": str(value) for name, value in variables.items()}
    return run_cli("serve", "--config", path, "--check", *flags, env=env)


def settings_of(server):
    with fedagg.Client(server.address, name="a") as client:
        return dict(next(iter(client.rounds())).config)


@pytest.fixture
def file(tmp_path):
    save_model(tmp_path / "init.safetensors", MODEL)
    return tmp_path / "fedagg.yaml"


def test_flags_beat_variables_which_beat_the_file(daemon, file):
    file.write_text(
        "rounds: 1\nclients-per-round: 4\nround-timeout: 1h30m\nhold: False\n"
        "set: {lr: 0.5, epochs: 2, code: '007', augment: true}\n"
    )
    server = daemon(MODEL, config=file, rounds=None, clients_per_round=None)
    assert settings_of(server) == {"lr": 0.5, "epochs": 2, "code": "007", "augment": True}

    server.stop()
    server.start(with_variables(rounds=2, clients_per_round=5, min_clients="", set='a=1, b="2,3"'), rounds=3)
    status = server.client.status()
    assert (status.rounds, status.clients_per_round, status.round_timeout_seconds) == (3, 5, 5400)
    assert settings_of(server) == {"a": 1, "b": "2,3"}

    server.stop()
    server.start(with_variables(set="a=1"), set=["c=3", "d=4"])
    assert settings_of(server) == {"c": 3, "d": 4}


def test_the_example_in_the_docs_is_valid_and_checking_it_writes_nothing(file):
    file.write_text(
        re.search(r"```yaml\n(.*?)```", (ROOT / "docs/reference/configuration.md").read_text(), re.S)[1]
    )
    before = set(file.parent.iterdir())
    result = check(file, "--trace", file.parent / "trace", "--cost-log", file.parent / "costs")
    assert (result.returncode, result.stderr) == (0, "")
    assert "begin a new run" in result.stdout
    assert set(file.parent.iterdir()) == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_works(file, encoding):
    (file.parent / "modèles").mkdir()
    (file.parent / "init.safetensors").rename(file.parent / "modèles/init.safetensors")
    file.write_text(BASE + "model: modèles\\init.safetensors\n", encoding=encoding, newline="\r\n")
    assert "begin a new run" in check(file).stdout


@pytest.mark.parametrize(
    ("lines", "line", "words"),
    [
        ("round_timeout: 5m", 3, "unknown key 'round_timeout'; the nearest is 'round-timeout'"),
        ("\n# again\nstate-dir: b", 5, "'state-dir' was already given on line 1"),
        ("memory-budget: lots", 3, "memory-budget: "),
        ("rounds:", 3, "rounds: it has no value"),
        ("rounds: [1, 2]", 3, "expected one value"),
        ("rounds:5\nhold: true", 3, "a space after the colon"),
        ("set:\n  lr: 1\n  lr: 2", 5, "'lr' is given twice"),
        ("set:\n  adam:\n    beta: 2", 5, "'adam' needs one value"),
        ("set:\n\tlr: 1", 4, "replace the tab"),
        ('model: "models\\init.npz"', 3, "a backslash starts an escape"),
        ('model: "models\\new.npz"', 3, "a backslash starts an escape"),
        ("model: C:\\models\\init.npz", 3, "Windows drive"),
        ("freeze: *.bias", 3, "single quotes"),
        ("freeze: &a [x]\nlocal: *a", 4, "aliases are not supported"),
        pytest.param("freeze: " + "[" * 100_000, 3, "expected one value", id="deep"),
        ("memory-budget: 2\xa0GiB", 3, "no-break space"),
        ("config: other.yaml", 3, "cannot be in a file"),
        ("---\nrounds: 1", 3, "a second document"),
        ("# caf\udce9\n", 3, "save the file as UTF-8"),
    ],
)
def test_a_mistake_is_placed_and_explained(file, lines, line, words):
    file.write_text(f"{BASE}{lines}\n", errors="surrogateescape")
    result = check(file)
    assert result.returncode == 2
    assert f"{file}, line {line}: " in result.stderr
    assert words in result.stderr


def test_a_file_is_bounded_and_a_variable_is_named(file):
    assert "limit of 1 MiB" in check("/dev/zero").stderr
    file.write_text(BASE)
    assert "FEDAGG_ROUNDS: " in check(file, rounds="many").stderr
    (warning,) = check(file, round=3, port="tcp://127.0.0.1:1", service_host="127.0.0.1").stderr.splitlines()
    assert warning.endswith("FEDAGG_ROUND is ignored; the nearest is FEDAGG_ROUNDS")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("model: fedagg.yaml", "fedagg.yaml"),
        ("model: init.safetensors\nfreeze: [decoder.*]", "decoder.*"),
        ("roster: absent.txt", "absent.txt"),
        ("cost-measurements: [wall, weight]", "'weight'"),
        ("cost-log: absent/costs.jsonl", "--cost-log: cannot write"),
    ],
)
def test_check_finds_what_a_start_would(file, line, words):
    file.write_text(f"{BASE}{line}\n")
    result = check(file)
    assert result.returncode == 1
    assert words in result.stderr


def test_check_compares_the_run_of_a_daemon_that_is_serving(daemon):
    server = daemon(MODEL)
    assert f"continue run {server.client.status().run_id}" in run_cli(*server.arguments(check=True)).stdout
    conflict = run_cli(*server.arguments(check=True, optimizer="adam"))
    assert conflict.returncode == 1
    assert "--optimizer" in conflict.stderr


def test_check_knows_which_run_a_start_would_serve(daemon):
    server = daemon(MODEL)
    assert server.cli("run", "stop").returncode == 0
    assert "continue run " in run_cli(*server.arguments(check=True, model="gone")).stdout
    assert server.cli("run", "start", "second", "--model", server.options["model"]).returncode == 0
    assert "continue the run 'second'" in run_cli(*server.arguments(check=True)).stdout


def test_check_reads_the_certificate_and_its_key(tmp_path):
    for name in "ab":
        assert run_cli("init", tmp_path / name, "--host", "localhost").returncode == 0
    file = tmp_path / "a/fedagg.yaml"
    assert check(file, "--clients-per-round=2").returncode == 0
    key = re.search(r"^tls-key: (\S+)", file.read_text(), re.M)[1]
    assert check(file, "--clients-per-round=2", "--tls-key", tmp_path / "b" / key).returncode == 1


def test_other_commands_read_only_the_variables_that_they_name(daemon, tmp_path):
    server = daemon(MODEL)
    stray = {"FEDAGG_JSON": "true", "FEDAGG_VERSION": "0.1.0", "FEDAGG_PORT": "tcp://127.0.0.1:1"}
    env = os.environ | stray | {"FEDAGG_SERVER": server.address}
    assert run_cli("status", env=env).stdout.startswith("Run ")
    assert run_cli("pull", tmp_path / "m.safetensors", env=env).returncode == 0
    assert server.cli("status", env=env | {"FEDAGG_SERVER": "127.0.0.1:1"}).returncode == 0


def test_pythons_server_ignores_the_variables(monkeypatch):
    monkeypatch.setenv("FEDAGG_CONFIG", "absent.yaml")
    monkeypatch.setenv("FEDAGG_ROUNDS", "7")
    with fedagg.Server(MODEL, clients_per_round=1) as server:
        assert "it has no end" in server.log
