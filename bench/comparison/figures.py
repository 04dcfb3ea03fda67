"""What is measured, and how it is kept."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Spread:
    median: float
    least: float
    most: float

    @classmethod
    def of(cls, samples: Iterable[float]) -> "Spread":
        ordered = sorted(samples)
        return cls(statistics.median(ordered), ordered[0], ordered[-1])

    def over(self, other: "Spread") -> "Spread":
        """The ratio of the medians, and the extremes that any two samples would give."""
        return Spread(self.median / other.median, self.least / other.most, self.most / other.least)


@dataclass(frozen=True)
class Figure:
    what: str
    unit: str
    spread: Spread

    @property
    def merit(self) -> float:
        """Higher is better: more of a rate, and less of anything else."""
        return self.spread.median if self.unit.endswith("/s") else -self.spread.median


@dataclass
class Findings:
    """One group's."""

    figures: dict[str, Figure] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)  # in ulps, of each result that was checked
    notes: dict[str, str] = field(default_factory=dict)
    failure: str | None = None
    seconds: float = 0
    provenance: str = ""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Findings":
        figures = {
            key: Figure(figure["what"], figure["unit"], Spread(**figure["spread"]))
            for key, figure in stored["figures"].items()
        }
        return replace(cls(**stored), figures=figures)


@dataclass
class Results:
    setting: dict[str, str]  # the scale, the hardware and the peers' versions
    groups: dict[str, Findings] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> "Results":
        stored = json.loads(path.read_text())
        return cls(stored["setting"], {name: Findings.from_json(of) for name, of in stored["groups"].items()})

    @property
    def figures(self) -> dict[str, Figure]:
        return {key: figure for group in self.groups.values() for key, figure in group.figures.items()}


def save(record: Findings | Results, path: Path) -> None:
    """The file is whole even if the process is killed meanwhile."""
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(asdict(record), indent=1) + "\n")
    draft.replace(path)
