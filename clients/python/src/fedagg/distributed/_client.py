"""The client and its tasks. On rank 0 each stands for one of fedagg's own, and on the others for rank 0's."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, SupportsFloat, TypeAlias, TypeVar, cast

import torch

from .. import _client, _task
from .._adapters.tree import TreeCopy
from .._compression import Compression
from .._history import History
from .._model import Model, Snapshot
from .._records import Receipt, Status, Traffic
from .._rounds import check_evaluation
from .._tensors import Tensors
from ._figures import Figures, combine
from ._ranks import Ranks
from ._sharing import share_model, share_target

T = TypeVar("T")
Evaluate: TypeAlias = Callable[["EvaluationTask"], tuple[SupportsFloat, Mapping[str, SupportsFloat]]]


class _Announcement(NamedTuple):
    """What rank 0 tells the others of a task."""

    name: str
    round: int | None  # None for an evaluation
    rounds: int
    version: int
    config: dict[str, Any]
    lora: bool

    @classmethod
    def of(cls, task: _task.EvaluationTask) -> "_Announcement":
        round, lora = (task.round, task.lora) if isinstance(task, _task.Task) else (None, False)
        return cls(task.name, round, task.rounds, task.version, task.config, lora)


def _check_unsharded(tensors: object) -> None:
    """The state dict of such a module is collective, so rank 0 would hang if it read one alone."""
    fsdp = sys.modules.get("torch.distributed.fsdp")
    if fsdp and isinstance(tensors, torch.nn.Module) and fsdp.FullyShardedDataParallel.fsdp_modules(tensors):
        raise TypeError(
            "the module is sharded by FSDP; use a dict of plain tensors, as from get_model_state_dict with "
            "full_state_dict=True"
        )


class EvaluationTask:
    """As `fedagg.EvaluationTask`. Every rank must call `load_into`, or first read `model`, if one does."""

    def __init__(self, client: "Client", announcement: _Announcement, task: Any) -> None:
        self.name = announcement.name
        self.rounds = announcement.rounds
        self.version = announcement.version
        self.config = announcement.config
        self._client = client
        self._ranks = client._ranks
        self._task = task  # None, except on rank 0

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self.name!r} on version {self.version}>"

    @functools.cached_property
    def model(self) -> Model:
        model = share_model(self._ranks, "task.model", lambda: self._task.model)
        self.version = model.version
        return model

    def load_into(self, target: Any, strict: bool = True) -> None:
        """Afterwards every rank's target has the same values, the site's local tensors included."""

        def load() -> Snapshot:
            _check_unsharded(target)
            self._task.load_into(target, strict)
            outline: Snapshot = self._task._version.outline
            return outline

        self.version = share_target(self._ranks, target, load, strict=strict)

    def load_like(self, tree: T, strict: bool = True) -> T:
        copy = TreeCopy(tree)
        self.load_into(copy, strict)
        return cast(T, copy.result)


class Task(EvaluationTask):
    """As `fedagg.Task`."""

    def __init__(self, client: "Client", announcement: _Announcement, task: Any) -> None:
        super().__init__(client, announcement, task)
        assert announcement.round is not None
        self.round = announcement.round
        self.lora = announcement.lora

    def push(
        self,
        tensors: Tensors,
        *,
        weight: SupportsFloat,
        metrics: Mapping[str, SupportsFloat] | None = None,
        delta: bool = False,
        compression: Compression = None,
    ) -> Receipt:
        """Sends rank 0's tensors, with the site's weight and the mean of the ranks' metrics."""
        total, means = self._client._combine("push", lambda: Figures.read(weight, metrics))

        def push() -> Receipt:
            _check_unsharded(tensors)
            task: _task.Task = self._task
            return task.push(tensors, weight=total, metrics=means, delta=delta, compression=compression)

        return self._ranks.first("push", push)


class Client:
    """One site in several processes. Create it on every rank, after `init_process_group`.

    Only rank 0 opens a `fedagg.Client`, with `address`, `name` and the other options. Every rank must make
    the same calls in the same order, and each gets the same result or the same exception.

    weight_per_rank  By default `weight` is the whole site's, such as len(dataset), and every rank gives the
                     same. With True each rank gives its own part, and the parts are added up.
    """

    def __init__(
        self,
        address: str | None = None,
        name: str | None = None,
        *,
        weight_per_rank: bool = False,
        **options: Any,
    ) -> None:
        self._ranks = Ranks()
        self._weight_per_rank = weight_per_rank

        def open() -> tuple[str, tuple[str, ...]]:
            _check_unsharded(options.get("base"))
            self._client = _client.Client(address, name, **options)  # the other ranks have none
            return self._client.address, self._client.names

        with self._ranks.leaving_on_error():
            self.address, self.names = self._ranks.first("Client", open)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client of {self.address}, rank {self._ranks.rank} of {self._ranks.count}>"

    def close(self) -> None:
        """Waits for no other rank. One that is in a call, or makes another, gets an Error."""
        self._ranks.leave()
        if self._ranks.rank == 0:
            self._client.close()

    def init(self, tensors: Tensors, metadata: Mapping[str, str] | None = None) -> bool:
        """As `fedagg.Client.init`, with rank 0's tensors."""

        def init() -> bool:
            _check_unsharded(tensors)
            return self._client.init(tensors, metadata)

        return self._ranks.first("init", init)

    def rounds(self, evaluate: Evaluate | None = None) -> Iterator[Task]:
        """As `fedagg.Client.rounds`. Every rank gets each task, and every rank calls `evaluate`."""
        return self._lead(evaluate) if self._ranks.rank == 0 else self._follow(evaluate)

    def pull(self, version: int | None = None, *, tensors: Iterable[str] | None = None) -> Model:
        return share_model(self._ranks, "pull", lambda: self._client.pull(version, tensors=tensors))

    def final_model(self) -> Model:
        return share_model(self._ranks, "final_model", lambda: self._client.final_model())

    def best_model(self) -> Model:
        return share_model(self._ranks, "best_model", lambda: self._client.best_model())

    def status(self) -> Status:
        return self._ranks.first("status", lambda: self._client.status())

    def traffic(self) -> Traffic:
        return self._ranks.first("traffic", lambda: self._client.traffic())

    def history(self, per_client: bool = False) -> History:
        return self._ranks.first("history", lambda: self._client.history(per_client))

    def _lead(self, evaluate: Evaluate | None) -> Iterator[Task]:
        """The other ranks wait for an announcement whenever this rank is within fedagg's own loop."""
        is_awaited = False

        def meet() -> None:
            nonlocal is_awaited
            self._ranks.each("rounds", lambda: None)
            is_awaited = True

        def announce(task: _task.EvaluationTask) -> _Announcement:
            nonlocal is_awaited
            is_awaited = False
            return self._ranks.each("rounds", lambda: _Announcement.of(task))[0]

        def report(task: _task.EvaluationTask) -> tuple[float, dict[str, float]]:
            figures = self._evaluate(evaluate, EvaluationTask(self, announce(task), task))
            meet()
            return figures

        def own_tasks() -> Iterator[_task.Task]:
            yield from self._client.rounds(report if evaluate else None)

        tasks = own_tasks()
        while True:
            meet()
            try:
                task = next(tasks, None)
            except BaseException as error:
                if is_awaited:
                    self._ranks.fail("rounds", error)
                raise
            if task is None:
                self._ranks.each("rounds", lambda: None)
                return
            yield Task(self, announce(task), task)

    def _follow(self, evaluate: Evaluate | None) -> Iterator[Task]:
        def nothing() -> _Announcement | None:
            return None

        while announcement := self._ranks.first("rounds", nothing):
            if announcement.round is None:
                self._evaluate(evaluate, EvaluationTask(self, announcement, None))
            else:
                yield Task(self, announcement, None)

    def _evaluate(self, evaluate: Evaluate | None, task: EvaluationTask) -> tuple[float, dict[str, float]]:
        with self._ranks.leaving_on_error():  # the others may be in a collective call of the user's
            if evaluate is None:
                raise ValueError("rank 0 has called rounds(evaluate=...), so every rank must")
            result = evaluate(task)
        return self._combine("evaluate", lambda: Figures.read(*check_evaluation(result)))

    def _combine(self, step: str, read: Callable[[], Figures]) -> tuple[float, dict[str, float]]:
        return combine(self._ranks.each(step, read), weight_per_rank=self._weight_per_rank)
