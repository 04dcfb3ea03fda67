"""The headline figures as a picture."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure as Canvas

from .figures import Figure, Results
from .report import number
from .table import best

_OURS, _THEIRS = "#1f6fb2", "#9aa0a6"


def _rounds(measure: str) -> dict[str, str]:
    return {
        "fedagg": f"python.update.first.{measure}",
        "fedagg, --durability round": f"python.round.first.{measure}",
        "fedagg, --memory-limit 128MiB": f"python.limited.first.{measure}",
        "NVIDIA FLARE": f"flare.first.{measure}",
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
    "Wall time of a first round, s": _rounds("wall"),
    "Server CPU for a first round, s": _rounds("cpu"),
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


def draw(results: Results, path: Path) -> None:
    canvas = Canvas(figsize=(10, 5), layout="constrained")
    setting = results.setting
    canvas.suptitle(
        f"Workload A. {setting['Scale']}. {setting['Processor']}.\n"
        f"flwr {setting['flwr']}, nvflare {setting['nvflare']}",
        fontsize=10,
    )
    for axes, (title, bars) in zip(canvas.subplots(2, 2).flat, _PANELS.items(), strict=True):
        _draw_bars(axes, title, bars, results.figures)
    canvas.savefig(path, dpi=120)
