"""Files with no name, for what is too large to keep in memory. They vanish with the process, even a killed
one."""

import contextlib
import mmap
import os
import sys
import tempfile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

_ON_DISK = "/var/tmp"  # whereas /tmp is often in memory
_MAPPED_AT_ONCE = 1 << 21  # a fault may map this much of a file around the byte that was read


def create(directory: str | os.PathLike[str] | None = None) -> IO[bytes]:
    is_unchosen = directory is None and "TMPDIR" not in os.environ
    if is_unchosen and sys.platform == "linux" and os.access(_ON_DISK, os.W_OK):
        directory = _ON_DISK
    return tempfile.TemporaryFile(dir=directory)


def reserve(file: IO[bytes], size: int) -> None:
    """Raises OSError if the disk has no room, where the system can tell."""
    file.truncate(size)
    if sys.platform == "linux":
        os.posix_fallocate(file.fileno(), 0, size)


class Mapping(mmap.mmap):
    """A scratch file for reading. It keeps the file, and each array on it keeps the mapping."""

    address: int

    @classmethod
    def of(cls, file: IO[bytes]) -> "Mapping":
        mapping = cls(file.fileno(), 0, access=mmap.ACCESS_READ)
        mapping.address = np.frombuffer(mapping, np.uint8).ctypes.data
        return mapping


def drop_pages(array: NDArray[Any]) -> None:
    """If a contiguous array lies on a Mapping, takes its pages out of this process until it is read again."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if sys.platform != "win32" and isinstance(owner, Mapping) and array.size:
        offset = array.ctypes.data - owner.address
        start = max(offset - offset % mmap.PAGESIZE - _MAPPED_AT_ONCE, 0)
        with contextlib.suppress(OSError):  # the process has locked its memory
            owner.madvise(mmap.MADV_DONTNEED, start, offset - start + array.nbytes + _MAPPED_AT_ONCE)
