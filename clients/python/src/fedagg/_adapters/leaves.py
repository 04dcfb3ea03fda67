"""The leaves of a tree: which of them are tensors, and how to make a new one of the same kind."""

import sys
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from .. import _torch
from .._tensors import Array, identity, to_numpy

_MOST_AXES = 64  # NumPy's limit


def is_numbers(value: object, axes: int = 0) -> bool:
    """Whether it is a number, or a list or plain tuple of nothing but numbers, at any depth."""
    if isinstance(value, list) or type(value) is tuple:
        return len(value) > 0 and axes < _MOST_AXES and all(is_numbers(each, axes + 1) for each in value)
    return isinstance(value, int | float | np.generic)


def is_jax(value: object) -> bool:
    """A JAX array, or the description of one that `jax.eval_shape` gives."""
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.Array | jax.ShapeDtypeStruct)


def is_random_key(value: Any) -> bool:
    if not is_jax(value):
        return False
    types = sys.modules["jax"].dtypes
    return bool(types.issubdtype(value.dtype, types.prng_key))


def check_not_legacy_key(name: str, value: Any) -> None:
    """Nothing tells such a key from data, so it is neither averaged nor left out in silence."""
    if is_jax(value) and value.dtype == np.uint32 and value.shape[-1:] == (2,):
        raise TypeError(
            f"{name!r} looks like a key from jax.random.PRNGKey, which must not be averaged; make it with "
            "jax.random.key, and it stays at this site. If it is data, pass it as a NumPy array"
        )


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or _torch.is_tensor(value) or is_jax(value)


def is_written_in_place(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return bool(value.flags.writeable)
    return _torch.is_tensor(value) or hasattr(value, "assign")


def untied(values: Mapping[str, Any]) -> dict[str, Array]:
    """As NumPy arrays that share no memory. Immutable arrays that start as one are still trained apart."""
    seen: set[Hashable] = set()
    arrays = {}
    for name, value in values.items():
        array = to_numpy(value)
        arrays[name] = array.copy() if identity(array) in seen else array
        seen.add(identity(arrays[name]))
    return arrays


def like(old: Any, array: Array) -> Any:
    """The array's values in the library and type of `old`, and on its device."""
    if is_jax(old):
        # An array that JAX was free to place stays so, or else jitted functions would be compiled again.
        sharding = old.sharding if getattr(old, "committed", True) else None
        return sys.modules["jax"].device_put(array.astype(old.dtype, copy=False), sharding)
    if _torch.is_tensor(old):
        return _torch.in_layout_of(old, array).to(old.device, old.dtype).requires_grad_(old.requires_grad)
    if isinstance(old, np.ndarray):
        return array.astype(old.dtype, copy=False)
    if isinstance(old, np.generic):
        return array[()]
    if is_numbers(old):
        return _nested_like(old, array.tolist())
    return array


def _nested_like(old: Any, values: Any) -> Any:
    return type(old)(map(_nested_like, old, values)) if isinstance(old, list | tuple) else values


class Replacement:
    """A slot that makes a new array like `old` as soon as its values have come, so that a model for a GPU is
    never all in the host's memory."""

    def __init__(self, old: Any) -> None:
        self._old = old
        self.shape, self.dtype = tuple(old.shape), old.dtype
        self.value: Any = None

    def assign(self, array: Array) -> None:
        self.value = like(self._old, array)
