"""Checks a plan against the settings that the daemon reports, before a site sends anything."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from .. import Status
from ._differences import log, require_accepted
from ._plan import Plan

_FLOWERS_DEFAULT_MINIMUM = 2
_UPPER_BOUNDS = {"dp-epsilon", "dp-delta"}  # less is more private
# The options that choose a feature, with the value that turns each off.
_OFF = {
    "aggregator": "fedavg",
    "optimizer": "none",
    "clip-norm": "0",
    "max-weight": "0",
    "dp-noise": "0",
    "mode": "sync",
    "secure-aggregation": "false",
}


def as_flags(options: Mapping[str, Any]) -> str:
    """Keywords of fedagg.Server, as they are typed after `fedagg serve`."""
    return " ".join(
        f"--{name.replace('_', '-')}" + ("" if value is True else f" {value}")
        for name, value in options.items()
    )


def check_daemon(plan: Plan, status: Status, nodes: int) -> None:
    """Raises StrategyError if the daemon lacks a setting of the strategy. `nodes` run in this process."""
    wanted = {name.replace("_", "-"): value for name, value in plan.options.items()}
    settings = _settings_of(status)
    differences = {
        name: f"{plan.strategy} needs {as_flags({name: value})}, "
        f"and the daemon has {settings.get(name, 'not said what it uses')}."
        for name, value in wanted.items()
        if not _matches(name, value, settings)
    }
    if "secure-aggregation" in differences:
        differences["secure-aggregation"] = (
            "The app's workflow needs --secure-aggregation, and the daemon lacks it."
        )
    size = status.clients_per_round
    if size < plan.trainers.minimum > _FLOWERS_DEFAULT_MINIMUM:
        differences["clients-per-round"] = (
            f"The strategy trains on at least {plan.trainers.minimum} nodes, and a round of the daemon has "
            f"{size}. Raise --clients-per-round, or --simulate."
        )
    if status.min_clients < (least := math.ceil(plan.completion_rate * size)):
        differences["min-clients"] = (
            f"The strategy needs {least} updates in a round, and the daemon has "
            f"--min-clients {status.min_clients}."
        )
    budget = " --dp-epsilon BUDGET" if "dp-noise" in wanted and "dp-epsilon" not in wanted else ""
    remedy = f"The daemon's options for this strategy are: {as_flags(wanted)}{budget}" if wanted else ""
    require_accepted(differences, plan.accepted, remedy)
    for note in _notes(plan, status, nodes) if plan.strategy else ():
        log.warning("fedagg.flower: %s", note)


def _settings_of(status: Status) -> dict[str, str]:
    size = status.clients_per_round
    settings = {**status.settings, "clients-per-round": str(size)}
    settings["secure-aggregation"] = str(status.secure_aggregation).lower()
    if settings.get("aggregator") == "multi-krum":
        settings.setdefault("krum-keep", str(size - int(settings["byzantine"])))
    return settings


def _matches(name: str, wanted: Any, settings: Mapping[str, str]) -> bool:
    if name not in settings:
        # A parameter is not reported while its feature is off, and that is a difference already.
        return name not in _OFF
    if isinstance(wanted, bool | str):
        return settings[name] == str(wanted).lower()
    actual = float(settings[name])
    return math.isclose(actual, wanted) or (name in _UPPER_BOUNDS and actual < wanted)


def _notes(plan: Plan, status: Status, nodes: int) -> list[str]:
    """What the daemon's operator has chosen, where the strategy is silent or the choice is the operator's."""
    notes = []
    added = {
        name: status.settings[name]
        for name, off in _OFF.items()
        if status.settings.get(name, off) != off and name.replace("-", "_") not in plan.options
    }
    if added:
        notes.append(f"the daemon has {as_flags(added)}, which {plan.strategy} does not ask for")
    if plan.rounds and status.rounds != plan.rounds:
        notes.append(f"the app asks for {plan.rounds} rounds, and the daemon has --rounds {status.rounds}")
    if plan.timeout and not math.isclose(status.round_timeout_seconds, plan.timeout, abs_tol=0.001):
        notes.append(
            f"the app's timeout is {plan.timeout:g} s, and the daemon has --round-timeout "
            f"{status.round_timeout_seconds:g}s"
        )
    if plan.trainers.fraction < 1 and nodes == 1:
        notes.append(
            f"the daemon takes {status.clients_per_round} nodes in a round, in place of the app's fraction"
        )
    if 0 < plan.evaluators.fraction < 1 and nodes == 1:
        notes.append("every node evaluates, in place of the app's fraction_evaluate")
    return notes
