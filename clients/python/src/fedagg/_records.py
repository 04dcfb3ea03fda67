"""The daemon's answers, as plain data."""

from dataclasses import dataclass, field

from ._history import EvaluationSummary, GroupSummary, RoundSummary, from_message, read_round
from ._wire import Message


@dataclass(frozen=True)
class Cost:
    """What a call cost the daemon: seconds by phase, such as "Push::Receive", and bytes by kind."""

    seconds: dict[str, float] = field(default_factory=dict)
    bytes: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Traffic:
    """The bytes of a client's gRPC messages, retries included. Subtract two readings to measure a round."""

    sent: int
    received: int

    def __sub__(self, earlier: "Traffic") -> "Traffic":
        return Traffic(self.sent - earlier.sent, self.received - earlier.received)


@dataclass(frozen=True)
class Receipt:
    """What became of an update. If it was not `accepted`, `reason` is the refusal's code."""

    accepted: bool
    reason: str | None
    run_id: str
    round: int
    client: str
    weight: float
    position: int = 0  # 1 for the round's first accepted update
    repeated: bool = False  # it had been counted before, and was not counted again
    payload_bytes: int = 0
    digest: bytes = b""
    cost: Cost = field(default_factory=Cost)
    durable: bool = False  # it is on the daemon's disk
    staleness: int = 0  # under --mode async: it counted, and has its position, in `round + staleness`


@dataclass(frozen=True)
class Privacy:
    """A private run's budget."""

    epsilon: float  # spent
    budget: float
    delta: float
    noise: float
    clip_norm: float
    charges: int  # the rounds paid for, with any that a crash wasted
    rounds_left: int  # that the budget covers


@dataclass(frozen=True)
class Replica:
    """One daemon of a cluster."""

    address: str
    leader: bool
    answering: bool  # the status comes from it
    draining: bool
    away: bool  # it is no member now, and is listed for its updates
    updates: int  # of the round's `accepted`


@dataclass(frozen=True)
class Status:
    """The run as it stands."""

    run_id: str
    state: str  # "empty", "paused", "held", "open", "awaiting_admin", "publishing" or "finished"
    version: int  # the newest published
    open_round: int  # 0 if there is none
    rounds: int  # 0 if the run has no end
    accepted: int
    clients_per_round: int
    min_clients: int
    round_timeout_seconds: float
    round_seconds: float
    awaited: list[str]  # the first few of `awaited_count`
    awaited_count: int
    tensors: int
    model_bytes: int
    history: list[RoundSummary]  # the last 100
    evaluations: list[EvaluationSummary]  # the last 100
    evaluating: list[int]
    best_version: int | None
    stopped_early: bool
    server_version: str
    privacy: Privacy | None = None
    redacted: bool = False  # the caller is no admin, so what depends on clients' data reads as zero
    selected: int = 0  # places in the round's cohort, if it has one: `accepted` and the next three
    refused: int = 0
    abandoned: int = 0
    outstanding: int = 0
    paused: bool = False
    blocked: list[str] = field(default_factory=list)  # the first 100 of `blocked_count`
    blocked_count: int = 0
    replicas: list[Replica] = field(default_factory=list)
    cluster_trouble: str = ""  # why this replica takes no updates, or why the round cannot close
    # The run's rule and privacy settings, as they would be typed: {"aggregator": "median", ...}
    settings: dict[str, str] = field(default_factory=dict)
    others_hidden: bool = False  # the caller is a site, so other sites' names and figures are left out
    secure_aggregation: bool = False
    ready_sites: int = 0  # under --secure-aggregation: those that wait for a group
    groups: list[GroupSummary] = field(default_factory=list)  # of the open round


def read_receipt(message: Message) -> Receipt:
    return from_message(Receipt, message, accepted=True, reason=None, cost=from_message(Cost, message.cost))


def read_status(message: Message) -> Status:
    return from_message(
        Status,
        message,
        history=[read_round(summary) for summary in message.history],
        evaluations=[from_message(EvaluationSummary, summary) for summary in message.evaluations],
        privacy=from_message(Privacy, message.privacy) if message.HasField("privacy") else None,
        replicas=[from_message(Replica, replica) for replica in message.cluster.replicas],
        secure_aggregation=message.HasField("secure"),
        ready_sites=message.secure.ready,
        groups=[from_message(GroupSummary, group) for group in message.secure.groups],
        cluster_trouble=message.cluster.trouble,
        best_version=message.best_version if message.HasField("best_version") else None,
    )
