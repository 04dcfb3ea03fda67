"""Copying a model's tensors into an adapter's slots. Everything is checked before anything changes."""

from collections.abc import Callable, Collection, Hashable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from . import _names, _opaque, _sinks, _torch
from ._adapters import adapt
from ._errors import ModelMismatch, warn
from ._roles import Roles
from ._sinks import Sink
from ._state_dict import check_name, is_variable, named
from ._tensors import Array, Spec, aliases, checksum, identity, is_float

if TYPE_CHECKING:
    from ._model import Snapshot

Value: TypeAlias = Array | Spec  # at hand, or still to be streamed
Stream: TypeAlias = Callable[[Callable[[str], Sink]], "Snapshot"]  # as Version.stream


def load(
    arrays: Mapping[str, Value],
    target: Any,
    roles: Roles,
    metadata: Mapping[str, str],
    *,
    strict: bool,
    initial: Mapping[str, Value] | None = None,
    stream: Stream | None = None,
) -> None:
    """Local tensors may be absent from either side.

    `initial` holds values for local tensors, each loaded only if the target's tensor has that shape.
    """
    adapter = adapt(target)
    adapter.check(metadata)
    entries = adapter.slots(
        {name: value.shape for name, value in {**(initial or {}), **arrays}.items()}, metadata
    )
    for name in entries:
        check_name(name)
    run_names = _names.match(entries, roles.stored_as)
    slots = {run_names[name]: slot for name, slot in entries.items()}
    arrays = {
        name: value for name, value in arrays.items() if name in slots or not adapter.does_without(name)
    }
    _check_names(arrays, slots, roles, strict)

    chosen = {name: array for name, array in arrays.items() if name in slots}
    for name, array in (initial or {}).items():
        if name in slots and _shape_of(name, slots[name]) in (None, array.shape):
            chosen.setdefault(name, array)
    for name in roles.tied_at_site(slots, roles.local):
        chosen.pop(name, None)
    for name, array in chosen.items():
        check_slot(name, array, slots[name])
    overruled = _overruled(chosen, slots, roles)

    written = {name: chosen[overruled.get(name, name)] for name in chosen}
    loaded = {name: written[run_names[name]] for name in entries if run_names[name] in written}
    new: dict[str, Array] = {}
    checksums = _copy(loaded, partial(open_slot, entries, new), stream)
    adapter.load({name: new[name] for name in loaded if name in new})
    _warn_of_overruled(overruled, chosen, checksums)


def values_in(target: Any, roles: Roles, names: Collection[str]) -> dict[str, Any]:
    """The target's tensors that have these names in the run, but for those that have no values yet."""
    state = adapt(target).tensors()
    found = {
        run_name: state[name]
        for name, run_name in _names.match(state, roles.stored_as).items()
        if run_name in names
    }
    return named(
        {name: slot for name, slot in found.items() if slot is not None and not _torch.is_lazy(slot)}
    )


# ---- Checks


def _check_names(arrays: Mapping[str, Value], slots: Mapping[str, Any], roles: Roles, strict: bool) -> None:
    excused = aliases(slots, roles.local.union(arrays)) | roles.local
    with_slot = {roles.stored_as.get(name) for name in slots}  # one of a tied tensor's names is enough
    only_model = [name for name in arrays if roles.stored_as[name] not in with_slot and name not in excused]
    only_target = [name for name in slots if name not in arrays and name not in excused]
    faults = [f"the target lacks {_names.some(only_model)}"] if only_model else []
    faults += [f"the model lacks {_names.some(only_target)}"] if only_target else []
    if strict and faults:
        packed = next((name for name in only_target if "_packed_params" in name), None)
        advice = _names.explain(only_target, only_model, "the target's")
        raise ModelMismatch(
            f"{', and '.join(faults)}; {f'{packed!r} {_torch.QUANTISED}' if packed else advice}"
        )
    if only_model and not any(name in slots for name in arrays):
        raise ModelMismatch(f"no name matches: {', and '.join(faults)}")
    if remedy := _names.explain_wrapper(only_target, only_model, "the target's"):
        warn(f"load_into skips {_names.some(only_model)}; {remedy}", UserWarning)


def _shape_of(name: str, slot: Any) -> tuple[int, ...] | None:
    """None if the slot takes any shape."""
    if slot is None or _torch.is_extra_state(name):
        return None
    try:
        return tuple(np.shape(slot))
    except ValueError:
        raise ModelMismatch(
            f"{name!r} is a {type(slot).__name__} of several tensors in the target; give each its own name"
        ) from None


def _holds_fractions(slot: Any) -> bool:
    if _torch.is_tensor(slot):
        return bool(slot.is_floating_point() or slot.is_complex())
    if isinstance(slot, np.ndarray):
        return slot.dtype.kind not in "iub"
    return not is_variable(slot) or "float" in str(getattr(slot, "dtype", "float"))


def _type_name(slot: Any) -> str | None:
    """None if the slot takes any type."""
    dtype = getattr(slot, "dtype", None)
    if isinstance(dtype, np.dtype):
        return _opaque.type_name(dtype)
    return None if dtype is None else str(getattr(dtype, "name", dtype)).removeprefix("torch.")


def _check_opaque(name: str, array: Value, slot: Any) -> None:
    """Quantised values mean something only with their scales, so a plain conversion would be wrong."""
    ours, theirs = _opaque.type_name(array.dtype), _type_name(slot)
    if theirs not in (None, ours) and (_opaque.is_opaque(array.dtype) or _opaque.is_packed(theirs or "")):
        raise ModelMismatch(
            f"tensor {name!r} is {ours} in the model, but {theirs} in the target, and load_into does not "
            "convert between those; give the target's tensor the model's type"
        )


def check_slot(name: str, array: Value, slot: Any) -> None:
    if fault := _torch.is_tensor(slot) and _torch.why_unwritable(slot):
        raise ModelMismatch(f"the target's tensor {name!r} {fault}")
    _check_opaque(name, array, slot)
    shape = _shape_of(name, slot)
    if shape not in (None, array.shape):
        raise ModelMismatch(
            f"tensor {name!r} has the shape {list(array.shape)} in the model, but {list(shape or ())} in the "
            "target; build the target with the same sizes as the run's model"
        )
    if is_float(array.dtype) and not _holds_fractions(slot):
        raise ModelMismatch(
            f"tensor {name!r} is {array.dtype} in the model, but {slot.dtype} in the target, which would cut "
            "off its fractions; give the target's tensor a floating-point type"
        )


def _overruled(chosen: Mapping[str, Value], slots: Mapping[str, Any], roles: Roles) -> dict[str, str]:
    """The target may tie names that the run keeps apart. Gives the name whose values each of those gets."""
    winners: dict[Hashable, str] = {}
    # The last name wins, as in load_state_dict, except that a frozen tensor must keep its value.
    last_first = [name for name in reversed(list(slots)) if name in chosen]
    in_order = sorted(last_first, key=lambda name: name not in roles.frozen)
    found = {name: winners.setdefault(identity(slots[name]), name) for name in in_order}
    return {name: winner for name, winner in found.items() if name != winner}


def _warn_of_overruled(
    overruled: Mapping[str, str], chosen: Mapping[str, Value], checksums: Mapping[str, int]
) -> None:
    def checksum_of(value: Value) -> int:
        return checksums[value.name] if isinstance(value, Spec) else checksum(value, value.dtype)

    for name, winner in overruled.items():
        if chosen[name] is not chosen[winner] and checksum_of(chosen[name]) != checksum_of(chosen[winner]):
            warn(
                f"{name!r} and {winner!r} share memory in the target, but differ in the model, so both get "
                f"the values of {winner!r}; give each its own copy, or start the run with init(module), "
                "which ties them",
                UserWarning,
            )


# ---- Copies


def _copy(
    values: Mapping[str, Value], open: Callable[[str, Value], Sink], stream: Stream | None
) -> Mapping[str, int]:
    """Gives the checksums of what was streamed."""
    streamed: dict[str, list[str]] = {}
    for name, value in values.items():
        if isinstance(value, Spec):
            streamed.setdefault(value.name, []).append(name)

    def open_stored(stored: str) -> Sink:
        return _sinks.Several(open(name, values[name]) for name in streamed.get(stored, ()))

    checksums = stream(open_stored).checksums if stream and streamed else {}
    for name, value in values.items():
        if not isinstance(value, Spec):
            _sinks.pour(value, open(name, value))
    return checksums


def open_slot(slots: Mapping[str, Any], new: dict[str, Array], name: str, value: Value) -> Sink:
    """What cannot be written into its slot goes into `new`."""
    slot = slots[name]
    if is_variable(slot):
        return _sinks.whole(value, slot.assign)
    is_writable = _torch.is_tensor(slot) or (isinstance(slot, np.ndarray) and slot.flags.writeable)
    if not is_writable or slot.shape != value.shape:  # extra state may change its shape
        return _sinks.whole(value, partial(new.__setitem__, name))
    if _torch.is_sparse(slot):
        return _sinks.whole(value, partial(_torch.copy_into, slot))
    return _sinks.in_place(slot, value.dtype)
