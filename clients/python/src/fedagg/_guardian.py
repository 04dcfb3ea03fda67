"""Runs the daemon for `Server`, and stops it when asked or when its Python dies, even by SIGKILL.

Usage: python _guardian.py PARENT_PID SCRATCH_FOLDER COMMAND...

It is a process of its own because the kernel's parent-death signal follows a thread, not a process, and
setting it takes a fork that gRPC's threads make unsafe.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

_CHECK_INTERVAL = 0.2  # seconds
_GRACE = 30


def main(parent: int, scratch: str, command: list[str]) -> int:
    stop_requests: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stop_requests.append(number))
    daemon = subprocess.Popen(command)
    os.close(sys.stdout.fileno())  # so that the parent sees the daemon close it
    while daemon.poll() is None and not stop_requests and os.getppid() == parent:
        with contextlib.suppress(subprocess.TimeoutExpired):
            daemon.wait(_CHECK_INTERVAL)
    daemon.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        daemon.wait(_GRACE)
    daemon.kill()
    if os.getppid() != parent:
        shutil.rmtree(scratch, ignore_errors=True)
    return daemon.wait()


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2], sys.argv[3:]))
