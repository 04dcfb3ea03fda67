"""The updates that every side is given, and the result that each must reach.

Each update is a different window on one array of random values, which all processes map from one file. The
values lie from 1 to 2, so that no mean suffers cancellation.
"""

import math
import pickle
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .workloads import SPARSITY, Workload

Array = NDArray[Any]

_STRIDE = 16  # values from one window to the next


class Disagreement(Exception):
    """A side's result is not the weighted mean."""


def weight(client: int) -> int:
    return 100 + client % 7 * 50


def error_in_ulps(result: Array, expected: Array) -> float:
    """The largest, in units of f32's last place. It is infinite for a wrong shape or a NaN."""
    if result.shape != expected.shape:
        return math.inf
    worst = float(np.max(np.abs(result - expected) / np.spacing(np.abs(expected).astype(np.float32))))
    return math.inf if math.isnan(worst) else worst


class Updates:
    """Those of a workload in f32, as `create` left them in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.workload: Workload
        self.rounds: int
        self.workload, self.rounds = pickle.loads((folder / "workload.pickle").read_bytes())
        self.clients = range(self.workload.clients)
        self.total_weight = sum(map(weight, self.clients))
        self._values = self.workload.values
        self._pool: Array = np.asarray(np.load(folder / "pool.npy", mmap_mode="r"))

    @classmethod
    def create(cls, folder: Path, workload: Workload, rounds: int) -> "Updates":
        count = workload.values + _STRIDE * (workload.clients + rounds)
        np.save(folder / "pool.npy", 1 + np.random.default_rng(1).random(count, np.float32))
        (folder / "workload.pickle").write_bytes(pickle.dumps((workload, rounds)))
        return cls(folder)

    def flat(self, round: int, client: int) -> Array:
        start = _STRIDE * (round + client)
        return self._pool[start : start + self._values]

    def split(self, flat: Array) -> dict[str, Array]:
        shapes = self.workload.shapes
        parts = np.split(flat, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1])
        return {name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}

    def join(self, tensors: Mapping[str, Any] | Iterable[Array]) -> Array:
        """The reverse of `split`, for tensors by name or in order."""
        ordered = (
            [tensors[name] for name in self.workload.shapes] if isinstance(tensors, Mapping) else tensors
        )
        return np.concatenate([np.ravel(tensor) for tensor in ordered])

    def initial(self) -> dict[str, Array]:
        return self.dense(0, 0)

    def dense(self, round: int, client: int) -> dict[str, Array]:
        return self.split(self.flat(round, client))

    def sparse(self, round: int, client: int) -> tuple[Array, Array]:
        """Positions in the flat model, one in each run of SPARSITY and ascending, and their deltas."""
        count = self._values // SPARSITY
        offsets = np.random.default_rng([round, client]).integers(SPARSITY, size=count)
        return np.arange(count) * SPARSITY + offsets, self.flat(round, client)[:count]

    def mean(self, round: int, clients: range | None = None) -> Array:
        clients = clients or self.clients
        total = np.zeros(self._values)
        term = np.empty_like(total)
        for client in clients:
            total += np.multiply(self.flat(round, client), weight(client), out=term, dtype=np.float64)
        return total / sum(map(weight, clients))

    def mean_delta(self, round: int) -> Array:
        """Of the sparse updates."""
        total = np.zeros(self._values)
        for client in self.clients:
            positions, deltas = self.sparse(round, client)
            total[positions] += deltas.astype(np.float64) * weight(client)
        return total / self.total_weight
