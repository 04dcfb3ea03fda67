"""Reading what a user gives as tensors: a module, its state dict, or any flat mapping.

Whatever cannot travel is found here, before anything is sent, and the error names it and the remedy.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _torch
from ._errors import warn
from ._sparse import Sparse
from ._tensors import Array, Tensors, identity


def named(tensors: Tensors) -> dict[str, Any]:
    """Each value is a NumPy array, a torch tensor or a Sparse. No array or torch tensor is copied."""
    state = state_of(tensors)
    # A sparse buffer holds values, whereas a sparse tensor that the user puts in a dict is a delta.
    holds_values = state is not tensors or _torch.is_state_dict(state)
    variables: dict[int, Array] = {}  # each is read once, so that a variable with two names stays tied
    values = {}
    for name, value in state.items():
        check_entry(name, value)
        if is_opaque_extra_state(name, value):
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


def state_of(tensors: Tensors) -> Mapping[str, Any]:
    if isinstance(tensors, Mapping):
        return tensors
    if not hasattr(tensors, "state_dict"):
        example = ", as in {v.path: v for v in model.weights}" if hasattr(tensors, "weights") else ""
        raise TypeError(
            f"expected a module or a mapping from names to tensors{example}, got {type(tensors).__name__}; "
            "tensors are matched by name, never by position"
        )
    return tensors.state_dict()


def check_entry(name: object, value: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"expected a tensor's name to be a str, got {name!r}; convert it with str()")
    if isinstance(value, Mapping) and not is_opaque_extra_state(name, value):
        raise TypeError(
            f"{name!r} is a nested dict, not a tensor; flatten it so that each tensor has a name of its own, "
            "for example with flax.traverse_util.flatten_dict(tree, sep='.')"
        )


def is_variable(value: object) -> bool:
    """Whether it is a Keras or TensorFlow variable."""
    return hasattr(value, "assign")


def is_extra_state(name: str) -> bool:
    """Whether the entry comes from a torch module's `get_extra_state`."""
    return name.rpartition(".")[2] == "_extra_state"


def is_opaque_extra_state(name: str, value: object) -> bool:
    return is_extra_state(name) and not hasattr(value, "shape")


def running_statistics(tensors: Tensors, values: Mapping[str, Any]) -> set[str] | None:
    """Which of a module's `values` no gradient trains: its buffers and extra state. A dict cannot tell."""
    if not _torch.is_module(tensors):
        return None
    module: Any = tensors
    # A hook may give a state dict's entry another name, or a copy of the buffer, so both are compared.
    buffers = dict(module.named_buffers(remove_duplicate=False))
    untrained = set(map(identity, buffers.values()))
    trained = set(map(identity, module.parameters()))
    return {
        name
        for name, value in values.items()
        if (name in buffers or is_extra_state(name) or identity(value) in untrained)
        and identity(value) not in trained
    }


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
    return array
