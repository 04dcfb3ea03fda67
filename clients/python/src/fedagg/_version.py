"""A task's version of the model, and when and where it is downloaded.

A small model is held in memory from the start. A large one is fetched only when it is asked for, and goes
straight to whoever asked, unless the client will need it again, as it does for the next delta: then it is
held in a scratch file.

So the daemon may have pruned a large version by the time it is asked for. Its round is over by then, and a
slow site's loop must go on, so the task takes the newest version and becomes stale.
"""

import dataclasses
import threading
from collections.abc import Callable
from typing import TypeVar

from ._destinations import InPlace
from ._errors import Error, Refused, warn
from ._held import is_intact
from ._model import CONTROL_PREFIX, Model, Snapshot
from ._session import Session
from ._sinks import Sink, pour

T = TypeVar("T")


class Version:
    """`outline` has the roles and shapes, and once the version has been downloaded, its checksums."""

    def __init__(self, session: Session, number: int, *, is_needed_again: bool) -> None:
        self.is_stale = False
        self._session = session
        self._lock = threading.RLock()
        self._held = None if session.is_large() else session.hold(number)
        self.outline = self._held or dataclasses.replace(
            session.outline(), version=number, arrays={}, checksums={}
        )
        self.has_controls = any(name.startswith(CONTROL_PREFIX) for name in self.outline.specs)
        self._is_to_hold = is_needed_again or self.has_controls or session.gains_by_holding()
        self._model: Model | None = None

    def model(self) -> Model:
        with self._lock:
            if self._model is None and (self._held or self._is_to_hold):
                self._model = Model(self.held(), shared=True)
            elif self._model is None:
                self._model = Model(self._or_newest(self._pull), shared=False)
            return self._model

    def held(self) -> Snapshot:
        """With arrays that nobody writes to."""
        with self._lock:
            return self._held or self._or_newest(self._hold)

    def base(self) -> Snapshot:
        """As `held`, for a push, to which no other version is of any use."""
        with self._lock:
            try:
                return self._held or self._hold(self.outline.version)
            except Refused as refused:
                if refused.reason != "not_found":
                    raise
                raise self.refusal() from None

    def refusal(self) -> Refused:
        return Refused("its round has closed, and that round's model is no longer kept", "stale_round")

    def stream(self, open: Callable[[str], Sink]) -> Snapshot:
        """Writes each stored tensor into the sink that `open` gives for its name, perhaps more than once."""
        with self._lock:
            at_hand = self.held() if self._held or self._is_to_hold else self._intact_model()
            if at_hand is None:
                return self._stream_from_daemon(open)
            for name, array in at_hand.stored_arrays().items():
                pour(array, open(name))
            return at_hand

    def _stream_from_daemon(self, open: Callable[[str], Sink]) -> Snapshot:
        has_begun = False

        def open_noting(name: str) -> Sink:
            nonlocal has_begun
            has_begun = True
            return open(name)

        try:
            return self._or_newest(lambda number: self._pull(number, InPlace(open_noting)))
        except Error as error:
            if has_begun and error.args:
                remedy = "The target is partly overwritten, so do not use it until a load_into succeeds"
                error.args = (f"{error}. {remedy}",)
            raise

    def _intact_model(self) -> Snapshot | None:
        """What `model` downloaded, unless the user has written to it."""
        if self._model is None:
            return None
        return self._model._snapshot if is_intact(self._model._snapshot) else None

    def _pull(self, number: int, into: InPlace | None = None) -> Snapshot:
        snapshot = self._session.pull(number, into=into)
        self._session.note_unheld(snapshot)
        self.outline = dataclasses.replace(snapshot, arrays={})
        return snapshot

    def _hold(self, number: int) -> Snapshot:
        self.outline = self._held = self._session.hold(number, may_use_disk=True)
        return self._held

    def _or_newest(self, fetch: Callable[[int], T]) -> T:
        wanted = number = self.outline.version
        while True:
            try:
                fetched = fetch(number)
                break
            except Refused as refused:
                if refused.reason != "not_found":
                    raise
                status = self._session.status()
                if status.run_id != self.outline.run_id or status.version <= number:
                    raise
                number = status.version
        if number != wanted:
            self.is_stale = True
            warn(
                f"the daemon no longer keeps version {wanted}, so this task has version {number} instead, "
                "and its result will not count; load the model as soon as a task comes"
            )
        return fetched
