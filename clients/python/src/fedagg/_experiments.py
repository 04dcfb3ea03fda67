"""Starting, listing, stopping and deleting runs, for `Admin`."""

import os
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from . import _upload
from ._connection import Connection
from ._control import spell_setting
from ._history import from_message
from ._initial import InitialModel
from ._progress import Progress
from ._tensors import Tensors
from ._wire import Message, pb


@dataclass(frozen=True)
class RunSummary:
    """One of the daemon's runs."""

    name: str
    run_id: str
    state: str  # "empty", "running", "finished", "stopped" or "failed"
    served: bool  # status and history are about this one
    version: int | None  # the newest published, if it has a model
    failure: str  # why it could not be opened


def _summary(message: Message) -> RunSummary:
    return from_message(RunSummary, message, version=message.version if message.has_model else None)


def _spell(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def spell_options(options: Mapping[str, Any]) -> Iterator[str]:
    """Keywords as serve's options, each NAME=VALUE."""
    for key, value in options.items():
        if key == "config":
            yield from (f"set={spell_setting(name, setting)}" for name, setting in (value or {}).items())
        elif value is not None:
            values = value if isinstance(value, list | tuple | set) else [value]
            yield from (f"{key.replace('_', '-')}={_spell(each)}" for each in values)


def start(
    connection: Connection,
    name: str,
    model: Tensors | None,
    metadata: Mapping[str, str] | None,
    options: Mapping[str, Any],
) -> str:
    if isinstance(model, str | os.PathLike):
        raise TypeError("expected the model's tensors, not a path; load the file, or use `fedagg run start`")
    initial = InitialModel.read({} if model is None else model, metadata)
    if model is not None and not initial.values:
        raise ValueError("the model has no tensors")
    if initial.state_keys:  # the run inherits the patterns that it is not given
        served = connection.ask("GetStatus", pb.StatusRequest(patterns=True), pb.Status)[0].patterns
        given = {option: value for option, value in options.items() if value is not None}
        initial.check_patterns({"local": served.local, "freeze": served.freeze} | given)
    payload = initial.encode()
    order = pb.RunOrder(name=name, options=spell_options(options), order_id=secrets.randbits(64))
    payload.header.start.CopyFrom(order)
    with Progress("sending the first model", False) as progress:
        result = _upload.init(connection, payload.header, payload.pieces, progress, method="Admin/StartRun")
    return str(result.run_id)


def listing(connection: Connection) -> list[RunSummary]:
    return [
        _summary(run) for run in connection.ask("Admin/ListRuns", pb.RunListRequest(), pb.RunList)[0].runs
    ]


def order(connection: Connection, method: str, name: str) -> RunSummary:
    return _summary(connection.ask(method, pb.RunRequest(name=name), pb.RunResponse)[0].run)
