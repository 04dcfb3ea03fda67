"""The results as Markdown."""

import math
from collections.abc import Iterable, Sequence

from .figures import Figure, Results, Spread
from .table import OTHERS, TARGETS, Outcome, judge

_LEGEND = """\
A is 16 clients with ResNet-50's shapes, B is 4 with GPT-2's in bf16, and C is 10,000 with 4 KiB each. D is 1%
of A, sent sparsely, and E is 16 clients with 5,000 tensors of 4 KiB. F is 48 clients at once, with 25 MB
each at 40 Mbit/s. `round` and `update` are the durability modes, of which `update` is the default. Clients
and servers share one machine, on loopback.

A figure is a median, with the least and the most. A ratio is of medians, with the extremes that any two
samples would give. Where a side was measured in several ways, its best one counts."""


def number(value: float) -> str:
    """To three significant digits, or to the unit."""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{max(decimals, 0)}f}"


def spread(of: Spread, unit: str = "") -> str:
    extremes = f"({number(of.least)} to {number(of.most)})" if of.least < of.most else ""
    return " ".join(filter(None, [number(of.median), unit, extremes]))


def verdict(outcome: Outcome) -> str:
    if outcome.ratio is None:
        return "not measured"
    return ("yes" if outcome.met else "**no**") + (", within the spread" if outcome.close else "")


def _side(figure: Figure | None) -> str:
    return f"{spread(figure.spread, figure.unit)}: {figure.what}" if figure else ""


def _ratio(outcome: Outcome) -> str:
    return spread(outcome.ratio) if outcome.ratio else ""


def _target(outcome: Outcome) -> str:
    return f"{'at most ' if outcome.row.at_most else ''}{outcome.row.target:g}"


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    cells = [[" ".join(cell.replace("|", r"\|").split()) for cell in line] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def failures(results: Results) -> list[str]:
    return [
        f"The group `{name}` did not finish: {of.failure}. {of.notes.get('progress', '')}".strip()
        for name, of in results.groups.items()
        if of.failure
    ]


def summary(results: Results) -> str:
    """The targets alone, for a terminal."""
    outcomes = [judge(row, results.figures) for row in TARGETS]
    lines = [
        f"{of.row.label:<62} {_ratio(of):<24} {_target(of):<13} {verdict(of).replace('*', '')}"
        for of in outcomes
    ]
    return "\n".join([f"{'Measure':<62} {'Ratio':<24} {'Target':<13} Met", *lines, *failures(results)])


def _ratios(results: Results) -> list[str]:
    targets = [judge(row, results.figures) for row in TARGETS]
    others = [judge(row, results.figures) for row in OTHERS]
    return [
        "## Targets",
        _table(
            ["Measure", "Ratio", "Target", "Met", "This", "To that"],
            (
                [of.row.label, _ratio(of), _target(of), verdict(of), _side(of.top), _side(of.bottom)]
                for of in targets
            ),
        ),
        *failures(results),
        "## Other ratios",
        _table(
            ["Measure", "Ratio", "This", "To that"],
            ([of.row.label, _ratio(of) or "not measured", _side(of.top), _side(of.bottom)] for of in others),
        ),
    ]


def _groups(results: Results) -> Iterable[str]:
    for name, group in results.groups.items():
        yield from [
            f"### {name}",
            f"{group.provenance}; it took {group.seconds:.0f} s.",
            *group.notes.values(),
        ]
        if group.failure:
            yield f"It did not finish: {group.failure}"
        if group.figures:
            yield _table(
                ["What", "Figure"], ([of.what, spread(of.spread, of.unit)] for of in group.figures.values())
            )


def markdown(results: Results) -> str:
    errors = [[who, number(ulps)] for group in results.groups.values() for who, ulps in group.errors.items()]
    sections = [
        "# fedagg beside Flower, FLARE and the hardware",
        _table(["Setting", ""], results.setting.items()),
        _LEGEND,
        *_ratios(results),
        "## Agreement",
        "Each result is compared, value by value, with the weighted mean taken in f64. One that is further "
        "off than its own rounding can explain fails its group, and its figures are left out.",
        _table(["Result", "Largest error, in ulps"], errors),
        "## All figures",
        *_groups(results),
    ]
    return "\n\n".join(sections) + "\n"
