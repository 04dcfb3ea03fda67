"""Tells the user where a run here would differ from the same app under Flower.

A difference that could change the model is an error until the user accepts it by name. The others are logged,
and not raised as warnings, because many apps filter warnings out.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping

from .. import Error

log = logging.getLogger("fedagg.flower")


class StrategyError(Error):
    """The daemon would not do what the app's strategy does.

    `differences` maps each name that the user can accept to a sentence about it.
    """

    def __init__(self, message: str, differences: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.differences = dict(differences or {})


def unaccepted(differences: Mapping[str, str], remedy: str = "") -> StrategyError:
    lines = ["the run would differ from what the app's ServerApp asks for:"]
    lines += [f"  - {text}" for text in differences.values()]
    lines += [remedy] if remedy else []
    flags = " ".join(f"--accept {name}" for name in differences)
    lines += [f"To run all the same, add {flags} (in Python, Plan.of(..., accept={list(differences)}))."]
    return StrategyError("\n".join(lines), differences)


def require_accepted(differences: Mapping[str, str], accepted: Collection[str], remedy: str = "") -> None:
    if left := {name: text for name, text in differences.items() if name not in accepted}:
        raise unaccepted(left, remedy)
