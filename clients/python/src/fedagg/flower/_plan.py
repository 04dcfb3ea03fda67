"""What a Flower server would have told its clients, and what it would have done with their updates."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from flwr.app import UserConfig
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import SimpleClientManager
from flwr.server import strategy as numpy_strategies
from flwr.serverapp import ServerApp
from flwr.serverapp import strategy as message_strategies

from ._arrays import Arrays, arrays_of, record_of
from ._configs import (
    Config,
    ConfigOfRound,
    Schedule,
    Sent,
    addressing_all,
    ask_legacy_strategy,
    ask_message_strategy,
)
from ._differences import StrategyError, log, require_accepted
from ._handover import Handover, run_until_handover
from ._rules import Rule, overrides, read_rule

_DEFAULT_TIMEOUT = 3600  # of Strategy.start
_UNLIMITED_EPSILON = 1e9  # the daemon requires a budget, and Flower does not
_METRIC_FUNCTIONS = (
    "train_metrics_aggr_fn",
    "evaluate_metrics_aggr_fn",
    "fit_metrics_aggregation_fn",
    "evaluate_metrics_aggregation_fn",
)


def no_config(_round: int) -> Config:
    return {}


class Sample(NamedTuple):
    """How many of the nodes a strategy asks in a round."""

    fraction: float
    minimum: int

    def size(self, nodes: int) -> int:
        return 0 if self == NO_NODE else min(max(int(nodes * self.fraction), self.minimum, 1), nodes)


EVERY_NODE, NO_NODE = Sample(1, 1), Sample(0, 0)


@dataclasses.dataclass(frozen=True)
class Plan:
    """The server's side of an app. The defaults ask nothing of the daemon."""

    initial: Mapping[str, Any] | Sequence[np.ndarray] | None = None
    """Version 0, for a daemon that has no model. Without it a NumPyClient is asked for its parameters."""
    train_config: ConfigOfRound = no_config
    evaluate_config: ConfigOfRound = no_config
    """It may give None for a version that is not to be evaluated."""
    rounds: int | None = None
    """For whoever starts the daemon. A client follows the daemon."""
    arrays_key: str = "arrays"
    config_key: str = "config"
    weight_key: str = "num-examples"

    strategy: str = ""
    """The name of the app's strategy, for messages."""
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The strategy's settings, as keywords of fedagg.Server. `run` checks that the daemon has them."""
    trainers: Sample = EVERY_NODE
    evaluators: Sample = EVERY_NODE
    completion_rate: float = 0.0
    """The least share of a round's clients whose updates must arrive."""
    timeout: float | None = None
    evaluate_fn: Callable[[int, Arrays], Mapping[str, Any] | None] | None = None
    """The server's own evaluation of a version, for whoever starts the daemon."""
    accepted: Collection[str] = ()
    """The names of the differences from Flower that the user has accepted."""

    @classmethod
    def of(
        cls, app: ServerApp, run_config: UserConfig | None = None, *, accept: Collection[str] = ()
    ) -> Plan:
        """Runs a ServerApp until it hands over to its strategy. Run no real ServerApp in another thread.

        Raises StrategyError if the daemon cannot do what the app does, unless `accept` names each difference.
        """
        accepted = frozenset([accept] if isinstance(accept, str) else accept)
        handover = run_until_handover(app, run_config or {})
        rule = read_rule(handover.strategy)
        is_legacy = isinstance(handover.strategy, numpy_strategies.Strategy)
        plan, askers = (_read_legacy if is_legacy else _read_message)(handover, rule)
        differences = handover.differences | rule.differences
        train, evaluate = (
            _config_of(method, ask, plain, rule, accepted, differences)
            for (method, ask), plain in zip(
                askers.items(), (plan.train_config, plan.evaluate_config), strict=True
            )
        )
        if plan.trainers == NO_NODE:
            differences["fraction_train"] = (
                "The strategy trains on no node, and the daemon's rounds all train."
            )
        require_accepted(differences, accepted)
        for note in handover.notes + rule.notes + _metric_notes(rule.inner):
            log.warning("fedagg.flower: %s", note)
        timeout = handover.arguments.get("timeout")
        return dataclasses.replace(
            plan,
            train_config=lambda number: {**(train(number) or {}), **rule.train_config},
            evaluate_config=evaluate,
            rounds=handover.arguments.get("num_rounds"),
            strategy=rule.name,
            options=rule.options | handover.options,
            timeout=None if timeout == _DEFAULT_TIMEOUT else timeout,
            accepted=accepted,
        )

    def server_options(self, nodes: int) -> dict[str, Any]:
        """The keywords for a fedagg.Server that runs this plan with so many nodes."""
        size = self.trainers.size(nodes) or nodes
        options = {"rounds": self.rounds or 3, "round_timeout": self.timeout}
        if "dp_noise" in self.options:
            options["dp_epsilon"] = _UNLIMITED_EPSILON
        if 0 < self.completion_rate < 1:
            options["min_clients"] = math.ceil(self.completion_rate * size)
        return {**options, **self.options, "clients_per_round": size}


_Askers = dict[str, Callable[[int], Sent]]  # for training and then for evaluation, by the method's name


def _read_message(handover: Handover, rule: Rule) -> tuple[Plan, _Askers]:
    inner, arguments = rule.inner, handover.arguments
    arrays, evaluate_fn = arguments["initial_arrays"], arguments.get("evaluate_fn")
    train, evaluate = (dict(arguments.get(name) or {}) for name in ("train_config", "evaluate_config"))
    proximal = {"proximal-mu": inner.proximal_mu} if isinstance(inner, message_strategies.FedProx) else {}
    plan = Plan(
        initial=arrays_of(arrays),
        train_config=lambda _: train | proximal,
        evaluate_config=lambda _: evaluate,
        arrays_key=getattr(inner, "arrayrecord_key", Plan.arrays_key),
        config_key=getattr(inner, "configrecord_key", Plan.config_key),
        weight_key=getattr(inner, "weighted_by_key", Plan.weight_key),
        trainers=_sample(inner, "fraction_train", "min_train_nodes"),
        evaluators=_sample(inner, "fraction_evaluate", "min_evaluate_nodes")
        if handover.evaluates
        else NO_NODE,
        evaluate_fn=evaluate_fn and (lambda version, values: evaluate_fn(version, record_of(values))),
    )
    asked, keys = addressing_all(inner), (plan.arrays_key, plan.config_key)
    configs = {"configure_train": train, "configure_evaluate": evaluate}
    return plan, {name: ask_message_strategy(asked, name, arrays, configs[name], keys) for name in configs}


def _read_legacy(handover: Handover, rule: Rule) -> tuple[Plan, _Askers]:
    inner = rule.inner
    parameters = handover.strategy.initialize_parameters(SimpleClientManager())
    fit_config = getattr(inner, "on_fit_config_fn", None) or no_config
    proximal = {"proximal_mu": inner.proximal_mu} if isinstance(inner, numpy_strategies.FedProx) else {}

    evaluators = _sample(inner, "fraction_evaluate", "min_evaluate_clients")

    def evaluate_fn(version: int, arrays: Arrays) -> Mapping[str, Any] | None:
        result = inner.evaluate(version, ndarrays_to_parameters(record_of(arrays).to_numpy_ndarrays()))
        return {"loss": result[0], **result[1]} if result else None

    plan = Plan(
        initial=parameters_to_ndarrays(parameters) if parameters else None,
        train_config=lambda number: {**fit_config(number), **proximal},
        evaluate_config=getattr(inner, "on_evaluate_config_fn", None) or no_config,
        trainers=_sample(inner, "fraction_fit", "min_fit_clients"),
        evaluators=evaluators if evaluators.fraction else NO_NODE,
        completion_rate=getattr(
            inner, "completion_rate_fit", 0 if getattr(inner, "accept_failures", True) else 1
        ),
        evaluate_fn=evaluate_fn
        if getattr(inner, "evaluate_fn", None) or "evaluate" in overrides(inner)
        else None,
    )
    asked, parameters = addressing_all(inner), parameters or ndarrays_to_parameters([])
    methods = ("configure_fit", "configure_evaluate")
    return plan, {name: ask_legacy_strategy(asked, name, parameters) for name in methods}


def _sample(strategy: object, fraction: str, minimum: str) -> Sample:
    return Sample(getattr(strategy, fraction, 1.0), getattr(strategy, minimum, 1))


def _config_of(
    method: str,
    ask: Callable[[int], Sent],
    plain: ConfigOfRound,
    rule: Rule,
    accepted: Collection[str],
    differences: dict[str, str],
) -> ConfigOfRound:
    """Tries an overridden method on the first round, so that one error can list every difference."""
    if method in accepted or method not in overrides(rule.inner):
        return plain
    schedule = Schedule(method, ask)
    try:
        schedule(1)
    except StrategyError as error:
        differences |= error.differences
    return schedule


def _metric_notes(strategy: object) -> list[str]:
    functions = {name: getattr(strategy, name, None) for name in _METRIC_FUNCTIONS}
    return [
        f"{name} does not run: the daemon combines each metric itself"
        for name, function in functions.items()
        if function and not getattr(function, "__module__", "").startswith("flwr.")
    ]
