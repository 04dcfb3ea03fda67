"""A stored run opens whole, or is refused by name with nothing changed."""

import json
import shutil
from pathlib import Path

import pytest

from tests.harness import Update, f32, refusal_of, run_cli, save_model

from . import stored_run
from .stored_run import CLOSED_ROUND, MODEL, OPEN_ROUND, push
from .support import snapshot, trained

ARCHIVES = sorted(Path(__file__).parent.glob("format-*.tar.xz"))
NEWEST, OLDER = "models/000001.safetensors", "models/000000.safetensors"
SEGMENT, CHECKPOINT, PAYLOAD = "journal/000002-1.log", "journal/000002.checkpoint", "journal/3.payload"


@pytest.fixture
def stored(tmp_path):
    with stored_run.unpack(ARCHIVES[-1], tmp_path) as server:
        yield server


def finish_the_round(server):
    server.start()
    for number, updates in enumerate([CLOSED_ROUND, OPEN_ROUND], 1):
        for position, (name, update) in enumerate(updates.items(), 1):
            receipt = push(server.client, name, update, number)
            assert (receipt.repeated, receipt.position) == (True, position)
    last = Update({"b": f32(9, 9)}, 11)
    push(server.client, "f", last, 2)
    stored_run.assert_rounds(server, list(CLOSED_ROUND.values()), [*OPEN_ROUND.values(), last])


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_every_released_format_opens_and_finishes_its_round(tmp_path, archive):
    with stored_run.unpack(archive, tmp_path) as server:
        before = snapshot(server.state_dir)
        assert "open round      5 updates" in run_cli("verify", server.state_dir).stdout
        assert snapshot(server.state_dir) == before
        finish_the_round(server)
        assert trained(server.client) == [(number, name) for number in (1, 2) for name in "abcdef"]
        evaluation = server.client.history().evaluation[0]
        assert (evaluation.version, dict(evaluation.metrics)) == (0, {"score": 0.25})


def test_what_a_crash_leaves_behind_is_cleared_up(stored):
    state = stored.state_dir
    for name in (SEGMENT, "rounds/history.log", "rounds/evaluations.log", "rounds/000002.ledger"):
        with (state / name).open("ab") as file:
            file.write(b"FAr1 and then the power went, well into a record")
    strays = [
        state / "journal/9.payload",
        state / "models/000002.safetensors.77.draft",
        state / f"{CHECKPOINT}.77.draft",
    ]
    for path in (*strays, state / "journal.witness"):
        path.write_bytes(b"torn")
    (state / "models/latest.safetensors").unlink()
    assert run_cli("verify", state).returncode == 0
    finish_the_round(stored)
    assert not any(path.exists() for path in strays)
    stored.stop()
    assert run_cli("verify", state).returncode == 0


def flip(offset):
    def damage(path):
        data = bytearray(path.read_bytes())
        data[offset] ^= 1
        path.write_bytes(data)

    return damage


def replace(old, new):
    return lambda path: path.write_bytes(path.read_bytes().replace(old, new, 1))


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def change_salt(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"salt": "0123456789abcdef"}))


def assert_refused(server, command, *words):
    before = snapshot(server.state_dir)
    result = run_cli(*command)
    assert result.returncode == 1
    for word in words:
        assert word in result.stderr
    assert snapshot(server.state_dir) == before


# What is damaged, how, and the name in the refusal if it is not that file's.
DAMAGE = {
    "manifest cut short": ("run.json", halve, None),
    "manifest changed": ("run.json", change_salt, None),
    "newer format": ("run.json", replace(b'"format": 2', b'"format": 99'), "format 99, from a newer fedagg"),
    "version's values": (NEWEST, flip(-1), None),
    "version's names": (NEWEST, replace(b'"b"', b'"c"'), None),
    "version's types": (NEWEST, replace(b'"I64"', b'"U64"'), None),
    "version cut short": (NEWEST, halve, None),
    "version missing": (NEWEST, Path.unlink, None),
    "history": ("rounds/history.log", flip(40), None),
    "history cut short": ("rounds/history.log", halve, None),
    "history missing": ("rounds/history.log", Path.unlink, None),
    "evaluations": ("rounds/evaluations.log", flip(40), None),
    "evaluations missing": ("rounds/evaluations.log", Path.unlink, None),
    "closed ledger": ("rounds/000001.ledger", flip(-1), None),
    "closed ledger missing": ("rounds/000001.ledger", Path.unlink, None),
    "open ledger": ("rounds/000002.ledger", flip(40), None),
    "open ledger missing": ("rounds/000002.ledger", Path.unlink, None),
    "segment's first record": (SEGMENT, flip(40), None),
    "segment's last record": (SEGMENT, flip(-33), None),
    "segment cut short": (SEGMENT, halve, "journal is corrupt"),
    "segment missing": (SEGMENT, Path.unlink, "journal is corrupt"),
    "checkpoint": (CHECKPOINT, flip(-1), None),
    "checkpoint cut short": (CHECKPOINT, halve, None),
    "checkpoint missing": (CHECKPOINT, Path.unlink, "journal/000002-0.log"),
    "payload": (PAYLOAD, flip(100_000), None),
    "payload cut short": (PAYLOAD, halve, None),
    "payload missing": (PAYLOAD, Path.unlink, None),
    "journal missing": ("journal", shutil.rmtree, None),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_damage_is_refused_by_name(stored, case):
    name, damage, words = DAMAGE[case]
    damage(stored.state_dir / name)
    assert_refused(stored, ["verify", stored.state_dir], words or name)
    assert_refused(stored, stored.arguments(), words or name)


def test_verify_also_reads_what_a_start_does_not_need(stored):
    flip(-1)(stored.state_dir / OLDER)
    assert_refused(stored, ["verify", stored.state_dir], OLDER)


@pytest.mark.parametrize("has_model", [False, True])
def test_a_run_without_its_manifest_is_not_taken_for_an_empty_directory(stored, tmp_path, has_model):
    save_model(tmp_path / "init.safetensors", MODEL)
    (stored.state_dir / "run.json").unlink()
    assert_refused(stored, ["verify", stored.state_dir], "run.json")
    assert_refused(stored, stored.arguments(model=has_model and tmp_path / "init.safetensors"), "run.json")


@pytest.mark.parametrize("option", ["model", "accumulate", "freeze", "local"])
def test_options_that_contradict_the_run_are_refused(stored, tmp_path, option):
    save_model(tmp_path / "other.safetensors", MODEL | {"b": f32(1, 3)})
    value = {"model": tmp_path / "other.safetensors", "accumulate": "f32"}.get(option, "b")
    assert_refused(stored, stored.arguments(**{option: value}), f"--{option}")


def test_a_directory_in_use_is_refused(daemon):
    server = daemon(MODEL)
    assert_refused(server, server.arguments(listen="127.0.0.1:0", http="off"), "in use")
    assert_refused(server, ["verify", server.state_dir], "in use")


def test_a_damaged_open_round_can_be_given_up(stored):
    for path in (*(stored.state_dir / "journal").iterdir(), stored.state_dir / "journal.witness"):
        path.unlink()
    stored.start()
    assert stored.client.wait("a", after_round=2, pushed_round=2).resend.round == 2
    assert push(stored.client, "b", OPEN_ROUND["b"], 2).position == 1


def test_a_client_of_an_earlier_run_is_refused_by_a_new_one_at_the_same_address(stored, tmp_path):
    stored.start()
    task = stored.client.wait("f").task
    save_model(tmp_path / "init.safetensors", MODEL)
    stored.restart(state_dir=tmp_path / "another", model=tmp_path / "init.safetensors")
    assert refusal_of(stored.client.push, "f", MODEL, run_id=task.run_id).reason == "wrong_run"
    assert stored.client.status().accepted == 0
