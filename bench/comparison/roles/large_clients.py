"""The clients of a large model. Usage: BYTES ADDRESS GO

The first holds a whole module, and loads the model into it. It prints a line when it has trained, and another
at the end with its peak memory beyond the module, in bytes. All push once the file GO exists.
"""

import sys
from pathlib import Path

import fedagg
import numpy as np

from ..processes import proc_bytes
from ..updates import weight
from ..windows import CLIENTS, Windows
from .crowd import await_file, run_crowd


def _train(task: fedagg.Task, module: dict[str, np.ndarray], windows: Windows) -> None:
    task.load_into(module)
    for name, values in windows.initial().items():
        assert np.array_equal(module[name][-4096:], values[-4096:])
    for name, values in windows.update(0).items():
        module[name][:] = values
    print("trained", flush=True)


def main(model_bytes: str, address: str, go: str) -> None:
    windows = Windows(int(model_bytes))

    def take_part(number: int) -> None:
        module = windows.update(number)
        if number == 0:
            module = {name: np.ones_like(values) for name, values in module.items()}
        before = proc_bytes("/proc/self/status", "VmRSS")
        with fedagg.Client(address, f"client-{number}", patience=120) as client:
            task = next(iter(client.rounds()))
            if number == 0:
                _train(task, module, windows)
            await_file(Path(go))
            task.push(module, weight=weight(number))
        if number == 0:
            print(proc_bytes("/proc/self/status", "VmHWM") - before, flush=True)

    run_crowd(take_part, range(CLIENTS))


if __name__ == "__main__":
    main(*sys.argv[1:])
