"""Runs a ServerApp up to the moment when it hands over to its strategy, and no further.

Flower has no call that asks an app for its settings, so this stands in for the three public ways of handing
over: a strategy's `start`, ServerAppComponents, and DefaultWorkflow. That affects the whole process while it
lasts.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn
from unittest import mock

from flwr.app import ArrayRecord, Context, RecordDict, UserConfig
from flwr.server import (
    LegacyContext,
    Server,
    ServerAppComponents,
    ServerConfig,
    SimpleClientManager,
    workflow,
)
from flwr.server import strategy as numpy_strategies
from flwr.serverapp import ServerApp
from flwr.serverapp import strategy as message_strategies

from .. import Error
from ._own_start import is_usual_loop

_NO_STRATEGY = (
    "the ServerApp neither starts a strategy nor returns ServerAppComponents before it turns to its nodes, "
    "so its settings cannot be read; leave it out (--no-serverapp), and give the daemon --model, --set, and "
    "the options for the app's rule and privacy"
)


@dataclasses.dataclass
class Handover(BaseException):
    """Not an Exception, so that the app's own handlers let it pass."""

    strategy: Any
    arguments: dict[str, Any]
    """By the names of the parameters of Strategy.start."""
    differences: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Keywords of fedagg.Server that the app needs, besides those of its strategy."""
    evaluates: bool = True


class _NoGrid:
    def __getattr__(self, name: str) -> NoReturn:
        raise Error(_NO_STRATEGY)


def run_until_handover(app: ServerApp, run_config: UserConfig) -> Handover:
    context = Context(0, 0, node_config={}, state=RecordDict(), run_config=dict(run_config))
    patches = contextlib.ExitStack()

    def replace(owner: type, name: str, stand_in: Callable[..., Any]) -> None:
        patches.enter_context(mock.patch.object(owner, name, stand_in))

    def get_attribute(strategy: object, name: str) -> Any:
        """A class with a `start` of its own may be defined at any time, so it is found when that is used."""
        if name == "start":
            owner = next(kind for kind in type(strategy).__mro__ if _has_the_loop(kind))
            replace(owner, "start", _stop_at_start(owner))
        return object.__getattribute__(strategy, name)

    try:
        with patches:
            replace(message_strategies.Strategy, "__getattribute__", get_attribute)
            replace(ServerAppComponents, "__init__", _stop_at_components)
            replace(workflow.DefaultWorkflow, "__call__", _stop_at_workflow)
            app(_NoGrid(), context)  # type: ignore[arg-type]
    except Handover as handover:
        return handover
    raise Error(_NO_STRATEGY)


def _names_in(method: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.unwrap(method).__code__.co_names)


def _has_the_loop(kind: type) -> bool:
    """False for a `start` that passes its arguments on to its parent's, and so can be left to run."""
    if "start" not in vars(kind):
        return False
    names = _names_in(vars(kind)["start"])
    return "aggregate_train" in names or "start" not in names


def _stop_at_start(owner: type) -> Callable[..., NoReturn]:
    start = vars(owner)["start"]

    @functools.wraps(start)
    def stop(strategy: object, *positional: Any, **named: Any) -> NoReturn:
        bound = inspect.signature(start).bind(strategy, *positional, **named)
        bound.apply_defaults()
        handover = Handover(strategy, bound.arguments | named)
        records = (value for value in handover.arguments.values() if isinstance(value, ArrayRecord))
        handover.arguments.setdefault("initial_arrays", next(records, ArrayRecord()))
        if owner is message_strategies.Strategy:
            raise handover
        if is_usual_loop(start):
            handover.evaluates = "configure_evaluate" in _names_in(start)
            handover.notes.append(
                f"the daemon runs the rounds, so {owner.__name__}.start logs and saves nothing"
            )
        else:
            handover.differences["start"] = (
                f"{owner.__name__}.start cannot run because the daemon runs the rounds, and it may change "
                "the model, the config or the number of rounds. Only its arguments are read. A schedule "
                "works if you move it to configure_train."
            )
        raise handover

    return stop


def _stop_at_components(
    _components: ServerAppComponents,
    server: Server | None = None,
    config: ServerConfig | None = None,
    strategy: numpy_strategies.Strategy | None = None,
    client_manager: object = None,
) -> NoReturn:
    if server is None:
        raise _legacy(strategy or numpy_strategies.FedAvg(), config, client_manager)
    handover = _legacy(server.strategy, config, server.client_manager())
    if type(server) is not Server:
        handover.differences["server"] = (
            f"{type(server).__name__} cannot run, because the daemon is the server."
        )
    raise handover


def _stop_at_workflow(chosen: workflow.DefaultWorkflow, grid: object, context: LegacyContext) -> NoReturn:
    handover = _legacy(context.strategy, context.config, context.client_manager)
    for part, usual in vars(workflow.DefaultWorkflow()).items():
        given = getattr(chosen, part)
        if type(given) in (workflow.SecAggPlusWorkflow, workflow.SecAggWorkflow):
            handover.options["secure_aggregation"] = True
            handover.notes.append(
                f"the daemon's --secure-aggregation runs in place of {type(given).__name__}, with its own "
                "groups, threshold, range and timeout"
            )
        elif isinstance(given, workflow.SecAggPlusWorkflow):
            handover.options["secure_aggregation"] = True
            handover.differences[part] = (
                f"{type(given).__name__} cannot run. The daemon's --secure-aggregation runs in its place."
            )
        elif given is not usual:
            handover.differences[part] = f"The app's {part} cannot run, because the daemon runs the rounds."
    raise handover


def _legacy(strategy: object, config: ServerConfig | None, client_manager: object) -> Handover:
    config = config or ServerConfig()
    handover = Handover(strategy, {"num_rounds": config.num_rounds, "timeout": config.round_timeout})
    if client_manager is not None and type(client_manager) is not SimpleClientManager:
        handover.differences["client_manager"] = (
            f"{type(client_manager).__name__} cannot choose the clients. The daemon does that, by "
            "--cohort or --roster."
        )
    return handover
