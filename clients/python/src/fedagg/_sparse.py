"""Deltas that are mostly zero."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from ._tensors import to_numpy


class Sparse:
    """A delta from the round's model, with absent entries zero.

    If `values` has one axis, `indices` are positions in the flattened tensor. Otherwise they are positions
    along its first axis, and `values` holds those rows whole. No index may come twice.
    """

    def __init__(self, indices: Any, values: Any, shape: Iterable[int]) -> None:
        self.indices = to_numpy(indices)
        self.values = to_numpy(values)
        self.shape = tuple(map(operator.index, shape))
        if self.indices.ndim != 1 or (
            self.indices.size and not np.issubdtype(self.indices.dtype, np.integer)
        ):
            raise ValueError(
                f"expected indices that are integers on one axis, got {self.indices.dtype} of shape "
                f"{list(self.indices.shape)}; numpy.ravel_multi_index turns coordinates into those"
            )
        expected = (len(self.indices), *(self.shape[1:] if self.values.ndim > 1 else ()))
        if self.values.shape != expected:
            raise ValueError(f"expected values of shape {list(expected)}, got {list(self.values.shape)}")

    def __repr__(self) -> str:
        unit = "rows" if self.values.ndim > 1 else "entries"
        return f"<Sparse {self.values.dtype}{list(self.shape)}, {len(self.indices)} {unit}>"
