"""Rebuilding a tensor from an earlier version and the 8-bit deltas of --download-compression.

The arithmetic is fixed to the bit by docs/reference/protocol.md, since the result must match a digest.
"""

import contextlib
import io
import math
from collections.abc import Mapping
from typing import IO, NamedTuple, cast

import numpy as np

from . import _scratch
from ._errors import Error, temporary_file_errors
from ._sinks import Sink
from ._tensors import Array, Spec, bytes_of, is_float
from ._wire import Message, pb

MOST_DELTAS = 7  # more would be larger than the values themselves, whatever their type
BLOCKS = [1 << bits for bits in range(4, 13)]
_SCALE = np.dtype("<f4")
_TILE = 1 << 18  # values that are rebuilt at once; a whole number of blocks
_IN_MEMORY = 4 << 20  # bytes of one tensor's deltas; more wait in a scratch file


class WrongBase(Exception):
    """The earlier version lacks a tensor, or has it in another form, so the whole version is needed."""


class Chain(NamedTuple):
    """One tensor's deltas, oldest first. Each has a scale for every `block` values, then a code for each."""

    base: Array
    block: int
    length: int

    @property
    def scale_bytes(self) -> int:
        return math.ceil(self.base.size / self.block) * _SCALE.itemsize

    @property
    def nbytes(self) -> int:
        return self.length * (self.scale_bytes + self.base.size)


def _malformed(header: Message, fault: str) -> Error:
    return Error(
        f"the daemon's download of version {header.version} is malformed: {fault}; check that the daemon is "
        "not newer than this package"
    )


def read_chains(header: Message, request: Message, earlier: Mapping[str, Array]) -> dict[str, Chain]:
    """The tensors that come as deltas, by name. It checks all that the header says of them."""
    if header.deltas and not request.HasField("delta_base"):
        raise _malformed(header, "it has deltas, which this client did not ask for")
    if header.deltas > MOST_DELTAS:
        raise _malformed(header, f"it has {header.deltas} deltas, and the limit is {MOST_DELTAS}")
    if header.deltas and header.deltas != header.version - request.delta_base:
        raise _malformed(
            header, f"{header.deltas} deltas cannot lead to it from version {request.delta_base}"
        )
    chains, size = {}, 0
    for row in header.tensors:
        if row.tied_to or row.withheld:
            continue
        spec = Spec.read(row)
        if row.layout == pb.DENSE:
            size += spec.nbytes
            continue
        if row.layout != pb.BLOCKS or not header.deltas or not is_float(spec.dtype):
            raise _malformed(header, f"tensor {row.name!r} is neither dense nor a delta of floats")
        if row.block not in BLOCKS:
            raise _malformed(header, f"tensor {row.name!r} has blocks of {row.block}, not one of {BLOCKS}")
        base = earlier.get(row.name)
        if base is None or (base.dtype, base.shape) != (spec.dtype, spec.shape):
            raise WrongBase
        chains[row.name] = Chain(base, row.block, header.deltas)
        size += chains[row.name].nbytes
    if size != header.payload_bytes:
        raise _malformed(header, f"its tensors add up to {size} bytes, not {header.payload_bytes}")
    return chains


def _add(values: Array, scales: Array, codes: Array, block: int) -> Array:
    with np.errstate(all="ignore"):  # a damaged delta shows in the digest
        change = np.repeat(scales, block)[: len(codes)]
        change *= codes
        if values.dtype == np.float64:
            return cast(Array, values + change)
        change += values.astype(np.float32, copy=False)
        return change.astype(values.dtype, copy=False)


def _room_for(size: int) -> IO[bytes]:
    if size > _IN_MEMORY:
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
            file = on_failure.enter_context(_scratch.create())
            _scratch.reserve(file, size)
            on_failure.pop_all()
            return file
    return io.BytesIO()


class Rebuilding:
    """A sink for a chain's bytes. Once it has them all, it writes the new values to `sink`, in tiles."""

    def __init__(self, chain: Chain, sink: Sink) -> None:
        self._chain = chain
        self._sink = sink
        self._deltas = _room_for(chain.nbytes)

    def __del__(self) -> None:
        with contextlib.suppress(OSError):  # a download that starts again drops its sink
            self._deltas.close()

    def write(self, piece: memoryview) -> None:
        with temporary_file_errors("a tensor's deltas"):
            self._deltas.write(piece)

    def close(self) -> None:
        base, block = self._chain.base.reshape(-1), self._chain.block
        for start in range(0, base.size, _TILE):
            values = tile = base[start : start + _TILE]
            for number in range(self._chain.length):
                values = _add(values, *self._read(number, start, tile.size), block)
            _scratch.drop_pages(tile)
            self._sink.write(bytes_of(values))
        self._deltas.close()
        self._sink.close()

    def _read(self, number: int, start: int, count: int) -> tuple[Array, Array]:
        """The scales and the codes that one delta has for a tile."""
        chain = self._chain
        origin = number * (chain.scale_bytes + chain.base.size)
        with temporary_file_errors("a tensor's deltas"):
            self._deltas.seek(origin + start // chain.block * _SCALE.itemsize)
            scales = self._deltas.read(math.ceil(count / chain.block) * _SCALE.itemsize)
            self._deltas.seek(origin + chain.scale_bytes + start)
            return np.frombuffer(scales, _SCALE), np.frombuffer(self._deltas.read(count), np.int8)
