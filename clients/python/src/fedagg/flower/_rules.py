"""The daemon's options for each of Flower's strategies.

The message API and the legacy API give their strategies the same class names, so one table serves both.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from flwr.server import strategy as numpy_strategies

Options = dict[str, Any]

# A site calls these methods itself, or they cannot change the model.
_MAY_BE_OVERRIDDEN = {"summary", "start"}
_CALLED_HERE = {"configure_train", "configure_fit", "configure_evaluate", "initialize_parameters", "evaluate"}
_FIXED_CLIPPING = {"DifferentialPrivacyServerSideFixedClipping", "DifferentialPrivacyClientSideFixedClipping"}


@dataclasses.dataclass
class Rule:
    """What a strategy, with the wrappers around it, does to a round's updates."""

    inner: Any
    """The strategy within all the wrappers, which configures the rounds."""
    name: str = ""
    options: Options = dataclasses.field(default_factory=dict)
    train_config: dict[str, Any] = dataclasses.field(default_factory=dict)
    """What the wrappers add to the config for training."""
    differences: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)


def stock_class(strategy: object) -> type:
    """The class of Flower's own that the strategy is, or derives from."""
    return next((kind for kind in type(strategy).__mro__ if kind.__module__.startswith("flwr.")), object)


def overrides(strategy: object) -> set[str]:
    """The methods of that class which the app has replaced, in a subclass or on the object."""
    stock = stock_class(strategy)
    return {
        name
        for name in dir(stock)
        if not name.startswith("__") and callable(getattr(stock, name))
        if name in vars(strategy) or getattr(type(strategy), name) != getattr(stock, name)
    }


def read_rule(strategy: Any) -> Rule:
    name, stock = type(strategy).__name__, stock_class(strategy).__name__
    is_wrapper = stock.startswith(("DifferentialPrivacy", "DPFedAvg"))
    rule = read_rule(strategy.strategy) if is_wrapper else Rule(strategy)
    rule.name = f"{name}({rule.name})" if is_wrapper else name
    if stock in _FIXED_CLIPPING:
        _add_privacy(rule, strategy)
    elif stock in _OPTIONS:
        rule.options = _OPTIONS[stock](strategy)
        _compare_robust_rule(rule, strategy)
    else:
        rule.differences[name] = _no_counterpart(name, is_wrapper)
        return rule
    for method in sorted(overrides(strategy) - _MAY_BE_OVERRIDDEN - (set() if is_wrapper else _CALLED_HERE)):
        rule.differences[method] = (
            f"{name} overrides {method}, which cannot run because the daemon aggregates. That is harmless if "
            "it only logs or saves. For a rule of your own, see the daemon's --aggregator external."
        )
    return rule


def _no_counterpart(name: str, is_wrapper: bool) -> str:
    if is_wrapper:
        return (
            f"The daemon has nothing like {name}, so updates would get no clipping and no noise from it. Use "
            "DifferentialPrivacyServerSideFixedClipping, or give the daemon --clip-norm and --dp-noise."
        )
    return (
        f"The daemon has no rule like {name}, so its own --aggregator would combine the updates. For a rule "
        "of your own, see --aggregator external."
    )


def _momentum(strategy: Any) -> Options:
    rate, momentum = strategy.server_learning_rate, strategy.server_momentum
    return (
        {} if (rate, momentum) == (1, 0) else {"optimizer": "momentum", "server_lr": rate, "beta1": momentum}
    )


def _adaptive(optimizer: str, strategy: Any) -> Options:
    return {"optimizer": optimizer, "server_lr": strategy.eta, "beta1": strategy.beta_1, "tau": strategy.tau}


def _is_legacy(strategy: object) -> bool:
    return isinstance(strategy, numpy_strategies.Strategy)


def _byzantine(strategy: Any) -> int:
    return int(strategy.num_malicious_clients if _is_legacy(strategy) else strategy.num_malicious_nodes)


def _krum(strategy: Any) -> Options:
    keep = strategy.num_clients_to_keep if _is_legacy(strategy) else strategy.num_nodes_to_select
    rule = {"aggregator": "multi-krum", "krum_keep": keep} if keep > 1 else {"aggregator": "krum"}
    return rule | {"byzantine": _byzantine(strategy)}


_OPTIONS: dict[str, Callable[[Any], Options]] = {
    "FedAvg": lambda _: {},
    "FaultTolerantFedAvg": lambda _: {},
    "FedProx": lambda _: {},
    "FedOpt": lambda _: {},  # Flower's base class takes no step of its own
    "FedAvgM": _momentum,
    "FedAdam": lambda it: _adaptive("adam", it) | {"beta2": it.beta_2, "bias_correction": True},
    "FedYogi": lambda it: _adaptive("yogi", it) | {"beta2": it.beta_2},
    "FedAdagrad": lambda it: _adaptive("adagrad", it),
    "FedMedian": lambda _: {"aggregator": "median"},
    "FedTrimmedAvg": lambda it: {"aggregator": "trimmed-mean", "trim_fraction": it.beta},
    "Krum": _krum,
    "MultiKrum": _krum,
    "Bulyan": lambda it: {"aggregator": "bulyan", "byzantine": _byzantine(it)},
}


def _compare_robust_rule(rule: Rule, strategy: Any) -> None:
    aggregator = rule.options.get("aggregator")
    if aggregator == "multi-krum":
        rule.notes.append("the updates that Multi-Krum selects count equally, whatever weights they claim")
    if aggregator == "bulyan" and not _selects_by_krum_in_turn(strategy):
        rule.differences[rule.name] = (
            f"{rule.name} selects updates in another way than --aggregator bulyan, which takes them one at a "
            "time by Krum, as the paper does."
        )


def _selects_by_krum_in_turn(bulyan: Any) -> bool:
    return (
        _is_legacy(bulyan)
        and bulyan.first_aggregation_rule is numpy_strategies.Bulyan().first_aggregation_rule
        and bulyan.aggregation_rule_kwargs.get("to_keep", 0) == 0
    )


def _add_privacy(rule: Rule, wrapper: Any) -> None:
    name = type(wrapper).__name__
    if "clip_norm" in rule.options or (wrapper.noise_multiplier and "aggregator" in rule.options):
        rule.differences[name] = (
            f"The daemon clips once, and adds noise only to a mean, so the outer part of {rule.name} would "
            "be left out. Wrap FedAvg in it."
        )
        return
    rule.options["clip_norm"] = wrapper.clipping_norm
    if "ClientSide" in stock_class(wrapper).__name__:
        rule.train_config["clipping_norm"] = wrapper.clipping_norm
    if not wrapper.noise_multiplier:
        return
    rule.options |= {"dp_noise": wrapper.noise_multiplier, "clients_per_round": wrapper.num_sampled_clients}
    rule.notes.append("in a private run every update counts equally, whatever weight it claims")
    if "optimizer" in rule.options:
        rule.differences["noise-order"] = (
            f"{rule.name} adds noise after the optimiser's step. The daemon adds it before the step, which "
            "its privacy guarantee needs."
        )
    if accountant := getattr(wrapper, "accountant", None):
        _add_budget(rule, accountant)


def _add_budget(rule: Rule, accountant: Any) -> None:
    config = accountant.config
    rule.options["dp_delta"] = config.target_delta
    if config.max_epsilon is not None:
        rule.options["dp_epsilon"] = config.max_epsilon
    if accountant.num_releases:
        rule.differences["accountant"] = (
            "The app's accountant has spent some privacy already, and the daemon counts from 0. Give the "
            "daemon what is left as --dp-epsilon."
        )
