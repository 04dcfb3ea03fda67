"""Lets a Hugging Face `Trainer` join a federation: call `train(trainer, ...)` for `trainer.train()`."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau
from transformers import Trainer, TrainerCallback
from transformers.trainer_pt_utils import find_batch_size
from transformers.trainer_utils import has_length

from ._trainer import NO_SHARDING, Member, OnRound, Options, repeat, reshuffle, share

__all__ = ["train"]

# The Trainer fixes the length of its loop when it starts, but an admin may extend the run.
_ENDLESS = 10**9
_TIMINGS = ("_runtime", "_samples_per_second", "_steps_per_second", "_model_preparation_time")


def train(
    trainer: Trainer,
    *,
    steps: int | None = None,
    epochs: int | None = None,
    weight: float | None = None,
    reset_optimizer: bool | None = None,
    on_round: OnRound | None = None,
    resume_from_checkpoint: str | bool | None = None,
    **client: Any,
) -> None:
    """Trains in every round until the run ends, and leaves the final global weights in `trainer.model`.

    steps, epochs    The optimiser steps or the epochs in a round. By default, the operator's `local_steps`
                     or `local_epochs`, or else one epoch. They replace `max_steps` and `num_train_epochs`.
    weight           By default, the number of training examples.
    reset_optimizer  Clear the optimiser's state, such as Adam's moments, after each round. By default, only
                     that of LoRA's factors is cleared, and only under --aggregator lora.
    on_round         Called with each task, once its model is loaded. It may set `args.learning_rate`.
    client           The arguments of `fedagg.Client`, such as `address` and `name`, or `credentials`.
    """
    options = Options(steps, epochs, weight, reset_optimizer, on_round, client)
    if trainer.train_dataset is None:
        raise ValueError("the Trainer needs a train_dataset")
    if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled:
        raise ValueError(NO_SHARDING)
    if trainer.args.world_size > 1 and trainer.model_wrapped is trainer.model:
        # `evaluate` and `predict` leave this mark, and Accelerate does not wrap a marked model for DDP.
        vars(trainer.model).pop("_is_accelerate_prepared", None)
    _Federation(trainer, options).run(resume_from_checkpoint)


@contextlib.contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    own = vars(owner)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)


class _RunHasEnded(Exception):
    """A callback has no other way to stop the Trainer before its first step."""


class _Federation(TrainerCallback):  # type: ignore[misc]
    def __init__(self, trainer: Trainer, options: Options) -> None:
        self._trainer = trainer
        self._member = Member(self, options)
        self._training_step = trainer.training_step
        self._get_batch_samples = trainer.get_batch_samples
        self._has_own_scheduler = trainer.lr_scheduler is not None and not trainer._created_lr_scheduler
        self._steps_per_epoch = 0
        self._steps_per_round = 0
        self._learning_rate = trainer.args.learning_rate  # that the optimiser was made with

    def run(self, checkpoint: str | bool | None) -> None:
        trainer, member = self._trainer, self._member
        with contextlib.closing(member):
            if (version := member.newest_version()) and not checkpoint:
                seed = trainer.args.seed if trainer.args.data_seed is None else trainer.args.data_seed
                trainer.accelerator.dataloader_config.data_seed = reshuffle(seed, version + 1)
            # This callback comes first, so that the others log and save the global model.
            with (
                _replaced(trainer.callback_handler, "callbacks", [self, *trainer.callback_handler.callbacks]),
                _replaced(trainer.args, "max_steps", _ENDLESS),
                _replaced(trainer, "training_step", self._counted_training_step),
                _replaced(trainer, "get_batch_samples", self._batches_of_step),
            ):
                try:
                    trainer.train(resume_from_checkpoint=checkpoint)
                except _RunHasEnded:
                    trainer.is_in_train = False
            member.finish()

    def module(self) -> torch.nn.Module:
        model: torch.nn.Module = self._trainer.model
        return model

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [self._trainer.optimizer]

    def dataset_size(self) -> int | None:
        dataset = self._trainer.train_dataset
        return len(dataset) if has_length(dataset) else None

    def evaluate(self) -> tuple[float, Mapping[str, float]]:
        trainer, loop, sizes = self._trainer, self._trainer.evaluation_loop, []

        def counted_loop(*arguments: Any, **keywords: Any) -> Any:
            output = loop(*arguments, **keywords)
            sizes.append(output.num_samples)
            return output

        # Without callbacks, this neither prints nor uses up the patience of early stopping.
        with (
            _replaced(trainer.callback_handler, "callbacks", []),
            _replaced(trainer, "evaluation_loop", counted_loop),
        ):
            metrics = trainer.evaluate()
        kept = {key: value for key, value in metrics.items() if key != "epoch" and not key.endswith(_TIMINGS)}
        return share(sum(sizes)), kept

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        modules = self._trainer.model_wrapped.modules()
        if args.world_size > 1 and not any(isinstance(each, DistributedDataParallel) for each in modules):
            raise ValueError(
                "the Trainer has not wrapped the model for DDP, so each process would train a model of its "
                "own; use a new Trainer with a plain model, and let torch_compile=True do any compiling"
            )
        self._member.join(evaluates=self._trainer.eval_dataset is not None)
        if self._member.task is None:
            raise _RunHasEnded
        if has_length(loader := self._trainer.get_train_dataloader()):
            self._steps_per_epoch = math.ceil(len(loader) / args.gradient_accumulation_steps)
        self._begin_round()
        args.max_steps = state.max_steps
        state.compute_steps(args, state.max_steps)
        state.num_train_epochs = math.ceil(state.max_steps / (self._steps_per_epoch or state.max_steps))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        member = self._member
        member.steps += 1
        member.note_loss(torch.zeros(()))  # the batches of one step have losses that add up to their mean
        if member.steps < self._steps_per_round:
            return
        member.next_round()
        if member.task:
            self._begin_round()
        else:
            state.max_steps = state.global_step
            control.should_training_stop = True

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if "train_samples_per_second" in logs:  # the Trainer has worked it out from _ENDLESS
            batch = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
            speed = {"train_samples_per_second": round(logs["train_steps_per_second"] * batch, 3)}
            logs.update(speed)
            state.log_history[-1].update(speed)

    def _counted_training_step(self, model: Any, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
        self._member.examples += find_batch_size(inputs) or 1
        loss = self._training_step(model, inputs, *arguments, **keywords)
        self._member.note_loss(loss, batches=0)
        return loss

    def _batches_of_step(self, *arguments: Any, **keywords: Any) -> Any:
        """The Trainer would otherwise ask a stream that has run out _ENDLESS more times."""
        batches, items = self._get_batch_samples(*arguments, **keywords)
        if not batches:
            self._trainer.control.should_epoch_stop = True
        return batches, items

    def _begin_round(self) -> None:
        trainer, task, plan = self._trainer, self._member.task, self._member.plan
        assert task
        if plan.epochs and not self._steps_per_epoch:
            raise ValueError("the train_dataset has no length, so give the steps in a round, as in steps=100")
        self._steps_per_round = plan.steps or plan.epochs * self._steps_per_epoch
        done = (task.round - 1) * self._steps_per_round
        total = plan.rounds * self._steps_per_round or _ENDLESS
        trainer.state.max_steps = trainer.state.global_step + total - done
        scheduler = trainer.lr_scheduler
        is_remade = isinstance(scheduler, LambdaLR) and not self._has_own_scheduler
        if is_remade and (self._member.has_changed or scheduler.last_epoch > done):
            scheduler = self._remake_scheduler(total)
        if isinstance(scheduler, LRScheduler) and not isinstance(scheduler, ReduceLROnPlateau):
            repeat(scheduler.step, done - getattr(scheduler, "last_epoch", done))

    def _remake_scheduler(self, total: int) -> Any:
        trainer, args = self._trainer, self._trainer.args
        if total == _ENDLESS and args.get_warmup_steps(total) != args.get_warmup_steps(2 * total):
            raise ValueError(
                "the run has no end, so the warm-up cannot be a fraction of it; give warmup_steps as a whole "
                "number, or start the daemon with --rounds"
            )
        if args.learning_rate != self._learning_rate:
            for group in trainer.optimizer.param_groups:
                ratio = group["initial_lr"] / self._learning_rate if self._learning_rate else 1
                group["initial_lr"] = ratio * args.learning_rate
            self._learning_rate = args.learning_rate
        trainer.lr_scheduler = None
        trainer.create_scheduler(num_training_steps=total)
        trainer.callback_handler.lr_scheduler = trainer.lr_scheduler
        return trainer.lr_scheduler
