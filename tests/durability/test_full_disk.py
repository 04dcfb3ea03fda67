"""A disk that is really full: a small tmpfs, in a mount namespace of its own that ends with the test."""

import contextlib
import errno
import functools
import subprocess
from pathlib import Path

import pytest

from tests.harness import assert_same, eventually, refusal_of, run_cli, save_model

from .support import filled, try_push

SMALL, LARGE = 10_000, 100_000  # in the journal, and in files of their own
SIZES = pytest.mark.parametrize("size", [SMALL, LARGE])


@pytest.fixture
def disk(tmp_path):
    script = 'mount -t tmpfs -o size=8m tmpfs "$0" && echo mounted && exec cat'
    (tmp_path / "disk").mkdir()
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path / "disk"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("mounting is not allowed here")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}/disk")


@contextlib.contextmanager
def crowded(disk, leaving=0):
    with (disk / "ballast").open("wb", buffering=0) as ballast:
        try:
            while True:
                ballast.write(bytes(1 << 16))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        ballast.truncate(ballast.tell() - leaving)
    yield
    (disk / "ballast").unlink()


@SIZES
def test_updates_are_refused_for_now_and_downloads_go_on_even_after_a_restart(disk, daemon, size):
    server = daemon(filled(0, size), state_dir=disk / "run", clients_per_round=2)
    server.client.push("a", filled(1, size))
    with crowded(disk):
        for _ in range(2):
            refusal = refusal_of(server.client.push, "b", filled(9, size))
            assert (refusal.reason, refusal.retry_after_ms > 0) == ("storage_failed", True)
            assert_same(server.client.pull(), filled(0, size))
            assert server.client.push("a", filled(1, size)).repeated
            server.kill()
            server.start()
    eventually(lambda: try_push(server.client, "b", filled(3, size)))
    assert_same(server.client.pull(1), filled(2, size))


@pytest.mark.parametrize("restart", [False, True])
def test_a_version_that_does_not_fit_is_published_once_it_does(disk, daemon, restart):
    server = daemon(filled(0, LARGE), state_dir=disk / "run")
    # The update fits. The version must not, even in the 256 KiB of reserve that a start lets go of.
    with crowded(disk, leaving=5 * LARGE):
        server.client.push("a", filled(1, LARGE))
        eventually(lambda: server.get("/readyz").status == 503)
        if restart:
            server.kill()
            server.start()
        assert_same(server.client.pull(), filled(0, LARGE))
        assert not server.model_path(1).exists()
    assert_same(server.client.pull(1), filled(1, LARGE))
    server.stop()
    assert run_cli("verify", server.state_dir).returncode == 0


def test_a_disk_that_fills_during_the_closing_pass_causes_no_second_step(disk, daemon):
    size = 300_000  # three tiles, of which the first fits
    server = daemon(filled(0, size), state_dir=disk / "run", optimizer="momentum", beta1=0.5)
    with crowded(disk, leaving=6 * size):
        server.client.push("a", filled(1, size), delta=True)
        eventually(lambda: "cannot publish" in server.log)
    assert_same(server.client.pull(1), filled(1, size))
    server.client.push("a", filled(1, size), delta=True)
    assert_same(server.client.pull(2), filled(2.5, size))
    server.stop()
    assert run_cli("verify", server.state_dir).returncode == 0


@SIZES
@pytest.mark.parametrize("share_of_others", [0, 0.5])
def test_a_round_that_is_larger_than_the_disk_makes_its_own_room(disk, daemon, size, share_of_others):
    clients = (10 << 20) // (4 * size)
    server = daemon(filled(0, size), state_dir=disk / "run", clients_per_round=clients)
    (disk / "ballast").write_bytes(bytes(int(share_of_others * (8 << 20))))
    for site in range(clients):
        eventually(functools.partial(try_push, server.client, str(site), filled(site, size)))
    assert_same(server.client.pull(1), filled((clients - 1) / 2, size))


def test_updates_leave_the_room_that_a_checkpoint_needs(disk, daemon):
    server = daemon(filled(0, LARGE), state_dir=disk / "run", clients_per_round=9)
    for site in range(4):
        server.client.push(str(site), filled(site, LARGE))
    with crowded(disk, leaving=10 * LARGE):  # for an update or for the sums, but not for both
        assert "a checkpoint needs" in refusal_of(server.client.push, "4", filled(4, LARGE)).message
        for site in range(4, 9):
            eventually(functools.partial(try_push, server.client, str(site), filled(site, LARGE)))
        assert_same(server.client.pull(1), filled(4, LARGE))


def order(server, *words):
    result = server.cli(*words)
    assert result.returncode == 0, result.stderr


def test_readiness_follows_the_free_space(disk, daemon):
    server = daemon(filled(0, LARGE), state_dir=disk / "run", clients_per_round=2)
    for leaving in (0, 6 * LARGE):  # the second is enough for an update, but not beside a checkpoint
        with crowded(disk, leaving):
            answer = server.get("/readyz")
            assert (answer.status, "the disk is full" in answer.text) == (503, True)
            assert not try_push(server.client, "a", filled(1, LARGE))
            assert (server.get("/readyz").status, server.get("/healthz").status) == (503, 200)
        assert server.get("/readyz").status == 200


@pytest.mark.parametrize("aggregator", ["fedavg", "median"])
def test_an_admin_can_steer_stop_and_delete_runs_on_a_full_disk(disk, daemon, tmp_path, aggregator):
    server = daemon(filled(0, LARGE), state_dir=disk / "run", clients_per_round=3, aggregator=aggregator)
    save_model(tmp_path / "model.safetensors", filled(0, LARGE))
    order(server, "run", "stop")
    order(server, "run", "start", "second", "--model", tmp_path / "model.safetensors")
    server.client.push("a", filled(1, LARGE))
    for command in ("pause", "block b", "resume", "run delete first", "run stop", "run delete second"):
        with crowded(disk):
            if command == "run delete first":
                server.restart()
            order(server, *command.split())
            if command == "run stop":
                assert_same(server.client.pull(), filled(0, LARGE))
    assert not list((disk / "run").rglob("*.safetensors"))
    assert server.get("/readyz").status == 200


@pytest.mark.parametrize("name", ["first", "second"])
def test_a_run_can_be_deleted_on_a_disk_that_was_full_before_it_had_a_reserve(disk, daemon, tmp_path, name):
    server = daemon(filled(0, LARGE), state_dir=disk / "run")
    save_model(tmp_path / "model.safetensors", filled(0, LARGE))
    order(server, "run", "stop")
    order(server, "run", "start", "second", "--model", tmp_path / "model.safetensors")
    order(server, "run", "stop")
    server.stop()
    (disk / "run/fedagg.reserve").unlink()
    with crowded(disk):
        server.start()
        order(server, "run", "delete", name)
    assert name not in server.cli("run", "list").stdout


def test_a_run_whose_version_does_not_fit_can_be_stopped(disk, daemon):
    server = daemon(filled(0, LARGE), state_dir=disk / "run")
    with crowded(disk, leaving=6 * LARGE):
        server.client.push("a", filled(1, LARGE))
        eventually(lambda: "cannot publish" in server.log)
        order(server, "run", "stop")
        assert (server.client.status().state, server.client.status().version) == ("finished", 0)


def test_a_robust_round_that_takes_most_of_the_disk_survives_a_restart(disk, daemon):
    """It needs 5.6 of the 8 MiB, which is more than the half that is the default budget of other rules."""
    server = daemon(filled(0, LARGE), state_dir=disk / "run", clients_per_round=15, aggregator="median")
    for site in range(15):
        if site in (7, 14):
            server.restart()
        server.client.push(str(site), filled(site, LARGE))
    assert_same(server.client.pull(1), filled(7, LARGE))


def test_a_restart_that_keeps_fewer_versions_makes_room(disk, daemon):
    server = daemon(filled(0, LARGE), state_dir=disk / "run", keep_versions=0)
    for version in range(1, 6):
        server.client.push("a", filled(version, LARGE))
        server.client.pull(version)
    with crowded(disk):
        server.restart(keep_versions=1)
        eventually(lambda: try_push(server.client, "a", filled(6, LARGE)))
        assert_same(server.client.pull(6), filled(6, LARGE))


def test_a_restart_on_a_full_disk_can_replace_an_admins_change(disk, daemon):
    server = daemon(filled(0, LARGE), state_dir=disk / "run")
    order(server, "extend", "--rounds", 20)
    with crowded(disk):
        server.restart(rounds=30)
        assert server.client.status().rounds == 30
