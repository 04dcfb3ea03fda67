"""What `fedagg.lightning` and `fedagg.transformers` share.

A site runs its trainer once, for the whole federation. When a round's local work is done, a callback pushes
the model, loads the next version in place, and lets the trainer go on. So the data loader, the optimiser
and the learning-rate schedule all continue from one round to the next.
"""

import dataclasses
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol, TypeAlias

import torch

from ._adapters import adapt
from ._errors import warn
from ._lora.fitting import shapes_of
from ._lora.pairs import find_pairs
from .distributed import Client, EvaluationTask, Task

OnRound: TypeAlias = Callable[[Task], object]

# Both keep weights of their own beside the module's, which would overwrite the global model.
NO_SHARDING = "fedagg cannot load a model into FSDP or DeepSpeed; train on one device, or with DDP"

_SEEDS_PER_ROUND = 1 << 16  # samplers add the epoch to the seed


def _count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ValueError(f"expected {name} to be a whole number of at least 1, got {value!r}")
    return value


@dataclasses.dataclass(frozen=True)
class Plan:
    """The work of a run. Either `steps` or `epochs` is 0, and `rounds` is 0 if the run has no end."""

    rounds: int
    steps: int
    epochs: int


@dataclasses.dataclass(frozen=True)
class Options:
    steps: int | None
    epochs: int | None
    weight: float | None
    reset_optimizer: bool | None
    on_round: OnRound | None
    client: Mapping[str, Any]

    def __post_init__(self) -> None:
        if self.steps is not None and self.epochs is not None:
            raise ValueError("give either steps= or epochs= for a round, not both")
        for name, value in (("steps", self.steps), ("epochs", self.epochs)):
            if value is not None:
                _count(name, value)
        if self.weight is not None and not 0 < self.weight < math.inf:
            raise ValueError(f"expected a weight above 0, got {self.weight!r}")
        if "names" in self.client:
            raise ValueError('a trainer is one site, so give name="site-a" in place of names=')

    def plan(self, task: Task) -> Plan:
        """The site's own choice comes before the operator's."""
        if self.steps or self.epochs:
            return Plan(task.rounds, self.steps or 0, self.epochs or 0)
        if "local_steps" in task.config:
            return Plan(task.rounds, _count("--set local_steps", task.config["local_steps"]), 0)
        return Plan(task.rounds, 0, _count("--set local_epochs", task.config.get("local_epochs", 1)))


class Trainer(Protocol):
    """What a Member needs from a framework's trainer."""

    def module(self) -> torch.nn.Module: ...

    def optimizers(self) -> list[torch.optim.Optimizer]: ...

    def dataset_size(self) -> int | None:
        """The whole site's training examples, or None if the data set has no length."""

    def evaluate(self) -> tuple[float, Mapping[str, float]]:
        """This rank's weight and metrics for the module as it is."""


def share(total: float) -> float:
    """This rank's part of a site's weight. The parts add up exactly."""
    if not torch.distributed.is_available() or not torch.distributed.is_initialized():
        return total
    each, rest = divmod(total, torch.distributed.get_world_size())
    return each + rest if torch.distributed.get_rank() == 0 else each


def reshuffle(seed: int, round: int) -> int:
    """Reseeds PyTorch, so that a site that restarts in `round` does not repeat its first batches."""
    seed = (seed + round * _SEEDS_PER_ROUND) % 2**63
    torch.manual_seed(seed)
    return seed


def repeat(step: Callable[[], object], times: int) -> None:
    """Moves a scheduler past work that this site did not do."""
    if times <= 0:  # after `catch_warnings`, Python repeats every warning that it has shown once
        return
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".*`optimizer\.step\(\)`")
        for _ in range(times):
            step()


class Member:
    """A trainer's part in the rounds. Every rank has one, and makes the same calls.

    `task` is the round that is being trained, or None once the run has ended. `has_changed` tells whether
    the schedule must be made anew for it.
    """

    def __init__(self, trainer: Trainer, options: Options) -> None:
        self._trainer = trainer
        self._options = options
        self._client = Client(**options.client, weight_per_rank=True)
        self._tasks: Iterator[Task] = iter(())
        self._config: Mapping[str, Any] = {}
        self.task: Task | None = None
        self.plan = Plan(0, 0, 0)
        self.has_changed = False
        self.steps = 0  # of the optimiser, in this round
        self.examples = 0  # on this rank; needed only if the data set has no length
        self._loss: torch.Tensor | float = 0.0
        self._batches = 0.0

    def newest_version(self) -> int:
        return self._client.status().version

    def join(self, *, evaluates: bool) -> None:
        """Waits for the first task, and loads its model. A trainer that starts again may join again."""
        self.plan = Plan(0, 0, 0)
        self._client.init(self._trainer.module())
        self._tasks = self._client.rounds(evaluate=self._evaluate if evaluates else None)
        self._take_task()

    def note_loss(self, loss: torch.Tensor, batches: float = 1) -> None:
        """Adds a loss that is the sum over that many batches. It stays on its device until the push."""
        self._loss = self._loss + loss.detach().float().mean()
        self._batches += batches

    def next_round(self) -> None:
        """Pushes this round's work, answers requests to evaluate, and loads the next model."""
        self._push()
        self._take_task()
        if self._options.reset_optimizer and self.task:
            for optimizer in self._trainer.optimizers():
                optimizer.state.clear()

    def finish(self) -> None:
        """For when the trainer has stopped, whether or not the run has."""
        if self.task:
            self._stop_early(self.task)
        else:
            self._load_final()

    def close(self) -> None:
        self._client.close()

    def _take_task(self) -> None:
        self.steps, self.examples, self._loss, self._batches = 0, 0, 0.0, 0.0
        self.task = task = next(self._tasks, None)
        if task is None:
            self._load_final()
            return
        task.load_into(self._trainer.module())
        if task.lora and self._options.reset_optimizer is None:
            self._reset_factors()
        plan, on_round = self._options.plan(task), self._options.on_round
        self.has_changed = plan != self.plan or (on_round is not None and task.config != self._config)
        self.plan, self._config = plan, dict(task.config)
        if on_round:
            on_round(task)

    def _reset_factors(self) -> None:
        """The daemon has rotated LoRA's directions, so Adam's moments belong to directions that are gone."""
        parameters = adapt(self._trainer.module()).parameters() or {}
        factors = [parameters[name] for pair in find_pairs(shapes_of(parameters)) for name in pair]
        for optimizer in self._trainer.optimizers():
            for factor in factors:
                optimizer.state.pop(factor, None)

    def _push(self) -> None:
        assert self.task
        total = self._options.weight or self._trainer.dataset_size()
        metrics = {"local_steps": float(self.steps)}
        if self._batches:
            metrics["loss"] = float(self._loss) / self._batches
        weight = self.examples if total is None else share(total)
        self.task.push(self._trainer.module(), weight=weight, metrics=metrics)

    def _stop_early(self, task: Task) -> None:
        """Other sites wait for this one, so it abstains until the end, if the run has one.

        The unfinished round is not pushed: the trainer may have diverged, or have loaded an older checkpoint.
        """
        stopped = f"the trainer of {task.name!r} stopped in round {task.round}"
        task.push({}, weight=0)
        self.task = None
        if not task.rounds:
            warn(f"{stopped}, and leaves the run with the newest global model")
            self._client.pull().load_into(self._trainer.module())
            return
        warn(f"{stopped}. The site abstains until the run ends; press Ctrl-C to leave now")
        for later in self._tasks:
            later.push({}, weight=0)
        self._load_final()

    def _load_final(self) -> None:
        self._client.final_model().load_into(self._trainer.module())

    def _evaluate(self, task: EvaluationTask) -> tuple[float, Mapping[str, float]]:
        task.load_into(self._trainer.module())
        return self._trainer.evaluate()
