"""Dicts of tensors."""

from collections.abc import Mapping, MutableMapping
from typing import Any

import numpy as np

from .. import _torch
from .._errors import warn
from .interface import Adapter, Shapes


class Tree(Adapter):
    @staticmethod
    def accepts(model: object) -> bool:
        return isinstance(model, Mapping)

    def tensors(self) -> Mapping[str, Any]:
        for name, value in self.model.items():
            if isinstance(name, str) and isinstance(value, Mapping) and not _torch.is_extra_state(name):
                raise TypeError(f"{name!r} is a nested dict, not a tensor; flatten it")
        return dict(self.model)

    def slots(self, shapes: Shapes, metadata: Mapping[str, str]) -> Mapping[str, Any]:
        """An empty dict takes whatever there is."""
        if not isinstance(self.model, MutableMapping):
            raise TypeError(f"expected a dict to load into, got {type(self.model).__name__}")
        if not self.model:
            return dict.fromkeys(shapes)
        return {
            name: slot
            for name, slot in self.tensors().items()
            if not _torch.is_opaque_extra_state(str(name), slot)
        }

    def load(self, arrays: Mapping[str, Any]) -> None:
        plain = np.ndarray, np.generic, int, float, list, tuple, type(None)
        for name, array in arrays.items():
            old = self.model.get(name)
            if not (
                isinstance(old, plain) or _torch.is_tensor(old) or type(old).__module__.startswith("jax")
            ):
                warn(
                    f"load_into cannot write into a {type(old).__name__}, so it replaces the dict's entry "
                    f"{name!r} with a NumPy array; copy that array into your model",
                    UserWarning,
                )
            self.model[name] = _torch.from_numpy(array) if _torch.is_tensor(old) else array
