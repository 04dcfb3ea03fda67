"""One name's masked update, on its way through the phases."""

import contextlib
import os
import secrets
from collections.abc import Generator
from typing import TypeAlias

from .. import _connection, _upload
from .._errors import ROUTINE_REASONS, Error, Interrupted, Refused, Unsafe
from .._records import Receipt, read_receipt
from .._session import Session
from .._wire import Message, pb
from .attempt import Attempt, DamagedShare
from .context import hash_attempt, hash_round
from .delta import Delta
from .masks import check_word
from .policy import Policy
from .record import Record
from .transcript import digest, u64

_MOST_ATTEMPTS = 64
_MOST_UPLOADS = 3  # of the same bytes, to a daemon that says that it lacks them
_LONGEST_REASON = 200

# Yields each request, and is sent the answer to it, or has the daemon's refusal thrown into it.
Steps: TypeAlias = Generator[Message, Message, Message]


def round_entry(task: Message) -> bytes:
    """It is in a site's record once the site has begun its one masked upload of that round."""
    return digest("record round", task.run_id, u64(task.round))


class _Outcome(Exception):
    """The daemon has answered a step with the attempt's outcome, which is the argument."""


class MaskedPush:
    """`header` has the name, weight and metrics. `outcome` is None until the phases have ended.

    The secrets live only in the frames of `_steps`, so they are let go when an attempt ends.
    """

    def __init__(
        self,
        session: Session,
        policy: Policy,
        record: Record,
        task: Message,
        version: bytes,
        header: Message,
        delta: Delta,
    ) -> None:
        self.round: int = task.round
        self.outcome: Message | None = None
        self.has_begun = self.has_masked = False
        self.receipt = Receipt(True, None, task.run_id, task.round, header.client, header.weight)
        self._session, self._policy, self._record = session, policy, record
        self._task, self._header, self._delta = task, header, delta
        self._round_context = hash_round(task, version)
        self._identity = delta.identity() if policy.is_pinned else None
        if self._identity and record.has(self._identity):
            raise self._repetition()
        self._attempt_id = 0
        self._steps = self._take_part()
        self._request = next(self._steps)

    @property
    def is_in_group(self) -> bool:
        return self._attempt_id != 0

    def advance(self, *, wait: bool) -> bool:
        """Sends this phase's message, again if need be. Returns whether the phase has ended."""
        self.has_begun = True
        try:
            return self._advance(wait=wait)
        except Exception as error:
            self.leave(str(error) if isinstance(error, Unsafe) else "the site has stopped")
            raise

    def leave(self, reason: str) -> None:
        """Tries once to tell the daemon, so that the group need not wait for a deadline."""
        self._steps.close()
        request = self._step(leave=reason.encode("ascii", "replace")[:_LONGEST_REASON].decode(), no_wait=True)
        with (
            contextlib.suppress(Error, Interrupted),
            self._session.connection.call("SecureStep", request.SerializeToString()) as answers,
        ):
            next(answers, None)

    def _advance(self, *, wait: bool) -> bool:
        try:
            try:
                response = self._ask(wait=wait)
            except Refused as refused:
                self._request = self._steps.throw(refused)
                return True
            if response is None:
                return False
            self._request = self._steps.send(response)
        except StopIteration as end:
            self.outcome = end.value
        except DamagedShare as damage:
            self.leave(str(damage))
            self.outcome = pb.Outcome(state=pb.Outcome.START_AGAIN, reason=str(damage))
        return True

    def _ask(self, *, wait: bool) -> Message | None:
        connection = self._session.connection
        self._request.no_wait = not wait

        def work(attempt: _connection.Attempt) -> Message | None:
            with connection.call("SecureStep", self._request.SerializeToString()) as answers:
                for response in map(pb.SecureResponse.FromString, answers):
                    if response.WhichOneof("answer") not in ("heartbeat", None):
                        return response
                    attempt.progressed = True
                    progress.waiting(response.heartbeat)
                if not wait:
                    return None
                raise Interrupted("the daemon ended the call without an answer")

        with self._session.progress("waiting for the group") as progress:
            return connection.persist(work)

    def _step(self, **step: object) -> Message:
        task, name = self._task, self._header.client
        return pb.SecureRequest(
            client=name, run_id=task.run_id, round=task.round, attempt=self._attempt_id, **step
        )

    def _exchange(self, expected: str, **step: object) -> Steps:
        response = yield self._step(**step)
        kind = response.WhichOneof("answer")
        if kind == "outcome":
            raise _Outcome(response.outcome)
        if kind != expected:
            raise Unsafe(f"the daemon answered `{next(iter(step))}` with `{kind}`, not `{expected}`")
        return getattr(response, kind)

    def _take_part(self) -> Steps:
        for _ in range(_MOST_ATTEMPTS):
            self._attempt_id = 0
            try:
                yield from self._attempt()
            except _Outcome as end:
                (outcome,) = end.args
                if outcome.state != outcome.START_AGAIN or self.has_masked:
                    return outcome
        reason = f"its group failed {_MOST_ATTEMPTS} times before the upload"
        return pb.Outcome(state=pb.Outcome.START_AGAIN, reason=reason)

    def _attempt(self) -> Steps:
        """It always ends by raising."""
        ready = pb.Ready(round_context=self._round_context, ready_id=secrets.randbits(64) or 1)
        group = yield from self._exchange("group", ready=ready)
        self._attempt_id = group.attempt
        context = hash_attempt(self._round_context, group)
        if not group.attempt or not self._record.add(digest("record attempt", context)):
            raise Unsafe("the daemon gave this site an attempt that is not new")
        attempt = Attempt(self._header.client, self._header.weight, context, self._task.secure, self._policy)
        adverts = yield from self._exchange("adverts", advert=attempt.advert)
        shares = yield from self._exchange("shares", share=attempt.share(adverts.adverts))
        share, masks = attempt.masks(shares.shares)
        self._record_upload()
        payload, header = self._delta.masked(share, masks), self._header
        header.tensors.extend(payload.descriptions)
        header.upload_id = os.urandom(16)
        header.masked.attempt, header.masked.check_word = group.attempt, check_word(masks)
        survivors = yield from self._upload(_upload.Update(header, payload.pieces))
        confirmations = yield from self._exchange("confirmations", confirm=attempt.confirm(survivors.indices))
        yield from self._exchange("outcome", unmask=attempt.unmask(confirmations.signatures))

    def _record_upload(self) -> None:
        if not self._record.add(round_entry(self._task)):
            raise Unsafe(f"another process has made this site's masked upload for round {self.round}")
        self.has_masked = True
        if self._identity and not self._record.add(self._identity):
            raise self._repetition()

    def _upload(self, update: _upload.Update) -> Steps:
        """If the upload is refused as late, the next step brings the outcome, which says why."""
        for _ in range(_MOST_UPLOADS):
            try:
                with self._session.progress(f"pushing round {self.round}") as progress:
                    receipt = _upload.push(self._session.connection, update, progress, resume=False)
                self.receipt = read_receipt(receipt)
            except Refused as refused:
                if refused.reason not in ROUTINE_REASONS:
                    raise
            try:
                return (yield from self._exchange("survivors", uploaded=True))
            except Refused as refused:
                if refused.reason != "incomplete":
                    raise
        raise Refused(f"the daemon has not kept this masked update in {_MOST_UPLOADS} uploads", "incomplete")

    @staticmethod
    def _repetition() -> Unsafe:
        return Unsafe(
            "this site has masked the very same update before, and two sums that both hold it could reveal "
            "it, so nothing was sent; train again, or push with weight=0 to sit the round out"
        )
