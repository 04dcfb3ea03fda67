"""From each rank's weight and metrics to the site's."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, SupportsFloat

from .._metrics import number, usable_metrics


class Figures(NamedTuple):
    """What one rank reports."""

    weight: float
    metrics: dict[str, float]
    unusable: set[str]  # such as a loss that is NaN

    @classmethod
    def read(cls, weight: SupportsFloat, metrics: Mapping[str, SupportsFloat] | None) -> "Figures":
        usable = usable_metrics(metrics)
        if not 0 <= number(weight) < math.inf:
            raise ValueError(f"expected a weight that is finite and not negative, got {weight!r}")
        return cls(number(weight), usable, {str(key) for key in metrics or ()}.difference(usable))


def combine(ranks: Sequence[Figures], *, weight_per_rank: bool) -> tuple[float, dict[str, float]]:
    """A metric that one rank cannot report is left out, since the others' mean would hide the fault."""
    weights = [rank.weight for rank in ranks]
    if not weight_per_rank and len(set(weights)) > 1:
        raise ValueError(
            f"the ranks give different weights, {weights}; give the whole site's weight on every rank, such "
            "as len(dataset), or create the client with weight_per_rank=True to add them up"
        )
    counted = [rank for rank in ranks if rank.weight] or ranks
    unusable = {name for rank in counted for name in rank.unusable}
    names = dict.fromkeys(name for rank in counted for name in rank.metrics if name not in unusable)
    metrics = {
        name: _mean([(rank.weight or 1, rank.metrics[name]) for rank in counted if name in rank.metrics])
        for name in names
    }
    return sum(weights) if weight_per_rank else weights[0], metrics


def _mean(weighted: Sequence[tuple[float, float]]) -> float:
    """Exact if all the values are equal."""
    total, first = sum(weight for weight, _ in weighted), weighted[0][1]
    return first + sum(weight / total * (value - first) for weight, value in weighted)
