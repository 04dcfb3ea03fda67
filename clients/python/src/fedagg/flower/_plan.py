"""What a Flower server would have told its clients."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn
from unittest import mock

import numpy as np
from flwr.app import ArrayRecord, Context, RecordDict, UserConfig
from flwr.common import parameters_to_ndarrays
from flwr.server import ServerAppComponents, ServerConfig, SimpleClientManager
from flwr.server import strategy as numpy_strategies
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp import strategy as message_strategies

from .. import Error

Arrays = dict[str, np.ndarray]
ConfigOfRound = Callable[[int], Mapping[str, Any]]


def no_config(_round: int) -> Mapping[str, Any]:
    return {}


def numbered(arrays: Sequence[np.ndarray]) -> Arrays:
    """Flower's own names for a list of arrays."""
    return {str(position): array for position, array in enumerate(arrays)}


def arrays_of(record: ArrayRecord) -> Arrays:
    return {name: array.numpy() for name, array in record.items()}


@dataclasses.dataclass(frozen=True)
class Plan:
    """The server's side of an app, as far as its clients can tell. The defaults are FedAvg's."""

    initial: Mapping[str, Any] | Sequence[np.ndarray] | None = None
    """Version 0, for a daemon that has no model. Without it a NumPyClient is asked for its parameters."""
    train_config: ConfigOfRound = no_config
    evaluate_config: ConfigOfRound = no_config
    rounds: int | None = None
    """For whoever starts the daemon. A client follows the daemon."""
    arrays_key: str = "arrays"
    config_key: str = "config"
    weight_key: str = "num-examples"

    @classmethod
    def of(cls, app: ServerApp, run_config: UserConfig | None = None) -> Plan:
        """Runs a ServerApp up to the moment when it hands over to its strategy, and no further.

        Flower has no call that asks an app for its settings, so this stands in for the two public ways of
        handing over. That affects the whole process while it lasts: run no real ServerApp in another thread.
        """
        context = Context(0, 0, node_config={}, state=RecordDict(), run_config=dict(run_config or {}))
        try:
            with (
                mock.patch.object(message_strategies.Strategy, "start", _stop_at_start),
                mock.patch.object(ServerAppComponents, "__init__", _stop_at_components),
            ):
                app(_NoGrid(), context)  # type: ignore[arg-type]
        except _HandedOver as stop:
            return cls(**stop.fields)
        raise Error(_NO_STRATEGY)


_NO_STRATEGY = (
    "the ServerApp neither starts a strategy nor returns ServerAppComponents before it turns to its nodes, "
    "so its settings cannot be read; leave it out (--no-serverapp), and give the daemon --model and --set"
)


class _HandedOver(BaseException):
    """Not an Exception, so that the app's own handlers let it pass."""

    def __init__(self, **fields: Any) -> None:
        self.fields = fields


class _NoGrid:
    def __getattr__(self, name: str) -> NoReturn:
        raise Error(_NO_STRATEGY)


def _warn_unless_fedavg(strategy: object) -> None:
    if type(strategy) not in (message_strategies.FedAvg, numpy_strategies.FedAvg):
        warnings.warn(
            f"the app's strategy, {type(strategy).__name__}, does not run: the daemon's options decide how "
            "updates are aggregated, and `fedagg serve --set` takes the place of what it adds to the config",
            stacklevel=1,
        )


def _stop_at_start(
    strategy: message_strategies.Strategy,
    grid: Grid,
    initial_arrays: ArrayRecord,
    num_rounds: int = 3,
    timeout: float | None = None,
    train_config: Mapping[str, Any] | None = None,
    evaluate_config: Mapping[str, Any] | None = None,
    *_others: object,
    **_named_others: object,
) -> NoReturn:
    _warn_unless_fedavg(strategy)
    raise _HandedOver(
        initial=arrays_of(initial_arrays),
        train_config=lambda _: train_config or {},
        evaluate_config=lambda _: evaluate_config or {},
        rounds=num_rounds,
        arrays_key=getattr(strategy, "arrayrecord_key", Plan.arrays_key),
        config_key=getattr(strategy, "configrecord_key", Plan.config_key),
        weight_key=getattr(strategy, "weighted_by_key", Plan.weight_key),
    )


def _stop_at_components(
    _components: ServerAppComponents,
    server: Any = None,
    config: ServerConfig | None = None,
    strategy: numpy_strategies.Strategy | None = None,
    *_others: object,
    **_named_others: object,
) -> NoReturn:
    chosen = server.strategy if server else strategy or numpy_strategies.FedAvg()
    _warn_unless_fedavg(chosen)
    parameters = chosen.initialize_parameters(SimpleClientManager())
    raise _HandedOver(
        initial=parameters_to_ndarrays(parameters) if parameters else None,
        train_config=getattr(chosen, "on_fit_config_fn", None) or no_config,
        evaluate_config=getattr(chosen, "on_evaluate_config_fn", None) or no_config,
        rounds=(config or ServerConfig()).num_rounds,
    )
