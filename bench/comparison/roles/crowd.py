"""A process for each client."""

import multiprocessing
import sys
import time
from collections.abc import Callable, Iterable
from multiprocessing.connection import wait
from pathlib import Path

from ..processes import die_with_parent


def await_file(path: Path) -> None:
    while not path.exists():
        time.sleep(0.002)


def run_crowd(client: Callable[[int], None], numbers: Iterable[int]) -> None:
    """They are forked, so that they share one import and its memory. The first to fail ends them all."""

    def run(number: int) -> None:
        die_with_parent()
        client(number)

    running = [
        multiprocessing.get_context("fork").Process(target=run, args=(n,), daemon=True) for n in numbers
    ]
    for process in running:
        process.start()
    while running := [process for process in running if process.exitcode != 0]:
        if failed := [process.exitcode for process in running if process.exitcode]:
            sys.exit(f"a client exited with {failed[0]}")
        wait([process.sentinel for process in running])
