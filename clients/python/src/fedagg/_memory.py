"""Finding tensors that have memory in common, as a transposed or sliced view has with its original."""

import types
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ._tensors import Array, Layout, identity

_MOST_WORK: Any = 100_000  # of NumPy's exact test, which takes exponential time for the worst strides


def _bounds(layout: Layout) -> tuple[int, int]:
    """The address of the first byte, and of the one after the last."""
    reaches = [(size - 1) * stride for size, stride in zip(layout.shape, layout.strides, strict=True)]
    low = layout.address + sum(reach for reach in reaches if reach < 0)
    return low, low + sum(map(abs, reaches)) + layout.dtype.itemsize


def _stand_in(layout: Layout) -> Array:
    """An array at the same addresses. They may be a GPU's, so it must never be read."""
    interface = {
        "version": 3,
        "data": (layout.address, True),
        "typestr": f"|V{layout.dtype.itemsize}",
        "shape": layout.shape,
        "strides": layout.strides,
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))


def _overlap(one: Layout, other: Layout) -> bool:
    """Bounds are not enough, since the left and right columns of one matrix interleave."""
    try:
        return one.device == other.device and np.shares_memory(_stand_in(one), _stand_in(other), _MOST_WORK)
    except RuntimeError:  # NumPy gave up
        return True


def sharing(tensors: Mapping[str, Any], kept: Collection[str]) -> set[str]:
    """The names that are not `kept`, but have some memory in common with one that is."""
    others = [name for name in tensors if name not in kept]
    if not others or len(others) == len(tensors):
        return set()
    identities = {identity(tensor) for name, tensor in tensors.items() if name in kept}
    layouts = [each for each in identities if isinstance(each, Layout)]
    lows, highs = np.array([_bounds(layout) for layout in layouts], np.uint64).reshape(-1, 2).T

    def shares(own: object) -> bool:
        if not isinstance(own, Layout):
            return own in identities
        low, high = np.array(_bounds(own), np.uint64)
        return any(_overlap(own, layouts[near]) for near in np.flatnonzero((lows < high) & (highs > low)))

    return {name for name in others if shares(identity(tensors[name]))}
