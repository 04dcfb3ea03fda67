"""Lossy encodings of a delta. Each takes a flat array, and leaves in it what was not sent: the residual,
which goes into the next round's delta (error feedback)."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import ml_dtypes
import numpy as np

from ._blocks import INT4, INT8, Blocks
from ._tensors import SLAB_ELEMENTS, Array, DType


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


Compression: TypeAlias = Literal["f16", "bf16", "int8", "int4"] | TopK | None

NARROW_TYPES: dict[Compression, DType] = {"f16": np.dtype(np.float16), "bf16": np.dtype(ml_dtypes.bfloat16)}
BLOCK_TYPES: dict[Compression, Blocks] = {"int8": INT8, "int4": INT4}


def check_compression(compression: Compression) -> None:
    if compression not in (None, *NARROW_TYPES, *BLOCK_TYPES) and not isinstance(compression, TopK):
        raise ValueError(
            'expected the compression None, "f16", "bf16", "int8", "int4" or TopK(fraction), '
            f"got {compression!r}"
        )


def has_feedback(compression: Compression) -> bool:
    return compression in BLOCK_TYPES or isinstance(compression, TopK)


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
