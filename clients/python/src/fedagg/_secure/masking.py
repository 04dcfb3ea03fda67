"""What a client's names share in a secure run: the policy, the hashed model, and the pending pushes.

A push with one name waits for its group. That would never end if the group needed another of the client's
names, so with many names each push is copied and left pending, and they all go through the phases together.
"""

import math
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .. import _names
from .._connection import log
from .._errors import Refused, Unsafe
from .._model import Snapshot
from .._session import Session
from .._wire import Message
from .context import Base, hash_tensors, hash_version
from .delta import Delta
from .given import Copies, read_given
from .policy import FEWEST_SITES, MOST_SITES, Policy
from .push import MaskedPush

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.25  # seconds between polls while no phase ends
_BATCH = MOST_SITES + FEWEST_SITES  # with so many ready, the daemon forms a group
_PULLS_KEPT = 4  # versions


class Pending(NamedTuple):
    push: MaskedPush
    turn: int  # the lowest are ready first, which gives them the places in a round that is too small for all
    ended: Callable[[Refused | None], None]


class Masking:
    def __init__(self, session: Session, policy: Policy, names: int) -> None:
        self.policy = policy
        self._session = session
        self._names = names
        self._lock = threading.Lock()
        self._pending: dict[str, Pending] = {}  # by name
        self._base: Base | None = None
        self._copies: Callable[[], Copies | None] = lambda: None  # it goes with the last update in it
        self._round_size = (0, 0)  # a round, and its --clients-per-round
        # By version: each tensor as the caller got it, and under None, the hash of each whole pull.
        self._pulled: dict[int, dict[str | None, set[bytes]]] = {}
        self._has_hidden_metrics = False

    def shareable(self, metrics: dict[str, float]) -> dict[str, float]:
        if not self.policy.hides_metrics:
            return metrics
        if metrics and not self._has_hidden_metrics:
            self._has_hidden_metrics = True
            log.warning("fedagg: metrics are not masked, so this site keeps its own; see share_metrics")
        return {}

    # ---- The round's model

    def note_pulled(self, snapshot: Snapshot, *, is_whole: bool) -> None:
        """Call it before the caller gets the arrays. The daemon could send another model the next time."""
        if self.policy.is_pinned:
            seen, entries = self._pulled.setdefault(snapshot.version, {}), hash_tensors(snapshot)
            for name, entry in entries.items():
                seen.setdefault(name, set()).add(entry)
            if is_whole:
                seen.setdefault(None, set()).add(hash_version(entries))
            if len(self._pulled) > _PULLS_KEPT:
                del self._pulled[next(iter(self._pulled))]

    def check_pulled(self, version: int) -> None:
        """For a push with no task. The daemon must not get to choose among the versions that were pulled."""
        is_known = version in self._pulled or self._session.holds(version)
        if self.policy.is_pinned and not (is_known and version == self._session.pulled_version):
            raise Unsafe(
                f"this client has not pulled version {version} last, so it cannot vouch for the model that "
                "the update was trained on; pull that version with this client, and train on it"
            )

    def base(self, snapshot: Snapshot) -> Base:
        base = self._base
        if base is None or base.snapshot is not snapshot:
            base = Base(snapshot)
        self._base = base if self._session.has_many_names else None
        for name, entries in self._pulled.get(snapshot.version, {}).items():
            if entries != {base.version if name is None else base.entries.get(name)}:
                raise Unsafe(f"the daemon has sent different models as version {snapshot.version}")
        return base

    def read_delta(self, tensors: Mapping[str, Any], base: Base, terms: Message, *, delta: bool) -> Delta:
        given = read_given(tensors, base, delta=delta)
        if self._session.has_many_names:
            copies = self._copies() or Copies(self._session.store.directory)
            self._copies = weakref.ref(copies)
            given = {name: copies.keep(each) for name, each in given.items()}
        return Delta(given, base, terms)

    # ---- Pending pushes

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    def is_pending(self, name: str) -> bool:
        return name in self._pending

    def defer(self, name: str, pending: Pending) -> None:
        """Runs the phases if the round can take no more of this client's names."""
        round = pending.push.round
        if self._round_size[0] != round:
            self._round_size = round, self._session.status().clients_per_round
        with self._lock:
            self._pending[name] = pending
            is_full = len(self._pending) >= min(self._names, self._round_size[1])
        if is_full:
            self.finish()

    def finish(self, before: float = math.inf, limit: float = math.inf) -> None:
        """Ends the pushes for rounds `before` that one, or gives up after `limit` seconds with no group.

        Each is polled in turn, because a phase may be waiting for any of them, even for a repeated message.
        """
        with self._lock:
            names = [name for name, each in self._pending.items() if each.push.round < before]
            names.sort(key=lambda name: self._pending[name].turn)
            active = {name: self._pending.pop(name) for name in names}
        deadline, pause = time.monotonic() + limit, _FIRST_PAUSE
        try:
            while active:
                if _poll(active):
                    pause = _FIRST_PAUSE
                elif time.monotonic() >= deadline and not any(e.push.is_in_group for e in active.values()):
                    break
                else:
                    self._session.connection.pause(pause)
                    pause = min(2 * pause, _LONGEST_PAUSE)
        finally:
            with self._lock:
                self._pending |= active

    def close(self) -> None:
        with self._lock:
            dropped, self._pending, self._base = self._pending, {}, None
        if dropped:
            log.warning("fedagg: the pending updates of %s do not count", _names.some(sorted(dropped)))


def _poll(active: dict[str, Pending]) -> bool:
    """Goes on to the next batch only if nothing in this one has moved. Returns whether anything has.

    So one group ends before the next forms, and misses no deadline while this process masks for the others.
    """
    names = list(active)
    for start in range(0, len(names), _BATCH):
        moves = [_advance(active, name) for name in names[start : start + _BATCH]]
        if any(moves):
            return True
    return False


def _advance(active: dict[str, Pending], name: str) -> bool:
    """Removes the push if it ends or fails."""
    push, _, ended = active[name]
    is_first, refusal = not push.has_begun, None
    try:
        has_moved = push.advance(wait=False)
        if push.outcome is None:
            return has_moved or is_first
    except Refused as refused:
        refusal = refused
    except BaseException:
        del active[name]
        raise
    del active[name]
    ended(refusal)
    return True
