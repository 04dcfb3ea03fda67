"""Where a download's tensors go: into memory, into a scratch file, or straight into the user's own."""

import os
from collections.abc import Callable, Collection, Mapping
from typing import IO, Protocol

import numpy as np

from . import _scratch
from ._connection import log
from ._errors import temporary_file_errors
from ._model import Snapshot
from ._pool import Pool
from ._sinks import Direct, Sink, pour
from ._tensors import Array, Spec

_ALIGNMENT = 64


class Destination(Protocol):
    def begin(self, specs: Collection[Spec], unchanged: Mapping[str, Array]) -> dict[str, Array]:
        """Starts, or starts again, for these tensors. Gives the arrays that will hold them, if any will, and
        new ones for whichever of the `unchanged` tensors it does not want to share with an older version."""

    def open(self, spec: Spec) -> Sink: ...


class InMemory:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._arrays: dict[str, Array] = {}

    def begin(self, specs: Collection[Spec], unchanged: Mapping[str, Array]) -> dict[str, Array]:
        self._arrays = {}  # so that the pool can use that memory again
        self._arrays = self._pool.allocate(specs)
        return self._arrays

    def open(self, spec: Spec) -> Sink:
        return Direct(self._arrays[spec.name])


class InPlace:
    """`open` is given each tensor's name, and nothing is kept."""

    def __init__(self, open: Callable[[str], Sink]) -> None:
        self._open = open

    def begin(self, specs: Collection[Spec], unchanged: Mapping[str, Array]) -> dict[str, Array]:
        return {}

    def open(self, spec: Spec) -> Sink:
        return self._open(spec.name)


class _FileSink:
    def __init__(self, file: IO[bytes], offset: int) -> None:
        self._file = file
        self._offset = offset

    def write(self, piece: memoryview) -> None:
        with temporary_file_errors("the model"):
            self._file.seek(self._offset)
            self._offset += self._file.write(piece)
            self._file.flush()

    def close(self) -> None:
        pass


class OnDisk:
    """Its arrays are read-only. With no room on disk, it warns and uses `otherwise`. Close it afterwards."""

    def __init__(self, directory: str | os.PathLike[str] | None, otherwise: Destination) -> None:
        self._directory = directory
        self._otherwise = otherwise
        self._file: IO[bytes] | None = None
        self._offsets: dict[str, int] = {}

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def commit(self, snapshot: Snapshot) -> None:
        """What was written here has matched its digest. A scratch file has no use for that."""

    def _create(self) -> IO[bytes]:
        return _scratch.create(self._directory)

    def begin(self, specs: Collection[Spec], unchanged: Mapping[str, Array]) -> dict[str, Array]:
        """It copies the unchanged tensors, each of which could otherwise keep a whole older file."""
        self.close()
        specs = [*specs, *(Spec(name, array.dtype, array.shape) for name, array in unchanged.items())]
        self._offsets, size = {}, 0
        for spec in specs:
            self._offsets[spec.name] = size
            size += spec.nbytes + -spec.nbytes % _ALIGNMENT
        try:
            self._file = self._create()
            _scratch.reserve(self._file, size + 1)  # an empty file cannot be mapped
            mapping = _scratch.Mapping.of(self._file)
        except OSError as error:
            self.close()
            place = self._directory or "a temporary file (TMPDIR says where)"
            log.warning("fedagg: keeping the model in memory, since it cannot go in %s: %s", place, error)
            return self._otherwise.begin([spec for spec in specs if spec.name not in unchanged], unchanged)
        for name, array in unchanged.items():
            pour(array, _FileSink(self._file, self._offsets[name]))
        return {
            spec.name: np.ndarray(spec.shape, spec.dtype, mapping, self._offsets[spec.name]) for spec in specs
        }

    def open(self, spec: Spec) -> Sink:
        return _FileSink(self._file, self._offsets[spec.name]) if self._file else self._otherwise.open(spec)
