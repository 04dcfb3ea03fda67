"""The program under test, as a child process."""

import contextlib
import functools
import http.client
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from .client import Client
from .stubs import ROOT
from .tensors import save_model

BUILD = Path(os.environ.get("FEDAGG_BUILD", ROOT / "build")).resolve()
BINARY = BUILD / "fedagg"
PATIENCE = 60  # seconds; only a failing test waits this long

_READY = re.compile(r"fedagg: serving gRPC on (\S+)(?: and HTTP on (\S+))?.*\n")
_SANITIZER_REPORT = re.compile(r"\w+Sanitizer|runtime error:")


@functools.cache
def is_sanitized():
    return re.search(rb"__(a|t|ub)san_", BINARY.read_bytes()) is not None


def eventually(condition, timeout=PATIENCE):
    """Calls `condition` until it gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.01)
    return result


def reserve_port(held, port=0):
    """The system gives it to nobody else while `held` lasts, though a server can listen on it."""
    holder = held.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", port))
    return holder.getsockname()[1]


def run_cli(*arguments, **run_options):
    """Runs `fedagg ARGUMENTS` to its end, and gives a CompletedProcess with text output."""
    options = {"capture_output": True, "text": True, "timeout": PATIENCE} | run_options
    result = subprocess.run([BINARY, *map(str, arguments)], check=False, **options)
    assert not _SANITIZER_REPORT.search(str(result.stderr)), result.stderr
    return result


def _flags(options):
    for key, value in options.items():
        flag = "--" + key.replace("_", "-")
        if value is True:
            yield flag
        elif isinstance(value, list):
            yield from (word for item in value for word in (flag, str(item)))
        elif value is not None and value is not False:
            yield from (flag, str(value))


class HttpResponse(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


class Daemon(contextlib.AbstractContextManager):
    """`fedagg serve` on free loopback ports, with its files in `folder`.

    `model` maps names to arrays, or is a file's path, or None. Options are keywords: `min_clients=2` is
    `--min-clients 2`, True is a bare flag, a list repeats the flag, and None leaves it out. Unless told
    otherwise it runs 10 rounds of one client.

    While it runs, `address` and `http_address` are HOST:PORT, `client` is a Client, and `process` is a Popen.
    """

    def __init__(self, folder, model, **options):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        if isinstance(model, dict):
            save_model(folder / "init.safetensors", model)
            model = folder / "init.safetensors"
        self.options = {
            "model": model,
            "state_dir": folder / "state",
            "listen": "127.0.0.1:0",
            "http": "127.0.0.1:0",
            "rounds": 10,
            "clients_per_round": 1,
        } | options
        self.state_dir = Path(self.options["state_dir"])
        self.process = self.client = self.address = self.http_address = None
        self._held_ports = contextlib.ExitStack()

    def __exit__(self, *_):
        try:
            if self.process:
                self.stop()
        finally:
            self._held_ports.close()
            if self.address:
                print(f"---- log of {self.folder.name}\n{self.log}")  # pytest shows it if the test failed

    @property
    def log(self):
        """Standard error of every start so far."""
        return (self.folder / "stderr").read_text(errors="replace")

    def arguments(self, **changes):
        """What follows `fedagg` on the command line, for a test that expects a start to fail."""
        return ["serve", *_flags(self.options | changes)]

    def model_path(self, version):
        return self.state_dir / "models" / f"{version:06}.safetensors"

    def kept_versions(self):
        return sorted(int(path.stem) for path in (self.state_dir / "models").glob("[0-9]*.safetensors"))

    def start(self, wrapper=(), **changes):
        """Starts it, on the same ports if it has run before. `wrapper` goes before the command."""
        assert self.process is None
        self.options |= changes
        stdout = self.folder / "stdout"
        with stdout.open("w") as out, (self.folder / "stderr").open("a") as err:
            command = [*wrapper, BINARY, *self.arguments()]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        eventually(lambda: _READY.search(stdout.read_text()) or self.process.poll() is not None)
        self._held_ports.close()
        ready = _READY.search(stdout.read_text())
        if not ready:
            raise AssertionError(f"the daemon exited with status {self._reap()}:\n{self.log}")
        self.address, self.http_address = ready.groups()
        self.options |= {
            "listen": self.address,
            "http": self.http_address or self.options["http"],
        }
        self.client = Client(self.address)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.wait_for_exit()

    def wait_for_exit(self, status=0):
        assert self._reap() == status, self.log

    def kill(self):
        self.process.kill()
        self.wait_for_exit(-signal.SIGKILL)

    def restart(self, **changes):
        """Stops it cleanly, unless it has been stopped or killed, and starts it again."""
        if self.process:
            self.stop()
        self.start(**changes)

    def _hold_ports(self):
        """Or a test that runs beside this one could be given them before the daemon starts again."""
        for address in filter(None, (self.address, self.http_address)):
            with contextlib.suppress(OSError):  # as when the test has given the port to another daemon
                reserve_port(self._held_ports, int(address.rpartition(":")[2]))

    def _reap(self):
        process, self.process = self.process, None
        try:
            process.wait(PATIENCE)
        finally:
            process.kill()
            process.wait()
            self._hold_ports()
            if self.client:
                self.client.close()
        assert not _SANITIZER_REPORT.search(self.log), self.log
        return process.returncode

    def get(self, path):
        with contextlib.closing(
            http.client.HTTPConnection(self.http_address, timeout=PATIENCE)
        ) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return HttpResponse(response.status, response.headers, response.read().decode())

    def cli(self, *arguments, **run_options):
        """run_cli(), with `--server` pointing here."""
        return run_cli(*arguments, "--server", self.address, **run_options)
