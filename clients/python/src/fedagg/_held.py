"""The versions that a client holds: for other names, for a push, and for the next download to start from."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import _saved_version
from ._destinations import InMemory, OnDisk
from ._model import Snapshot
from ._pool import Pool
from ._sinks import copy_of
from ._tensors import Array, checksum

if TYPE_CHECKING:
    from ._session import Session


def _with_arrays(snapshot: Snapshot, new: Callable[[str, Array], Array]) -> Snapshot:
    """`new` is called once for each stored tensor, so tied names stay tied."""
    stored = {name: new(name, array) for name, array in snapshot.stored_arrays().items()}
    arrays = {name: stored[snapshot.roles.stored_as[name]] for name in snapshot.arrays}
    return dataclasses.replace(snapshot, arrays=arrays)


def is_intact(snapshot: Snapshot) -> bool:
    """Whether nobody has written to its arrays."""
    arrays = snapshot.stored_arrays().items()
    return all(checksum(array, array.dtype) == snapshot.checksums[name] for name, array in arrays)


class Held:
    """Nobody writes to their arrays. Any number of threads may use it."""

    def __init__(self, session: "Session", pool: Pool) -> None:
        self.versions: list[Snapshot] = []  # the last used last
        self._session = session
        self._folder = session.store.directory
        self._pool = pool
        self._lock = threading.RLock()

    def release(self) -> None:
        """A run that has finished needs no base after a restart."""
        self.versions = []
        is_ours = not self._session.store.is_closed  # whose lock keeps other clients out of the folder
        if self._folder is not None and is_ours and self._session.final_version is not None:
            _saved_version.erase(self._folder)

    def find(self, version: int) -> Snapshot | None:
        return next((held for held in self.versions if held.version == version), None)

    def hold(self, version: int, *, may_use_disk: bool) -> Snapshot:
        with self._lock:
            found = self.find(version)
            if found is None and may_use_disk and self._session.is_large():
                with contextlib.closing(self._disk(self._session.outline(), version)) as disk:
                    found = self._session.pull(version, since=self._base_for(version), into=disk)
                    disk.commit(found)
            elif found is None:
                found = self._session.pull(version, since=self._base_for(version))
                self._save_small(found)
            self._add(found)
            return found

    def pull(self, version: int | None, since: Snapshot | None) -> Snapshot:
        """A whole version, with arrays that are the caller's own, as those of `since` are.

        If the run offers deltas, a copy stays here, because the caller may change or drop those arrays.
        """
        with self._lock:
            own = self._base_for(version)
        if own and own.offers_deltas and not (since and since.version > own.version and is_intact(since)):
            since = own
        elif since and since.offers_deltas and not is_intact(since):
            since = dataclasses.replace(since, offers_deltas=False)  # some tensors may still be of use
        snapshot = self._session.pull(version, since=since)
        if snapshot.offers_deltas:
            self._keep_copy(snapshot, own)
        shared = since.arrays if since else {}
        return _with_arrays(
            snapshot, lambda name, array: copy_of(array) if array is shared.get(name) else array
        )

    def _base_for(self, version: int | None) -> Snapshot | None:
        """Deltas lead only forwards, so it prefers the newest that is no later than that version."""
        if not self.versions and self._folder is not None and _saved_version.exists(self._folder):
            return _saved_version.load(self._folder, self._session.outline())
        earlier = [held for held in self.versions if version is None or held.version <= version]
        return max(earlier or self.versions, key=lambda held: held.version, default=None)

    def _is_newest(self, version: int) -> bool:
        return all(held.version <= version for held in self.versions)

    def _is_to_save(self, outline: Snapshot, version: int) -> bool:
        is_ours = self._folder is not None and not self._session.store.is_closed
        return is_ours and outline.offers_deltas and self._is_newest(version)

    def _disk(self, outline: Snapshot, version: int) -> OnDisk:
        memory = InMemory(self._pool)
        if self._folder is not None and self._is_to_save(outline, version):
            return _saved_version.Saving(self._folder, memory)
        return OnDisk(self._folder, memory)

    def _write(self, snapshot: Snapshot, arrays: dict[str, Array]) -> dict[str, Array]:
        """Gives copies of those arrays on disk, or none if there is no room."""
        with contextlib.closing(self._disk(snapshot, snapshot.version)) as disk:
            copies = disk.begin([], arrays)
            disk.commit(snapshot)
            return copies

    def _save_small(self, snapshot: Snapshot) -> None:
        if self._is_to_save(snapshot, snapshot.version):
            self._write(snapshot, snapshot.stored_arrays())

    def _keep_copy(self, snapshot: Snapshot, own: Snapshot | None) -> None:
        with self._lock:
            same = self.find(snapshot.version)
            if not self._is_newest(snapshot.version) or (same and same.checksums == snapshot.checksums):
                return
            stored = snapshot.stored_arrays()
            kept = {
                name: array
                for name, array in stored.items()
                if own and name in snapshot.roles.frozen and array is own.arrays.get(name)
            }
            if self._session.is_large():
                kept |= self._write(snapshot, {name: stored[name] for name in stored if name not in kept})
            else:
                self._save_small(snapshot)
            self._add(
                _with_arrays(snapshot, lambda name, array: kept[name] if name in kept else copy_of(array))
            )

    def _add(self, found: Snapshot) -> None:
        """Many names may each evaluate one version and train on another. And an old version that is being
        evaluated must not displace the base of the next delta."""
        others = [held for held in self.versions if held.version != found.version]
        if not self._session.has_many_names:
            later = [held for held in others if held.offers_deltas and held.version > found.version]
            others = sorted(later, key=lambda held: held.version)
        self.versions = [*others[-1:], found]
