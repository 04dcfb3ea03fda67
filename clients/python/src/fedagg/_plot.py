"""The curves behind `History.plot`."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from . import _names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ._history import History

_COLUMNS = 3
_PANEL_INCHES = (4.5, 3.2)
_MOST_MARKERS = 50  # on one curve


def plot(history: "History", metrics: str | Iterable[str] | None) -> "list[Axes]":
    try:
        from matplotlib import pyplot, ticker
    except ImportError as error:
        raise ImportError("plotting needs matplotlib: pip install matplotlib") from error

    curves: dict[str, Mapping[int, Mapping[str, float]]] = {
        "training": {each.round: each.metrics for each in history.rounds},
        "evaluation": {each.version: each.metrics for each in history.evaluations},
    }
    chosen = _choose(metrics, {name for curve in curves.values() for row in curve.values() for name in row})
    columns, rows = min(len(chosen), _COLUMNS), math.ceil(len(chosen) / _COLUMNS)
    figure = pyplot.figure(
        figsize=(columns * _PANEL_INCHES[0], rows * _PANEL_INCHES[1]), layout="constrained"
    )
    for place, name in enumerate(chosen, 1):
        axes = figure.add_subplot(rows, columns, place)
        for colour, (label, curve) in enumerate(curves.items()):
            if points := {round: row[name] for round, row in curve.items() if name in row}:
                marker = "." if len(points) <= _MOST_MARKERS else ""
                axes.plot(list(points), list(points.values()), f"C{colour}", marker=marker, label=label)
        axes.set_title(name, parse_math=False, usetex=False)  # clients choose the names
        axes.set_xlabel("round")
        axes.xaxis.set_major_locator(
            ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
        )
        axes.grid(alpha=0.3)
        axes.legend()
    return figure.axes  # a notebook would show a returned figure twice


def _choose(metrics: str | Iterable[str] | None, known: set[str]) -> list[str]:
    if not known:
        raise ValueError(
            'the history has no metrics; report some, as in task.push(..., metrics={"loss": loss})'
        )
    chosen = [metrics] if isinstance(metrics, str) else list(metrics or sorted(known))
    for name in chosen:
        if name not in known:
            raise ValueError(f"the history has no metric {name!r}, only {_names.some(sorted(known))}")
    return chosen
