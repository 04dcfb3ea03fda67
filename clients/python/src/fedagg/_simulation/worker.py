"""A worker process: one `Client` that plays its share of the names until the run ends.

It reads its job from standard input and writes its reports to standard output. It exits as soon as that input
closes, so it cannot outlive its parent, however the parent ends.
"""

import io
import multiprocessing
import os
import pickle
import reprlib
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NoReturn, TextIO

from .._client import Client
from .._errors import UpdateWarning
from .._rounds import Evaluate
from .._session import LAST_ROUND
from .._task import EvaluationTask, Task
from .._wire import pb
from . import functions
from .messages import Began, Done, Failed, Job, Printed, Ready, Report, Warned


class _Parent:
    """Moves the two pipes out of the way of the user's code, and of any program that it starts."""

    def __init__(self) -> None:
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        self._lock = threading.RLock()
        self.pid = os.getpid()
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)

    def receive_job(self) -> tuple[Job, threading.Event]:
        """The event is set when the worker is to begin."""
        try:
            job, begin = pickle.load(self._input), threading.Event()
        except (EOFError, pickle.UnpicklingError):
            _exit_now()
        threading.Thread(target=self._watch, args=(begin,), daemon=True).start()
        return job, begin

    def send(self, report: Report) -> None:
        with self._lock:
            try:
                self._output.write(pickle.dumps(report))
                self._output.flush()
            except OSError:
                _exit_now()

    def _watch(self, begin: threading.Event) -> None:
        while os.read(self._input.fileno(), 1):
            begin.set()
        _exit_now()


def _exit_now() -> NoReturn:
    for child in multiprocessing.active_children():  # such as a DataLoader's
        child.kill()
    os._exit(1)


class _Output(io.RawIOBase):
    """Standard output goes through the parent, which may be a notebook, and has a progress bar to redraw."""

    def __init__(self, parent: _Parent) -> None:
        self._parent = parent

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def write(self, data: Any) -> int:
        if os.getpid() != self._parent.pid:  # a forked child must not write in the middle of a report
            return os.write(1, data)
        self._parent.send(Printed(bytes(data).decode(errors="replace")))
        return len(data)


def _forward_warnings(parent: _Parent) -> None:
    show_here = warnings.showwarning

    def show(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: TextIO | None = None,
        line: str | None = None,
    ) -> None:
        if os.getpid() != parent.pid:
            return show_here(message, category, filename, lineno, file, line)
        # The parent could not import every class, so it gets the nearest that it surely has.
        known = next(
            each for each in category.__mro__ if each is UpdateWarning or each.__module__ == "builtins"
        )
        parent.send(Warned(str(message), known, filename, lineno))

    warnings.showwarning = show
    # An asynchronous run always ends with some names still training.
    warnings.filterwarnings("ignore", "the update from .* did not count: the run .*finished", UpdateWarning)


def _train(train: Callable[[Task], object], task: Task) -> None:
    result = train(task)
    if task._has_pushed:
        return
    if result is not None:
        raise TypeError(
            f"`train` returned {reprlib.repr(result)} and pushed nothing; call "
            "task.push(tensors, weight=...) in it, or return None to sit the round out"
        )
    task.push({}, weight=0)  # or the round would wait for this name


def _play(job: Job, parent: _Parent, begin: threading.Event) -> None:
    train, evaluate = functions.load(job.functions)

    def report_and_evaluate(task: EvaluationTask) -> Any:
        parent.send(Began(f"evaluating version {task.version} for {task.name!r}"))
        result = evaluate(task)
        parent.send(Began(""))
        return result

    evaluator: Evaluate | None = report_and_evaluate if evaluate else None
    with Client(
        job.address, names=job.names, credentials=job.credentials, compression=job.compression, progress=False
    ) as client:
        # Even a worker with one name restores its local tensors, so the number of processes changes nothing.
        client._session.has_many_names = True
        client._session.initial_local.update(job.initial_local)
        for name in job.names if evaluate else ():  # an evaluation waits only for names that have asked
            request = pb.WaitRequest(client=name, after_round=LAST_ROUND, evaluates=True, no_wait=True)
            client._session.wait(request)
        parent.send(Ready())
        begin.wait()
        for task in client.rounds(evaluator):
            parent.send(Began(f"training {task.name!r} in round {task.round}"))
            _train(train, task)
            parent.send(Began(""))


def main() -> None:
    parent = _Parent()
    job, begin = parent.receive_job()
    sys.stdout = io.TextIOWrapper(io.BufferedWriter(_Output(parent)), "utf-8", "replace", line_buffering=True)
    _forward_warnings(parent)
    report: Report = Done()
    try:
        _play(job, parent, begin)
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        report = Failed("".join(traceback.format_exception(type(error), error, frames)))
    sys.stdout.flush()
    parent.send(report)
