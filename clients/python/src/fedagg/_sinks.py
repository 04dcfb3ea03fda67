"""Writing one tensor's bytes to their place as they arrive, in bounded memory whatever the place's library,
device, type and strides."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np

from . import _opaque, _torch
from ._tensors import SLAB_ELEMENTS, Array, DType, Spec, bytes_of, pieces_of, tiles


class Sink(Protocol):
    """It takes all the bytes in row-major order, cut anywhere, and is then closed. If a download has to start
    again, the sink is dropped, and a new one is made."""

    def write(self, piece: memoryview) -> None: ...
    def close(self) -> None: ...


class Direct:
    """Fills a contiguous array of the right type, and then calls `done` with it."""

    def __init__(self, array: Array, done: Callable[[Array], object] = lambda _: None) -> None:
        self._array = array
        self._room = bytes_of(array)
        self._done = done

    def write(self, piece: memoryview) -> None:
        self._room[: len(piece)] = piece
        self._room = self._room[len(piece) :]

    def close(self) -> None:
        self._done(self._array)


class _Converting:
    """Gathers a tile's values, and leaves the conversion and the copy to the tensor's own library."""

    def __init__(self, tensor: Any, dtype: DType) -> None:
        self._tiles = tiles(tensor)
        self._tile = next(self._tiles)
        self._values = np.empty(min(math.prod(tensor.shape), SLAB_ELEMENTS), dtype)
        self._filled = 0

    def write(self, piece: memoryview) -> None:
        while piece:
            values = self._values[: math.prod(self._tile.shape)]
            room = bytes_of(values)[self._filled :]
            size = min(len(room), len(piece))
            room[:size], piece = piece[:size], piece[size:]
            self._filled += size
            if size == len(room):
                self._copy(values.reshape(self._tile.shape))
                self._tile, self._filled = next(self._tiles, None), 0

    def close(self) -> None:
        pass

    def _copy(self, values: Array) -> None:
        if isinstance(self._tile, np.ndarray):
            self._tile[...] = values
        else:
            _torch.copy_into(self._tile, values)


class Several:
    """Gives the same bytes to each of any number of sinks."""

    def __init__(self, sinks: Iterable[Sink]) -> None:
        self._sinks = list(sinks)

    def write(self, piece: memoryview) -> None:
        for sink in self._sinks:
            sink.write(piece)

    def close(self) -> None:
        for sink in self._sinks:
            sink.close()


def in_place(tensor: Any, dtype: DType) -> Sink:
    """For a NumPy array or a strided torch tensor, and values of that type."""
    if isinstance(tensor, np.ndarray):
        array = np.asarray(tensor)
        is_direct = array.dtype == dtype and array.flags.c_contiguous
        return Direct(array) if is_direct else _Converting(array, dtype)
    tensor = tensor.detach()
    if _torch.is_plain_memory(tensor) and _torch.type_name(tensor) == _opaque.type_name(dtype):
        return Direct(_torch.to_numpy(tensor), lambda _: _torch.note_written(tensor))
    return _Converting(tensor, dtype)


def whole(spec: Spec | Array, done: Callable[[Array], object]) -> Sink:
    """For a place that can only take a complete array, which `done` is given to keep."""
    return Direct(np.empty(spec.shape, spec.dtype), done)


def pour(array: Array, sink: Sink) -> None:
    for piece in pieces_of(array, array.dtype):
        sink.write(piece)
    sink.close()


def copy_of(array: Array) -> Array:
    """Unlike `array.copy()`, it leaves no scratch file's pages in memory."""
    copy = np.empty(array.shape, array.dtype)
    pour(array, Direct(copy))
    return copy
