"""The options of a run that a simulation starts."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

_MOST_BUFFERED = 10  # updates per version under --mode async, as in the FedBuff paper
_NO_TIMEOUT = "365d"  # a silent name is only waiting for its turn in a worker, and never drops out


def run_options(given: Mapping[str, Any], names: Sequence[str], folder: Path | None) -> dict[str, Any]:
    """Adds the defaults, and refuses what could never finish.

    `folder` is the run's state directory, or else a temporary one. It is None if the daemon runs elsewhere.
    """
    options = dict(given)
    if "rounds" not in options:
        raise TypeError("say how long to train, as in rounds=10")
    if options.get("hold") or options.get("aggregator") == "external":
        raise ValueError(
            "this run would wait for an admin client; start a fedagg.Server with these options, run the "
            "admin in a thread, and give simulate only the server's address="
        )
    is_async = options.get("mode") == "async"
    if not (folder and (folder / "options.json").exists()):  # defaults must not replace what a run remembers
        buffered = max(1, min(len(names) // 2, _MOST_BUFFERED))
        options.setdefault("clients_per_round", buffered if is_async else len(names))
        options.setdefault("evaluate_timeout", _NO_TIMEOUT)
        if options.get("secure_aggregation"):
            options.setdefault("secure_timeout", _NO_TIMEOUT)
    if "roster" in options:
        return options
    if options.get("aggregator") == "scaffold":
        options.setdefault("population", len(names))
    # Without a cohort, the names that ask first would fill every round.
    is_sampled = int(options.get("clients_per_round", len(names))) < len(names) or "seed" in options
    if is_sampled and not is_async and options.get("cohort", True):
        # A daemon elsewhere cannot be given a roster, so there the names take turns.
        cohort = {"roster": _write_roster(folder / "roster.csv", names)} if folder else {"cohort": True}
        options = {**cohort, "over_select": 1, "abandon_after": _NO_TIMEOUT, **options}
    return options


def _write_roster(path: Path, names: Sequence[str]) -> Path:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([name] for name in names)
    return path
