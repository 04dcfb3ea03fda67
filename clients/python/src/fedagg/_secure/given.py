"""The tensors that a caller gave for a masked update, checked as the daemon would check a plain one."""

import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import _scratch, _torch
from .._errors import Refused, temporary_file_errors
from .._sparse import Sparse
from .._tensors import Array, DType, Spec, bytes_of, dense, dtype_of, is_float, slabs, tiles
from .context import Base


class Given(NamedTuple):
    """`slabs` can be called again and again. It cuts the values where those of the model's tensor are cut."""

    dtype: DType
    is_delta: bool
    slabs: Callable[[], Iterator[Array]]


def _check_fit(spec: Spec, dtype: DType, shape: tuple[int, ...], *, is_sparse: bool) -> None:
    if shape != spec.shape:
        message = f"tensor {spec.name!r} has the shape {list(shape)}, and the model's has {list(spec.shape)}"
        raise Refused(message, "shape_mismatch", spec.name)
    if not (is_float(dtype) if is_float(spec.dtype) else dtype == spec.dtype and not is_sparse):
        kind = f"sparse {dtype}" if is_sparse else dtype
        message = f"tensor {spec.name!r} is {kind}, which does not suit the model's {spec.dtype}"
        raise Refused(message, "type_mismatch", spec.name)


def _read_sparse(spec: Spec, sparse: Sparse, model: Array) -> Given:
    dtype = dtype_of(spec.name, sparse.values)
    _check_fit(spec, dtype, sparse.shape, is_sparse=True)
    order = np.argsort(sparse.indices)
    indices, width = sparse.indices[order].astype(np.int64), math.prod(sparse.values.shape[1:])
    count = spec.shape[0] if sparse.values.ndim > 1 else model.size
    if np.any(indices < 0) or np.any(indices >= count) or np.any(np.diff(indices) == 0):
        message = f"tensor {spec.name!r} has an index that is out of range or repeated"
        raise Refused(message, "bad_index", spec.name)
    places = (indices[:, None] * width + np.arange(width)).reshape(-1)
    values = sparse.values[order].reshape(-1)

    def spread() -> Iterator[Array]:
        start = 0
        for tile in tiles(model):
            slab = np.zeros(tile.size, dtype)
            first, last = np.searchsorted(places, [start, start + tile.size])
            slab[places[first:last] - start] = values[first:last]
            start += tile.size
            yield slab

    return Given(dtype, True, spread)


def read_given(tensors: Mapping[str, Any], base: Base, *, delta: bool) -> dict[str, Given]:
    """Leaves out the frozen and local tensors. No dense tensor is copied."""
    model, found = base.snapshot, {}
    selected = model.roles.select(tensors)
    for name, value in selected.items():
        if name not in model.roles.stored_as:
            refused = Refused(f"the model has no tensor {name!r}", "unknown_tensor", name)
            model.roles.add_remedy(refused, selected)
            raise refused
        if name not in base.sent:
            continue
        spec = model.specs[name]
        if _torch.is_sparse(value):
            found[name] = _read_sparse(
                spec, Sparse(*_torch.sparse_entries(value), value.shape), model.arrays[name]
            )
        elif isinstance(value, Sparse):
            found[name] = _read_sparse(spec, value, model.arrays[name])
        else:
            tensor = dense(value)
            dtype = dtype_of(name, tensor)
            _check_fit(spec, dtype, tuple(tensor.shape), is_sparse=False)
            found[name] = Given(dtype, delta and is_float(dtype), partial(slabs, tensor, dtype))
    return found


class Copies:
    """A scratch file for the updates that wait while the caller trains its other names."""

    def __init__(self, directory: str | os.PathLike[str] | None) -> None:
        with temporary_file_errors("an update"):
            self._file = _scratch.create(directory)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def keep(self, given: Given) -> Given:
        with self._lock, temporary_file_errors("an update"):
            offset = self._file.seek(0, os.SEEK_END)
            sizes = [self._file.write(bytes_of(slab)) for slab in given.slabs()]
            self._file.flush()
        return given._replace(slabs=partial(self._read, offset, sizes, given.dtype))

    def _read(self, offset: int, sizes: list[int], dtype: DType) -> Iterator[Array]:
        for size in sizes:
            with self._lock, temporary_file_errors("an update"):
                self._file.seek(offset)
                data = self._file.read(size)
            offset += size
            yield np.frombuffer(data, dtype)
