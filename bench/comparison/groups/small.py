"""Workload C. One generator puts the same load on each of several servers in turn, round by round."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import fedagg
import numpy as np
from safetensors.numpy import save_file

from ..lab import Lab, Server, role
from ..processes import cpu_seconds
from ..updates import Updates, error_in_ulps, weight


@dataclass
class _Entrant:
    key: str
    title: str
    server: Server
    aggregates: bool
    rates: list[float] = field(default_factory=list)
    microseconds: list[float] = field(default_factory=list)


class Race(contextlib.ExitStack):
    """Its servers run until it is closed. A first round warms each up, and is not counted."""

    def __init__(self, lab: Lab, rounds: int) -> None:
        super().__init__()
        self._lab = lab
        self._updates = Updates.create(lab.folder(), lab.workload("C"), 1 + rounds)
        self._entrants: list[_Entrant] = []

    def add_daemon(self, key: str, title: str, options: Sequence[str]) -> None:
        lab, of = self._lab, self._updates.workload
        server = self.enter_context(lab.daemon(of, lab.shapes_file(of), self._updates.rounds, *options))
        self._entrants.append(_Entrant(key, f"fedagg, {title}", server, aggregates=True))

    def add_discarder(self, kind: str) -> None:
        title = f"a grpcio server ({kind}) that discards C"
        child = self.enter_context(self._lab.start(title, *role("discard"), kind))
        server = Server(child.process.pid, child.first_line())
        self._entrants.append(_Entrant(f"C.discard.{kind}", title, server, aggregates=False))

    def run(self) -> None:
        updates = self._updates
        weights = np.array([weight(client) for client in updates.clients], np.float64)
        for round in range(1, updates.rounds + 1):
            values = np.stack([updates.flat(round, client) for client in updates.clients])
            save_file({"values": values, "weights": weights}, updates.folder / "rows")
            for entrant in self._entrants[:: 1 if round % 2 else -1]:  # so that none always goes first
                self._push(entrant, round)
        for entrant in self._entrants:
            self._lab.record(f"{entrant.key}.rate", entrant.title, "updates/s", entrant.rates[1:])
            self._lab.record(
                f"{entrant.key}.cpu", f"{entrant.title}, server CPU", "µs/update", entrant.microseconds[1:]
            )

    def _push(self, entrant: _Entrant, round: int) -> None:
        updates, server = self._updates, entrant.server
        before = cpu_seconds(server.pid)
        options = [f"--server={server.address}", f"--round={round}"]
        seconds = float(self._lab.run("fedagg-bench-burst", updates.folder / "rows", *options))
        if entrant.aggregates:
            with fedagg.Client(server.address, patience=10) as client:
                published = updates.join(client.pull(round))
            self._lab.check(entrant.title, error_in_ulps(published, updates.mean(round)))
        entrant.rates.append(len(updates.clients) / seconds)
        entrant.microseconds.append((cpu_seconds(server.pid) - before) / len(updates.clients) * 1e6)


def measure(lab: Lab) -> None:
    lab.note(
        "method",
        "The clients' names share 8 connections, with 8 pushes under way on each. The rate is up to the "
        "last receipt. The grpcio servers do not even parse what they read, and answer each push with one "
        "fixed receipt.",
    )
    with Race(lab, lab.settings.repeats) as race:
        for durability in ("round", "update"):
            race.add_daemon(f"C.{durability}", f"C ({durability})", [f"--durability={durability}"])
        race.add_discarder("threads")
        race.add_discarder("asyncio")
        race.run()
