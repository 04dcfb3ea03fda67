"""Noticing an update that is only the model that the client was given."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _torch
from ._model import Snapshot
from ._sparse import Sparse
from ._tensors import Array, dense, dtype_of, slabs

_STRIDE = 1 << 14  # values that are compared at a time


def _equals(name: str, value: Any, expected: Array) -> bool:
    if isinstance(value, Sparse) or _torch.is_sparse(value):
        return False
    tensor, start = dense(value), 0
    for slab in slabs(tensor, dtype_of(name, tensor)):
        for offset in range(0, slab.size, _STRIDE):
            piece = slab[offset : offset + _STRIDE]
            if not np.array_equal(piece, expected[start : start + piece.size]):
                return False
            start += piece.size
    return True


def is_unchanged(tensors: Mapping[str, Any], model: Snapshot, *, delta: bool) -> bool:
    """For an update that the daemon has accepted, and that therefore has the model's shapes.

    It starts with the smallest tensor and stops at the first difference, so a trained model costs almost
    nothing.
    """
    given, tensors = model.model_arrays(), model.roles.rename(tensors)
    names = (given.keys() & tensors.keys()) - model.roles.frozen - model.roles.local
    for name in sorted(names, key=lambda name: given[name].size):
        expected = given[name].reshape(-1)
        if delta and expected.dtype.kind not in "iub":  # integers are always sent whole
            expected = np.broadcast_to(np.zeros((), expected.dtype), expected.size)
        if not _equals(name, tensors[name], expected):
            return False
    return bool(names)
