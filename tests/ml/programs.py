"""Python programs, run as a user would run them."""

import contextlib
import os
import signal
import subprocess
import sys

from tests.harness import ROOT

EXAMPLES = ROOT / "examples"
PATIENCE = 280  # seconds; just short of the tests' own limit


@contextlib.contextmanager
def started(*arguments):
    """Gives a running `python ARGUMENTS`. Whatever it started ends with the block."""
    command = [sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def output_of(process):
    output, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, errors
    return output


def python(*arguments):
    with started(*arguments) as process:
        return output_of(process)
