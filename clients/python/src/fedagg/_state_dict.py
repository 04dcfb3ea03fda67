"""Reading what a user gives as tensors: the leaves that its adapter finds.

Whatever cannot travel is found here, before anything is sent, and the error names it and the remedy.
"""

from typing import Any

import numpy as np

from . import _torch
from ._adapters import adapt
from ._adapters.tree import Tree
from ._errors import warn
from ._sparse import Sparse
from ._tensors import Array, Tensors


def named(tensors: Tensors) -> dict[str, Any]:
    """Each value is a NumPy array, a torch tensor or a Sparse. No array or torch tensor is copied."""
    adapter = adapt(tensors)
    # A sparse buffer holds values, whereas a sparse tensor that the user puts in a dict is a delta.
    holds_values = not isinstance(adapter, Tree) or _torch.is_state_dict(adapter.model)
    variables: dict[int, Array] = {}  # each is read once, so that a variable with two names stays tied
    values = {}
    for name, value in adapter.tensors().items():
        check_name(name)
        if _torch.is_opaque_extra_state(name, value):
            _warn_of_extra_state(name, value)
        elif isinstance(value, np.ndarray | Sparse):
            values[name] = np.asarray(value) if isinstance(value, np.ndarray) else value
        elif _torch.is_tensor(value):
            if fault := _torch.why_unreadable(value):
                raise TypeError(f"tensor {name!r} {fault}")
            values[name] = value.to_dense() if holds_values and _torch.is_sparse(value) else value
        elif is_variable(value):
            if id(value) not in variables:
                variables[id(value)] = _to_array(name, value)
            values[name] = variables[id(value)]
        else:
            values[name] = _to_array(name, value)
    return values


def check_name(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"expected a tensor's name to be a str, got {name!r}; convert it with str()")


def is_variable(value: object) -> bool:
    """Whether it is a Keras or TensorFlow variable."""
    return hasattr(value, "assign")


def _warn_of_extra_state(name: str, value: object) -> None:
    if value is not None:
        warn(
            f"{name!r} is a {type(value).__name__}, not a tensor, so it stays at this site; to share it, "
            "return a tensor from get_extra_state, or keep it in a buffer",
            UserWarning,
        )


def _to_array(name: str, value: Any) -> Array:
    if "_packed_params" in name:
        raise TypeError(f"tensor {name!r} {_torch.QUANTISED}")
    found = f"{name!r} is a {type(value).__name__} that cannot be read as one tensor"
    remedy = (
        "give each tensor in it a name of its own"
        if isinstance(value, list | tuple)
        else "convert it to a NumPy array, or pass a dict without it"
    )
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{found}; {remedy}") from error
    if array.dtype.kind in "OSU":
        raise TypeError(f"{found}; {remedy}")
    if isinstance(value, int | list | tuple) and array.dtype == int:
        return array.astype(np.int64, copy=False)  # on Windows, NumPy 1 makes Python's integers 32 bits wide
    return array
