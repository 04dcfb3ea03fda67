"""One name's updates, from the user's tensors until their round is published.

A kept update is unacknowledged (its fate is unknown, so it is sent again), or acknowledged (it is sent again
only if a restarted daemon asks). A refusal discards it. It is retired once a later round is open, and only
then do its residuals replace the old ones: so an update that never counts takes nothing away from them, and
pushing the same tensors twice makes the same update twice.
"""

import copy
import os
import threading
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, SupportsFloat

import xxhash

from . import _upload
from ._compression import Compression, has_feedback
from ._encoding import Encoder, Payload
from ._errors import Refused, StateError, UpdateWarning
from ._model import Snapshot
from ._records import Receipt, read_receipt
from ._session import Session
from ._store import Store
from ._tensors import Array
from ._upload import Update, hashed
from ._wire import Buffer, Message, pb

ROUTINE_REASONS = ("stale_round", "run_finished", "already_counted", "not_selected")


def number(value: SupportsFloat) -> float:
    return float(value.item() if hasattr(value, "item") else value)  # torch warns about float(loss)


def numbers(metrics: Mapping[str, SupportsFloat] | None) -> dict[str, float]:
    converted = {}
    for name, value in (metrics or {}).items():
        try:
            converted[name] = number(value)
        except (TypeError, ValueError, RuntimeError):
            raise TypeError(f"metric {name!r}: expected a single number, got {value!r}") from None
    return converted


def _warn_unkept(error: StateError) -> None:
    message = f"the update counted, but cannot be sent again if the daemon loses it: {error}"
    warnings.warn(message, stacklevel=5)


@dataclass(frozen=True)
class Offer:
    """The arguments of a push."""

    round: int
    tensors: Mapping[str, Any]
    weight: float
    metrics: dict[str, float]
    delta: bool
    compression: Compression


@dataclass(frozen=True)
class _Residuals:
    store: Store
    client: str
    upload: bytes

    def load(self, name: str) -> Array | None:
        return self.store.load_tensor(self.client, "residual", name)

    def save(self, name: str, residual: Array) -> None:
        self.store.save_tensor(self.client, "residual", name, residual, self.upload)


class Site:
    def __init__(self, session: Session, name: str) -> None:
        self.name = name
        self.given_round = 0  # the last that the user has had a task for
        self._session = session
        self._store = session.store
        self._user_has_local = False
        self._expects_durable = True  # as the last receipt was

    # ---- Updates

    def push(self, offer: Offer, model: Snapshot | None, *, keep: bool) -> Receipt:
        """`model` says what to leave out, and is the base of lossy deltas. `keep` allows for `resend`."""
        self.settle(before=offer.round)
        update = self._encode(offer, model)
        if self._store.durable or has_feedback(offer.compression):
            self._keep(update)
            return self._send_kept(update.header.upload_id, resume=False)
        if keep and not self._expects_durable:
            return self._send_while_keeping(update)
        receipt = self._send(update, resume=False)
        if keep and not receipt.durable:
            self._keep_acknowledged(update, receipt)
        return receipt

    def push_carrying(self, offer: Offer, model: Snapshot, carried: Mapping[str, Array]) -> Receipt:
        """`carried` is stored as residuals are: before the sending, and in force once it has counted."""
        self.settle(before=offer.round)
        update = self._encode(offer, model)
        with self._store.transaction():
            self._keep(update)
            for name, array in carried.items():
                self._store.save_tensor(self.name, "residual", name, array, update.header.upload_id)
        return self._send_kept(update.header.upload_id, resume=False)

    def load_carried(self, name: str) -> Array | None:
        return self._store.load_tensor(self.name, "residual", name)

    def pushed_round(self) -> int:
        """The round whose update can be sent again, or 0."""
        return max((kept.round for kept in self._store.updates(self.name) if kept.acknowledged), default=0)

    def resend(self, round: int) -> None:
        for kept in self._store.updates(self.name):
            if kept.round == round and kept.acknowledged:
                self._send_again(kept.upload)

    def recover(self, before: float = float("inf")) -> None:
        """Learns the fate of updates whose push was cut short, here or in an earlier process."""
        while unknown := [
            kept for kept in self._store.updates(self.name) if not kept.acknowledged and kept.round < before
        ]:
            self._send_again(unknown[0].upload)

    def settle(self, before: int) -> None:
        """The rounds before this one have been published."""
        self.recover(before)
        for kept in reversed(self._store.updates(self.name)):
            if kept.round < before:
                self._store.retire(self.name, kept.upload)

    def _encode(self, offer: Offer, model: Snapshot | None) -> Update:
        upload = os.urandom(16)
        base = model.arrays if model and not offer.delta else None
        encoder = Encoder(offer.compression, base, _Residuals(self._store, self.name, upload))
        left_out = model.frozen | model.local if model else frozenset()
        tensors = offer.tensors if offer.weight else {}  # an abstention adds nothing
        payload = Payload([encoder.encode(name, tensors[name]) for name in tensors if name not in left_out])
        header = pb.PushHeader(
            client=self.name,
            run_id=self._session.run_id,
            round=offer.round,
            base_version=offer.round - 1,
            weight=offer.weight,
            delta=offer.delta,
            metrics=offer.metrics,
            tensors=payload.descriptions,
            upload_id=upload,
        )
        return Update(header, payload.pieces)

    def _keep(self, update: Update) -> None:
        """With the digest in its header, an update that has counted is recognised without its payload."""

        def pieces() -> Iterator[Buffer]:
            hasher = xxhash.xxh3_128()
            yield from hashed(update.pieces(), hasher)
            update.header.digest = hasher.digest()

        self._store.add_update(update.header, pieces())

    def _keep_acknowledged(self, update: Update, receipt: Receipt) -> None:
        update.header.digest = receipt.digest
        try:
            with self._store.transaction():
                self._store.add_update(update.header, update.pieces())
                self._store.acknowledge(update.header)
        except StateError as error:
            _warn_unkept(error)

    def _send_while_keeping(self, update: Update) -> Receipt:
        """Ends as `_send` and then `_keep_acknowledged` would, but writes the copy during the upload."""
        failed = threading.Event()

        def pieces() -> Iterator[Buffer]:
            for piece in update.pieces():
                if failed.is_set():
                    raise CancelledError
                yield piece

        kept = Update(copy.deepcopy(update.header), pieces)
        with ThreadPoolExecutor(1, "fedagg-keep") as pool:
            keeping = pool.submit(self._keep, kept)
            try:
                receipt = self._send(update, resume=False)
            except BaseException:
                failed.set()
                if keeping.exception() is None:
                    self._store.discard(kept.header.upload_id)
                raise
        try:
            keeping.result()
            self._store.acknowledge(kept.header)
        except StateError as error:
            _warn_unkept(error)
        return receipt

    def _send(self, update: Update, *, resume: bool) -> Receipt:
        with self._session.progress(f"pushing round {update.header.round}") as progress:
            receipt = read_receipt(_upload.push(self._session.connection, update, progress, resume=resume))
        self._session.adopt(receipt.run_id)
        self._expects_durable = receipt.durable
        return receipt

    def _send_kept(self, upload: bytes, *, resume: bool) -> Receipt:
        header: Message = self._store.header(upload)
        try:
            receipt = self._send(Update(header, partial(self._store.payload, upload)), resume=resume)
        except Refused as refused:
            # At the wrong address or a busy one, or with other credentials, the update may yet count.
            if refused.reason not in ("wrong_run", "unauthenticated") and refused.retry_after is None:
                self._store.discard(upload)
            raise
        self._store.acknowledge(header)
        return receipt

    def _send_again(self, upload: bytes) -> None:
        try:
            self._send_kept(upload, resume=True)
        except Refused as refused:
            if refused.reason not in ROUTINE_REASONS:
                raise
            message = f"an earlier update from {self.name!r} did not count: {refused}"
            warnings.warn(message, UpdateWarning, stacklevel=2)

    # ---- Local tensors

    def save_local(self, tensors: Mapping[str, Any], model: Snapshot) -> None:
        """They are needed after a restart, and whenever one module serves many names."""
        if model.local and (self._store.durable or self._session.has_many_names):
            with self._store.transaction():
                for name in model.local.intersection(tensors):
                    self._store.save_tensor(self.name, "local", name, tensors[name])
        self._user_has_local = not self._session.has_many_names

    def local_to_restore(self, model: Snapshot) -> dict[str, Array]:
        """A name that has saved none starts from the model's, not from another name's."""
        if self._user_has_local or not model.local or not self._store.has_any("local"):
            return {}
        saved = {name: self._store.load_tensor(self.name, "local", name) for name in model.local}
        return {name: model.arrays[name] if array is None else array for name, array in saved.items()}
