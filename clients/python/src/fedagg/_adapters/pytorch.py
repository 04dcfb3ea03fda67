"""PyTorch modules, under the names that they would have without wrappers such as DDP."""

import sys
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .. import _names, _torch
from .._errors import ModelMismatch
from .._tensors import dtype_of, identity
from . import peft_lora, peft_models, pretrained, wrappers
from .interface import Adapter, Shapes


class TorchModule(Adapter):
    def __init__(self, model: Any) -> None:
        self._outermost = model
        super().__init__(model := wrappers.unwrapped(model))
        # Most of its tensors are the module's own memory. It also has the layers' versions, without which
        # BatchNorm might reset its counter.
        self._state = model.state_dict()
        self._loaded: Collection[str] = ()
        self._wrapped = wrappers.wrapped_blocks(model)
        self._peft = peft_models.find_blocks(model, self._state)
        self._names: dict[str, str] = {}  # by the key in the state dict
        for key in list(self._state):
            if (name := self._name_of(key)) is None:
                del self._state[key]
            else:
                self._names[key] = name

    @staticmethod
    def accepts(model: object) -> bool:
        torch = sys.modules.get("torch")
        return torch is not None and isinstance(model, torch.nn.Module)

    def tensors(self) -> Mapping[str, Any]:
        for block in self._peft:
            block.check_training()
        return {self._names[key]: value for key, value in self._state.items()}

    def statistics(self) -> Collection[str]:
        """What no gradient trains: the buffers and extra state."""
        # A hook may give a state dict's entry another name, or a copy of the buffer, so both are compared.
        buffers = dict(self.model.named_buffers(remove_duplicate=False))
        untrained = set(map(identity, buffers.values()))
        trained = set(map(identity, self.model.parameters()))
        return {
            self._names[key]
            for key, value in self._state.items()
            if (key in buffers or _torch.is_extra_state(key) or identity(value) in untrained)
            and identity(value) not in trained
        }

    def metadata(self) -> Mapping[str, str]:
        return peft_models.metadata_of(self._peft) | pretrained.metadata_of(self.model)

    def check(self, metadata: Mapping[str, str]) -> None:
        peft_models.check_settings(self._peft, metadata)

    def slots(self, shapes: Shapes, metadata: Mapping[str, str]) -> Mapping[str, Any]:
        for block in self._peft:
            block.check_run(shapes)
        run_names = _names.match(set(self._names.values()), shapes)
        self._loaded = {key for key, name in self._names.items() if run_names[name] in shapes}
        return {
            self._names[key]: _slot(key, value)
            for key, value in self._state.items()
            if not _torch.is_opaque_extra_state(key, value)
        }

    def does_without(self, name: str) -> bool:
        return pretrained.ignores_on_load(self.model, name)

    def load(self, arrays: Mapping[str, Any]) -> None:
        """Loads the filled state dict, which runs the module's hooks, and takes in each entry that is a copy.

        Entries that the run lacks stay in it, because some layers demand them all the same.
        """
        state = self._state
        for key, old in list(state.items()):
            if (array := arrays.get(self._names[key])) is not None:
                is_numpy = _torch.is_extra_state(key) and not _torch.is_tensor(old)
                state[key] = array if is_numpy else _torch.in_layout_of(old, array)
            elif _torch.is_lazy(old) or _torch.is_extra_state(key):
                del state[key]
        result = self.model.load_state_dict(state, strict=False)
        if ignored := [name for name in getattr(result, "unexpected_keys", ()) if name in self._loaded]:
            raise ModelMismatch(
                f"the module's load_state_dict ignored {_names.some(ignored)}, which its state_dict gives, "
                "and loaded the rest; make the two agree, as with a set_extra_state for each get_extra_state"
            )

    def lora_scales(self) -> Mapping[str, float]:
        scales = peft_lora.scales(self.model)
        return {self._names[key]: scale for key, scale in scales.items() if key in self._names}

    def check_lora(self) -> None:
        peft_lora.check(self.model, self._names)

    def parameters(self) -> Mapping[str, Any]:
        return {
            name: parameter
            for key, parameter in self.model.named_parameters(remove_duplicate=False)
            if (name := self._name_of(wrappers.state_name(key))) is not None
        }

    def state_keys(self) -> dict[str, str]:
        """For each name that the user's own `state_dict()` spells differently, the key that it has there."""
        prefix = next(prefix for prefix, layer in wrappers.layers(self._outermost) if layer is self.model)
        return {name: prefix + key for key, name in self._names.items() if name != prefix + key}

    def _name_of(self, key: str) -> str | None:
        """None for the base of a peft model."""
        name = next((block.names.get(key) for block in self._peft if key.startswith(block.prefix)), key)
        return name and wrappers.bare_name(name, self._wrapped)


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
