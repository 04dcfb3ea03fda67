"""Lets a Lightning `Trainer` take part in a federation: call `fit(trainer, ...)` for `trainer.fit(...)`.

Lightning has no public way to validate from a callback or to move its counters, so this module uses the
loops under `trainer.fit_loop`. scripts/test-floors checks that against the oldest supported version.
"""

import functools
import math
import os
from collections.abc import Mapping
from typing import Any

import torch
from lightning.fabric.utilities.data import sized_len
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy
from lightning.pytorch.utilities import CombinedLoader
from lightning.pytorch.utilities.data import extract_batch_size
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset

from ._trainer import NO_SHARDING, Member, OnRound, Options, repeat, reshuffle, share

__all__ = ["fit"]

_UNTIL_PLANNED = 10**6  # epochs, for the `configure_optimizers` that comes before the first task


def fit(
    trainer: Trainer,
    model: LightningModule,
    train_dataloaders: Any = None,
    val_dataloaders: Any = None,
    datamodule: LightningDataModule | None = None,
    ckpt_path: str | os.PathLike[str] | None = None,
    *,
    steps: int | None = None,
    epochs: int | None = None,
    weight: float | None = None,
    reset_optimizer: bool | None = None,
    on_round: OnRound | None = None,
    **client: Any,
) -> None:
    """Trains in every round until the run ends, and leaves the final global weights in `model`.

    steps, epochs    The optimiser steps or the epochs in a round. By default, the operator's `local_steps`
                     or `local_epochs`, or else one epoch. They replace `max_steps` and `max_epochs`.
    weight           By default, the number of training examples.
    reset_optimizer  Clear the optimiser's state, such as Adam's moments, after each round. By default, only
                     that of LoRA's factors is cleared, and only under --aggregator lora.
    on_round         Called with each task, once its model is loaded. If `task.config` has changed,
                     `configure_optimizers` is called after it.
    client           The arguments of `fedagg.Client`, such as `address` and `name`, or `credentials`.
    """
    if not isinstance(trainer, Trainer):
        raise TypeError(
            f"expected a Trainer from `import lightning`, got {type(trainer).__module__}."
            f"{type(trainer).__name__}; replace `pytorch_lightning` with `lightning.pytorch` in your imports"
        )
    if isinstance(trainer.strategy, DeepSpeedStrategy | FSDPStrategy):
        raise ValueError(NO_SHARDING)
    federation = _Federation(Options(steps, epochs, weight, reset_optimizer, on_round, client))
    loop = trainer.fit_loop
    loop.min_epochs = loop.epoch_loop.min_steps = None
    loop.max_epochs, loop.epoch_loop.max_steps = _UNTIL_PLANNED, 1000 * _UNTIL_PLANNED
    trainer.should_stop = False
    _callbacks(trainer).insert(0, federation)  # first, so that the others see the global model
    try:
        path = None if ckpt_path is None else os.fspath(ckpt_path)
        trainer.fit(model, train_dataloaders, val_dataloaders, datamodule, path)
    finally:
        federation.close()
        _callbacks(trainer).remove(federation)


def _callbacks(trainer: Trainer) -> list[Callback]:
    callbacks: list[Callback] = vars(trainer)["callbacks"]
    return callbacks


def _source(loader: DataLoader[Any]) -> object:
    """The data set, or the sampler that picks a part of it."""
    if isinstance(loader.dataset, IterableDataset):
        return loader.dataset
    sampler: object = getattr(loader.batch_sampler, "sampler", loader.sampler)
    if isinstance(sampler, BatchSampler):
        sampler = sampler.sampler
    return sampler.dataset if isinstance(sampler, DistributedSampler) else sampler


def _size(loaders: Any) -> int | None:
    """The examples that these loaders draw from on all ranks together, if each of them can tell."""
    total = 0
    for loader in (loaders if isinstance(loaders, CombinedLoader) else CombinedLoader(loaders)).flattened:
        if not isinstance(loader, DataLoader):
            return None
        size = sized_len(_source(loader))
        if size is None:
            return None
        total += size
    return total


class _Federation(Callback):
    def __init__(self, options: Options) -> None:
        self._options = options
        self._member: Member | None = None  # made in each rank's own process
        self._is_counting = False  # examples, for lack of a length
        self._validated: int | None = None  # examples, while they are being counted
        self._step = 0  # the trainer's, when it was last looked at
        self._epochs_in_round = 0
        self._scheduled_epochs = 0  # that the schedulers have been through
        self._has_trained_in_epoch = False
        self._empty_epochs = 0  # in a row; a resumed trainer may begin with one
        self._is_epoch_counted = False

    def close(self) -> None:
        if self._member:
            self._member.close()

    def module(self) -> LightningModule:
        return self._trainer.lightning_module

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return self._trainer.optimizers

    def dataset_size(self) -> int | None:
        return _size(self._trainer.train_dataloader)

    def evaluate(self) -> tuple[float, Mapping[str, float]]:
        trainer, loop = self._trainer, self._trainer.fit_loop.epoch_loop.val_loop
        logging = trainer._logger_connector
        stage, is_first, callbacks = trainer.state.stage, logging._first_loop_iter, _callbacks(trainer)
        # Without the other callbacks, this saves no checkpoint, and early stopping keeps its patience.
        vars(trainer)["callbacks"] = [self]
        has_run, trainer.validating, loop.restarting = loop._has_run, True, False
        try:
            loop.setup_data()
            size = _size(trainer.val_dataloaders)
            self._validated = 0 if size is None else None
            results = loop.run()
            weight = (self._validated or 0) if size is None else share(size)
        finally:
            vars(trainer)["callbacks"], loop._has_run = callbacks, has_run
            trainer.state.stage, logging._first_loop_iter, self._validated = stage, is_first, None
        return weight, {key: float(value) for result in results for key, value in result.items()}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._trainer = trainer
        self._is_counting = self._options.weight is None and self.dataset_size() is None
        self._scheduled_epochs = trainer.current_epoch
        self._member = member = Member(self, self._options)
        member.join(evaluates=trainer.enable_validation)
        if member.task and member.task.round > 1 and not trainer.ckpt_path:
            reshuffle(torch.initial_seed(), member.task.round)
        self._begin_round(member)
        if member.task and member.task.round > 1 and not trainer.ckpt_path and not trainer.current_epoch:
            self._skip_epochs(1)  # a DistributedSampler shuffles by the epoch alone

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        member = self._member
        assert member
        member.steps += trainer.global_step - self._step
        self._step, self._has_trained_in_epoch = trainer.global_step, True
        if self._is_counting:
            member.examples += extract_batch_size(batch)
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if isinstance(loss, torch.Tensor):
            member.note_loss(loss * trainer.accumulate_grad_batches)  # Lightning has divided it
        if trainer.is_last_batch or batch_idx + 1 == trainer.num_training_batches:
            self._count_epoch()
        self._end_round_if_done(member)
        if member.task and 0 <= trainer.max_steps <= trainer.global_step:  # the epochs have grown longer
            trainer.fit_loop.epoch_loop.max_steps = trainer.global_step + 1

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert self._member
        is_cut_short = self._has_trained_in_epoch and not self._is_epoch_counted
        if is_cut_short and not trainer.should_stop:
            self._count_epoch()
            self._end_round_if_done(self._member)
        self._empty_epochs = 0 if self._has_trained_in_epoch else self._empty_epochs + 1
        if self._empty_epochs > 1:
            raise ValueError("the training data gave no batches; it must start again in each epoch")
        if self._member.task:
            self._allow_another_epoch()
        self._has_trained_in_epoch = self._is_epoch_counted = False

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if self._validated is not None:
            self._validated += extract_batch_size(batch)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert self._member
        self._member.finish()
        self.close()

    def _count_epoch(self) -> None:
        self._is_epoch_counted = True
        self._epochs_in_round += 1
        self._scheduled_epochs += 1

    def _end_round_if_done(self, member: Member) -> None:
        plan = member.plan
        is_done = member.steps >= plan.steps if plan.steps else self._epochs_in_round >= plan.epochs
        if member.task and is_done:
            member.next_round()
            self._begin_round(member)

    def _begin_round(self, member: Member) -> None:
        """Puts the counters and the schedulers where they would be if this site had been in every round."""
        trainer, loop, plan = self._trainer, self._trainer.fit_loop, member.plan
        if member.task is None:
            trainer.should_stop = True
            return
        steps, epochs = self._work_of(member, member.task.round - 1)
        is_automatic = self.module().automatic_optimization
        if member.has_changed or (is_automatic and steps < trainer.global_step):
            all_steps, all_epochs = self._work_of(member, plan.rounds)
            loop.epoch_loop.max_steps = all_steps if all_steps > steps else -1  # no end, or none in steps
            loop.max_epochs = math.ceil(all_epochs) or -1
            self._remake_schedulers()
            self._advance_schedulers(steps, int(epochs))
            self._scheduled_epochs = int(epochs)
        else:
            self._advance_schedulers(steps - trainer.global_step, int(epochs) - self._scheduled_epochs)
            self._scheduled_epochs = max(self._scheduled_epochs, int(epochs))
        self._skip_epochs(int(epochs) - trainer.current_epoch - self._is_epoch_counted)
        if is_automatic:
            loop.epoch_loop.automatic_optimization.optim_progress.optimizer.step.total.completed = steps
        else:
            loop.epoch_loop.manual_optimization.optim_step_progress.total.completed = steps
        self._step, self._epochs_in_round = steps, 0

    def _work_of(self, member: Member, rounds: int) -> tuple[int, float]:
        """The steps and epochs in that many rounds. Without a length, only one of them can be known."""
        trainer, plan = self._trainer, member.plan
        batches = trainer.num_training_batches / trainer.accumulate_grad_batches
        per_epoch = math.ceil(batches) if math.isfinite(batches) else 0
        if plan.steps:
            return rounds * plan.steps, rounds * plan.steps / per_epoch if per_epoch else 0
        is_known = per_epoch and self.module().automatic_optimization
        return rounds * plan.epochs * per_epoch if is_known else trainer.global_step, rounds * plan.epochs

    def _skip_epochs(self, epochs: int) -> None:
        progress = self._trainer.fit_loop.epoch_progress
        for tracker in (progress.total, progress.current):
            for counter in ("ready", "started", "processed", "completed"):
                setattr(tracker, counter, getattr(tracker, counter) + max(epochs, 0))
        self._allow_another_epoch()

    def _allow_another_epoch(self) -> None:
        """A site that has missed rounds may need more epochs than were planned."""
        loop = self._trainer.fit_loop
        done: int = vars(loop.epoch_progress.current)["processed"]
        if loop.max_epochs is not None and 0 <= loop.max_epochs <= done:
            loop.max_epochs = done + 1

    def _remake_schedulers(self) -> None:
        """Calls `configure_optimizers` with the new limits, and keeps the optimisers' state."""
        trainer = self._trainer
        optimizers, configs = trainer.optimizers, trainer.lr_scheduler_configs
        if not configs and not self._options.on_round:
            return
        trainer.strategy.setup_optimizers(trainer)
        for old, new in zip(optimizers, trainer.optimizers, strict=True):
            new.state.update(old.state)
        for before, after in zip(configs, trainer.lr_scheduler_configs, strict=True):
            was: Any = before.scheduler
            now: Any = after.scheduler
            if isinstance(was, torch.optim.lr_scheduler.ReduceLROnPlateau):
                if was.last_epoch:
                    now.load_state_dict(was.state_dict())
                    for kept, group in zip(
                        was.optimizer.param_groups, now.optimizer.param_groups, strict=True
                    ):
                        group["lr"] = kept["lr"]
            elif not self.module().automatic_optimization:  # only the module knows when it steps them
                repeat(now.step, getattr(was, "last_epoch", 0))

    def _advance_schedulers(self, steps: int, epochs: int) -> None:
        module = self.module()
        for config in self._trainer.lr_scheduler_configs:
            if module.automatic_optimization and not config.reduce_on_plateau:
                times = (steps if config.interval == "step" else epochs) // config.frequency
                repeat(functools.partial(module.lr_scheduler_step, config.scheduler, None), times)
