"""What a site has done, and must never do again. Each entry is a hash that the protocol defines."""

import contextlib
import os
import sys
from collections import deque
from pathlib import Path
from typing import Protocol

from .._errors import StateError

_REMEMBERED = 256  # entries; more than one round can make


class Record(Protocol):
    def has(self, entry: bytes) -> bool: ...

    def add(self, entry: bytes) -> bool:
        """False if it was there already."""


class MemoryRecord:
    """For a site that is not pinned, and so trusts the daemon not to go back to an old round."""

    def __init__(self) -> None:
        self._entries: deque[bytes] = deque(maxlen=_REMEMBERED)

    def has(self, entry: bytes) -> bool:
        return entry in self._entries

    def add(self, entry: bytes) -> bool:
        if is_new := not self.has(entry):
            self._entries.append(entry)
        return is_new


def _sync(path: Path, flags: int = os.O_RDONLY) -> None:
    descriptor = os.open(path, flags, 0o600)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
            import fcntl

            with contextlib.suppress(OSError):  # a network share may not offer it
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


class FolderRecord:
    """Other processes and the C client may use the same folder. An entry is on disk when `add` returns."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()

    def has(self, entry: bytes) -> bool:
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)  # so that a bad place shows before a group forms
            return (self._folder / entry.hex()).exists()
        except OSError as error:
            raise self._failure(error) from error

    def add(self, entry: bytes) -> bool:
        if self.has(entry):
            return False
        try:
            _sync(self._folder / entry.hex(), os.O_WRONLY | os.O_CREAT | os.O_EXCL)
            if sys.platform != "win32":  # Windows cannot open a folder
                _sync(self._folder)
                _sync(self._folder.parent)
        except FileExistsError:
            return False
        except OSError as error:
            raise self._failure(error) from error
        return True

    def _failure(self, error: OSError) -> StateError:
        return StateError(
            f"cannot record what this site masks in {self._folder}: {error.strerror}; give a record_dir that "
            "it can write to"
        )
