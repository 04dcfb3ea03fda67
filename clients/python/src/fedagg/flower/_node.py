"""Speaks to a ClientApp as a Flower server would.

A ClientApp is a function from a message to a reply, whichever API it was written for, and going through it
keeps its mods and its lifespan at work. The two APIs differ only in the names of a message's records.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from flwr.app import ConfigRecord, Context, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import Code, MessageTypeLegacy

from .. import Error
from ._arrays import Arrays, arrays_of, numbered, record_of
from ._configs import instruction
from ._plan import Plan


class AppError(Error):
    """The app replied with an error, or with something that FedAvg could not use."""


class NotEvaluated(Exception):
    """Flower goes on after an error reply to evaluate, which some mods give to every such message."""


class Outcome(NamedTuple):
    arrays: Arrays
    weight: float
    metrics: dict[str, float]


ABSTENTION = Outcome({}, 0, {})


def _explain_mod(complaint: str) -> None:
    """A mod that needs a partner on the server fails for want of a key, before the app trains."""
    if "secaggplus_configs" in complaint:
        raise AppError(
            "the ClientApp calls a SecAgg mod in a way that fedagg cannot replace, so no update was sent. "
            "List secaggplus_mod itself among the app's mods, and start the daemon with --secure-aggregation"
        )
    if "clipping_norm" in complaint and "DifferentialPrivacyClientSide" in complaint:
        raise AppError(
            "the ClientApp has a clipping mod, which needs clipping_norm in its config. Name the app's "
            "folder, with DifferentialPrivacyClientSideFixedClipping in its ServerApp, or start the daemon "
            "with --set clipping_norm=C --clip-norm C and the --dp-noise that the app should have"
        )


def _numbers_in(record: Mapping[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in record.items() if isinstance(value, int | float)}


@dataclasses.dataclass
class Node:
    """One Flower node: an app, and the context that it keeps from one message to the next."""

    app: ClientApp
    context: Context
    plan: Plan

    def send(self, kind: str, records: dict[str, Any], server_round: int = 0) -> RecordDict:
        context = self.context
        message = instruction(RecordDict(records), kind, context.node_id, context.run_id, server_round)
        try:
            reply = self.app(message, context)
        except KeyError as error:
            _explain_mod(str(error))
            raise
        if reply.has_error() and kind == MessageType.EVALUATE:
            raise NotEvaluated(reply.error.reason)
        if reply.has_error():
            _explain_mod(reply.error.reason or "")
            raise AppError(f"the app's reply to {kind} is error {reply.error.code}: {reply.error.reason}")
        return reply.content

    def wraps_numpy_client(self) -> bool:
        """Flower has no call that tells, but only an app with a client_fn takes this kind of message."""
        kind = MessageTypeLegacy.GET_PROPERTIES
        try:
            self.send(kind, {"getpropertiesins.config": ConfigRecord()})
        except ValueError as error:
            if kind not in str(error):
                raise
            return False
        return True


class MessageNode(Node):
    """An app with @app.train() and @app.evaluate()."""

    def parameters(self) -> Arrays:
        return {}

    def train(self, arrays: Arrays, config: dict[str, Any], server_round: int) -> Outcome:
        reply = self._ask(MessageType.TRAIN, arrays, config, server_round)
        if len(reply.array_records) != 1:
            raise AppError(f"the reply to train has {len(reply.array_records)} ArrayRecords; it needs one")
        (trained,) = reply.array_records.values()
        return Outcome(arrays_of(trained), *self._weight_and_metrics(reply))

    def evaluate(self, arrays: Arrays, config: dict[str, Any], server_round: int) -> Outcome:
        try:
            reply = self._ask(MessageType.EVALUATE, arrays, config, server_round)
        except ValueError as error:
            if "No evaluate function" not in str(error):
                raise
            return ABSTENTION
        return Outcome({}, *self._weight_and_metrics(reply))

    def _ask(self, kind: str, arrays: Arrays, config: dict[str, Any], server_round: int) -> RecordDict:
        records = {self.plan.arrays_key: record_of(arrays), self.plan.config_key: ConfigRecord(config)}
        return self.send(kind, records, server_round)

    def _weight_and_metrics(self, reply: RecordDict) -> tuple[float, dict[str, float]]:
        metrics: dict[str, float] = {}
        for record in reply.metric_records.values():
            metrics |= _numbers_in(record)
        if self.plan.weight_key not in metrics:
            raise AppError(f"no MetricRecord in the reply has {self.plan.weight_key!r}, which is its weight")
        return metrics.pop(self.plan.weight_key), metrics


class NumPyNode(Node):
    """An app made from a client_fn. Its arrays are a list, so they take the model's names by position."""

    def parameters(self) -> Arrays:
        reply = self.send(MessageTypeLegacy.GET_PARAMETERS, {"getparametersins.config": ConfigRecord()})
        return numbered(self._arrays_in(reply, "getparametersres"))

    def train(self, arrays: Arrays, config: dict[str, Any], server_round: int) -> Outcome:
        records = {"fitins.parameters": record_of(arrays), "fitins.config": ConfigRecord(config)}
        reply = self.send(MessageType.TRAIN, records, server_round)
        self._check_status(reply, "fit")
        trained = self._arrays_in(reply, "fitres")
        if len(trained) != len(arrays):
            raise AppError(f"fit returned {len(trained)} arrays, and the model has {len(arrays)}")
        weight = _numbers_in(reply.metric_records["fitres.num_examples"])["num_examples"]
        metrics = _numbers_in(reply.config_records["fitres.metrics"])
        return Outcome(dict(zip(arrays, trained, strict=True)), weight, metrics)

    def evaluate(self, arrays: Arrays, config: dict[str, Any], server_round: int) -> Outcome:
        records = {"evaluateins.parameters": record_of(arrays), "evaluateins.config": ConfigRecord(config)}
        reply = self.send(MessageType.EVALUATE, records, server_round)
        if reply.config_records["evaluateres.status"]["code"] == Code.EVALUATE_NOT_IMPLEMENTED.value:
            return ABSTENTION
        self._check_status(reply, "evaluate")
        weight = _numbers_in(reply.metric_records["evaluateres.num_examples"])["num_examples"]
        metrics = _numbers_in(reply.config_records["evaluateres.metrics"])
        return Outcome({}, weight, metrics | _numbers_in(reply.metric_records["evaluateres.loss"]))

    @staticmethod
    def _arrays_in(reply: RecordDict, prefix: str) -> list[np.ndarray]:
        # An empty list travels as one array with no bytes.
        return [array.numpy() for array in reply.array_records[f"{prefix}.parameters"].values() if array.data]

    @staticmethod
    def _check_status(reply: RecordDict, call: str) -> None:
        status = reply.config_records[f"{call}res.status"]
        if status["code"] != Code.OK.value:
            raise AppError(f"{call} failed: {status['message']!s}")
