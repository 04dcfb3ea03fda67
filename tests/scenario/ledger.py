"""What happened in one run: what was sent, what came back, and which options were in force."""

import math
from dataclasses import dataclass


@dataclass
class Period:
    """Options, and the rounds that may have closed under them. A change overlaps the round that was open."""

    options: dict
    first_round: int
    last_round: float = math.inf


class Ledger:
    def __init__(self, name, run_id, initial, roles, options):
        self.name, self.run_id, self.initial, self.roles = name, run_id, initial, roles
        self.periods = [Period(options, first_round=0)]
        self.own_options = set()  # given to `run start`, so the daemon's own do not replace them
        self.versions = {}  # those that were downloaded before the daemon removed them
        self.newest = -1
        self.interrupted = set()  # rounds that may have been open when a daemon stopped
        self.early_ends = set()  # versions at which the run was seen to have stopped early
        self.blocked = set()  # at any time
        self.cohorts = {}  # the names that an admin released each round to
        self.reports = []  # (node, version, name, weight, loss) of each evaluation that counted
        self.is_stopped = False

    @property
    def options(self):
        return self.periods[-1].options

    def options_of(self, round):
        return [each.options for each in self.periods if each.first_round <= round <= each.last_round]

    def change(self, options, first_round, last_round):
        """Notes new options, which took effect while one of these rounds was open."""
        self.periods[-1].last_round = last_round
        self.periods.append(Period(options, first_round))

    def add_version(self, model, source):
        first = self.versions.setdefault(model.version, model)
        assert first.payload == model.payload, f"{source} serves other bytes for version {model.version}"
