"""Copying a model's tensors into a module or a dict. Everything is checked before anything changes."""

from collections.abc import Hashable, Mapping, MutableMapping
from typing import Any

import numpy as np

from . import _names, _torch
from ._errors import ModelMismatch, warn
from ._roles import Roles
from ._state_dict import check_entry, is_extra_state, is_opaque_extra_state, is_variable, named
from ._tensors import Array, aliases, have_same_values, identity, is_float


def load(
    arrays: Mapping[str, Array],
    target: Any,
    roles: Roles,
    *,
    strict: bool,
    initial: Mapping[str, Array] | None = None,
) -> None:
    """Local tensors may be absent from either side. An empty dict takes whatever there is.

    `initial` holds values for local tensors, each loaded only if the target's tensor has that shape.
    """
    state = _state_of(target)
    if not state and not _torch.is_module(target):
        target.update((name, array.copy()) for name, array in {**(initial or {}), **arrays}.items())
        return
    entries = {name: slot for name, slot in state.items() if not is_opaque_extra_state(name, slot)}
    run_names = _names.match(entries, roles.stored_as)
    slots = {run_names[name]: slot for name, slot in entries.items()}
    _check_names(arrays, slots, roles, strict)

    chosen = {name: array for name, array in arrays.items() if name in slots}
    for name, array in (initial or {}).items():
        if name in slots and _shape_of(name, slots[name]) in (None, array.shape):
            chosen.setdefault(name, array)
    for name in roles.tied_at_site(slots, roles.local):
        chosen.pop(name, None)
    for name, array in chosen.items():
        _check_slot(name, array, slots[name], in_module=_torch.is_module(target))
    _reconcile_ties(chosen, slots, roles)

    loaded = {name: chosen[run_names[name]] for name in entries if run_names[name] in chosen}
    if _torch.is_module(target):
        _copy_into_module(loaded, target, state)
    else:
        _copy_into_mapping(loaded, target)


def local_values(target: Any, roles: Roles) -> dict[str, Any]:
    """The target's local tensors, but for those that have no values yet."""
    state = _state_of(target)
    local = {
        run_name: state[name]
        for name, run_name in _names.match(state, roles.stored_as).items()
        if run_name in roles.local
    }
    return named(
        {name: slot for name, slot in local.items() if slot is not None and not _torch.is_lazy(slot)}
    )


def _state_of(target: Any) -> Any:
    if _torch.is_module(target):
        return target.state_dict()
    if not isinstance(target, MutableMapping):
        example = ", as in {v.path: v for v in model.weights}" if hasattr(target, "weights") else ""
        raise TypeError(
            f"expected a torch module or a dict to load into{example}, got {type(target).__name__}"
        )
    for name, slot in target.items():
        check_entry(name, slot)
    return target


# ---- Checks


def _check_names(arrays: Mapping[str, Array], slots: Mapping[str, Any], roles: Roles, strict: bool) -> None:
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
    if slot is None or _torch.is_lazy(slot) or is_extra_state(name):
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
        return is_float(slot.dtype)
    return not is_variable(slot) or "float" in str(getattr(slot, "dtype", "float"))


def _check_slot(name: str, array: Array, slot: Any, *, in_module: bool) -> None:
    if fault := _torch.is_tensor(slot) and _torch.why_unwritable(slot, in_module=in_module):
        raise ModelMismatch(f"the target's tensor {name!r} {fault}")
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


def _reconcile_ties(chosen: dict[str, Array], slots: Mapping[str, Any], roles: Roles) -> None:
    """The target may tie names that the run keeps apart. It can hold only one of their values."""
    winners: dict[Hashable, str] = {}
    # The last name wins, as in load_state_dict, except that a frozen tensor must keep its value.
    last_first = [name for name in reversed(list(slots)) if name in chosen]
    for name in sorted(last_first, key=lambda name: name not in roles.frozen):
        winner = winners.setdefault(identity(slots[name]), name)
        if not have_same_values(name, chosen[name], chosen[winner]):
            warn(
                f"{name!r} and {winner!r} share memory in the target, but differ in the model, so both get "
                f"the values of {winner!r}; give each its own copy, or start the run with init(module), "
                "which ties them",
                UserWarning,
            )
            chosen[name] = chosen[winner]


# ---- Copies


def _copy_into_mapping(arrays: Mapping[str, Array], target: MutableMapping[str, Any]) -> None:
    for name, array in arrays.items():
        slot: Any = target[name]
        if is_extra_state(name) and _torch.is_tensor(slot) and slot.shape != array.shape:
            target[name] = _torch.from_numpy(array.copy())
        elif _torch.is_tensor(slot):
            _torch.copy_into(slot, array)
        elif isinstance(slot, np.ndarray) and slot.flags.writeable and slot.shape == array.shape:
            slot[...] = array
        elif is_variable(slot):
            slot.assign(array.copy())  # some backends keep the memory that they are given
        else:
            if not _is_plain_value(slot):
                warn(
                    f"load_into cannot write into a {type(slot).__name__}, so it replaces the dict's entry "
                    f"{name!r} with a NumPy array; copy that array into your model",
                    UserWarning,
                )
            target[name] = array.copy()


def _is_plain_value(slot: Any) -> bool:
    """Whether its owner expects the dict's entry to be replaced, as with a number or a JAX array."""
    plain = np.ndarray, np.generic, int, float, list, tuple, type(None)
    return isinstance(slot, plain) or type(slot).__module__.startswith("jax")


def _copy_into_module(arrays: Mapping[str, Array], module: Any, state: Any) -> None:
    """`state` is the module's own state dict. It has the layers' versions, without which BatchNorm might
    reset its counter, and the entries that are not loaded, which some layers demand all the same."""
    for name, slot in list(state.items()):
        if name not in arrays:
            if _torch.is_lazy(slot) or is_extra_state(name):
                del state[name]
        elif is_extra_state(name):  # the module may keep this very object
            own = arrays[name].copy()
            state[name] = _torch.from_numpy(own) if _torch.is_tensor(slot) else own
        else:
            state[name] = _torch.in_layout_of(slot, arrays[name])
    result = module.load_state_dict(state, strict=False)
    if ignored := [name for name in getattr(result, "unexpected_keys", ()) if name in arrays]:
        raise ModelMismatch(
            f"the module's load_state_dict ignored {_names.some(ignored)}, which its state_dict gives, and "
            "loaded the rest; make the two agree, as with a set_extra_state for each get_extra_state"
        )
