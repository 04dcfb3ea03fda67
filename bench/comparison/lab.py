"""What a group works with: its settings, its child processes, and the record of what it finds."""

import contextlib
import itertools
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from .figures import Figure, Findings, Spread, save
from .processes import die_with_parent
from .updates import Disagreement
from .workloads import Workload, workload

_STOP_SECONDS = 10


class Failure(Exception):
    """A measurement could not be made."""


@dataclass(frozen=True)
class Settings:
    build: Path
    repeats: int
    quick: bool
    torch: bool


@dataclass(frozen=True)
class Child:
    name: str
    process: "subprocess.Popen[bytes]"
    output: Path
    log: Path

    def running(self) -> bool:
        """Raises Failure if it has failed."""
        if status := self.process.poll():
            last_words = (self.output.read_text() + self.log.read_text()).strip().splitlines()[-3:]
            raise Failure(f"{self.name} exited with {status}: {' '.join(last_words)}")
        return status is None

    def finish(self) -> str:
        self.process.wait()
        self.running()
        return self.output.read_text()

    @contextlib.contextmanager
    def watched(self, interrupt: Callable[[], None]) -> Iterator[None]:
        """If it fails during the block, calls `interrupt` to end any wait for it, and raises its Failure."""

        def watch() -> None:
            if self.process.wait():
                interrupt()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            self.running()

    def first_line(self) -> str:
        while "\n" not in (text := self.output.read_text()):
            self.pause()
        return text.partition("\n")[0]

    def await_port(self, port: int) -> None:
        while True:
            with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                return
            self.pause()

    def pause(self, seconds: float = 0.05) -> None:
        """A step of waiting for something that this child must live to do."""
        if not self.running():
            raise Failure(f"{self.name} exited early")
        time.sleep(seconds)


@dataclass(frozen=True)
class Server:
    pid: int
    address: str


def free_ports(count: int) -> list[int]:
    """For programs that cannot be told to take any."""
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def role(name: str) -> list[str]:
    return [sys.executable, "-m", f"comparison.roles.{name}"]


@dataclass
class Lab:
    """Nothing here has a time limit of its own: the supervisor keeps one over the whole group."""

    settings: Settings
    logs: Path
    scratch: Path
    in_memory: Path  # a folder where a sync costs nothing
    findings: Findings = field(default_factory=Findings)
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    @property
    def findings_file(self) -> Path:
        return self.scratch / "findings.json"

    def record(self, key: str, what: str, unit: str, samples: Spread | Iterable[float]) -> None:
        spread = samples if isinstance(samples, Spread) else Spread.of(samples)
        self.findings.figures[key] = Figure(what, unit, spread)
        save(self.findings, self.findings_file)

    def note(self, topic: str, text: str) -> None:
        self.findings.notes[topic] = text
        save(self.findings, self.findings_file)

    def check(self, who: str, ulps: float, f32_terms: int = 0, fixed_point: float = 0) -> None:
        """A sum in f64 must be within one ulp. One in f32 may lose another with each term.

        `fixed_point` is the further error, in ulps, that a secure protocol's rounding allows.
        """
        allowed = 1 + f32_terms + fixed_point
        if not ulps <= allowed:
            raise Disagreement(f"{who} is off by {ulps:.3g} ulps, where rounding explains {allowed:.3g}")
        self.findings.errors[who] = ulps

    def workload(self, letter: str) -> Workload:
        return workload(letter, self.settings.quick)

    def folder(self) -> Path:
        folder = self.scratch / str(next(self._numbers))
        folder.mkdir()
        return folder

    def shapes_file(self, of: Workload) -> Path:
        path = self.folder() / "shapes.safetensors"
        dtype = ml_dtypes.bfloat16 if of.dtype == "bfloat16" else np.dtype(of.dtype)
        save_file({name: np.zeros(shape, dtype) for name, shape in of.shapes.items()}, path)
        return path

    @contextlib.contextmanager
    def start(self, name: str, *command: object) -> Iterator[Child]:
        folder = self.folder()
        stem = "-".join([folder.name, *re.findall(r"\w+", name)])
        output, log = self.logs / f"{stem}.out", self.logs / f"{stem}.err"
        with output.open("w") as out, log.open("w") as err:
            process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                cwd=folder,
                preexec_fn=die_with_parent,
            )
        try:
            yield Child(name, process, output, log)
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS)
            process.kill()

    def run(self, program: str, *arguments: object) -> str:
        """The output of one of the build's programs."""
        with self.start(program, self.settings.build / program, *arguments) as child:
            return child.finish()

    @contextlib.contextmanager
    def daemon(self, of: Workload, model: Path, rounds: int, *options: str) -> Iterator[Server]:
        with (
            tempfile.TemporaryDirectory(dir=self.scratch) as state,
            self.start(
                "fedagg serve",
                *(self.settings.build / "fedagg", "serve", f"--model={model}", f"--state-dir={state}"),
                *(
                    f"--rounds={rounds}",
                    f"--clients-per-round={of.clients}",
                    "--listen=127.0.0.1:0",
                    "--http=127.0.0.1:0",
                ),
                *options,
            ) as child,
        ):
            yield Server(
                child.process.pid, child.first_line().removeprefix("fedagg: serving gRPC on ").split()[0]
            )
