"""PyTorch modules."""

import sys
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .. import _names, _torch
from .._errors import ModelMismatch
from .._tensors import dtype_of, identity
from .interface import Adapter, Shapes


class TorchModule(Adapter):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        # Most of its tensors are the module's own memory. It also has the layers' versions, without which
        # BatchNorm might reset its counter.
        self._state = model.state_dict()
        self._loaded: Collection[str] = ()

    @staticmethod
    def accepts(model: object) -> bool:
        torch = sys.modules.get("torch")
        return torch is not None and isinstance(model, torch.nn.Module)

    def tensors(self) -> Mapping[str, Any]:
        return dict(self._state)

    def statistics(self) -> Collection[str]:
        """What no gradient trains: the buffers and extra state."""
        # A hook may give a state dict's entry another name, or a copy of the buffer, so both are compared.
        buffers = dict(self.model.named_buffers(remove_duplicate=False))
        untrained = set(map(identity, buffers.values()))
        trained = set(map(identity, self.model.parameters()))
        return {
            name
            for name, value in self._state.items()
            if (name in buffers or _torch.is_extra_state(name) or identity(value) in untrained)
            and identity(value) not in trained
        }

    def slots(self, shapes: Shapes, metadata: Mapping[str, str]) -> Mapping[str, Any]:
        self._loaded = {
            ours for ours, theirs in _names.match(self._state, shapes).items() if theirs in shapes
        }
        return {
            name: _slot(name, value)
            for name, value in self._state.items()
            if not _torch.is_opaque_extra_state(name, value)
        }

    def load(self, arrays: Mapping[str, Any]) -> None:
        """Loads the filled state dict, which runs the module's hooks, and takes in each entry that is a copy.

        Entries that the run lacks stay in it, because some layers demand them all the same.
        """
        state = self._state
        for name, old in list(state.items()):
            if name in arrays:
                is_numpy = _torch.is_extra_state(name) and not _torch.is_tensor(old)
                state[name] = arrays[name] if is_numpy else _torch.in_layout_of(old, arrays[name])
            elif _torch.is_lazy(old) or _torch.is_extra_state(name):
                del state[name]
        result = self.model.load_state_dict(state, strict=False)
        if ignored := [name for name in getattr(result, "unexpected_keys", ()) if name in self._loaded]:
            raise ModelMismatch(
                f"the module's load_state_dict ignored {_names.some(ignored)}, which its state_dict gives, "
                "and loaded the rest; make the two agree, as with a set_extra_state for each get_extra_state"
            )

    def parameters(self) -> Mapping[str, Any]:
        return dict(self.model.named_parameters(remove_duplicate=False))


def _slot(name: str, value: Any) -> Any:
    """Only a dense tensor is written in place. The rest goes through `load_state_dict`."""
    if _torch.is_lazy(value) or _torch.is_extra_state(name) or not hasattr(value, "shape"):
        return None
    if _torch.is_sparse(value):
        return np.broadcast_to(np.zeros((), dtype_of(name, value)), value.shape)
    return value if _torch.is_tensor(value) else np.broadcast_to(np.zeros(()), value.shape)


class StateDictOwner(Adapter):
    """Any other object with a `state_dict` method. It can only be read."""

    @staticmethod
    def accepts(model: object) -> bool:
        return hasattr(model, "state_dict")

    def tensors(self) -> Mapping[str, Any]:
        return dict(self.model.state_dict())

    def slots(self, shapes: Shapes, metadata: Mapping[str, str]) -> Mapping[str, Any]:
        raise TypeError(
            f"cannot load into a {type(self.model).__name__}; load into its state_dict(), and give that dict "
            "back to it"
        )
