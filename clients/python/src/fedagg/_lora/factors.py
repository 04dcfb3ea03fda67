"""Factors that come from no peft model, with their scale."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from .._adapters import Adapter, adapt
from .._adapters.interface import Shapes
from . import scales
from .fitting import shapes_of
from .pairs import find_pairs


class LoraFactors(Adapter):
    """Says that each layer of `model` changes by alpha / r * B @ A, or with `rslora` by alpha / sqrt(r).

    `model` is anything that `push` takes, such as a dict of factors. Pass this object in its place.
    """

    def __init__(self, model: Any, *, alpha: float, rslora: bool = False) -> None:
        if not 0 < alpha < math.inf:
            raise ValueError(f"expected an alpha above 0, got {alpha!r}")
        super().__init__(model)
        self._alpha, self._rslora = float(alpha), rslora
        self._loading = adapt(model)  # this object may serve many calls, so each load makes another

    @staticmethod
    def accepts(model: object) -> bool:
        return False

    def tensors(self) -> Mapping[str, Any]:
        return adapt(self.model).tensors()

    def statistics(self) -> Collection[str] | None:
        return adapt(self.model).statistics()

    def metadata(self) -> Mapping[str, str]:
        return adapt(self.model).metadata()

    def check(self, metadata: Mapping[str, str]) -> None:
        adapt(self.model).check(metadata)

    def slots(self, shapes: Shapes, metadata: Mapping[str, str]) -> Mapping[str, Any]:
        self._loading = adapt(self.model)
        return self._loading.slots(shapes, metadata)

    def load(self, arrays: Mapping[str, Any]) -> None:
        self._loading.load(arrays)

    def lora_scales(self) -> Mapping[str, float]:
        if not (ranks := find_pairs(shapes_of(self.tensors()))):
            raise ValueError("LoraFactors found no pair named lora_A [rank, in] and lora_B [out, rank]")
        return {
            pair.a: scales.scale_of(self._alpha, rank, rslora=self._rslora) for pair, rank in ranks.items()
        }

    def check_lora(self) -> None:
        adapt(self.model).check_lora()
