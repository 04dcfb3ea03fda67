"""An admin's orders to a live run. Each is on disk when it returns, and is sent again if the link breaks."""

import math
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from ._connection import Connection
from ._wire import Message, pb

Setting = str | int | float | bool


@dataclass(frozen=True)
class AuditEntry:
    """One thing that an admin has done."""

    time: datetime
    who: str  # empty if the daemon trusts every caller
    run_id: str
    action: str  # a stable word, such as "pause"
    detail: str


def spell_setting(key: str, value: Setting) -> str:
    """As for --set, where quotes keep text from being read as a number."""
    if "=" in key:
        raise ValueError(f"a setting's key cannot hold '=', got {key!r}")
    return f'{key}="{value}"' if isinstance(value, str) else f"{key}={value}"


def _positive(name: str, value: int | None) -> int | None:
    if value is not None and value <= 0:
        raise ValueError(f"{name} must be above 0")
    return value


class Controls:
    """The methods of `Admin` that change a run."""

    _connection: Connection

    def pause(self) -> None:
        """No task is given and no update counts, the round's clock stops, and clients wait."""
        self._order(paused=True)

    def resume(self) -> None:
        self._order(paused=False)

    def close_round(self, round: int | None = None) -> int:
        """Closes that round or the open one, with the updates that it has, and returns its number."""
        status = self._status()
        return int(self._order(status, close_round=_positive("round", round) or status.version + 1).round)

    def extend(self, by: int | None = None, *, rounds: int | None = None) -> None:
        """Adds rounds, even to a finished run; or sets those of the whole run, with 0 for no end."""
        if (_positive("by", by) is None) == (rounds is None):
            raise TypeError("expected either `by` or `rounds`")
        status = self._status()
        if by is not None:
            rounds = max(status.rounds, status.version) + by if status.rounds else 0
        self._order(status, adjust=pb.Adjustment(rounds=rounds))

    def adjust(
        self,
        *,
        clients_per_round: int | None = None,
        min_clients: int | None = None,
        round_timeout: float | None = None,
        server_lr: float | None = None,
        config: Mapping[str, Setting] | None = None,
        unset: Iterable[str] = (),
    ) -> int | None:
        """From the open round on. The timeout is in seconds, and `config` is added to later tasks'.

        With `server_lr`, it returns the round from which the optimiser uses that learning rate.
        """
        timeout_ms = None if round_timeout is None else math.ceil(round_timeout * 1000)
        adjustment = pb.Adjustment(
            clients_per_round=_positive("clients_per_round", clients_per_round),
            min_clients=_positive("min_clients", min_clients),
            round_timeout_ms=_positive("round_timeout", timeout_ms),
            server_lr=server_lr,
            set=[spell_setting(key, value) for key, value in (config or {}).items()],
            unset=[unset] if isinstance(unset, str) else unset,
        )
        answer = self._order(adjust=adjustment)
        return None if server_lr is None else int(answer.round)

    def block(self, client: str) -> None:
        """It gets no more tasks, and its updates are refused. One that has been counted stays so."""
        self._order(block=client)

    def unblock(self, client: str) -> None:
        self._order(unblock=client)

    def roll_back(self, version: int) -> int:
        """Discards the open round's updates, and returns a new version with that kept version's values."""
        rollback = pb.Rollback(version=version, order_id=secrets.randbits(64) | 1)
        return int(self._order(roll_back=rollback).round)

    def drain(self, draining: bool = True) -> None:
        """The replica that this reaches turns updates away. `status().replicas` shows what it still holds."""
        self._order(draining=draining)

    def audit_log(self) -> list[AuditEntry]:
        """What admins have done, in every run, oldest first."""
        entries: list[AuditEntry] = []
        request = pb.AuditRequest()
        while True:
            page = self._connection.ask("Admin/ReadAudit", request, pb.AuditResponse)[0]
            for row in page.entries:
                time = datetime.fromtimestamp(row.unix_ms / 1000, timezone.utc)
                entries.append(AuditEntry(time, row.who, row.run_id, row.action, row.detail))
            if page.next_offset <= request.offset:
                return entries
            request.offset = page.next_offset

    def _status(self) -> Message:
        return self._connection.ask("GetStatus", pb.StatusRequest(), pb.Status)[0]

    def _order(self, status: Message | None = None, **order: Any) -> Message:
        """It names the run, so that no later attempt can reach the next one."""
        request = pb.ControlRequest(run_id=(status or self._status()).run_id, **order)
        return self._connection.ask("Admin/Control", request, pb.ControlResponse)[0]
