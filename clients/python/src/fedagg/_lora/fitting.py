"""Between a site's factors and the run's.

A site of rank r loads the run's first r directions, and one factor is multiplied by the run's scale over the
site's. So the site's layer changes by exactly the truncation of the run's. A push divides by that ratio.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _loading, _names, _sinks, _torch
from .._adapters import Adapter, adapt
from .._adapters.interface import Shapes
from .._adapters.peft_models import SETTINGS_KEY
from .._errors import ModelMismatch
from .._sparse import Sparse
from .._tensors import Array, Spec, dtype_of, to_numpy
from . import scales
from .pairs import Pair, find_pairs, leading, with_rank

if TYPE_CHECKING:
    from .._model import Snapshot

NEEDS_RULE = "use the same at every site, or start the daemon with --aggregator lora"


@dataclass(frozen=True)
class Fit:
    """One of the site's pairs. `ratio` is the run's scale over the site's."""

    pair: Pair
    rank: int
    run_rank: int
    ratio: float

    @property
    def scaled(self) -> tuple[str, ...]:
        return () if self.ratio == 1 else (self.pair.zero_at_first, self.pair.bias)


def shapes_of(tensors: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {
        name: tuple(value.shape)
        for name, value in tensors.items()
        if isinstance(name, str) and "lora_" in name and hasattr(value, "shape") and not _torch.is_lazy(value)
    }


def has_factors(tensors: Mapping[str, Any]) -> bool:
    return bool(find_pairs(shapes_of(tensors)))


def metadata_to_check(run: "Snapshot") -> Mapping[str, str]:
    """Under --aggregator lora, a site need not have the first model's alpha."""
    return {key: value for key, value in run.metadata.items() if not (run.is_lora and key == SETTINGS_KEY)}


def find_fits(adapter: Adapter, tensors: Mapping[str, Any], run: "Snapshot") -> list[Fit]:
    """The site's pairs whose rank or scale is not the run's. Raises ModelMismatch unless that is allowed."""
    if not (ranks := find_pairs(shapes_of(tensors))):
        return []
    run_ranks = find_pairs(shapes_of({n: spec for n, spec in run.specs.items() if n not in run.roles.local}))
    run_names = _names.match(tensors, run.roles.stored_as)
    own_scales = adapter.lora_scales()
    run_pairs = {pair: Pair(run_names[pair.a], run_names[pair.b]) for pair in ranks}
    shared = {theirs: run_ranks[theirs] for theirs in run_pairs.values() if theirs in run_ranks}
    run_scales = scales.read(run.metadata, shared, is_lora=run.is_lora) if own_scales else {}
    if run.is_lora:
        adapter.check_lora()
    fits = []
    for pair, rank in ranks.items():
        if (theirs := run_pairs[pair]) in run_ranks:
            _check_rank(pair, rank, run_ranks[theirs], run)
            ratio = _ratio(pair, own_scales.get(pair.a), run_scales.get(theirs), run)
            if rank != run_ranks[theirs] or ratio != 1:
                fits.append(Fit(pair, rank, run_ranks[theirs], ratio))
    return fits


def _check_rank(pair: Pair, rank: int, run_rank: int, run: "Snapshot") -> None:
    fault = f"tensor {pair.a!r} has the rank {rank} at this site, but {run_rank} in the run"
    if rank != run_rank and not run.is_lora:
        raise ModelMismatch(f"{fault}; {NEEDS_RULE}")
    if rank > run_rank:
        raise ModelMismatch(
            f"{fault}, whose first model set that limit; lower this site's rank, or start a new run in which "
            f"every site gives lora_rank={rank}, or start it from an adapter of that rank"
        )


def _ratio(pair: Pair, own: float | None, theirs: float | None, run: "Snapshot") -> float:
    if own is None or (theirs is None and not run.is_lora):
        return 1
    if theirs is None:
        raise ModelMismatch(
            f"this site multiplies the product of {pair.a!r} by {own:g}, but the run began from bare "
            "tensors, which have no scale; start it from a peft model, its folder, or fedagg.LoraFactors"
        )
    if math.isclose(own, theirs, rel_tol=1e-12):
        return 1
    fault = f"the scale (alpha / r) of {pair.a!r} is {own:g} at this site, and {theirs:g} in the run"
    if not run.is_lora:
        raise ModelMismatch(f"{fault}; {NEEDS_RULE}")
    if not (0 < own < math.inf and 0 < theirs < math.inf):
        raise ModelMismatch(f"{fault}; give both an alpha above 0")
    return theirs / own


def for_push(adapter: Adapter, values: Mapping[str, Any], run: "Snapshot") -> dict[str, Any]:
    """Checks the adapter against the run, and gives its `values` at the run's scales."""
    adapter.check(metadata_to_check(run))
    sent = dict(values)
    for fit in find_fits(adapter, values, run):
        for name in values.keys() & fit.scaled:
            if isinstance(values[name], Sparse) or _torch.is_sparse(values[name]):
                raise TypeError(f"tensor {name!r} is sparse, but --aggregator lora takes dense factors")
            scaled = to_numpy(values[name]).astype(np.float64) / fit.ratio
            sent[name] = scaled.astype(dtype_of(name, values[name]))
    return sent


def bases_of_deltas(run: "Snapshot") -> Mapping[str, Array]:
    """The daemon takes factors only as values, so they have no base, and are not sent as lossy deltas."""
    factors = {name for pair in find_pairs(shapes_of(run.specs)) for name in pair} if run.is_lora else ()
    return {name: array for name, array in run.arrays.items() if name not in factors}


@dataclass(frozen=True, eq=False)
class _Slot:
    """Takes a whole tensor of the run's."""

    shape: tuple[int, ...]
    assign: Callable[[Array], None]


class Target(Adapter):
    """Presents any target of a load as if it had the run's ranks and scales."""

    def __init__(self, model: Any, run: "Snapshot") -> None:
        super().__init__(model)
        self._inner = adapt(model)
        self._run = run
        self._slots: Mapping[str, Any] = {}
        self._new: dict[str, Array] = {}

    @staticmethod
    def accepts(model: object) -> bool:
        return False

    def tensors(self) -> Mapping[str, Any]:
        return self._inner.tensors()

    def check(self, metadata: Mapping[str, str]) -> None:
        self._inner.check(metadata_to_check(self._run))

    def slots(self, shapes: Shapes, metadata: Mapping[str, str]) -> Mapping[str, Any]:
        self._slots = own = self._inner.slots(shapes, metadata)
        slots = dict(own)
        for fit in find_fits(self._inner, own, self._run):
            for name in own.keys() & {*fit.pair, *fit.scaled}:
                shape, axis = tuple(own[name].shape), fit.pair.axes.get(name)
                _loading.check_slot(name, Spec(name, np.dtype(np.float32), shape), own[name])
                whole = shape if axis is None else with_rank(shape, axis, fit.run_rank)
                slots[name] = _Slot(whole, partial(self._write, name, fit))
        return slots

    def does_without(self, name: str) -> bool:
        return self._inner.does_without(name)

    def load(self, arrays: Mapping[str, Any]) -> None:
        self._inner.load({**arrays, **self._new})

    def _write(self, name: str, fit: Fit, array: Array) -> None:
        if name in fit.pair:
            array = array[leading(fit.pair.axes[name], fit.rank)]
        if name in fit.scaled:
            array = np.multiply(
                array.astype(np.float64 if array.dtype == np.float64 else np.float32), fit.ratio
            )
        _sinks.pour(array, _loading.open_slot(self._slots, self._new, name, array))
