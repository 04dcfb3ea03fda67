"""The results as a picture: the headline figures as they are, and each ratio against its target."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure as Canvas

from .figures import Figure, Results
from .report import number
from .table import TARGETS, Row, best, judge

_OURS, _THEIRS, _MISSED = "#1f6fb2", "#9aa0a6", "#d9731a"


def _rounds(measure: str) -> dict[str, str]:
    return {
        "fedagg, round": f"python.round.{measure}",
        "fedagg, update": f"python.update.{measure}",
        "Flower start_server": f"flower.start_server.*.{measure}",
        "Flower SuperLink": f"flower.superlink.*.{measure}",
    }


_PANELS = {
    "Fold and mean on one thread, GB/s": {
        "fedagg": "mean.fedagg",
        "FLARE": "mean.flare.*",
        "Flower": "mean.flower.*",
        "Memory read": "memory.read",
    },
    "Wall time of a round, s": _rounds("wall"),
    "Server CPU for a round, s": _rounds("cpu"),
    "Peak server memory, MB": _rounds("memory"),
}


def _frame(axes: Any, title: str, labels: list[str]) -> None:
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.set_yticks(range(len(labels)), labels, fontsize=9)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)


def _label(axes: Any, place: int, at: float, text: str) -> None:
    axes.annotate(text, (at, place), xytext=(5, 0), textcoords="offset points", va="center", fontsize=9)


def _draw_bars(axes: Any, title: str, bars: Mapping[str, str], figures: Mapping[str, Figure]) -> None:
    _frame(axes, title, list(bars))
    for place, (label, pattern) in enumerate(bars.items()):
        if figure := best(pattern, figures):
            of = figure.spread
            axes.barh(place, of.median, 0.65, color=_OURS if label.startswith("fedagg") else _THEIRS)
            axes.plot([of.least, of.most], [place, place], color="black", linewidth=1)
            _label(axes, place, of.most, number(of.median))
        else:
            _label(axes, place, 0, "not measured")
    axes.set_xlim(0, axes.get_xlim()[1] * 1.15)


def _margin(row: Row, ratio: float) -> float:
    """Above 1 where the target is met, whichever way it points."""
    assert row.target is not None
    return row.target / ratio if row.at_most else ratio / row.target


def _draw_targets(axes: Any, figures: Mapping[str, Figure]) -> None:
    _frame(axes, "Each ratio against its target", [row.label for row in TARGETS])
    axes.axvline(1, color="black", linewidth=0.8)
    for place, row in enumerate(TARGETS):
        outcome = judge(row, figures)
        if ratio := outcome.ratio:
            colour = _OURS if outcome.met else _MISSED
            ends = [_margin(row, ratio.least), _margin(row, ratio.most)]
            axes.plot(ends, [place, place], color=colour, linewidth=1.5)
            axes.plot(_margin(row, ratio.median), place, "o", color=colour)
            _label(
                axes,
                place,
                max(*ends, 1),
                f"{number(ratio.median)} ({'≤' if row.at_most else '≥'} {row.target:g})",
            )
        else:
            _label(axes, place, 1, "not measured")
    axes.set_xscale("log", base=2)
    left, right = axes.get_xlim()
    axes.set_xlim(min(left, 0.5), max(right, 2) * 2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("Times better than the target: blue is met, and orange is missed", fontsize=9)


def draw(results: Results, path: Path) -> None:
    canvas = Canvas(figsize=(10, 9.5), layout="constrained")
    setting = results.setting
    canvas.suptitle(
        f"{setting['Scale']}. {setting['Processor']}.\nflwr {setting['flwr']}, nvflare {setting['nvflare']}",
        fontsize=10,
    )
    grid = canvas.add_gridspec(2, 1, height_ratios=[2, 3])
    above, below = map(canvas.add_subfigure, (grid[0], grid[1]))
    above.suptitle("Workload A", fontweight="bold")
    for axes, (title, bars) in zip(above.subplots(2, 2).flat, _PANELS.items(), strict=True):
        _draw_bars(axes, title, bars, results.figures)
    _draw_targets(below.subplots(), results.figures)
    canvas.savefig(path, dpi=120)
