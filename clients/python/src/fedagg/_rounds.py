"""The loop behind `Client.rounds`.

Names take turns to ask the daemon for something to do, with one call open at a time however many they are.
Only when none has anything does one of them wait. What gives the others work nearly always gives it work too,
but not when a cluster loses one name's update, for example. So the wait is limited, and then all ask again.

A name with no place in a cohort is out of the turns until the time that it was given, or until another name
hears that its round is over.

In a secure run, the names' pending pushes go through their phases in place of that wait.
"""

import contextlib
import heapq
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import SupportsFloat, TypeAlias

from ._compression import Compression, has_feedback
from ._errors import Refused, WrongRun
from ._metrics import number, usable_metrics
from ._secure.masking import Masking
from ._session import Session
from ._site import Site
from ._task import EvaluationTask, Task
from ._version import Version
from ._wire import Message, pb

Evaluate: TypeAlias = Callable[[EvaluationTask], tuple[SupportsFloat, Mapping[str, SupportsFloat]]]

_SHORTEST_WAIT = 2.0  # seconds before all the names ask again
_WAIT_PER_NAME = 0.01  # so that asking takes little of the time, however many they are


def check_evaluation(result: object) -> tuple[SupportsFloat, Mapping[str, SupportsFloat]]:
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise TypeError(
            f'expected `evaluate` to return (weight, metrics), as in (100, {{"accuracy": 0.9}}), '
            f"got {result!r}"
        )
    return result[0], result[1]


class Rounds:
    def __init__(
        self,
        session: Session,
        masking: Masking,
        sites: Sequence[Site],
        compression: Compression,
        evaluate: Evaluate | None,
    ) -> None:
        self._session = session
        self._masking = masking
        self._turns = deque(sites)
        self._sites = {site.name: site for site in sites}
        self._away: list[tuple[float, str]] = []  # a heap, by when to come back
        self._away_round = 0
        self._finished: list[Site] = []  # those that have heard of the end, which an extension takes back
        self._round = 0  # of the last task
        self._compression = compression
        self._evaluate = evaluate

    def __iter__(self) -> Iterator[Task]:
        self._session.check_daemon()
        self._session.check_base()
        for site in self._turns:
            if site.is_in_task:  # an earlier loop was left in the middle of it
                site.given_round, site.is_in_task = max(site.given_round - 1, 0), False
            site.recover()
            if self._evaluate and len(self._turns) > 1:
                self._ask(site, wait=False)  # evaluations wait only for names that have asked
        while self._turns or self._away:
            site, response = self._next_answer()
            kind = response.WhichOneof("answer")
            self._masking.finish(before=math.inf if kind == "finished" else getattr(response, kind).round)
            if kind == "finished" or getattr(response, kind).round > self._away_round:
                self._recall(math.inf)
            if self._session.final_version is None:
                self._turns.extend(self._finished)
                self._finished.clear()
            if kind == "later":
                site.settle(before=response.later.round)
                self._send_away(response.later)
            elif kind == "task":
                yield from self._train(site, response.task)
                self._turns.rotate(-1)
                if response.task.round > self._round:  # in a cohort the first to ask are served
                    self._round = response.task.round
                    self._turns = deque(sorted(self._turns, key=lambda site: site.given_round))
            elif kind == "evaluate":
                self._report(site, response.evaluate)
            elif kind == "resend":
                site.resend(response.resend.round)
            elif kind == "finished":
                site.given_round = min(site.given_round, response.finished.version)
                self._finished.append(self._turns.popleft())

    def _next_answer(self) -> tuple[Site, Message]:
        """Leaves the name that it is for at the front of the turns."""
        turns = self._turns
        while True:
            self._recall(time.monotonic())
            for _ in range(len(turns) if len(turns) > 1 else 0):
                if response := self._ask(turns[0], wait=False):
                    return turns[0], response
                turns.rotate(-1)
            longest = max(_SHORTEST_WAIT, _WAIT_PER_NAME * len(turns))
            limit = max(self._away[0][0] - time.monotonic(), 0.001) if self._away else 0
            if self._masking.has_pending:
                self._masking.finish(limit=min(limit or math.inf, longest))
                continue
            if not turns:
                self._session.connection.pause(limit)
                continue
            if len(turns) > 1:
                limit = min(limit or math.inf, longest)
            turns.rotate(-turns.index(self._choose_waiter()))
            if response := self._ask(turns[0], wait=True, limit=limit):
                return turns[0], response

    def _choose_waiter(self) -> Site:
        """The name that has gone longest without a task, if it has had none in this round.

        Otherwise only a name that has pushed would hear that a restart has lost the round's updates.
        """
        idlest = min(self._turns, key=lambda site: site.given_round)
        return idlest if idlest.given_round < self._round else max(self._turns, key=Site.pushed_round)

    def _send_away(self, later: Message) -> None:
        """For the name at the front."""
        self._away_round = later.round
        heapq.heappush(self._away, (time.monotonic() + later.come_back_ms / 1000, self._turns.popleft().name))

    def _recall(self, now: float) -> None:
        while self._away and self._away[0][0] <= now:
            self._turns.append(self._sites[heapq.heappop(self._away)[1]])

    def _ask(self, site: Site, *, wait: bool, limit: float = 0) -> Message | None:
        request = pb.WaitRequest(
            client=site.name,
            after_round=site.given_round,
            pushed_round=site.pushed_round(),
            evaluates=self._evaluate is not None,
            no_wait=not wait,
            comes_back=True,
            at_most_ms=math.ceil(limit * 1000),
        )
        return self._session.wait(request, site.note_counted)

    def _fetch(self, task: Message) -> Version | None:
        """None if the run has moved on so far that the version is no longer kept."""
        # A version is evaluated and then trained on, and is the base of a lossy or masked delta.
        is_needed_again = (
            self._evaluate is not None or has_feedback(self._compression) or task.HasField("secure")
        )
        try:
            return Version(self._session, task.base_version, is_needed_again=is_needed_again)
        except Refused as refused:
            if refused.reason != "not_found":
                raise
            return None

    def _train(self, site: Site, message: Message) -> Iterator[Task]:
        self._masking.policy.check_task(message)
        site.settle(before=message.round)
        is_out = message.HasField("secure") and site.masked.sits_out(message)
        version = None if is_out else self._fetch(message)
        site.given_round = message.round
        if version:
            site.is_in_task, site.masked.given_task = True, message
            self._session.pulled_version = message.base_version
            yield Task(site, message, version, self._compression)
            site.is_in_task = False

    def _report(self, site: Site, message: Message) -> None:
        request = pb.ReportRequest(client=site.name, run_id=message.run_id, version=message.base_version)
        if self._evaluate and (version := self._fetch(message)):
            result = check_evaluation(self._evaluate(EvaluationTask(site, message, version)))
            if not version.is_stale:
                request.weight = 0 if self._masking.policy.hides_metrics else number(result[0])
                request.metrics.update(self._masking.shareable(usable_metrics(result[1])))
        with contextlib.suppress(WrongRun):  # the next question tells what has become of the run
            self._session.connection.ask("Report", request, pb.ReportResponse)
