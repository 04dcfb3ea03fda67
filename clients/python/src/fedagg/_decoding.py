"""From an update's payload, in whatever form it was sent, to dense arrays."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from ._blocks import step_bytes, unpack
from ._model import Snapshot
from ._tensors import Array, DType, dtype_from_code, is_float
from ._wire import Message, pb


class _Computed(Mapping[str, Array]):
    """Makes each array when it is asked for, and keeps none. A tied tensor is listed once, so that a norm
    counts it once, but can be looked up by any of its names."""

    def __init__(
        self, names: Iterable[str], compute: Callable[[str], Array], stored_as: Mapping[str, str]
    ) -> None:
        self._names = dict.fromkeys(names)
        self._stored_as = stored_as
        self._compute = compute

    def __getitem__(self, name: str) -> Array:
        if name not in self:
            raise KeyError(name)
        return self._compute(self._stored_as[name])

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._stored_as.get(name) in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _expand(payload: Array, sent: Message) -> Array:
    """A float tensor as a new, dense f64 array."""
    tensor = sent.tensor
    shape = tuple(tensor.shape)
    size = math.prod(shape)

    def read(of: DType, count: int, skip: int = 0) -> Array:
        return np.frombuffer(payload.data, of, count, sent.offset + skip)

    if tensor.layout == pb.BLOCKS:
        scales = read(np.dtype(np.float32), -(-size // tensor.block))
        packed = read(np.dtype(np.uint8), step_bytes(tensor.dtype, size), scales.nbytes)
        values = unpack(tensor.dtype, packed, size).astype(np.float64)
        values *= np.repeat(scales, tensor.block)[:size]
        return values.reshape(shape)
    dtype = dtype_from_code(tensor.dtype)
    if tensor.layout == pb.DENSE:
        return read(dtype, size).astype(np.float64).reshape(shape)
    indices = read(dtype_from_code(tensor.index_dtype), tensor.entries)
    row = shape[1:] if tensor.layout == pb.ROWS else ()
    expanded = np.zeros(shape if tensor.layout == pb.ROWS else size)
    expanded[indices] = read(dtype, tensor.entries * math.prod(row), indices.nbytes).reshape(
        len(indices), *row
    )
    return expanded.reshape(shape)


class ClientUpdate:
    """One client's update, after --max-weight and --clip-norm.

    `weights` and `delta` map the tensors that it sent, but for frozen and local ones, to new arrays, made at
    each lookup. Floats come as float64. Integers and booleans keep their type, and have no delta.
    """

    def __init__(self, header: Message, payload: Array, base: Snapshot) -> None:
        self.client: str = header.client
        self.weight: float = header.weight
        self.metrics: dict[str, float] = dict(sorted(header.metrics.items()))
        self._sent = {sent.tensor.name: sent for sent in header.tensors}
        self._payload = payload
        self._base = base.arrays
        self._stored_as = base.roles.stored_as

    def __repr__(self) -> str:
        return f"<ClientUpdate from {self.client!r}, weight {self.weight:g}, {len(self._sent)} tensors>"

    @property
    def weights(self) -> Mapping[str, Array]:
        return _Computed(self._sent, self._weights_of, self._stored_as)

    @property
    def delta(self) -> Mapping[str, Array]:
        floats = (name for name in self._sent if is_float(self._base[name].dtype))
        return _Computed(floats, self._delta_of, self._stored_as)

    def _weights_of(self, name: str) -> Array:
        sent, base = self._sent[name], self._base[name]
        if not is_float(base.dtype):
            values = np.frombuffer(self._payload.data, base.dtype, base.size, sent.offset)
            return values.reshape(base.shape).copy()
        if not sent.delta and sent.scale == 1:
            return _expand(self._payload, sent)
        values = self._delta_of(name)
        values += base
        return values

    def _delta_of(self, name: str) -> Array:
        sent = self._sent[name]
        values = _expand(self._payload, sent)
        if not sent.delta:
            values -= self._base[name]
        if sent.scale != 1:
            values *= sent.scale
        return values
