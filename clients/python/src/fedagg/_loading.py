"""Copying a model's tensors into a module or a dict. Everything is checked before anything changes."""

import difflib
from collections.abc import Collection, Mapping, MutableMapping
from typing import Any

import numpy as np

from . import _torch
from ._errors import ModelMismatch
from ._tensors import Array, aliases, named


def _some(names: list[str]) -> str:
    shown = ", ".join(map(repr, names[:3]))
    return shown if len(names) <= 3 else f"{shown} and {len(names) - 3} more"


def _advice(homeless: list[str], unfilled: list[str]) -> str:
    if homeless and unfilled:
        ours = homeless[0]
        for theirs in unfilled:
            if theirs.endswith("." + ours):
                prefix = theirs.removesuffix(ours)
                return f"the target's names have the extra prefix {prefix!r}: pass the inner module"
            if ours.endswith("." + theirs):
                return f"the model's names have the extra prefix {ours.removesuffix(theirs)!r}"
        for theirs in difflib.get_close_matches(ours, unfilled[:1000], n=1, cutoff=0.8):
            return f"is {theirs!r} meant to be {ours!r}?"
    return "pass strict=False to load only the tensors that both have"


def _check_names(
    arrays: Mapping[str, Array], slots: Mapping[str, Any], optional: Collection[str], strict: bool
) -> None:
    excused = aliases(slots, arrays).union(optional)
    homeless = [name for name in arrays if name not in slots and name not in excused]
    unfilled = [name for name in slots if name not in arrays and name not in excused]
    faults = [f"the target lacks {_some(homeless)}"] if homeless else []
    faults += [f"the model lacks {_some(unfilled)}"] if unfilled else []
    if strict and faults:
        raise ModelMismatch(f"{', and '.join(faults)}; {_advice(homeless, unfilled)}")
    if homeless and not any(name in slots for name in arrays):
        raise ModelMismatch(f"no name matches: {', and '.join(faults)}")


def _check_shapes(arrays: Mapping[str, Array], slots: Mapping[str, Any]) -> None:
    for name, array in arrays.items():
        shape = tuple(np.shape(slots[name]))
        if shape != array.shape:
            raise ModelMismatch(
                f"tensor {name!r} has the shape {list(array.shape)} in the model, but {list(shape)} in the "
                "target; build the target with the same sizes as the run's model"
            )


def _copy_into_mapping(arrays: Mapping[str, Array], target: MutableMapping[str, Any]) -> None:
    for name, array in arrays.items():
        slot: Any = target.get(name)
        if _torch.is_tensor(slot):
            slot.detach().copy_(_torch.from_numpy(array))
        elif isinstance(slot, np.ndarray) and slot.flags.writeable:
            slot[...] = array
        else:
            target[name] = array.copy()


def load(arrays: Mapping[str, Array], target: Any, *, optional: Collection[str], strict: bool) -> None:
    """Names in `optional` may be absent from either side. An empty dict takes whatever there is."""
    if not _torch.is_module(target) and not isinstance(target, MutableMapping):
        raise TypeError(f"expected a torch module or a dict to load into, got {type(target).__name__}")
    slots = named(target)
    if slots or _torch.is_module(target):
        _check_names(arrays, slots, optional, strict)
        arrays = {name: array for name, array in arrays.items() if name in slots}
        _check_shapes(arrays, slots)
    if isinstance(target, MutableMapping):
        _copy_into_mapping(arrays, target)
        return
    # Starting from the module's own state dict keeps its layers' versions. Without them, BatchNorm would take
    # the state for an old one, and might reset its counter.
    state = target.state_dict()
    state.clear()
    state.update((name, _torch.from_numpy(array)) for name, array in arrays.items())
    target.load_state_dict(state, strict=False)
