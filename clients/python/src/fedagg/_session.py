"""What all of a client's names share: the connection, the run that was joined, and the versions held."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import _download, _saved_version
from ._connection import Attempt, Connection, Interrupted
from ._destinations import Destination, InMemory
from ._errors import Error, Refused, StateError
from ._fingerprint import check_base
from ._held import Held
from ._huggingface import files as hf_files
from ._model import Snapshot
from ._pool import Pool
from ._progress import Progress
from ._roles import Roles
from ._store import FILE_NAME, Store
from ._tensors import Array, dense, dtype_of, to_numpy
from ._wire import Message, pb

LAST_ROUND = 2**63  # as `after_round`, it asks for no task, so the name is never awaited
_SMALL_MODEL = 32 << 20  # bytes, of which a few copies in memory do no harm
_WORTH_HOLDING = 0.1  # the share of a large model that must be unchanged from one version to the next


class Session:
    def __init__(
        self, connection: Connection, store: Store, *, base: str | None, progress: bool | None, names: int
    ) -> None:
        self.connection = connection
        self.store = store
        self.base = base
        self.has_many_names = names > 1
        self.run_id = store.run_id()  # empty until the daemon has named one
        self.is_for_one_run = False  # whose id it has had from the start
        self.pulled_version: int | None = None  # what weights that name no round were trained from
        self.final_version: int | None = None  # if the daemon's last answer was that the run has finished
        self.is_secure = False  # the run has --secure-aggregation; set by `check_daemon`
        self._is_daemon_checked = False
        self._fixed_settings: dict[str, str] | None = None
        self._contributors: dict[int, set[str]] = {}  # by the round in which the history was read
        self._rollbacks_checked = 0  # for this round
        self._of_run: Session | None = None
        self._shows_progress = progress
        self._is_base_checked = base is None
        self.initial_local: dict[str, Array] = {}  # this site's own first values, under the run's names
        self._outline: Snapshot | None = None
        self._tokenizer: dict[str, str] | None = None
        self._pool = Pool()
        self.held = Held(self, self._pool)
        self._unheld: Snapshot | None = None  # the last version that a task fetched, without its arrays
        self._unchanged: set[str] = set()  # the tensors that it had in common with the one before
        self._has_fetched_twice = False  # as a loop does that calls `load_into` and then reads `model`

    def close(self) -> None:
        self.connection.close()
        self.release()

    def release(self) -> None:
        """Lets go of what it keeps. It can still fetch."""
        self.held.release()
        self.store.close()
        self._pool.clear()
        if self._of_run:
            self._of_run.release()

    def for_run(self, run_id: str) -> "Session":
        """A session on the same connection that remembers nothing of any other run. It replaces the last."""
        if self._of_run:
            self._of_run.release()
        home = self.store.directory
        if home is not None:
            with contextlib.suppress(OSError):  # the store says what is wrong
                Path(home, "runs").mkdir(mode=0o700, exist_ok=True)
        store = Store(None if home is None else Path(home, "runs", run_id))
        store.set_run_id(run_id)
        self._of_run = session = Session(
            self.connection, store, base=self.base, progress=self._shows_progress, names=0
        )
        session.has_many_names, session.is_for_one_run = self.has_many_names, True
        return session

    def leave_other_runs(self, run_id: str, find_end: Callable[[str], int | None]) -> None:
        """Erases what the `state_dir` has of other runs' updates, which an earlier process may have left.

        Residuals go only if `find_end` knows the run, since a wrong address must not cost a site its state.
        """
        if self.store.directory is None:
            return
        for file in Path(self.store.directory).glob(f"runs/*/{FILE_NAME}"):
            if file.parent.name != run_id:
                with contextlib.suppress(StateError), contextlib.closing(Store(file.parent)) as store:
                    store.end_run(LAST_ROUND - 1)
                    _saved_version.erase(file.parent)
                    if store.has_any("residual") and find_end(file.parent.name) is not None:
                        store.leave_run()

    def progress(self, label: str) -> Progress:
        return Progress(label, self._shows_progress)

    def adopt(self, run_id: str) -> None:
        """Every later request names this run, so that the daemon refuses it if it serves another."""
        if run_id and not self.run_id:
            self.store.set_run_id(run_id)
            self.run_id = run_id

    def check_daemon(self) -> None:
        """A daemon that reports no settings gives no roles, so statistics and local tensors would be sent as
        if they were parameters."""
        if self._is_daemon_checked:
            return
        status = self.status()
        if not status.settings:
            raise Error(
                f"the daemon at {self.connection.address} is older than this package, and cannot say which "
                "tensors are tied or are running statistics, so nothing was sent; upgrade the daemon, which "
                "keeps its run, or install the package that came with it"
            )
        self.is_secure, self._is_daemon_checked = status.HasField("secure"), True

    def check_base(self) -> None:
        if self.base and not self._is_base_checked:
            check_base(self.base, self.outline().metadata)
            self._is_base_checked = True

    def status(self) -> Message:
        return self.connection.ask("GetStatus", pb.StatusRequest(), pb.Status)[0]

    def fixed_setting(self, name: str) -> str | None:
        """One of the options that cannot change once the run has a model, as it would be typed."""
        if self._fixed_settings is None:
            self._fixed_settings = dict(self.status().settings)
        return self._fixed_settings.get(name)

    def drop_undone_residuals(self, round: int) -> None:
        """A residual is the rest of earlier updates, so it would bring back what a rollback has undone."""
        if round != self._rollbacks_checked and self.store.has_any("residual"):
            status = self.status()
            for summary in status.history if status.run_id == self.run_id else ():
                if summary.HasField("restored_version"):
                    self.store.drop_residuals(range(summary.restored_version + 1, summary.round + 1))
        self._rollbacks_checked = round

    def is_in_history(self, name: str, round: int) -> bool:
        """Whether that name's update for the round went into a version. It reads the whole history."""
        return any(each.client == name and each.version - each.staleness == round for each in self._updates())

    def earlier_contributors(self, round: int) -> set[str]:
        """At least those names that had an update with some weight counted before this session began.

        The history is read in two rounds only: the second adds the round that was open during the first.
        """
        if round not in self._contributors and len(self._contributors) < 2:
            self._contributors[round] = {each.client for each in self._updates() if each.weight}
        return self._contributors[max(self._contributors)]

    def wait(self, request: Message, counted: Callable[[int], None] | None = None) -> Message | None:
        """The daemon's answer, or None if it has none yet and either the request limits the wait or the wait
        was broken off. After a break, the question may have changed.

        `counted` is called with the round at hand, if the name is waiting because it has counted in that.
        """
        attempts = itertools.count()

        def work(attempt: Attempt) -> Message | None:
            request.run_id = self.run_id
            request.no_wait |= next(attempts) > 0
            with self.connection.call(
                "Wait", request.SerializeToString(), single=request.no_wait
            ) as responses:
                for response in map(pb.WaitResponse.FromString, responses):
                    kind = response.WhichOneof("answer")
                    if kind not in ("heartbeat", None):
                        self.adopt(getattr(response, kind).run_id)
                        self._note_answer(response)
                        return response
                    if counted and response.heartbeat.counted_round:
                        counted(response.heartbeat.counted_round)
                    if request.no_wait:
                        return None
                    attempt.progressed = True
                    progress.waiting(response.heartbeat)
                if request.at_most_ms:
                    return None
                raise Interrupted("the daemon ended the call without an answer")

        with self.progress("waiting") as progress:
            return self.connection.persist(work)

    def pull(
        self,
        version: int | None,
        tensors: Iterable[str] = (),
        since: Snapshot | None = None,
        into: Destination | None = None,
    ) -> Snapshot:
        return self._fetch(pb.PullRequest(version=version, tensors=tensors), since, into)

    def with_tokenizer(self, snapshot: Snapshot) -> Snapshot:
        """Adds the tokenizer's files, if the run has any. They are fetched once, and never for a task."""
        if hf_files.TOKENIZER not in snapshot.metadata:
            return snapshot
        if self._tokenizer is None:
            outline = self._fetch(pb.PullRequest(header_only=True, with_tokenizer=True))
            self._tokenizer = hf_files.packed(outline.metadata)
        return dataclasses.replace(snapshot, tokenizer=self._tokenizer)

    def outline(self) -> Snapshot:
        """The metadata and the tensors' roles, which never change within a run. It may have no arrays."""
        if self.held.versions:
            return self.held.versions[-1]
        if self._outline is None:
            self._outline = self._fetch(pb.PullRequest(header_only=True))
        return self._outline

    def roles(self) -> Roles:
        """Unlike `outline`, it does not wait for a daemon that has no model."""
        if not self.held.versions and self._outline is None:
            status = self.status()
            if status.state == "empty" and self.run_id in ("", status.run_id):
                raise Refused("the run has no model yet; one client must supply it with init", "no_model")
        return self.outline().roles

    def may_have_local(self) -> bool:
        """It asks for the run's patterns, which are far smaller than the model's header."""
        status = self.connection.ask("GetStatus", pb.StatusRequest(patterns=True), pb.Status)[0]
        return status.run_id != self.run_id or bool(status.patterns.local)

    def patterns_for_first_model(self) -> dict[str, Any]:
        """The run's --local and --freeze. Empty if it has a model already."""
        status = self.connection.ask("GetStatus", pb.StatusRequest(patterns=True), pb.Status)[0]
        patterns = status.patterns
        return {"local": patterns.local, "freeze": patterns.freeze} if status.state == "empty" else {}

    def keep_initial_local(self, values: Mapping[str, Any]) -> None:
        """Copies the local tensors among `values`, unless it has their first values already."""
        roles = self.outline().roles
        for name, value in roles.rename(values).items():
            if name in roles.local and (stored := roles.stored_as[name]) not in self.initial_local:
                tensor = dense(value)
                self.initial_local[stored] = np.array(to_numpy(tensor), dtype_of(name, tensor))
        for name, stored in roles.tied.items():
            if stored in self.initial_local:
                self.initial_local[name] = self.initial_local[stored]

    def is_large(self) -> bool:
        """Before any download it asks the status, so that a small model's header is not fetched twice."""
        if not self.held.versions and self._outline is None:
            status = self.status()
            if status.run_id == self.run_id and 0 < status.model_bytes <= _SMALL_MODEL:
                return False
        return sum(spec.nbytes for spec in set(self.outline().specs.values())) > _SMALL_MODEL

    def note_unheld(self, snapshot: Snapshot) -> None:
        """A task has fetched this version without holding it."""
        last, self._unheld = self._unheld, dataclasses.replace(snapshot, arrays={})
        if last and last.version == snapshot.version:
            self._has_fetched_twice = True
        elif last:
            self._unchanged = {name for name, _ in last.checksums.items() & snapshot.checksums.items()}

    def gains_by_holding(self) -> bool:
        """Whether a version that is held would save much of a later download."""
        outline = self.outline()
        specs, unchanged = set(outline.specs.values()), self._unchanged | outline.roles.frozen
        saved = sum(spec.nbytes for spec in specs if spec.name in unchanged)
        is_worth_it = saved >= _WORTH_HOLDING * sum(spec.nbytes for spec in specs)
        is_worth_it |= outline.offers_deltas
        return is_worth_it or self._has_fetched_twice or self.has_many_names or bool(self.held.versions)

    def holds(self, version: int) -> bool:
        return self.held.find(version) is not None

    def hold(self, version: int, *, may_use_disk: bool = False) -> Snapshot:
        """A version that stays here, for other names and for the next download to start from. Read-only."""
        return self.held.hold(version, may_use_disk=may_use_disk)

    def _updates(self) -> list[Message]:
        """The history's record of each update that this client may know of."""
        request = pb.HistoryRequest(per_client=True)
        rows = self.connection.ask("GetHistory", request, pb.HistoryResponse, single=False)
        return [row.trained for row in rows if row.HasField("trained")]

    def _note_answer(self, response: Message) -> None:
        if response.HasField("finished"):
            if self.final_version != response.finished.version and not self.store.is_closed:
                self.store.end_run(response.finished.version)
            self.final_version = response.finished.version
        elif response.WhichOneof("answer") in ("task", "resend", "later"):
            self.final_version = None  # the run has been extended

    def _erase_published(self, version: int) -> None:
        """Under --mode async, an update that was lost can still count after its own round."""
        if self.store.has_any("payload") and self.fixed_setting("mode") != "async":
            self.store.erase_payloads(version)

    def _fetch(
        self, request: Message, since: Snapshot | None = None, into: Destination | None = None
    ) -> Snapshot:
        request.run_id = self.run_id
        label = f"pulling version {request.version}" if request.HasField("version") else "pulling"
        with self.progress(label) as progress:
            snapshot = _download.pull(self.connection, request, progress, into or InMemory(self._pool), since)
        self.adopt(snapshot.run_id)
        if not self.store.is_closed:
            self._erase_published(snapshot.version)
        return dataclasses.replace(snapshot, initial=self.initial_local)
