"""Noticing an update that is only the model that the client was given."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _torch
from ._model import Snapshot
from ._sparse import Sparse
from ._tensors import DType, checksum, dense, dtype_of, is_float, slabs


def _is_exact_in(dtype: DType, name: str, tensor: Any) -> bool:
    """Whether that type can hold its values."""
    own = dtype_of(name, tensor)
    with np.errstate(all="ignore"):
        return own == dtype or all(
            np.array_equal(slab.astype(dtype).astype(own), slab) for slab in slabs(tensor, own)
        )


def _is_as_given(name: str, value: Any, model: Snapshot, delta: bool) -> bool:
    if isinstance(value, Sparse) or _torch.is_sparse(value):
        return False
    tensor, spec = dense(value), model.specs[name]
    if delta and is_float(spec.dtype):  # integers are always sent whole
        return not any(slab.any() for slab in slabs(tensor, dtype_of(name, tensor)))
    given = model.checksums.get(spec.name)
    return (
        given is not None and _is_exact_in(spec.dtype, name, tensor) and checksum(tensor, spec.dtype) == given
    )


def is_unchanged(tensors: Mapping[str, Any], model: Snapshot, *, delta: bool) -> bool:
    """For an update that the daemon has accepted, and that therefore has the model's shapes.

    It starts with the smallest tensor and stops at the first that differs, so a trained model costs almost
    nothing.
    """
    given, tensors = model.users_tensors(model.specs), model.roles.rename(tensors)
    names = (given.keys() & tensors.keys()) - model.roles.frozen - model.roles.local
    in_order = sorted(names, key=lambda name: given[name].nbytes)
    return bool(names) and all(_is_as_given(name, tensors[name], model, delta) for name in in_order)
