"""A state directory on a network share, which may lack links and modes, and which other hosts can reach."""

import fcntl
import os
import struct

import pytest

from tests.harness import Daemon, eventually, f32, load_model, run_cli

from .support import faulty

MODEL = {"w": f32(0)}


def value_in(server, name):
    path = server.state_dir / f"models/{name}.safetensors"
    return load_model(path)["w"].item() if path.exists() else None


@pytest.mark.parametrize("lacks", ["symlink", "symlink,link,chmod,fchmod"])
def test_latest_and_best_exist_without_links(tmp_path, lacks):
    with Daemon(tmp_path, MODEL, keep_best="score:max", keep_versions=1) as server:
        server.start(faulty(lacks=lacks))
        for version, score in enumerate([0.9, 0.5, 0.4], 1):
            server.client.push("a", {"w": f32(version)})
            server.client.pull(version)
            assert (
                server.client.wait("a", after_round=version, evaluates=True).evaluate.base_version == version
            )
            assert server.client.report("a", version, score=score)
            assert value_in(server, "latest") == version
            eventually(lambda: value_in(server, "best") == 1)
        server.stop()
        server.start(faulty(lacks=lacks), keep_best=None)
        server.client.push("a", {"w": f32(4)})
        eventually(lambda: server.kept_versions() == [1, 4])
        assert (value_in(server, "latest"), value_in(server, "best")) == (4, 1)
        assert "warning" not in server.log
        server.stop()
        assert not list(server.state_dir.rglob("*.draft"))
        assert run_cli("verify", server.state_dir).returncode == 0
        server.model_path(4).unlink()
        assert "the newest version, is missing" in run_cli("verify", server.state_dir).stderr


def test_a_share_without_modes_gets_a_warning_and_an_admins_token(tmp_path):
    with Daemon(tmp_path, MODEL, dp_noise=5, dp_epsilon=8, clip_norm=1) as server:
        server.start(faulty(lacks="chmod,fchmod"))
        assert (server.state_dir / "admin.token").read_text()
        server.stop()
        (server.state_dir / "journal").chmod(0o755)
        server.start(faulty(lacks="chmod,fchmod"))
        assert server.log.count("may be able to read clients' updates") == 1


def take_record_lock(file):
    """The only kind of lock that NFS and SMB pass on to their server."""
    fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))


def take_flock(directory):
    """What the first release takes."""
    fcntl.flock(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)


@pytest.mark.parametrize(
    ("name", "flags", "take"),
    [("fedagg.lock", os.O_RDWR, take_record_lock), (".", os.O_RDONLY, take_flock)],
    ids=["another host", "an older release"],
)
def test_the_lock_keeps_out_and_is_kept_out(daemon, name, flags, take):
    server = daemon(MODEL)
    rival = os.open(server.state_dir / name, flags)
    try:
        with pytest.raises(BlockingIOError):
            take(rival)
        server.kill()
        take(rival)
        for command in (server.arguments(), ["verify", server.state_dir]):
            assert "is in use by another fedagg" in run_cli(*command).stderr
    finally:
        os.close(rival)
    server.start()
