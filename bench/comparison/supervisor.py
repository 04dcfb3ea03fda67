"""Runs one group in a process of its own, so that nothing it does can cost the others their results.

The group saves its findings as it goes. When it ends, or runs out of time or memory, every process that it
started is killed, and its folders are removed.
"""

import importlib
import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
import traceback
from multiprocessing.process import BaseProcess
from pathlib import Path

from .figures import Findings, save
from .lab import Failure, Lab, Settings
from .processes import adopt_orphans, die_with_parent, kill_descendants, proc_bytes
from .updates import Disagreement

_RESERVE_BYTES = 1 << 30  # of memory, which no group may take from the machine
_POLL_SECONDS = 0.1


def _work(entry: str, lab: Lab) -> None:
    die_with_parent()
    os.setsid()  # Ctrl-C is for the supervisor
    Path("/proc/self/oom_score_adj").write_text("1000")
    # Flower starts its parts by name.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ.update(
        FLWR_TELEMETRY_ENABLED="0",
        FLWR_DISABLE_UPDATE_CHECK="1",
        FLWR_HOME=str(lab.scratch / "flwr"),
        no_proxy="127.0.0.1",
    )
    module, _, function = entry.partition(":")
    try:
        getattr(importlib.import_module(module), function)(lab)
    except (Failure, Disagreement) as error:
        lab.findings.failure = str(error)
    except Exception as error:
        traceback.print_exc()
        lab.findings.failure = f"{type(error).__name__}: {error}"
    save(lab.findings, lab.findings_file)


def _watch(worker: BaseProcess, seconds: float, reserve: int) -> str | None:
    """Why it did not come to its end, if it did not."""
    deadline = time.monotonic() + seconds
    while worker.is_alive():
        if time.monotonic() > deadline:
            return f"it was stopped at its limit of {seconds:.0f} s"
        if proc_bytes("/proc/meminfo", "MemAvailable") < reserve:
            return f"it was stopped with under {reserve >> 20} MiB of the machine's memory left"
        worker.join(_POLL_SECONDS)
    return f"its process exited with {worker.exitcode}" if worker.exitcode else None


def supervise(
    entry: str, settings: Settings, folder: Path, seconds: float, reserve: int = _RESERVE_BYTES
) -> Findings:
    """Calls `entry`, a "module:function", with a Lab. `folder` is made afresh, and keeps the logs."""
    adopt_orphans()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    began = time.monotonic()
    with (
        tempfile.TemporaryDirectory(prefix="scratch-", dir=folder) as scratch,
        tempfile.TemporaryDirectory(prefix="fedagg-compare-", dir="/dev/shm") as in_memory,
    ):
        lab = Lab(settings, folder, Path(scratch), Path(in_memory))
        save(lab.findings, lab.findings_file)
        worker = multiprocessing.get_context("fork").Process(target=_work, args=(entry, lab))
        try:
            worker.start()
            cut_short = _watch(worker, seconds, reserve)
        finally:
            kill_descendants()
        findings = Findings.from_json(json.loads(lab.findings_file.read_text()))
    findings.failure = findings.failure or cut_short
    findings.seconds = time.monotonic() - began
    return findings
