"""The config that a strategy would send in each round.

A subclass may change it in configure_train, configure_fit or configure_evaluate, as for a learning-rate
schedule. Such a method is called here once for each round, in order, with stand-ins for the nodes and with
the initial model.
"""

from __future__ import annotations

import copy
import time
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from flwr.app import DEFAULT_TTL, ArrayRecord, ConfigRecord, Message, Metadata, RecordDict
from flwr.common import Parameters

from ._differences import unaccepted

Config = Mapping[str, Any]
ConfigOfRound = Callable[[int], Config | None]
# For each node that is sent a message: its config, or None if the message has more than that and the model.
Sent = list[Config | None]

_NODES = list(range(1, 101))
_FRACTIONS = ("fraction_train", "fraction_evaluate")
_MINIMUMS = ("min_train_nodes", "min_evaluate_nodes", "min_available_nodes")  # Flower would wait for them


def instruction(records: RecordDict, kind: str, node: int, run_id: int = 0, server_round: int = 0) -> Message:
    """A message from the server, made without Flower's runtime."""
    metadata = Metadata(
        run_id=run_id,
        message_id=f"{kind}-{server_round}",
        src_node_id=0,
        dst_node_id=node,
        reply_to_message_id="",
        group_id=str(server_round),
        created_at=time.time(),
        ttl=DEFAULT_TTL,
        message_type=kind,
    )
    message: Message = Message(content=records, metadata=metadata)  # type: ignore[call-overload]
    return message


def addressing_all(strategy: Any) -> Any:
    """A copy that samples every node, since it is the daemon that chooses who takes part."""
    copied = copy.copy(strategy)
    vars(copied).update({name: 1.0 for name in _FRACTIONS if getattr(strategy, name, 0)})
    vars(copied).update({"fraction_fit": 1.0} if hasattr(strategy, "fraction_fit") else {})
    vars(copied).update({name: 0 for name in _MINIMUMS if hasattr(strategy, name)})
    copied._construct_messages = _messages_for  # Flower's own fails outside its runtime
    return copied


def _messages_for(record: RecordDict, node_ids: Iterable[int], message_type: str) -> list[Message]:
    return [instruction(record, message_type, node) for node in node_ids]


def ask_message_strategy(
    strategy: Any, method: str, arrays: ArrayRecord, config: Config, keys: tuple[str, str]
) -> Callable[[int], Sent]:
    """`keys` are the names of the records for the arrays and for the config."""
    grid = types.SimpleNamespace(get_node_ids=_NODES.copy)
    record = ConfigRecord(dict(config))  # Flower passes the same one in every round, so changes add up

    def config_in(message: Message) -> Config | None:
        content = message.content
        is_plain = content.keys() == set(keys) and content[keys[0]] is arrays
        is_plain &= method == f"configure_{message.metadata.message_type}"
        return copy.deepcopy(dict(content[keys[1]])) if is_plain else None

    return lambda number: list(map(config_in, getattr(strategy, method)(number, arrays, record, grid)))


def ask_legacy_strategy(strategy: Any, method: str, parameters: Parameters) -> Callable[[int], Sent]:
    clients = {str(node): types.SimpleNamespace(cid=str(node), node_id=node) for node in _NODES}
    manager = types.SimpleNamespace(
        num_available=clients.__len__,
        all=clients.copy,
        wait_for=lambda *_, **__: True,
        sample=lambda num_clients, min_num_clients=None: list(clients.values())[:num_clients],
    )
    return lambda number: [
        dict(ins.config) if ins.parameters is parameters else None
        for _, ins in getattr(strategy, method)(number, parameters, manager)
    ]


class Schedule:
    """A ConfigOfRound that asks the strategy. It gives None for a round in which no node is to evaluate."""

    def __init__(self, method: str, ask: Callable[[int], Sent]) -> None:
        self._method = method
        self._ask = ask
        self._configs: list[Config | None] = []

    def __call__(self, server_round: int) -> Config | None:
        while len(self._configs) < server_round:
            self._configs.append(self._next(len(self._configs) + 1))
        return self._configs[server_round - 1]

    def _next(self, server_round: int) -> Config | None:
        try:
            sent = self._ask(server_round)
        except Exception as error:
            trouble = f"fails without Flower's server ({error!r})"
        else:
            if not sent and self._method == "configure_evaluate":
                return None
            if len(sent) == len(_NODES) and all(each is not None and each == sent[0] for each in sent):
                return sent[0]
            trouble = "chooses nodes itself, or sends them something other than the model and one config"
        text = (
            f"In round {server_round} the strategy's {self._method} {trouble}. Without it, every node "
            "gets the app's plain config and the daemon's --set."
        )
        raise unaccepted({self._method: text})
