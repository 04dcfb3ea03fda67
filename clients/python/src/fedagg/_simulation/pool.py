"""Starting, watching and stopping the worker processes.

Each is a fresh Python, because gRPC's threads make a fork unsafe. It does not import the user's main module,
so a script needs no `if __name__ == "__main__"`.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._errors import SimulationError
from .messages import Began, Done, Failed, Job, Printed, Ready, Report, Warned

# Ctrl-C reaches every process of the terminal, and is left to the parent.
_BOOTSTRAP = (
    "import signal, sys; signal.signal(signal.SIGINT, lambda *_: None); "
    "sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    f"from {__package__}.worker import main; main()"
)
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)
_EXIT_GRACE = 10.0  # seconds for a worker that is done to close the user's files
_STOP_GRACE = 1.0  # seconds for a worker that was told to stop, before it is killed
_SIGKILL = 9  # which the signal module lacks on Windows
_BACKLOG = 1000  # reports, beyond which a worker that prints has to wait

_Inbox: TypeAlias = "queue.Queue[tuple[_Worker, Report | None]]"  # None: the worker's output has closed


def _environment(threads: int) -> dict[str, str]:
    """Each library would otherwise start a thread for every core, in every process."""
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or str(threads)
    # JAX would take most of a GPU's memory for the first process.
    return {**dict.fromkeys(_THREAD_VARIABLES, limit), "XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ}


class _Worker:
    def __init__(self, environment: dict[str, str], inbox: _Inbox) -> None:
        self.activity = "starting"
        self.is_ready = self.is_done = False
        self.is_heard = True  # the pool still reads the inbox
        self.process = subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP, *map(str, sys.path)],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._reader = threading.Thread(target=self._read, args=(inbox,), daemon=True)
        self._reader.start()

    def send(self, data: bytes) -> None:
        assert self.process.stdin
        with contextlib.suppress(OSError):  # it has died, which the pool finds out
            self.process.stdin.write(data)
            self.process.stdin.flush()

    def tell_to_stop(self) -> None:
        assert self.process.stdin
        self.is_heard = False
        with contextlib.suppress(OSError):
            self.process.stdin.close()

    def wait(self, deadline: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(max(deadline - time.monotonic(), 0))

    def failure(self, what: str) -> SimulationError:
        return SimulationError(f"a worker process, while {self.activity or 'between tasks'}, {what}")

    def death(self) -> SimulationError:
        self.wait(time.monotonic() + _STOP_GRACE)
        code = self.process.returncode
        if code is None or code >= 0:
            return self.failure("stopped reporting" if code is None else f"exited with status {code}")
        advice = ". If memory ran out, use fewer `processes`" if -code == _SIGKILL else ""
        return self.failure(f"was ended by signal {-code} ({signal.strsignal(-code)}){advice}")

    def _read(self, inbox: _Inbox) -> None:
        assert self.process.stdout
        with self.process.stdout as output:
            while self.is_heard:
                try:
                    report = pickle.load(output)
                except Exception:  # the end, perhaps in the middle of a report
                    report = None
                self._deliver(inbox, report)
                if report is None:
                    return

    def _deliver(self, inbox: _Inbox, report: Report | None) -> None:
        while self.is_heard:
            with contextlib.suppress(queue.Full):
                return inbox.put((self, report), timeout=_STOP_GRACE)


class Pool:
    """Use it in a `with`, whose end leaves no worker running. `show` gets what the workers print."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._inbox: _Inbox = queue.Queue(_BACKLOG)
        self._workers: list[_Worker] = []
        self._warned: dict[Any, Any] = {}  # so that all the workers' copies of a warning show as one

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self.is_done:
                self._wait_for_all(_EXIT_GRACE)
            for worker in self._workers:
                worker.tell_to_stop()
            self._wait_for_all(_STOP_GRACE)
        finally:
            for worker in self._workers:
                worker.process.kill()
            for worker in self._workers:
                worker.process.wait()

    @property
    def is_done(self) -> bool:
        return all(worker.is_done for worker in self._workers)

    def start(self, jobs: Sequence[Job], threads: int) -> None:
        environment = _environment(threads)
        for _ in jobs:
            self._workers.append(_Worker(environment, self._inbox))
        for worker, job in zip(self._workers, jobs, strict=True):
            worker.send(pickle.dumps(job))

    def watch(self, seconds: float) -> None:
        """Handles reports for that long, or until all are done. Raises SimulationError if a worker fails."""
        deadline = time.monotonic() + seconds
        # A process that a worker has forked can keep its output open after its death.
        dead = [worker for worker in self._workers if worker.process.poll() is not None]
        while not self.is_done and (left := deadline - time.monotonic()) > 0:
            with contextlib.suppress(queue.Empty):
                self._handle(*self._inbox.get(timeout=left))
        for worker in dead:
            if not worker.is_done and self._inbox.empty():
                raise worker.death()

    def _handle(self, worker: _Worker, report: Report | None) -> None:
        match report:
            case Ready():
                worker.is_ready, worker.activity = True, ""
                # All begin together, or the first to start would have the early rounds to itself.
                for each in self._workers if all(each.is_ready for each in self._workers) else ():
                    each.send(b"\n")
            case Began(activity):
                worker.activity = activity
            case Printed(text):
                self._show(text)
            case Warned(text, category, file, line):
                warnings.warn_explicit(text, category, file, line, registry=self._warned)
            case Failed(traceback):
                raise worker.failure(f"raised an exception:\n\n{traceback.rstrip()}")
            case Done():
                worker.is_done = True
            case None if not worker.is_done:
                raise worker.death()

    def _wait_for_all(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for worker in self._workers:
            worker.wait(deadline)
