"""What Linux says of processes and of the machine."""

import contextlib
import ctypes
import os
import signal
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

_LIBC = ctypes.CDLL(None)
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def proc_field(path: str, label: str) -> str:
    """The value on a line such as "MemTotal: 1024 kB", or "" if there is none."""
    for line in Path(path).read_text().splitlines():
        name, _, value = line.partition(":")
        if name.strip() == label:
            return value.strip()
    return ""


def proc_bytes(path: str, label: str) -> int:
    return int(proc_field(path, label).removesuffix("kB") or 0) * 1024


def descendants(root: int) -> list[int]:
    children = defaultdict(list)
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # it has just exited
            after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2]
            children[int(after_name.split()[1])].append(int(pid))
    found = [root]
    for parent in found:
        found += children.pop(parent, [])
    return found[1:]


def cpu_seconds(pid: int) -> float:
    """Of all its threads, in user and system mode, and far more finely than /proc counts them."""
    clock = ctypes.c_int()
    if error := _LIBC.clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


@dataclass(frozen=True)
class Usage:
    """A server's use so far: that of a process and its living descendants."""

    wall: float
    cpu: float
    memory: int  # the sum of their peak resident sizes

    @classmethod
    def of(cls, root: int) -> "Usage":
        return cls._of_all([root, *descendants(root)])

    @classmethod
    def of_one(cls, pid: int) -> "Usage":
        """Without its descendants."""
        return cls._of_all([pid])

    @classmethod
    def _of_all(cls, pids: list[int]) -> "Usage":
        wall, cpu, memory = time.monotonic(), 0.0, 0
        for pid in pids:
            with contextlib.suppress(OSError):
                cpu += cpu_seconds(pid)
                memory += proc_bytes(f"/proc/{pid}/status", "VmHWM")
        return cls(wall, cpu, memory)


def die_with_parent() -> None:
    _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    """Keeps a process among this one's descendants even after its parent has gone."""
    _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1)


def kill_descendants() -> None:
    while alive := descendants(os.getpid()):
        for pid in alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for pid in alive:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)
