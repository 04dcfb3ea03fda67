"""From the user's tensors to a header's rows and a payload. A row needs only a tensor's type and shape, so no
value is read, converted or compressed until its turn in the stream comes."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from . import _torch
from ._compression import (
    BLOCK_TYPES,
    NARROW_TYPES,
    Compression,
    TopK,
    has_feedback,
    take_largest,
)
from ._sparse import Sparse
from ._tensors import Array, DType, code_of, dense, describe, dtype_of, is_float, pieces_of, slabs
from ._wire import Buffer, Message, pb

_F32, _F64 = np.dtype(np.float32), np.dtype(np.float64)


@dataclass(frozen=True)
class Part:
    """One tensor of a payload."""

    description: Message
    width: int  # of a value, in bytes
    pieces: Callable[[], Iterator[Buffer]]


class Payload:
    """Tensors with the widest types first, which keeps them aligned in the daemon with no padding."""

    def __init__(self, parts: list[Part]) -> None:
        self._parts = sorted(parts, key=lambda part: -part.width)
        self.descriptions = [part.description for part in self._parts]

    def pieces(self, skipped: Collection[int] = ()) -> Iterator[Buffer]:
        """The bytes of every tensor whose place in `descriptions` is not `skipped`."""
        for place, part in enumerate(self._parts):
            if place not in skipped:
                yield from part.pieces()


class Residuals(Protocol):
    def load(self, name: str) -> Array | None: ...
    def save(self, name: str, residual: Array) -> None: ...


def exact_part(name: str, value: Any) -> Part:
    tensor = dense(value)
    dtype = dtype_of(name, tensor)
    return Part(describe(name, dtype, tensor.shape), dtype.itemsize, partial(pieces_of, tensor, dtype))


def _narrowed(name: str, tensor: Any, dtype: DType) -> Iterator[Buffer]:
    pieces = pieces_of(tensor, dtype)
    while True:
        try:
            with np.errstate(over="raise"):
                piece = next(pieces, None)
        except FloatingPointError:
            raise ValueError(f'tensor {name!r} has a value too large for {dtype}; try "bf16"') from None
        if piece is None:
            return
        yield piece


def _index_type(least: int, greatest: int) -> DType:
    return np.dtype(np.int32 if least >= 0 and greatest < 2**31 else np.int64)


@dataclass(frozen=True)
class Encoder:
    """`base` is what to subtract to get a delta, or None if the tensors are deltas already."""

    compression: Compression = None
    base: Mapping[str, Array] | None = None
    residuals: Residuals | None = None  # for lossy compression
    # These are sent exactly, since rounding or a residual can overshoot and make a variance negative.
    statistics: Collection[str] = ()

    def encode(self, name: str, value: Any) -> Part:
        if _torch.is_sparse(value):
            value = Sparse(*_torch.sparse_entries(value), value.shape)
        if isinstance(value, Sparse):
            return self._sparse(name, value)
        tensor = dense(value)
        if self.residuals and has_feedback(self.compression) and self._may_be_lossy(name, tensor):
            return self._lossy(name, tensor, self.residuals)
        dtype, pieces = self._values(name, tensor)
        return Part(describe(name, dtype, tensor.shape), dtype.itemsize, pieces)

    def _values(self, name: str, tensor: Any) -> tuple[DType, Callable[[], Iterator[Buffer]]]:
        dtype = dtype_of(name, tensor)
        narrow = None if name in self.statistics else NARROW_TYPES.get(self.compression)
        if narrow is not None and is_float(dtype) and narrow.itemsize < dtype.itemsize:
            return narrow, partial(_narrowed, name, tensor, narrow)
        return dtype, partial(pieces_of, tensor, dtype)

    def _sparse(self, name: str, sparse: Sparse) -> Part:
        dtype, values = self._values(name, sparse.values)
        index_type = _index_type(sparse.indices.min(initial=0), sparse.indices.max(initial=0))

        def pieces() -> Iterator[Buffer]:
            yield from pieces_of(sparse.indices, index_type)
            yield from values()

        layout = {
            "layout": pb.ROWS if sparse.values.ndim > 1 else pb.SPARSE,
            "index_dtype": code_of(index_type),
            "entries": len(sparse.indices),
        }
        return Part(describe(name, dtype, sparse.shape, **layout), dtype.itemsize, pieces)

    def _may_be_lossy(self, name: str, tensor: Any) -> bool:
        """A tensor that does not fit the model goes as it is, and the daemon's refusal says what is wrong."""
        fits = self.base is None or (name in self.base and self.base[name].shape == tuple(tensor.shape))
        return (
            fits
            and is_float(dtype_of(name, tensor))
            and 0 not in tensor.shape
            and name not in self.statistics
        )

    def _lossy(self, name: str, tensor: Any, residuals: Residuals) -> Part:
        dtype = _F64 if dtype_of(name, tensor) == _F64 else _F32
        size = math.prod(tensor.shape)
        take: Callable[[Array], tuple[Array, Array]]
        value_type: DType
        if isinstance(self.compression, TopK):
            entries = self.compression.entries(size)
            take = partial(take_largest, count=entries)
            key_type, value_type = _index_type(0, size - 1), dtype
            layout = {"layout": pb.SPARSE, "index_dtype": code_of(key_type), "entries": entries}
            description = describe(name, dtype, tensor.shape, **layout)
        else:
            blocks = BLOCK_TYPES[self.compression]
            take = blocks.take
            key_type, value_type = _F32, np.dtype(np.uint8)
            description = pb.Tensor(
                name=name, dtype=blocks.code, shape=tensor.shape, layout=pb.BLOCKS, block=blocks.block
            )

        def pieces() -> Iterator[Buffer]:
            delta = self._delta(name, tensor, dtype, residuals.load(name))
            keys, values = take(delta)
            residuals.save(name, delta)
            yield from pieces_of(keys, key_type)
            yield from pieces_of(values, value_type)

        return Part(description, value_type.itemsize, pieces)

    def _delta(self, name: str, tensor: Any, dtype: DType, unsent: Array | None) -> Array:
        """This round's change, plus what earlier rounds left unsent."""
        size = math.prod(tensor.shape)
        delta = (
            np.zeros(size, dtype)
            if unsent is None or unsent.size != size
            else unsent.astype(dtype, copy=False)
        )
        bases = None if self.base is None else slabs(self.base[name], dtype)
        start = 0
        for slab in slabs(tensor, dtype):
            delta[start : start + slab.size] += slab if bases is None else slab - next(bases)
            start += slab.size
        return delta
