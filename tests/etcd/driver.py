"""The C client of etcd, as a child process: see driver.c."""

import contextlib
import os
import subprocess
import zlib
from typing import NamedTuple

from tests.harness import BUILD, eventually
from tests.harness.process import PATIENCE

PREFIX = "/test/"
NO_LEASE, DOUBTFUL, ALIVE = range(3)


class Failure(Exception):
    """Reads as "CODE MESSAGE"."""


class State(NamedTuple):
    revision: int
    lease: int
    wakes: int


def described(etcd, start):
    """What etcdctl says is there, in the order of keys, and in the form that the driver gives."""
    return [
        (key.removeprefix(PREFIX), zlib.crc32(item.value), *item[1:])
        for key, item in etcd.items(PREFIX + start).items()
    ]


class Driver(contextlib.AbstractContextManager):
    def __init__(self, endpoints, timeout=10, tls=()):
        command = [BUILD / "etcd_driver", endpoints, str(int(timeout * 1000)), *tls]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # or one of its threads could get SIGUSR1
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )

    def __exit__(self, *_):
        try:
            self.process.communicate(timeout=PATIENCE)
        finally:
            self.process.kill()
        assert self.process.returncode == 0

    def send(self, *words):
        print(*words, file=self.process.stdin, flush=True)

    def receive(self):
        line = self.process.stdout.readline()
        if not line.startswith("ok"):
            assert line, "the driver has died"
            raise Failure(line.strip())
        return line.split()[1:]

    def ask(self, *words):
        self.send(*words)
        return self.receive()

    def failure_of(self, *words):
        """None if the command succeeds."""
        try:
            self.ask(*words)
        except Failure as failure:
            return str(failure)
        return None

    def items(self, *words):
        return [(key, *map(int, rest)) for key, *rest in (item.split(",") for item in self.ask(*words))]

    def transact(self, *steps):
        return int(self.ask("transact", *steps)[0])

    def put(self, key, size=1, lease=0):
        return self.transact("put", key, size, lease)

    def fill(self, start, count, size=1):
        """Puts that many keys, as few at a time as it must."""
        batch = min(128, max(1, 1_000_000 // size))
        for first in range(0, count, batch):
            last = min(count, first + batch)
            revision = self.transact(*(f"put {start}{i} {size} 0" for i in range(first, last)))
        return revision

    def grant(self, seconds):
        return int(self.ask("grant", seconds * 1000)[0])

    @property
    def state(self):
        return State(*map(int, self.ask("state")))

    def catch_up(self, revision):
        eventually(lambda: not self.failure_of("update") and self.state.revision >= revision)

    def assert_mirrors(self, etcd):
        assert self.items("since", 0) == sorted(described(etcd, "live/"), key=lambda item: (item[3], item[0]))
