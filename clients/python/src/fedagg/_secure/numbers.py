"""How a delta becomes words."""

from typing import NamedTuple

import numpy as np

from .._tensors import Array, DType, is_float
from .._wire import Message

LEAST_WEIGHT, GREATEST_WEIGHT = 2.0**-32, 2.0**53
_WIDENING = 2.0**24
_WIDEST_RANGE = 2.0**1000


class Format(NamedTuple):
    word: DType
    scale: float
    range: float

    @classmethod
    def of(cls, dtype: DType, is_statistic: bool, magnitude: float, terms: Message) -> "Format":
        """For a tensor of the model, whose largest magnitude is given."""
        is_wide = is_statistic or not is_float(dtype)
        limit = terms.range * max(1.0, magnitude) * (_WIDENING if is_wide else 1)
        limit = min(max(limit, terms.clip_norm if terms.is_private else 0), _WIDEST_RANGE)
        if is_wide or dtype.itemsize == 8:
            return cls(np.dtype("<u8"), 2.0**62, limit)
        return cls(np.dtype("<u4"), 2.0**30, limit)

    def words(self, delta: Array, share: float, *, toward_zero: bool) -> Array:
        """Overwrites `delta`. `share` is the site's part of the sharers' weight."""
        delta *= share * self.scale / self.range
        if not toward_zero:
            np.rint(delta, out=delta)
        return delta.astype(f"<i{self.word.itemsize}").view(self.word)


def advertised_weight(weight: float, terms: Message) -> float:
    return 1.0 if terms.is_private else min(weight, terms.max_weight or weight)


def subtract(values: Array, base: Array) -> Array:
    """In f64. The difference of two integers is exact before it is converted."""
    if is_float(base.dtype) or base.dtype.itemsize < 8:
        return np.subtract(values, base, dtype=np.float64)
    distance = np.maximum(values, base).view(np.uint64) - np.minimum(values, base).view(np.uint64)
    return distance.astype(np.float64) * np.where(values < base, -1, 1)
