"""Keras 3 models and layers, on any backend.

Keras numbers layers through the whole process, so a model's first layer may be `dense` at one site and
`dense_4` at another. Here the numbers start again within each layer. Names that the user chose are kept.
"""

import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from .._tensors import to_numpy
from .interface import Adapter, Shapes
from .leaves import untied


class KerasModel(Adapter):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if not model.built or not model.weights:
            raise ValueError(
                f"the Keras model {model.name!r} has no weights yet; start it with keras.Input, or call it "
                "on one batch first"
            )
        self._variables: dict[str, Any] = {}
        self._statistics: set[str] = set()
        self._layers: dict[int, Any] = {}
        # These leave out the state of seed generators and of metrics.
        self._unnamed = {id(variable) for variable in model.weights}
        self._add(model, "")

    @staticmethod
    def accepts(model: object) -> bool:
        return isinstance(model, getattr(sys.modules.get("keras"), "Layer", ()))

    def tensors(self) -> Mapping[str, Any]:
        return untied({name: variable.value for name, variable in self._variables.items()})

    def statistics(self) -> Collection[str]:
        return self._statistics

    def slots(self, shapes: Shapes, metadata: Mapping[str, str]) -> Mapping[str, Any]:
        return self._variables

    def load(self, arrays: Mapping[str, Any]) -> None:
        """A Normalization layer computes with constants that it made from its weights."""
        for layer in self._layers.values():
            if isinstance(layer, sys.modules["keras"].layers.Normalization) and layer.weights:
                before = _constants(layer)
                layer.finalize_state()
                if not np.array_equal(before, _constants(layer)):  # compiled functions hold the old ones
                    self.model.train_function = self.model.test_function = self.model.predict_function = None

    def _add(self, layer: Any, prefix: str) -> None:
        self._layers[id(layer)] = layer
        # A layer files each variable by how it was made, and freezing the layer does not move it.
        trained = {id(variable) for variable in layer._trainable_variables}
        own = [*layer._trainable_variables, *layer._non_trainable_variables]
        for name, variable in _stable_names(layer, own):
            if id(variable) in self._unnamed:
                self._unnamed.remove(id(variable))
                self._variables[prefix + name] = variable
                if id(variable) not in trained:
                    self._statistics.add(prefix + name)
        is_model = isinstance(layer, sys.modules["keras"].Model)
        inner = layer.layers if is_model else layer._flatten_layers(include_self=False, recursive=False)
        for name, child in _stable_names(layer, inner):
            if id(child) not in self._layers:
                self._add(child, f"{prefix}{name}/")


def _constants(layer: Any) -> list[Any]:
    return [to_numpy(layer.mean), to_numpy(layer.variance)]


def _stem(part: Any) -> str:
    """A layer's or variable's name, less the number if Keras made the name from that of the class."""
    name: str = part.name
    stem = re.sub(r"_\d+$", "", name)
    own = re.sub(r"^(forward|backward)_", "", stem)  # Bidirectional adds these
    return stem if own.replace("_", "") == type(part).__name__.replace("_", "").lower() else name


def _stable_names(owner: Any, parts: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    taken: set[str] = set()
    counts: dict[str, int] = {}
    for part in parts:
        name = stem = _stem(part)
        if stem.startswith(f"{owner.name}_"):  # as with name=f"{self.name}_query"
            name = stem = _stem(owner) + stem.removeprefix(owner.name)
        while name in taken:
            counts[stem] = counts.get(stem, 0) + 1
            name = f"{stem}_{counts[stem]}"
        taken.add(name)
        yield name, part
