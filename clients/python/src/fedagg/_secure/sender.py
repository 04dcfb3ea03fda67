"""One name's masked updates, from the caller's tensors to a receipt."""

import dataclasses
from functools import partial
from typing import TYPE_CHECKING

from .._errors import ROUTINE_REASONS, Refused, Unsafe
from .._model import Snapshot
from .._records import Receipt
from .._session import Session
from .._wire import Message, pb
from .masking import Masking, Pending
from .numbers import GREATEST_WEIGHT, LEAST_WEIGHT, advertised_weight
from .push import MaskedPush, round_entry

if TYPE_CHECKING:
    from .._site import Offer, Site

_TASK_WAIT_MS = 1000  # after which it looks at whether the name has been counted


class Sender:
    def __init__(self, site: "Site", session: Session, masking: Masking) -> None:
        self._site, self._session, self._masking = site, session, masking
        self._record = masking.policy.new_record()
        self._counted_round = 0
        self.given_task = pb.Task()  # the last that the caller had, and whose config it may have used

    def find_task(self, round: int) -> Message:
        """For a push that was given none. It raises the refusal that a plain push would get."""
        name, session = self._site.name, self._session
        self._masking.finish(before=round)
        if round > max((status := session.status()).open_round, status.version + 1):
            raise Refused(
                f"round {round} has not begun", "future_round", open_round=status.open_round or None
            )
        counted: list[int] = []
        request = pb.WaitRequest(
            client=name, after_round=round - 1, comes_back=True, no_wait=True, at_most_ms=_TASK_WAIT_MS
        )
        while (response := session.wait(request, counted.append)) is None:
            if round in counted:
                raise Refused(f"{name!r} has already been counted in round {round}", "already_counted")
            if counted and counted[-1] > round:
                raise Refused(f"round {round} has closed", "stale_round")
            request.no_wait = False
        if response.HasField("finished"):
            raise Refused("the run has finished", "run_finished")
        if response.HasField("later") and response.later.round == round:
            raise Refused(f"{name!r} has no place in the cohort of round {round}", "not_selected")
        if response.task.round != round:
            raise Refused(f"round {round} has closed", "stale_round")
        if not response.task.HasField("secure"):
            raise Unsafe("the daemon's status has secure aggregation, and its task has not")
        self._masking.policy.check_task(response.task)
        given = self.given_task
        return given if given.round == round and given.HasField("secure") else response.task

    def sits_out(self, task: Message) -> bool:
        """Whether the name has made that round's one masked upload. If so it abstains, not to be awaited."""
        if has_uploaded := self._record.has(round_entry(task)):
            self._abstain(task.round)
        return has_uploaded

    def push(self, offer: "Offer", task: Message, model: Snapshot) -> Receipt:
        """Raises Refused if the update does not count. With many names, the receipt is a pending one."""
        name, masking = self._site.name, self._masking
        if not LEAST_WEIGHT <= offer.weight <= GREATEST_WEIGHT:
            raise Refused(f"a weight is 0, or 2^-32 to 2^53, and not {offer.weight:g}", "bad_weight")
        masking.finish(before=task.round)
        if masking.is_pending(name) or self._counted_round == task.round:
            raise Refused(f"{name!r} has already pushed in round {task.round}", "already_counted")
        if self.sits_out(task):
            raise Refused(f"{name!r} has made its one masked upload for round {task.round}", "left_out")
        base = masking.base(model)
        header = pb.PushHeader(
            client=name,
            run_id=task.run_id,
            round=task.round,
            base_version=task.base_version,
            weight=advertised_weight(offer.weight, task.secure),
            metrics=masking.shareable(offer.metrics),
        )
        delta = masking.read_delta(offer.tensors, base, task.secure, delta=offer.delta)
        push = MaskedPush(self._session, masking.policy, self._record, task, base.version, header, delta)
        self._site.note_sent(task.round)
        if self._session.has_many_names:
            receipt = dataclasses.replace(push.receipt, accepted=False, reason="pending")
            masking.defer(name, Pending(push, self._counted_round, partial(self._end_pending, push)))
            return receipt
        while push.outcome is None:
            push.advance(wait=True)
        return self._conclude(push)

    def _end_pending(self, push: MaskedPush, refused: Refused | None) -> None:
        try:
            if refused:
                raise refused
            self._conclude(push)
        except Refused as error:
            self._site.note_uncounted(push.round, error)

    def _conclude(self, push: MaskedPush) -> Receipt:
        outcome: Message = push.outcome
        if push.has_masked:
            self._site.note_receipt(push.receipt)
        if outcome.state == outcome.COUNTED and push.has_masked:
            self._counted_round = push.round
            return push.receipt
        if outcome.state == outcome.COUNTED:
            raise Refused(f"round {push.round} has an earlier update under this name", "already_counted")
        if outcome.state == outcome.START_AGAIN:
            self._abstain(push.round)
        raise Refused(f"it was left out of the sum of round {push.round}: {outcome.reason}", "left_out")

    def _abstain(self, round: int) -> None:
        try:
            self._site.abstain(round)
        except Refused as refused:
            if refused.reason not in ROUTINE_REASONS:
                raise
