"""Joins a Client's tasks to Flower nodes."""

from __future__ import annotations

import contextlib
import hashlib
import json
import random
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from flwr.app import Context, RecordDict, UserConfig
from flwr.client import Client as FlowerClient
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp

from .. import Client, EvaluationTask, Model, ModelMismatch, Task
from ._arrays import Arrays, numbered
from ._configs import Config
from ._differences import StrategyError, log
from ._node import AppError, MessageNode, Node, NotEvaluated, NumPyNode
from ._plan import Plan
from ._secagg import has_secagg_mod, without_secagg_mods
from ._settings import check_daemon

App = ClientApp | NumPyClient | FlowerClient | Callable[[Context], NumPyClient | FlowerClient]

_ORDER_KEY = "flower_order"  # in the model's metadata: its names, as a JSON list


def run(
    app: App,
    client: Client,
    *,
    node_config: UserConfig | Callable[[str], UserConfig] | None = None,
    run_config: UserConfig | None = None,
    plan: Plan | None = None,
    on_version: Callable[[int, Arrays], object] | None = None,
) -> Model:
    """Trains and evaluates with `app` until the run ends, and returns the final model.

    `app` is a ClientApp, a client_fn, or a NumPyClient. Each of the client's names is one Flower node, with
    a Context of its own, and `node_config` may be a function of the name. `plan` stands for the app's server:
    StrategyError is raised, with nothing sent, if the daemon lacks its options. `on_version` is called with
    each version that is trained on, and with the last.

    If the app has a SecAgg mod, `client` from then on sends only masked updates.
    """
    if not client.names:
        raise ValueError('only a client with a name can run an app: Client(address, name="site-a")')
    client_app, plan = _as_client_app(app), plan or Plan()
    check_daemon(plan, client.status(), len(client.names))
    if has_secagg_mod(client_app):
        client._masking.policy.is_required = True
        client_app = without_secagg_mods(client_app)
    if plan.options.get("secure_aggregation") and "secure-aggregation" not in plan.accepted:
        client._masking.policy.is_required = True  # whatever the daemon says after its status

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

    def evaluate(task: EvaluationTask) -> tuple[float, dict[str, float]]:
        chosen = random.Random(task.version).sample(client.names, plan.evaluators.size(len(sites)))
        return sites[task.name].evaluate(task) if task.name in chosen else (0, {})

    newest = -1

    def announce(model: Model) -> None:
        nonlocal newest
        if on_version and model.version > newest:
            newest = model.version
            on_version(
                newest, {name: model[name].copy() for name in _names_in_order(model, plan) if name in model}
            )

    for task in client.rounds(evaluate=evaluate):
        announce(task.model)
        sites[task.name].train(task)
    final = client.final_model()
    announce(final)
    return final


class _Site:
    def __init__(self, node: MessageNode | NumPyNode) -> None:
        self.node = node
        self.kept: Arrays = {}  # the tensors that the daemon marks as local

    def train(self, task: Task) -> None:
        config = _config(self.node.plan.train_config(task.round) or {}, task.config, task.round)
        given = self._arrays(task)
        outcome = self.node.train(given, config, task.round)
        _check_ties(task.model, given, outcome.arrays)
        self.kept |= {name: array for name, array in outcome.arrays.items() if name in task.model.local}
        task.push(outcome.arrays, weight=outcome.weight, metrics=outcome.metrics)

    def evaluate(self, task: EvaluationTask) -> tuple[float, dict[str, float]]:
        # Flower never asks for version 0, and an app may count on having trained first.
        planned = self.node.plan.evaluate_config(task.version) if task.version else None
        if planned is None:
            return 0, {}
        config = _config(planned, task.config, task.version)
        try:
            outcome = self.node.evaluate(self._arrays(task), config, task.version)
        except NotEvaluated as reason:
            log.warning("fedagg.flower: %r did not evaluate version %d: %s", task.name, task.version, reason)
            return 0, {}
        return outcome.weight, outcome.metrics

    def _arrays(self, task: EvaluationTask) -> Arrays:
        model = task.model
        if isinstance(self.node, NumPyNode):
            _require_order(model, self.node.plan)
        names = _names_in_order(model, self.node.plan)
        if model.local and not self.kept:
            self.kept = self._first_local(model, names)
            # This restores what a state_dir has kept. Another name's values may not fit, and are not wanted.
            with contextlib.suppress(ModelMismatch):
                task.load_into(self.kept, strict=False)
        return {name: self.kept[name] if name in self.kept else model[name] for name in names}

    def _first_local(self, model: Model, names: list[str]) -> Arrays:
        """The initial model's local tensors, or the node's own if those are missing or have other shapes."""
        initial, parameters = self.node.plan.initial, list(self.node.parameters().values())
        planned = initial if isinstance(initial, Mapping) else numbered(initial or [])
        own = dict(zip(names, parameters, strict=True)) if len(parameters) == len(names) else {}
        first = {}
        for name in model.local:
            found = [np.array(source[name]) for source in (model, planned, own) if name in source]
            fitting = [array for array in found if name not in own or array.shape == own[name].shape]
            if not fitting:
                raise AppError(
                    f"{name!r} is local, so the daemon has no values for it, and the app gives none: name "
                    "the app's folder so that its ServerApp is read, or give the NumPyClient a get_parameters"
                )
            first[name] = fitting[0]
        return first


def _check_ties(model: Model, given: Arrays, trained: Arrays) -> None:
    """Flower copies every array, so a tie between two names shows only in values that training left equal."""
    for name in (model.local | model.frozen) & trained.keys():
        values = trained[name]
        if values.size < 2 or values.min() == values.max():
            continue
        for other in (trained.keys() & given.keys()) - model.local - model.frozen:
            if _same(trained[other], values) and not _same(trained[other], given[other]):
                role, flag = ("local", "--local") if name in model.local else ("frozen", "--freeze")
                raise AppError(
                    f"the app trained {other!r} to the same values as the {role} tensor {name!r}, so they "
                    f"are tied, and no update was sent. Start the run with {flag} for both names"
                )


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    return one.shape == other.shape and one.flat[0] == other.flat[0] and np.array_equal(one, other)


def _require_order(model: Model, plan: Plan) -> None:
    """Arrays of one shape that change places would load without an error, each into the other's layer."""
    shapes = [array.shape for array in model.values()]
    if _known_order(model, plan) or len(set(shapes)) == len(shapes) or "array-order" in plan.accepted:
        return
    text = (
        "the app takes its arrays by position, and the daemon's model does not say which array comes where. "
        f"Its file has them as {', '.join(list(model)[:4])} and so on, which is seldom the app's order"
    )
    raise StrategyError(
        f"{text}. Start the run without --model, or name the file's tensors 0, 1, 2 and so on. If that order "
        "is right, add --accept array-order (in Python, Plan(accepted=['array-order']))",
        {"array-order": text},
    )


def _names(model: Model) -> list[str]:
    return [*model, *sorted(model.local.difference(model))]


def _names_in_order(model: Model, plan: Plan) -> list[str]:
    return _known_order(model, plan) or _names(model)


def _known_order(model: Model, plan: Plan) -> list[str] | None:
    """The daemon matches tensors by name and keeps no order, but an app may go by position."""
    names = _names(model)
    if isinstance(plan.initial, Mapping) and plan.initial.keys() == set(names):
        return list(plan.initial)
    if all(name.removeprefix("arr_").isdecimal() for name in names):  # numpy.savez adds that prefix
        return sorted(names, key=lambda name: int(name.removeprefix("arr_")))
    recorded = json.loads(model.metadata.get(_ORDER_KEY, "[]"))
    return list(recorded) if set(recorded) == set(names) else None


def _config(planned: Config, operators: Mapping[str, Any], server_round: int) -> dict[str, Any]:
    return {**planned, **operators, "server-round": server_round}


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
