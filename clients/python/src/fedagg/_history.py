"""What has happened in a run."""

import csv
import dataclasses
import inspect
import io
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from . import _plot
from ._wire import Message

if TYPE_CHECKING:
    from matplotlib.axes import Axes

T = TypeVar("T")

_FIELDS = ("weight", "seconds", "payload_bytes", "timed_out", "best")  # columns of the CSV
_FORMULA_START = re.compile(r"(?<![A-Za-z0-9=+\-@._'\x80-\U0010ffff])[=+\-@]")


def from_message(kind: type[T], message: Message, /, **given: Any) -> T:
    """A dataclass with the message's fields of the same names, but for those given."""
    for name in inspect.get_annotations(kind).keys() - given.keys():
        value = getattr(message, name)
        if hasattr(value, "items"):
            value = dict(sorted(value.items()))
        elif hasattr(value, "extend"):
            value = list(value)
        given[name] = value
    return kind(**given)


@dataclass(frozen=True)
class DiscardedSum:
    """A replica's updates that a round went on without. Their clients were asked to send them again."""

    replica: str
    updates: int
    reason: str  # "away", "unreachable" or "lost"


@dataclass(frozen=True)
class GroupSummary:
    """A group of sites whose updates are summed under --secure-aggregation."""

    number: int
    phase: str  # "advertise", "share", "upload", "confirm" or "unmask"; at the end, "summed" or "failed"
    attempts: int
    sites: int
    threshold: int  # how many sites it needs; 0 until the adverts are in
    answered: int  # in this phase; or, once it is summed, the updates in its sum
    dropouts: int
    dropped: list[str]  # the first few of `dropouts`
    reason: str  # why it failed


@dataclass(frozen=True)
class RoundSummary:
    """A published round. Each training metric is combined over the clients that sent it."""

    round: int
    accepted: int
    abstained: int
    weight: float
    metrics: dict[str, float]
    seconds: float
    payload_bytes: int
    timed_out: bool
    missing: list[str]  # the first few of `missing_count`
    missing_count: int
    left_out: list[str] = dataclasses.field(default_factory=list)  # by a robust rule, worst first
    left_out_count: int = 0
    clipped: int = 0  # by --clip-norm
    epsilon: float = 0.0  # spent up to this round, in a private run
    redacted: bool = False  # as in `Status`
    mean_staleness: float = 0.0  # how many versions behind its updates were, under --mode async
    max_staleness: int = 0
    selected: int = 0  # places in its cohort, if it had one: accepted + refused + abandoned
    refused: int = 0
    abandoned: int = 0
    closed_by_admin: bool = False
    restored_version: int | None = None  # if this is a rollback, with the updates that it `discarded`
    discarded: int = 0
    relays: int = 0  # of `accepted`: the partial sums
    relayed: int = 0  # the clients behind them
    upstream: str = ""  # at a relay: "counted", "late", "discarded", "unconfirmed" or "absent"
    discarded_sums: list[DiscardedSum] = dataclasses.field(default_factory=list)
    groups: list[GroupSummary] = dataclasses.field(default_factory=list)  # under --secure-aggregation
    truncation_error: float | None = None  # under --aggregator lora: the share of the mean that was lost


def read_round(message: Message) -> RoundSummary:
    restored = message.restored_version if message.HasField("restored_version") else None
    sums = [from_message(DiscardedSum, each) for each in message.discarded_sums]
    groups = [from_message(GroupSummary, each) for each in message.groups]
    lost = message.truncation_error if message.HasField("truncation_error") else None
    return from_message(
        RoundSummary,
        message,
        discarded_sums=sums,
        groups=groups,
        restored_version=restored,
        truncation_error=lost,
    )


@dataclass(frozen=True)
class EvaluationSummary:
    """A concluded evaluation of one version."""

    version: int
    clients: int
    weight: float
    metrics: dict[str, float]
    timed_out: bool
    best: bool  # when it concluded, by --keep-best


@dataclass(frozen=True)
class ClientRecord:
    """One client's update that went into a version, or its evaluation of that version."""

    kind: Literal["trained", "evaluated"]
    version: int
    client: str
    weight: float
    metrics: dict[str, float]
    payload_bytes: int
    staleness: int = 0  # of an update
    relayed: int = 0  # of a relay's partial sum: the clients behind it


@dataclass(frozen=True)
class History:
    """`clients` is empty unless it was asked for."""

    rounds: list[RoundSummary]
    evaluations: list[EvaluationSummary]
    clients: list[ClientRecord]

    def to_json(self, path: str | os.PathLike[str] | None = None) -> str:
        """Returns the text, and writes it to `path` if one is given."""
        return _written(json.dumps(dataclasses.asdict(self), indent=2) + "\n", path)

    def to_csv(self, path: str | os.PathLike[str] | None = None) -> str:
        """One table: a row for each record, and a column for each metric. Otherwise as `to_json`."""
        rows = [
            *(_row("round", of.round, of, clients=of.accepted) for of in self.rounds),
            *(_row("evaluation", of.version, of, clients=of.clients) for of in self.evaluations),
            *(_row(of.kind, of.version, of, client=_as_text(of.client)) for of in self.clients),
        ]
        columns = ["kind", "version", "client", "clients", *_FIELDS]
        columns += sorted({column for row in rows for column in row} - set(columns))
        text = io.StringIO()
        writer = csv.DictWriter(text, columns, lineterminator="\n")
        writer.writerow({column: _as_text(column) for column in columns})
        writer.writerows(rows)
        return _written(text.getvalue(), path)

    def plot(self, metrics: str | Iterable[str] | None = None) -> "list[Axes]":
        """Draws each metric, or those named, against the round, in a new pyplot figure.

        Returns the axes, one for each metric. It needs matplotlib.
        """
        return _plot.plot(self, metrics)


def _row(
    kind: str, version: int, record: RoundSummary | EvaluationSummary | ClientRecord, **more: object
) -> dict[str, object]:
    row = {"kind": kind, "version": version, **more}
    for name in _FIELDS:
        value = getattr(record, name, None)
        row[name] = str(value).lower() if isinstance(value, bool) else value
    return row | {f"metrics.{name}": value for name, value in record.metrics.items()}


def _as_text(name: str) -> str:
    """Clients choose their own names, and a spreadsheet would run a cell that looks like a formula.

    With another separator than the comma, a cell may begin after any space or punctuation that could be one.
    """
    return _FORMULA_START.sub(r"'\g<0>", name)


def _written(text: str, path: str | os.PathLike[str] | None) -> str:
    if path is not None:
        Path(path).write_text(text, encoding="utf-8", newline="")
    return text


def read_history(responses: Iterable[Message]) -> History:
    history = History([], [], [])
    for response in responses:
        kind = response.WhichOneof("row")
        if kind == "round":
            history.rounds.append(read_round(response.round))
        elif kind == "evaluation":
            history.evaluations.append(from_message(EvaluationSummary, response.evaluation))
        elif kind in ("trained", "evaluated"):
            history.clients.append(from_message(ClientRecord, getattr(response, kind), kind=kind))
    return history
