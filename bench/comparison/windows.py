"""A model too large to hold twice. Each tensor of each update is a window on one small array of random
values, so the updates take no memory, and one reference serves every tensor.
"""

import math
from collections.abc import Callable

import numpy as np

from .updates import Array, weight

CLIENTS = 4
_TENSORS = 80
_STRIDE = 16  # values from one window to the next


class Windows:
    def __init__(self, model_bytes: int) -> None:
        self.names = [f"layer{number:02}.weight" for number in range(_TENSORS)]
        self._length = math.ceil(model_bytes / 4 / _TENSORS)
        self._span = self._length + _STRIDE * _TENSORS
        self._pool = 1 + np.random.default_rng(1).random(self._span + _STRIDE * (CLIENTS + 1), np.float32)

    def _row(self, number: int) -> Array:
        return self._pool[_STRIDE * number :][: self._span]

    def _split(self, row: Array) -> dict[str, Array]:
        return {name: row[_STRIDE * at :][: self._length] for at, name in enumerate(self.names)}

    def initial(self) -> dict[str, Array]:
        return self._split(self._row(CLIENTS))

    def update(self, client: int) -> dict[str, Array]:
        return self._split(self._row(client))

    def expected(self, combine: Callable[[Array, Array], Array]) -> dict[str, Array]:
        """The next version in f64. `combine` is given the model, and a row for each client."""
        rows = np.array([self._row(client) for client in range(CLIENTS)], np.float64)
        return self._split(combine(self._row(CLIENTS).astype(np.float64), rows))


def mean(model: Array, rows: Array) -> Array:
    return np.asarray(np.average(rows, axis=0, weights=[weight(client) for client in range(CLIENTS)]))


def median(model: Array, rows: Array) -> Array:
    return np.asarray(np.median(rows, axis=0))


def adam(model: Array, rows: Array) -> Array:
    """The first step, with the daemon's default options."""
    change = mean(model, rows) - model
    return np.asarray(model + 0.1 * (0.1 * change) / (np.sqrt(0.01 * change**2) + 0.001))
