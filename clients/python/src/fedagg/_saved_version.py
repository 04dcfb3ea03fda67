"""The version that a `state_dir` keeps, so that a client which restarts can go on with deltas.

A file has tensors, then an index in JSON, then the index's length. Frozen tensors are written once: the file
that has every tensor stays beside the newest, which has the rest. Each file has a new name and never
changes, because a Model may still be reading it.

Nothing is synced and nothing is trusted. The version serves only as the base of a download, whose digest
covers every byte.
"""

import contextlib
import dataclasses
import json
import os
import tempfile
from pathlib import Path
from typing import IO, NamedTuple, TypeAlias

import numpy as np

from . import _scratch
from ._destinations import Destination, OnDisk
from ._model import Snapshot
from ._tensors import Array, checksum

Folder: TypeAlias = str | os.PathLike[str]

_PREFIX, _SUFFIX = "model-", ".base"
_LENGTH_BYTES = 8
_DAMAGE = (OSError, ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


class _Index(NamedTuple):
    run_id: str
    version: int
    is_whole: bool
    offsets: dict[str, int]


def _files(folder: Folder) -> list[Path]:
    return list(Path(folder).glob(f"{_PREFIX}*{_SUFFIX}"))


def _indexes(folder: Folder) -> dict[Path, _Index]:
    """Of the files that were finished."""
    found = {}
    for path in _files(folder):
        with contextlib.suppress(*_DAMAGE), path.open("rb") as file:
            end = file.seek(-_LENGTH_BYTES, os.SEEK_END)
            length = int.from_bytes(file.read(), "little")
            file.seek(end - length)
            found[path] = _Index(**json.loads(file.read(length)))
    return found


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):  # Windows refuses while the file is mapped, so a later call removes it
        path.unlink()


def erase(folder: Folder) -> None:
    for path in _files(folder):
        _remove(path)


def exists(folder: Folder) -> bool:
    return bool(_files(folder))


def load(folder: Folder, outline: Snapshot) -> Snapshot | None:
    """None unless the folder has all of a version of that run."""
    with contextlib.suppress(*_DAMAGE):
        stored: dict[str, Array] = {}
        version = -1
        for path, index in sorted(_indexes(folder).items(), key=lambda item: not item[1].is_whole):
            if index.run_id == outline.run_id:
                with path.open("rb") as file:
                    mapping = _scratch.Mapping.of(file)
                version = int(index.version)
                for name, offset in index.offsets.items():
                    spec = outline.specs[name]
                    stored[name] = np.ndarray(spec.shape, spec.dtype, mapping, offset)
        if 0 <= version < 2**63:
            return dataclasses.replace(
                outline,
                version=version,
                arrays={name: stored[spec.name] for name, spec in outline.specs.items()},
                checksums={name: checksum(array, array.dtype) for name, array in stored.items()},
            )
    return None


class Saving(OnDisk):
    """Its file outlives it only after `commit`."""

    def __init__(self, folder: Folder, otherwise: Destination) -> None:
        super().__init__(folder, otherwise)
        self._folder = folder
        self._draft: Path | None = None

    def close(self) -> None:
        with contextlib.suppress(OSError):  # an index that the disk had no room for
            super().close()
        if self._draft:
            _remove(self._draft)
        self._file = self._draft = None

    def commit(self, snapshot: Snapshot) -> None:
        if self._file is None:
            return
        is_whole = snapshot.stored_arrays().keys() <= self._offsets.keys()
        text = json.dumps(
            _Index(snapshot.run_id, snapshot.version, is_whole, self._offsets)._asdict()
        ).encode()
        needed = (
            [] if is_whole else [path for path, index in _indexes(self._folder).items() if index.is_whole]
        )
        with contextlib.suppress(OSError):  # which only costs a whole download after a restart
            self._file.seek(0, os.SEEK_END)
            self._file.write(text + len(text).to_bytes(_LENGTH_BYTES, "little"))
            self._file.flush()
            for path in set(_files(self._folder)) - {self._draft, *needed}:
                _remove(path)
            self._draft = None

    def _create(self) -> IO[bytes]:
        descriptor, path = tempfile.mkstemp(_SUFFIX, _PREFIX, self._folder)
        self._draft = Path(self._folder, Path(path).name)
        return open(descriptor, "w+b")
