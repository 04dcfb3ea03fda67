"""Copies of payloads, for a client with no `state_dir`.

They lie in one scratch file, in slots of one size. SQLite would copy each byte several times, and writing a
slot again is several times quicker than writing a new one. The store's database says which slots are in use.
"""

import contextlib
import itertools
import threading
from collections.abc import Iterable, Iterator
from typing import IO

from . import _scratch
from ._errors import Closed
from ._wire import Buffer, gather

_SLOT_BYTES = 1 << 20


class Slots:
    """Any number of threads may use it. The file is created by the first write."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._is_closed = False
        self._free: Iterator[int] = itertools.count()
        self._copies: list[Copy] = []  # whose slots the database may not have yet

    def close(self) -> None:
        with self._lock, contextlib.suppress(OSError):  # what could not be written is not wanted now
            self._is_closed = True
            if self._file:
                self._file.close()

    def begin_copy(self, recorded: Iterable[int]) -> "Copy":
        """Every slot is free but for those `recorded`, and those of copies that have not ended."""
        with self._lock:
            taken = set(recorded).union(*(copy.slots for copy in self._copies))
            self._free = itertools.filterfalse(taken.__contains__, itertools.count())
            self._copies.append(Copy(self))
            return self._copies[-1]

    def end_copy(self, copy: "Copy") -> None:
        with self._lock:
            self._copies.remove(copy)

    def write(self, slots: list[int], place: int, pieces: Iterable[Buffer]) -> None:
        """Writes the slot at that place in the list, or adds a free one if the place is at its end."""
        with self._lock:
            if place == len(slots):
                slots.append(next(self._free))
            file = self._seek(slots[place])
            file.writelines(pieces)
            file.flush()

    def read(self, slot: int) -> bytes:
        with self._lock:
            return self._seek(slot).read(_SLOT_BYTES)

    def _seek(self, slot: int) -> IO[bytes]:
        if self._is_closed:
            raise Closed
        self._file = self._file or _scratch.create()
        self._file.seek(slot * _SLOT_BYTES)
        return self._file


class Copy:
    """Once it `is_whole`, the payload is its `slots` and then the `rest`, which is too short for one."""

    def __init__(self, file: Slots) -> None:
        self.slots: list[int] = []
        self.rest: list[Buffer] = []
        self.is_whole = False
        self.failure: OSError | None = None
        self._file = file

    def tee(self, pieces: Iterable[Buffer]) -> Iterator[Buffer]:
        """Writes the pieces as they pass, while they are in the CPU's cache. They pass even if that fails."""
        for place, group in enumerate(gather(pieces, _SLOT_BYTES)):
            if sum(map(len, group)) < _SLOT_BYTES:
                self.rest = group
            elif not self.failure:
                try:
                    self._file.write(self.slots, place, group)
                except OSError as error:
                    self.failure = error
            yield from group
        self.is_whole = not self.failure

    def finish(self, pieces: Iterable[Buffer]) -> None:
        """Reads the payload, unless all of it has passed already. Raises OSError if it cannot be written."""
        for _ in () if self.is_whole or self.failure else self.tee(pieces):
            pass
        if self.failure:
            raise self.failure
