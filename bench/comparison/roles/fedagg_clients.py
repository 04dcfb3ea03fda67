"""fedagg's Python clients. Usage: FOLDER ADDRESS dense|sparse GO

They print a line when they have loaded, and connect once the file GO exists.
"""

import math
import sys
from functools import partial
from pathlib import Path

import fedagg
import numpy as np

from ..updates import Updates, weight
from .crowd import await_file, run_crowd


def _sparse(updates: Updates, round: int, client: int) -> dict[str, fedagg.Sparse]:
    positions, deltas = updates.sparse(round, client)
    tensors, start = {}, 0
    for name, shape in updates.workload.shapes.items():
        end = start + math.prod(shape)
        own = slice(*np.searchsorted(positions, [start, end]))
        tensors[name] = fedagg.Sparse((positions[own] - start).astype(np.int32), deltas[own], shape)
        start = end
    return tensors


def _take_part(updates: Updates, address: str, layout: str, number: int) -> None:
    with fedagg.Client(address, f"client-{number}", patience=30) as client:
        for task in client.rounds():
            assert len(list(task.model.values())) == len(updates.workload.shapes)
            make = partial(_sparse, updates) if layout == "sparse" else updates.dense
            task.push(make(task.round, number), weight=weight(number))


def main(folder: str, address: str, layout: str, go: str) -> None:
    updates = Updates(Path(folder))
    print("loaded", flush=True)
    await_file(Path(go))
    run_crowd(partial(_take_part, updates, address, layout), updates.clients)


if __name__ == "__main__":
    main(*sys.argv[1:])
