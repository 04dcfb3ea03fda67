"""A site's `init`. The first model fixes the run's rank, and it may come from a site of any rank."""

import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._adapters import Adapter
from .._connection import log
from .._errors import ModelMismatch
from .._initial import InitialModel
from .._model import Snapshot
from .._session import Session
from .._tensors import Array, dtype_of, to_numpy
from . import scales
from .fitting import find_fits
from .pairs import Pair, find_pairs, leading, with_rank

MOST_RANK = 1 << 16


def check_rank(rank: object) -> None:
    is_whole = isinstance(rank, numbers.Integral) and not isinstance(rank, bool)
    if rank is not None and not (is_whole and rank in range(1, MOST_RANK + 1)):
        raise ValueError(f"expected lora_rank to be a whole number from 1 to {MOST_RANK}, got {rank!r}")


def as_first(adapter: Adapter, model: InitialModel, rank: int | None, session: Session) -> InitialModel:
    """If the run has no model yet, and `rank` is given, this one with that rank in every layer."""
    if not (ranks := find_pairs(model.shapes())) or (status := session.status()).state != "empty":
        return model
    if is_lora := status.settings.get("aggregator") == "lora":
        adapter.check_lora()
    if rank is None:
        return model
    if not is_lora:
        raise ModelMismatch("lora_rank= is for sites of mixed ranks; start the daemon with --aggregator lora")
    for pair, own in ranks.items():
        if own > rank:
            raise ModelMismatch(f"tensor {pair.a!r} has the rank {own}, so lora_rank must be at least that")
    values = _widened(model.values, {pair: rank for pair, own in ranks.items() if own < rank})
    return replace(model, values=values, metadata=scales.for_rank(model.metadata, ranks, int(rank)))


def as_later(adapter: Adapter, model: InitialModel, run: Snapshot) -> InitialModel:
    """The model with the run's ranks, so that the daemon can compare everything else."""
    ranks = {fit.pair: fit.run_rank for fit in find_fits(adapter, model.values, run)}
    return replace(model, values=_widened(model.values, ranks))


def announce_rank(model: InitialModel, session: Session) -> None:
    """For a model that has just become the run's first, as it was."""
    if not (ranks := find_pairs(model.shapes())) or session.fixed_setting("aggregator") != "lora":
        return
    log.warning(
        "fedagg: this site supplied the first model, so no site can have a LoRA rank above its own, %d. To "
        "choose the run's rank, give every site the same lora_rank=",
        max(ranks.values()),
    )


def _widened(values: Mapping[str, Any], ranks: Mapping[Pair, int]) -> dict[str, Any]:
    """A new direction is zero in one factor, so the product stays. In the other it is random, and as long as
    the old ones, since a direction that is zero in both never gets a gradient."""
    wide, random = dict(values), np.random.default_rng(0)
    for pair, rank in ranks.items():
        for name, axis in pair.axes.items():
            own = to_numpy(values[name])
            spread = 0 if name == pair.zero_at_first else np.sqrt(np.mean(own.astype(np.float64) ** 2))
            array: Array = random.normal(0, spread, with_rank(own.shape, axis, rank))
            wide[name] = array = array.astype(dtype_of(name, values[name]))
            array[leading(axis, own.shape[axis])] = own
    return wide
