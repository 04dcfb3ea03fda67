"""One name's updates, from the user's tensors until their round is published.

A kept update is unacknowledged (its fate is unknown, so it is sent again), or acknowledged (it is sent again
only if a restarted daemon asks). A refusal discards it, and its payload is erased as soon as the daemon
cannot ask for it. Its residuals replace the old ones only once a later round is open and the daemon confirms
that it counted. So an update that is refused, lost or rolled back takes nothing away from them, and pushing
the same tensors twice makes the same update twice.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import xxhash

from . import _loading, _stripping, _upload
from ._compression import Compression, has_feedback
from ._connection import log
from ._encoding import Encoder, Payload
from ._errors import ROUTINE_REASONS, Refused, StateError, warn
from ._lora.fitting import Target, bases_of_deltas
from ._model import Snapshot
from ._records import Receipt, read_receipt
from ._secure.masking import Masking
from ._secure.sender import Sender
from ._session import LAST_ROUND, Session
from ._store import Kept, Store
from ._tensors import Array
from ._upload import Update, hashed
from ._version import Version
from ._wire import Buffer, Message, pb

_SHARED_NAME_ADVICE = ". If this client pushed only once, another site has the same name"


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
    def __init__(self, session: Session, name: str, masking: Masking) -> None:
        self.name = name
        self.masked = Sender(self, session, masking)
        self.given_round = 0  # the last that the user has had a task for
        self.is_in_task = False  # the user has not yet gone on from that task
        self._sent_round = 0  # the last for which this client may have had an update counted
        self._provisional_round = 0  # of the last receipt, unless that was durable
        self._session = session
        self._masking = masking
        self._store = session.store
        self._user_has_local = False
        self._expects_durable = True  # as the last receipt was

    # ---- Updates

    def push(self, offer: Offer, model: Snapshot | None, *, keep: bool) -> Receipt:
        """`model` is the base of lossy deltas; with none, frozen tensors are sent for the daemon to check.

        `keep` allows for `resend`.
        """
        self.settle(before=offer.round)
        if has_feedback(offer.compression):
            self._session.drop_undone_residuals(offer.round)
        update = self._encode(offer, model)
        if self._store.durable or has_feedback(offer.compression):
            self._keep(update)
            return self._send_kept(update.header.upload_id, resume=False)
        return self._send_and_keep(update) if keep else self._send(update, resume=False)

    def push_carrying(self, offer: Offer, model: Snapshot, carried: Mapping[str, Array]) -> Receipt:
        """`carried` is stored as residuals are: before the sending, and in force once it has counted."""
        self.settle(before=offer.round)
        update = self._encode(offer, model)
        with self._store.transaction():
            self._keep(update)
            for name, array in carried.items():
                self._store.save_tensor(self.name, "residual", name, array, update.header.upload_id)
        return self._send_kept(update.header.upload_id, resume=False)

    def abstain(self, round: int) -> None:
        self.push(Offer(round, {}, 0, {}, False, None), None, keep=True)

    def clip_norm(self) -> float:
        return float(self._session.fixed_setting("clip-norm") or 0)

    def has_lost_carried(self, round: int) -> bool:
        """Whether an update of this name's has counted before that round, and yet nothing is carried."""
        if round == 1 or self._store.has_tensors(self.name, "residual"):
            return False
        return self.name in self._session.earlier_contributors(round)

    def load_carried(self, name: str) -> Array | None:
        return self._store.load_tensor(self.name, "residual", name)

    def pushed_round(self) -> int:
        """The last round whose update the daemon may lose, or 0."""
        return max([self._provisional_round, *(kept.round for kept in self._sendable() if kept.acknowledged)])

    def resend(self, round: int) -> None:
        """If there is no copy, or the copy is refused, the name can be given that round's task again."""
        self._provisional_round = 0
        self.given_round = min(self.given_round, round - 1)
        for kept in self._sendable():
            if kept.round == round and kept.acknowledged:
                self._send_again(kept.upload)

    def recover(self, before: float = float("inf")) -> None:
        """Learns the fate of updates whose push was cut short, here or in an earlier process."""
        while unknown := [kept for kept in self._sendable() if not kept.acknowledged and kept.round < before]:
            self._send_again(unknown[0].upload)

    def settle(self, before: int) -> None:
        """The rounds before this one have been published."""
        self.recover(before)
        for kept in reversed(self._store.updates(self.name)):
            if kept.round >= before:
                continue
            if kept.has_residuals and (version := self._counted_version(kept)):
                self._store.retire(self.name, kept.upload, version)
            else:
                self._store.discard(kept.upload)

    def note_task_done(self) -> None:
        """The task's model has had its update, so later weights are not taken to come from it."""
        self._session.pulled_version = None

    def note_sent(self, round: int) -> None:
        self._sent_round = max(self._sent_round, round)

    def note_receipt(self, receipt: Receipt) -> None:
        self._session.adopt(receipt.run_id)
        self._expects_durable = receipt.durable
        self._provisional_round = 0 if receipt.durable else receipt.round

    def note_uncounted(self, round: int, refused: Refused) -> str:
        """Raises the refusal, unless it is a routine one. Then it warns, and returns the reason."""
        if refused.reason not in ROUTINE_REASONS:
            raise refused
        if refused.reason in ("not_selected", "run_finished"):  # the round may yet need this name
            self.given_round = min(self.given_round, round - 1)
        advice = _SHARED_NAME_ADVICE if refused.reason == "already_counted" else ""
        warn(f"the update from {self.name!r} did not count: {refused}{advice}")
        return refused.reason

    def note_counted(self, round: int) -> None:
        """The daemon has an update under this name for that round."""
        if round <= self._sent_round:
            return
        self._sent_round = round
        if all(kept.round != round for kept in self._store.updates(self.name)):
            log.warning(
                "fedagg: %r has already been counted in round %d, with an update that this client did not "
                "send. Unless this program was restarted, another site has the same name; give each its own",
                self.name,
                round,
            )

    def _sendable(self) -> list[Kept]:
        return [kept for kept in self._store.updates(self.name) if kept.has_payload]

    def _counted_version(self, kept: Kept) -> int | None:
        """The version that the update went into, or None if it is in none."""
        request = pb.WaitRequest(
            client=self.name, after_round=LAST_ROUND, pushed_round=kept.round, fate_only=True, no_wait=True
        )
        response = self._session.wait(request)
        if response is None or not response.HasField("fate"):  # the run has ended for good
            return kept.round
        fate = response.fate
        if fate.state == fate.FORGOTTEN and not kept.durable:
            with contextlib.suppress(Refused):  # a private run hides its records
                return kept.round if self._session.is_in_history(self.name, kept.round) else None
        return None if fate.state in (fate.LOST, fate.DROPPED) else int(fate.version)

    def _encode(self, offer: Offer, model: Snapshot | None) -> Update:
        if offer.weight:
            self._masking.policy.check_plain()
        upload = os.urandom(16)
        roles = model.roles if model else self._session.roles()
        tensors = roles.select(offer.tensors) if offer.weight else {}  # an abstention adds nothing
        if tensors and (has_feedback(offer.compression) or (offer.compression and offer.delta)):
            roles.check_statistics_known()
        base = bases_of_deltas(model) if model and not offer.delta else None
        residuals = _Residuals(self._store, self.name, upload)
        encoder = Encoder(offer.compression, base, residuals, roles.statistics)
        left_out = roles.local | roles.frozen if model else roles.local
        payload = Payload([encoder.encode(name, tensors[name]) for name in tensors if name not in left_out])
        header = pb.PushHeader(
            client=self.name,
            run_id=self._session.run_id,
            round=offer.round,
            base_version=offer.round - 1,
            weight=offer.weight,
            delta=offer.delta,
            metrics=self._masking.shareable(offer.metrics),
            tensors=payload.descriptions,
            upload_id=upload,
        )
        if any(name not in roles.stored_as for name in tensors):
            # The daemon will refuse the header, and these may be local tensors under other names.
            return Update(header, lambda: ())
        return Update(header, payload.pieces)

    def _keep(self, update: Update) -> None:
        """With the digest in its header, an update that has counted is recognised without its payload."""

        def pieces() -> Iterator[Buffer]:
            hasher = xxhash.xxh3_128()
            yield from hashed(update.pieces(), hasher)
            update.header.digest = hasher.digest()

        self._store.add_update(update.header, pieces())

    def _send_and_keep(self, update: Update) -> Receipt:
        """Keeps a copy unless the receipt is durable: during the upload, if the last receipt was not."""
        with self._store.copying() as copy:
            copied = Update(update.header, lambda: copy.tee(update.pieces()))
            receipt = self._send(update if self._expects_durable else copied, resume=False)
            if receipt.durable:
                return receipt
            update.header.digest = receipt.digest
            try:
                with self._store.transaction():
                    self._store.add_copied_update(update.header, update.pieces(), copy)
                    self._store.acknowledge(update.header, durable=False)
            except StateError as error:
                message = f"the update counted, but cannot be sent again if the daemon loses it: {error}"
                warn(message, UserWarning)
            return receipt

    def _send(self, update: Update, *, resume: bool) -> Receipt:
        self.note_sent(update.header.round)
        try:
            with self._session.progress(f"pushing round {update.header.round}") as progress:
                receipt = read_receipt(
                    _upload.push(self._session.connection, update, progress, resume=resume)
                )
        except Refused as refused:
            if refused.reason == "unknown_tensor":
                self._session.roles().add_remedy(refused, [row.name for row in update.header.tensors])
            raise
        self.note_receipt(receipt)
        return receipt

    def _send_kept(self, upload: bytes, *, resume: bool) -> Receipt:
        header: Message = self._store.header(upload)
        try:
            update = Update(header, partial(self._store.payload, upload))
            if resume and self._store.durable:
                update = _stripping.without(self._session.outline().roles.local, update)
            receipt = self._send(update, resume=resume)
        except Refused as refused:
            # At the wrong address or a busy one, or with other credentials, the update may yet count.
            if refused.reason not in ("wrong_run", "unauthenticated") and refused.retry_after is None:
                self._store.discard(upload)
            elif refused.reason == "wrong_run":
                self._check_for_end()
            raise
        self._store.acknowledge(header, durable=receipt.durable)
        return receipt

    def _send_again(self, upload: bytes) -> None:
        header, policy = self._store.header(upload), self._masking.policy
        if (header.tensors and policy.is_required) or (header.metrics and policy.hides_metrics):
            self._store.discard(upload)
            warn(f"an earlier update from {self.name!r} is not masked, so it was erased, and not sent")
            return
        try:
            self._send_kept(upload, resume=True)
        except Refused as refused:
            if refused.reason not in ROUTINE_REASONS:
                raise
            warn(f"an earlier update from {self.name!r} did not count: {refused}")

    def _check_for_end(self) -> None:
        """If the daemon has moved on from this run, it answers `finished`, which erases the run's updates."""
        with contextlib.suppress(Refused):
            self._session.wait(pb.WaitRequest(client=self.name, after_round=LAST_ROUND, no_wait=True))

    # ---- Local tensors

    def save_local(self, tensors: Mapping[str, Any], model: Snapshot) -> None:
        """They are needed after a restart, when one module serves many names, and when a run comes again."""
        session, roles = self._session, model.roles
        if roles.local and (self._store.durable or session.has_many_names or session.is_for_one_run):
            local = {
                roles.stored_as[name]: value
                for name, value in roles.rename(tensors).items()
                if name in roles.local
            }
            with self._store.transaction():
                for name, value in local.items():
                    self._store.save_tensor(self.name, "local", name, value)
        self._user_has_local = not self._session.has_many_names

    def expect_new_module(self) -> None:
        """The user may have built the model again, so the next `load_into` restores the local tensors."""
        self._user_has_local = False

    def load(self, version: Version, target: Any, *, strict: bool) -> None:
        """Loads the model, and this name's local tensors if the target may hold others.

        A name that has saved none starts from the first values, not from another name's.
        """
        session, model, roles = self._session, version.outline, version.outline.roles
        if session.has_many_names and roles.local.difference(session.initial_local):
            session.keep_initial_local(_loading.values_in(target, roles, roles.local))
        arrays = model.users_tensors(model.specs)
        first = {name: arrays.pop(name) for name in roles.local if name in arrays}
        if self._user_has_local or not roles.local or not self._store.has_any("local"):
            first = {}
        else:
            for name in roles.local:
                if (saved := self._store.load_tensor(self.name, "local", roles.stored_as[name])) is not None:
                    arrays[name] = saved
        fitted = Target(target, model)
        _loading.load(
            arrays, fitted, roles, model.metadata, strict=strict, initial=first, stream=version.stream
        )
