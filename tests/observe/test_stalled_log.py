"""The daemon goes on, and stops when told to, whether or not anybody reads its output."""

import contextlib
import fcntl
import os
import re
import socket
import subprocess

import pytest

from tests.harness import BINARY, Client, Daemon, eventually, f32

pytestmark = pytest.mark.threads


@pytest.fixture
def full_pipe():
    """Gives its two ends, as files."""
    reader, writer = os.pipe()
    os.write(writer, b"\n" * fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096))
    with open(reader, "rb") as output, open(writer, "wb") as input_:
        yield output, input_


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def serving(folder, stream, **options):
    """Gives the process, whose outputs both go to `stream`, and a client."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        arguments = Daemon(folder, {"w": f32(0)}, listen=f"127.0.0.1:{port}", **options).arguments()
        with subprocess.Popen([BINARY, *arguments], stdout=stream, stderr=stream) as process:
            try:
                eventually(lambda: is_listening(port))
                with Client(f"127.0.0.1:{port}") as client:
                    yield process, client
            finally:
                process.kill()


def test_rounds_go_on_and_sigterm_is_obeyed(tmp_path, full_pipe):
    with serving(tmp_path, full_pipe[1]) as (process, client):
        for version in range(1, 4):
            client.push("a", {"w": f32(version)})
            assert client.pull(version)["w"].tolist() == [version]
        process.terminate()
        assert process.wait(20) == 0


def test_a_start_that_fails_ends_all_the_same(tmp_path, full_pipe):
    arguments = Daemon(tmp_path, tmp_path / "missing.safetensors").arguments()
    assert subprocess.run([BINARY, *arguments], stderr=full_pipe[1], timeout=20, check=False).returncode == 1


def test_a_reader_that_comes_back_gets_whole_lines_and_a_count_of_those_lost(tmp_path, full_pipe):
    output, input_ = full_pipe
    rounds = 100
    metrics = {f"{number:0128}": 1.0 for number in range(60)}  # so that each round's line takes 12 KiB
    with serving(tmp_path, input_, rounds=rounds, log_format="json", durability="round") as (process, client):
        input_.close()
        for version in range(1, rounds + 1):
            client.push("a", {"w": f32(version)}, round=version, metrics=metrics)
            client.pull(version)
        process.terminate()
        lines = output.read().decode().split("\n")
        assert process.wait(20) == 0
    assert all(re.fullmatch(r"|fedagg: serving .*|\{.*\}", line) for line in lines)
    lost = int(re.search(r"(\d+) lines of the log were lost", "".join(lines))[1])
    kept = sum('"event":"round"' in line for line in lines)
    assert kept < rounds <= kept + lost
