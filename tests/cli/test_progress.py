"""The progress bar, through a relay that makes a download slow."""

import contextlib
import os
import pty
import re
import select
import socket
import socketserver
import subprocess
import termios
import threading
import time

import numpy as np
import pytest

from tests.harness import run_cli


class SlowRelay(socketserver.BaseRequestHandler):
    """Carries at most 1.6 MB/s each way."""

    def handle(self):
        host, port = self.server.target.split(":")
        with (
            socket.create_connection((host, port)) as upstream,
            contextlib.suppress(ConnectionError),
        ):
            other = {self.request: upstream, upstream: self.request}
            while True:
                for source in select.select(other, [], [])[0]:
                    if not (data := source.recv(16384)):
                        return
                    other[source].sendall(data)
                time.sleep(0.01)


@pytest.fixture
def slow_pull(daemon, tmp_path):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), SlowRelay) as relay:
        relay.target = daemon({"w": np.zeros(1 << 20, np.float32)}).address
        threading.Thread(target=relay.serve_forever).start()
        address = f"127.0.0.1:{relay.server_address[1]}"
        yield ["pull", tmp_path / "out", "--server", address]
        relay.shutdown()


@pytest.mark.parametrize(("columns", "bar"), [(80, r"\[=* *\] "), (40, "")])
def test_a_terminal_gets_a_bar_that_fits_and_is_erased(slow_pull, columns, bar):
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        termios.tcsetwinsize(terminal, (24, columns))
        result = run_cli(
            *slow_pull,
            capture_output=False,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env=os.environ | {"TERM": "xterm"},
        )
        stderr.write(b"\n")
        stderr.flush()
        text = shown.readline().decode()
    assert result.stdout.startswith("Saved version 0")
    *frames, last = text.replace("\x1b[K", "").removesuffix("\r\n").split("\r")[1:]
    assert last == ""
    assert "100%" in frames[-1]
    for frame in frames:
        assert re.match(bar + r" *\d+%  .* of 4.0 MiB", frame)
        assert len(frame) < columns


def test_a_pipe_gets_none(slow_pull):
    result = run_cli(*slow_pull, env=os.environ | {"TERM": "xterm"})
    assert (result.returncode, result.stderr) == (0, "")
