"""What the daemon costs when it has nothing to do."""

import subprocess
import time
from pathlib import Path

from ..lab import Failure, Lab
from ..processes import die_with_parent, proc_bytes

_STARTS = 5  # for each repeat
_UNTIL_RESTED = 11  # seconds


def _megabytes_beyond(model: Path, pid: int) -> float:
    return (proc_bytes(f"/proc/{pid}/status", "VmRSS") - model.stat().st_size) / 1e6


def _start_once(lab: Lab, model: Path) -> tuple[float, float]:
    """Milliseconds until it says that it is serving, and its memory then. A pipe needs no polling."""
    command = [str(lab.settings.build / "fedagg"), "serve", f"--model={model}", f"--state-dir={lab.folder()}"]
    command += ["--clients-per-round=2", "--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--log-level=error"]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=die_with_parent) as daemon:
        try:
            if not (daemon.stdout and daemon.stdout.readline()):
                raise Failure("fedagg serve did not start")
            return (time.perf_counter() - began) * 1e3, _megabytes_beyond(model, daemon.pid)
        finally:
            daemon.terminate()


def _after_a_round(lab: Lab) -> None:
    of = lab.workload("A").shrunk(clients=4, divisor=1)
    model = lab.shapes_file(of)
    with lab.daemon(of, model, 2) as server:
        for client in range(of.clients):
            lab.run("fedagg", "push", model, f"--name=c{client}", "--weight=1", f"--server={server.address}")
        lab.run("fedagg", "pull", lab.folder() / "1.safetensors", "--version=1", f"--server={server.address}")
        what = "memory beyond A's model"
        lab.record("idle.busy", f"{what}, as a round of 4 ends", "MB", [_megabytes_beyond(model, server.pid)])
        if not lab.settings.quick:
            time.sleep(_UNTIL_RESTED)
            lab.record(
                "idle.rested",
                f"{what}, {_UNTIL_RESTED} s later",
                "MB",
                [_megabytes_beyond(model, server.pid)],
            )


def measure(lab: Lab) -> None:
    lab.note(
        "goals", "The goals are 100 ms and 20 MB. Memory is the resident size, shared libraries included."
    )
    model = lab.shapes_file(lab.workload("C"))
    starts = [_start_once(lab, model) for _ in range(_STARTS * lab.settings.repeats)]
    lab.record(
        "idle.ready", "from launch to serving a new run of C's model", "ms", [ready for ready, _ in starts]
    )
    lab.record("idle.memory", "memory beyond C's model, once serving", "MB", [memory for _, memory in starts])
    _after_a_round(lab)
