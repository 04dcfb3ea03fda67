"""Joins a Client's tasks to Flower nodes."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

from flwr.app import Context, RecordDict, UserConfig
from flwr.client import Client as FlowerClient
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp

from .. import Client, EvaluationTask, Model, Task
from ._node import AppError, MessageNode, Node, NumPyNode
from ._plan import Arrays, ConfigOfRound, Plan, numbered

App = ClientApp | NumPyClient | FlowerClient | Callable[[Context], NumPyClient | FlowerClient]

_ORDER_KEY = "flower_order"  # in the model's metadata: its names, as a JSON list


def run(
    app: App,
    client: Client,
    *,
    node_config: UserConfig | Callable[[str], UserConfig] | None = None,
    run_config: UserConfig | None = None,
    plan: Plan | None = None,
) -> Model:
    """Trains and evaluates with `app` until the run ends, and returns the final model.

    `app` is a ClientApp, a client_fn, or a NumPyClient. Each of the client's names is one Flower node, with
    a Context of its own, and `node_config` may be a function of the name. `plan` stands for the app's server.
    """
    if not client.names:
        raise ValueError('only a client with a name can run an app: Client(address, name="site-a")')
    client_app, plan = _as_client_app(app), plan or Plan()

    def context_of(name: str) -> Context:
        settings = node_config(name) if callable(node_config) else node_config
        return Context(0, _number_for(name), dict(settings or {}), RecordDict(), dict(run_config or {}))

    is_numpy = Node(client_app, context_of(client.names[0]), plan).wraps_numpy_client()
    kind = NumPyNode if is_numpy else MessageNode
    sites = {name: _Site(kind(client_app, context_of(name), plan)) for name in client.names}
    _supply_model(client, sites[client.names[0]].node)
    run_id = _number_for(client.status().run_id)  # a run has none until it has a model
    for site in sites.values():
        site.node.context.run_id = run_id
    for task in client.rounds(evaluate=lambda task: sites[task.name].evaluate(task)):
        sites[task.name].train(task)
    return client.final_model()


class _Site:
    def __init__(self, node: MessageNode | NumPyNode) -> None:
        self.node = node
        self.kept: Arrays = {}  # the tensors that the daemon marks as local

    def train(self, task: Task) -> None:
        config = _config(self.node.plan.train_config, task.config, task.round)
        outcome = self.node.train(self._arrays(task.model), config, task.round)
        self.kept = {name: array for name, array in outcome.arrays.items() if name in task.model.local}
        task.push(outcome.arrays, weight=outcome.weight, metrics=outcome.metrics)

    def evaluate(self, task: EvaluationTask) -> tuple[float, dict[str, float]]:
        if task.version == 0:  # Flower never asks for this, and an app may count on having trained first
            return 0, {}
        config = _config(self.node.plan.evaluate_config, task.config, task.version)
        outcome = self.node.evaluate(self._arrays(task.model), config, task.version)
        return outcome.weight, outcome.metrics

    def _arrays(self, model: Model) -> Arrays:
        return {name: self.kept.get(name, model[name]) for name in _names_in_order(model, self.node.plan)}


def _names_in_order(model: Model, plan: Plan) -> list[str]:
    """The daemon matches tensors by name and keeps no order, but an app may go by position."""
    if isinstance(plan.initial, Mapping) and plan.initial.keys() == model.keys():
        return list(plan.initial)
    if all(name.isdecimal() for name in model):
        return sorted(model, key=int)
    recorded = json.loads(model.metadata.get(_ORDER_KEY, "[]"))
    return list(recorded if set(recorded) == model.keys() else model)


def _config(planned: ConfigOfRound, operators: Mapping[str, Any], server_round: int) -> dict[str, Any]:
    return {**planned(server_round), **operators, "server-round": server_round}


def _supply_model(client: Client, node: MessageNode | NumPyNode) -> None:
    if client.status().state != "empty":
        return
    initial = node.parameters() if node.plan.initial is None else node.plan.initial
    if not initial:
        raise AppError(
            "neither the daemon nor the app has an initial model: start the daemon with --model, name the "
            "app's folder so that its ServerApp is read, or pass plan=Plan(initial=...)"
        )
    if isinstance(initial, Mapping):
        client.init(initial, {_ORDER_KEY: json.dumps(list(initial))})
    else:
        client.init(numbered(initial))


def _as_client_app(app: App) -> ClientApp:
    if isinstance(app, ClientApp):
        return app
    if isinstance(app, NumPyClient | FlowerClient):
        return ClientApp(lambda context: app.to_client())
    if callable(app):
        return ClientApp(lambda context: app(context).to_client())
    raise TypeError(f"expected a ClientApp, a client_fn or a NumPyClient, and got {type(app).__name__}")


def _number_for(name: str) -> int:
    """Flower's ids are 64-bit numbers. This one is the same in every process."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "big") >> 1
