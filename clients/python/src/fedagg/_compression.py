"""Lossy encodings of a delta. Each takes a flat array, and leaves in it what was not sent: the residual,
which goes into the next round's delta (error feedback)."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import ml_dtypes
import numpy as np

from ._tensors import SLAB_ELEMENTS, Array, DType

BLOCK = 256  # values for each scale, under "int8"


@dataclass(frozen=True)
class TopK:
    """Sends this fraction of each tensor's delta, the largest entries first, and carries the rest forward."""

    fraction: float

    def __post_init__(self) -> None:
        if not 0 < self.fraction <= 1:
            raise ValueError(f"expected a fraction above 0 and at most 1, such as 0.01, got {self.fraction}")

    def entries(self, size: int) -> int:
        """How many of that many are sent."""
        return min(size, max(1, round(self.fraction * size)))


Compression: TypeAlias = Literal["f16", "bf16", "int8"] | TopK | None

NARROW_TYPES: dict[Compression, DType] = {"f16": np.dtype(np.float16), "bf16": np.dtype(ml_dtypes.bfloat16)}


def check_compression(compression: Compression) -> None:
    if compression not in (None, "f16", "bf16", "int8") and not isinstance(compression, TopK):
        raise ValueError(
            f'expected the compression None, "f16", "bf16", "int8" or TopK(fraction), got {compression!r}'
        )


def has_feedback(compression: Compression) -> bool:
    return compression == "int8" or isinstance(compression, TopK)


def take_largest(delta: Array, count: int) -> tuple[Array, Array]:
    """The indices and values of the largest entries. A NaN ranks first, for the daemon to refuse."""
    chosen: Array = np.empty(0, np.int64)
    step = max(SLAB_ELEMENTS, count)
    for start in range(0, delta.size, step):
        candidates = np.concatenate([chosen, np.arange(start, min(start + step, delta.size))])
        chosen = candidates[np.argpartition(np.abs(delta[candidates]), -count)[-count:]]
    chosen.sort()
    values = delta[chosen]
    delta[chosen] = 0
    return chosen, values


def take_blocks(delta: Array) -> tuple[Array, Array]:
    """A scale for each block, and every value as a multiple of its scale from -127 to 127."""
    scales = np.empty(math.ceil(delta.size / BLOCK), np.float32)
    steps = np.empty(delta.size, np.int8)
    for start in range(0, delta.size, SLAB_ELEMENTS):
        slab = delta[start : start + SLAB_ELEMENTS]
        slab_scales = scales[start // BLOCK : (start + SLAB_ELEMENTS) // BLOCK]
        with np.errstate(all="ignore"):  # a value that is not finite shows in its scale, which is refused
            slab_scales[:] = np.maximum.reduceat(np.abs(slab), np.arange(0, slab.size, BLOCK)) / 127
            scale = np.repeat(slab_scales, BLOCK)[: slab.size]
            rounded = np.clip(np.nan_to_num(np.rint(slab / scale)), -127, 127)
            steps[start : start + slab.size] = rounded
            slab -= rounded * scale
    return scales, steps
