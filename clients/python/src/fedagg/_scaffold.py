"""A client's part in SCAFFOLD.

Option II of Karimireddy et al. sets the client's control variate to c_i - c + (x - y) / (steps * rate). Under
plain SGD that is the mean of the round's uncorrected gradients, which is how it is found here: so it needs no
learning rate, and stays right under a schedule or momentum.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, SupportsFloat, TypeVar, cast

import numpy as np

from . import _names, _torch
from ._adapters import adapt
from ._adapters.leaves import is_written_in_place
from ._adapters.tree import Tree, TreeCopy
from ._compression import NARROW_TYPES
from ._errors import Error, ModelMismatch, warn
from ._model import CONTROL_PREFIX
from ._records import Receipt
from ._state_dict import named
from ._task import Task
from ._tensors import Array, Tensors, identity, to_numpy

_OWN_PREFIX = "fedagg.own-control."  # in the client's store

T = TypeVar("T")


def _are_finite(gradients: Iterable[Any]) -> bool:
    """Every check is started before any result is read, so that a GPU is waited for only once."""
    checks = [(each.isfinite() if _torch.is_tensor(each) else np.isfinite(each)).all() for each in gradients]
    return all(checks)


class Scaffold:
    """One task under `--aggregator scaffold`. Call `correct` before each optimiser step, and then `push`.

    The name's own control variate is kept between rounds, in the client's `state_dir` if it has one. It
    changes only with an update that counts.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        self._arrays = task._version.held().arrays
        self._roles = task._version.outline.roles
        self._global = {
            name.removeprefix(CONTROL_PREFIX): array
            for name, array in self._arrays.items()
            if name.startswith(CONTROL_PREFIX) and self._roles.stored_as[name] == name
        }
        if not self._global:
            raise Error("the run has no control variates; start the daemon with --aggregator scaffold")
        self._corrections: dict[str, Any] = {}  # c - c_i, in the gradient's library and on its device
        self._sums: dict[str, Any] = {}  # of the uncorrected gradients, likewise
        self._steps = 0
        self._has_lost_own = task._site.has_lost_carried(task.round)
        if self._has_lost_own:
            warn(
                f"{task.name!r} has trained in this run before, but its control variate is gone, so this "
                "round's gradients stand in for it, and the result may be a little off; give the Client a "
                "state_dir, which keeps it across a restart",
                UserWarning,
            )

    def correct(self, gradients: Any) -> None:
        """Adds c - c_i in place: to a torch module's gradients, or to a tree of gradients that is shaped as
        the model is.

        A step with a gradient that is not finite is passed over, as a gradient scaler passes over it.
        """
        adapter = adapt(gradients)
        if (parameters := adapter.parameters()) is not None:
            self._correct(dict(self._gradients_of(parameters)), in_place=True)
            return
        if not isinstance(adapter, Tree):
            raise TypeError(f"expected a torch module or a tree of gradients, got {type(gradients).__name__}")
        given = adapter.present()
        if not adapter.can_replace([name for name in given if not is_written_in_place(given[name])]):
            raise TypeError(
                f"a {type(gradients).__name__} is immutable, so correct cannot change it; get a new one with "
                "gradients = scaffold.corrected(gradients)"
            )
        adapter.replace(self._correct(given, in_place=True))

    def corrected(self, gradients: T) -> T:
        """As `correct`, but gives a new tree of gradients."""
        copy = TreeCopy(gradients)
        copy.replace(self._correct(copy.present(), in_place=False))
        return cast(T, copy.result)

    def _correct(self, gradients: Mapping[str, Any], *, in_place: bool) -> dict[str, Any]:
        """Gives the corrected gradients that are new objects."""
        controlled = self._controlled(gradients)
        if not _are_finite(gradients[given[0]] for given in controlled.values()):
            return {}
        new = {}
        for name, given in controlled.items():
            if name not in self._sums:
                self._begin(name, gradients[given[0]])
            self._sums[name] += gradients[given[0]]
            changed = set()  # tied names may have one gradient between them, to be corrected only once
            for each in given:
                gradient = gradients[each]
                if not (in_place and is_written_in_place(gradient)):
                    new[each] = gradient + self._corrections[name]
                elif identity(gradient) not in changed:
                    changed.add(identity(gradient))
                    gradient += self._corrections[name]
        self._steps += 1
        return new

    def push(
        self,
        tensors: Tensors,
        *,
        weight: SupportsFloat,
        metrics: Mapping[str, SupportsFloat] | None = None,
        delta: bool = False,
    ) -> Receipt:
        """As `Task.push`, with the change in this name's control variate."""
        task = self._task
        if not weight:
            return task.push(tensors, weight=weight, metrics=metrics, delta=delta)
        if not self._sums:
            raise Error("no gradient has been corrected; call `correct` before each step of the optimiser")
        adapter = adapt(tensors)
        adapter.check(task._version.outline.metadata)
        sent, kept = named(adapter), {}
        narrow = NARROW_TYPES.get(task._compression)
        scale = self._clipping_scale()
        for name in self._sums:
            own = self._own(name)
            base = 0 if delta else self._global[name]
            control = np.asarray(base + scale * self._change(name, own), narrow or own.dtype)
            sent[CONTROL_PREFIX + name] = control
            # By the change as it travels, rounding and all, so that c stays the mean of everyone's own.
            kept[_OWN_PREFIX + name] = own + (control.astype(own.dtype) - base)
        return task._push(task._offer(sent, weight, metrics, delta, None), kept)

    def _change(self, name: str, own: Array) -> Array:
        return np.asarray(to_numpy(self._sums[name]) / self._steps - own)

    def _clipping_scale(self) -> float:
        """The daemon shortens the change to --clip-norm, and c_i must move by as much as c does."""
        bound = self._task._control_clip
        if not bound:
            return 1.0
        changes = (self._change(name, self._own(name)).astype(np.float64) for name in self._sums)
        return bound / max(math.hypot(*map(np.linalg.norm, changes)), bound)

    def _own(self, name: str) -> Array:
        if self._has_lost_own:
            # c still holds the lost one. Starting again from zero would count this name twice in c for good.
            return np.asarray(to_numpy(self._sums[name]) / self._steps, self._global[name].dtype)
        own = self._task._site.load_carried(_OWN_PREFIX + name)
        return np.zeros_like(self._global[name]) if own is None else own

    def _begin(self, name: str, gradient: Any) -> None:
        control = self._global[name]
        correction = np.asarray(control - (control if self._has_lost_own else self._own(name)))
        pair = correction, np.zeros_like(correction)
        if _torch.is_tensor(gradient):
            pair = (
                _torch.from_numpy(pair[0]).to(gradient.device),
                _torch.from_numpy(pair[1]).to(gradient.device),
            )
        self._corrections[name], self._sums[name] = pair

    def _controlled(self, gradients: Mapping[str, Any]) -> dict[str, list[str]]:
        """For each tensor with a control variate, its names among the gradients."""
        found: dict[str, list[str]] = {}
        for given, name in _names.match(gradients, self._roles.stored_as).items():
            if name not in self._roles.stored_as:
                raise ModelMismatch(f"there is a gradient for {name!r}, but the model has no such tensor")
            if name in self._roles.local:
                continue
            expected, shape = list(self._arrays[name].shape), list(np.shape(gradients[given]))
            if shape != expected:
                raise ModelMismatch(f"tensor {name!r} has the shape {expected}, but its gradient {shape}")
            if (stored := self._roles.stored_as[name]) in self._global:
                found.setdefault(stored, []).append(given)
        return found

    def _gradients_of(self, parameters: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        """A tied parameter comes once, under a name that the run has. A local or frozen name is preferred,
        so that nothing is sent about such a tensor even if only this site ties it to another."""
        roles, seen = self._roles, set()
        names = _names.match(parameters, roles.stored_as)
        kept = roles.local | roles.frozen
        for given in sorted(
            names, key=lambda given: (names[given] not in kept, names[given] not in roles.stored_as)
        ):
            name, parameter = names[given], parameters[given]
            if parameter.requires_grad and id(parameter) not in seen:
                seen.add(id(parameter))
                # A correction is dense, and is due even if the step left the parameter unused.
                if roles.stored_as.get(name) in self._global:
                    gradient = parameter.grad
                    parameter.grad = (
                        parameter.new_zeros(parameter.shape) if gradient is None else gradient.to_dense()
                    )
                if parameter.grad is not None:
                    yield name, parameter.grad
