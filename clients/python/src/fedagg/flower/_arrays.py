"""Arrays as Flower holds them, and as fedagg does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from flwr.app import Array, ArrayRecord

Arrays = dict[str, np.ndarray]


def numbered(arrays: Sequence[np.ndarray]) -> Arrays:
    """Flower's own names for a list of arrays."""
    return {str(position): array for position, array in enumerate(arrays)}


def arrays_of(record: ArrayRecord) -> Arrays:
    return {name: array.numpy() for name, array in record.items()}


def record_of(arrays: Mapping[str, np.ndarray]) -> ArrayRecord:
    # Flower stores arrays as .npy, which has no bf16.
    return ArrayRecord(
        {
            name: Array(array.astype(np.float32) if array.dtype.name == "bfloat16" else array)
            for name, array in arrays.items()
        }
    )
