"""One run after another, as a site sees them.

Each run gets a session of its own on the client's connection. So every request names its run, and nothing
that a site keeps (an update, a residual, a local tensor) can pass from one run into the next. A run that is
extended after it has finished comes again, with the session that it had.
"""

import contextlib
import copy
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

from ._connection import Attempt, Connection, Interrupted
from ._errors import Error, Refused, WrongRun
from ._model import Model
from ._records import Receipt
from ._rounds import Evaluate
from ._secure.masking import Masking
from ._session import LAST_ROUND
from ._site import Site
from ._task import Task, read_config
from ._tensors import Tensors
from ._upload import Update
from ._wire import Message, pb

if TYPE_CHECKING:
    from ._client import Client


def _overtaken() -> Refused:
    return Refused("its run has ended, and the daemon has moved on", "run_finished")


class _SiteOfRun(Site):
    """An update that the next run has overtaken is merely late."""

    def note_uncounted(self, round: int, refused: Refused) -> str:
        return super().note_uncounted(round, _overtaken() if isinstance(refused, WrongRun) else refused)

    def _send(self, update: Update, *, resume: bool) -> Receipt:
        try:
            return super()._send(update, resume=resume)
        except WrongRun:
            raise _overtaken() from None


class Run:
    """One of the daemon's runs: its `name`, `run_id`, and `config`, which holds what the operator has set.

    If `has_model` is false, it begins once a client calls `init`.
    """

    def __init__(self, client: "Client", message: Message) -> None:
        self.name: str = message.name
        self.run_id: str = message.terms.run_id
        self._begin(message)
        if not re.fullmatch("[0-9a-f]{32}", self.run_id):  # it may come to name a folder
            raise Error(f"the daemon gave a malformed run id: {self.run_id!r}")
        self._client = copy.copy(client)
        self._client._session = session = client._session.for_run(self.run_id)
        self._client._run = None  # or each run would keep all those before it in memory
        self._client._masking = masking = Masking(session, client._masking.policy, len(client.names))
        self._client._sites = {name: _SiteOfRun(session, name, masking) for name in client.names}

    def _begin(self, message: Message) -> None:
        self.config = read_config(message.terms)
        self.has_model: bool = message.has_model

    def __repr__(self) -> str:
        return f"<Run {self.name!r}>"

    def init(self, tensors: Tensors, metadata: Mapping[str, str] | None = None) -> bool:
        """As `Client.init`. It returns False if the run has ended."""
        try:
            return self._client.init(tensors, metadata)
        except WrongRun:
            return False

    def rounds(self, evaluate: Evaluate | None = None) -> Iterator[Task]:
        """As `Client.rounds`. It ends with this run, whether that finishes or is stopped."""
        with contextlib.suppress(WrongRun):  # it has been deleted
            yield from self._client.rounds(evaluate)

    def pull(self, version: int | None = None) -> Model:
        """This run's newest version or the one given, even after the next run has begun."""
        return self._client.pull(version)

    def final_model(self) -> Model:
        """This run's last version, which is waited for. It can be fetched until the run is deleted.

        If the run has been extended since this site saw it end, this is the version that it ended with then:
        waiting would keep the site from the further rounds.
        """
        return self._client._final_model(self._client._session.final_version)


def _await_run(connection: Connection, after: str) -> Message:
    request = pb.NextRunRequest(after_run_id=after).SerializeToString()

    def work(attempt: Attempt) -> Message:
        with connection.call("AwaitRun", request) as responses:
            for response in map(pb.NextRunResponse.FromString, responses):
                if response.HasField("run"):
                    return response.run
                attempt.progressed = True
        raise Interrupted("the daemon ended the call without an answer")

    return connection.persist(work)


def _find_end(client: "Client", run_id: str) -> int | None:
    """The last version of a run that has ended, or None if the daemon does not know of its end."""
    request = pb.WaitRequest(client=client._watcher, run_id=run_id, after_round=LAST_ROUND, no_wait=True)
    with contextlib.suppress(Refused):
        (response,) = client._session.connection.ask("Wait", request, pb.WaitResponse)
        if response.HasField("finished"):
            return int(response.finished.version)
    return None


def runs(client: "Client") -> Iterator[Run]:
    """A second loop over the same client's runs goes on with what the first one had."""
    run, after = client._run, ""
    while True:
        message = _await_run(client._session.connection, after)
        if run is None or run.run_id != message.terms.run_id:
            run = client._run = Run(client, message)
            client._session.leave_other_runs(run.run_id, partial(_find_end, client))
        else:
            run._begin(message)
            for site in run._client._sites.values():
                site.expect_new_module()
        session = run._client._session
        session.final_version = None
        yield run
        # The daemon names no run that has finished, so there is no need to rule this one out.
        after = run.run_id if session.final_version is None else ""
