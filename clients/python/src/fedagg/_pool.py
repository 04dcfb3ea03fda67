"""Memory for downloaded models, which is used again once nothing refers to it.

A new page costs a fault and must be cleared, which on a virtual machine takes longer than receiving its
bytes. Each array is made from a lease, which every view, memoryview and torch tensor of that array keeps
alive. A block is written to again only when all its leases have died.
"""

import contextlib
import mmap
import sys
import threading
import weakref
from collections.abc import Collection

import numpy as np

from ._tensors import Array, Spec

_SMALLEST_LEASE = 1 << 16  # in bytes; malloc reuses anything smaller by itself
# More than this is not worth keeping idle while the user trains. Other systems get no blocks, because they
# cannot give back part of one, and so one kept tensor would keep a whole model.
_LARGEST_BLOCK = 1 << 30 if sys.platform == "linux" else 0
_BLOCKS = 2  # a loop's variables often refer to the last model while the next one arrives


def _advise(memory: mmap.mmap, advice: str, start: int, size: int) -> None:
    if sys.platform == "linux" and hasattr(mmap, advice):
        with contextlib.suppress(OSError):
            memory.madvise(getattr(mmap, advice), start, size)


def _whole_pages(size: int) -> int:
    return size + -size % mmap.PAGESIZE


class _Lease:
    def __init__(self, memory: Array) -> None:
        self._memory = memory
        self.__array_interface__ = memory.__array_interface__


class _Block:
    def __init__(self, size: int) -> None:
        self.size = size
        self._memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        _advise(self._memory, "MADV_HUGEPAGE", 0, size)
        self._leases: list[tuple[weakref.ref[_Lease], int, int]] = []  # each with its start and its size

    def is_free(self) -> bool:
        return all(lease() is None for lease, _, _ in self._leases)

    def lend(self, specs: Collection[Spec]) -> dict[str, Array]:
        arrays, start = {}, 0
        self._leases = []
        for spec in specs:
            lease = _Lease(np.frombuffer(self._memory, np.uint8, spec.nbytes, start))
            arrays[spec.name] = np.asarray(lease).view(spec.dtype).reshape(spec.shape)
            self._leases.append((weakref.ref(lease), start, _whole_pages(spec.nbytes)))
            start += _whole_pages(spec.nbytes)
        return arrays

    def retire(self) -> None:
        """Gives each array's pages back as it dies, so that one kept tensor does not keep a whole model."""
        _advise(self._memory, "MADV_NOHUGEPAGE", 0, self.size)  # or the kernel would fill the gaps again
        for reference, start, size in self._leases:
            if lease := reference():
                weakref.finalize(lease, _advise, self._memory, "MADV_DONTNEED", start, size).atexit = False
            else:
                _advise(self._memory, "MADV_DONTNEED", start, size)


class Pool:
    """Any number of threads may use it."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []  # the last used last
        self._lock = threading.Lock()

    def allocate(self, specs: Collection[Spec]) -> dict[str, Array]:
        """Arrays with arbitrary values, by name."""
        leased = [spec for spec in specs if spec.nbytes >= _SMALLEST_LEASE]
        size = sum(_whole_pages(spec.nbytes) for spec in leased)
        with self._lock:
            lent = self._take(size).lend(leased) if 0 < size <= _LARGEST_BLOCK else {}
        return {spec.name: lent[spec.name] if spec.name in lent else spec.allocate() for spec in specs}

    def clear(self) -> None:
        with self._lock:
            while self._blocks:
                self._blocks.pop().retire()

    def _take(self, size: int) -> _Block:
        fitting = (block for block in self._blocks if size <= block.size <= 2 * size and block.is_free())
        block = next(fitting, None) or _Block(size)
        self._blocks = [*(other for other in self._blocks if other is not block), block]
        if len(self._blocks) > _BLOCKS:
            self._blocks.pop(0).retire()
        return block
