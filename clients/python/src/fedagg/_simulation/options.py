"""The options of the daemon that a simulation starts."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

_MOST_BUFFERED = 10  # updates per version under --mode async, as in the FedBuff paper


def server_options(given: Mapping[str, Any], names: Sequence[str], folder: Path) -> dict[str, Any]:
    """Adds the defaults, and refuses what could never finish. It may write a roster in `folder`."""
    options = {key: value for key, value in given.items() if value is not None}
    if "rounds" not in options:
        raise TypeError("say how long to train, as in rounds=10, or give the address= of a running daemon")
    if options.get("hold") or options.get("aggregator") == "external":
        raise ValueError(
            "this run would wait for an admin client; start a fedagg.Server with these options, run the "
            "admin in a thread, and give simulate the server's address="
        )
    is_async = options.get("mode") == "async"
    default = max(1, min(len(names) // 2, _MOST_BUFFERED)) if is_async else len(names)
    per_round = int(options.setdefault("clients_per_round", default))
    if per_round > len(names):
        raise ValueError(
            f"clients_per_round is {per_round}, but there are only {len(names)} names, so no round could fill"
        )
    if options.get("aggregator") == "scaffold" and "roster" not in options:
        options.setdefault("population", len(names))
    # Without a roster, the names that ask first would fill every round.
    if (per_round < len(names) or "seed" in options) and not is_async and options.get("cohort", True):
        options.setdefault("over_select", 1)  # nobody drops out
        if "roster" not in options:
            options["roster"] = _write_roster(folder / "roster.csv", names)
    return options


def _write_roster(path: Path, names: Sequence[str]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([name] for name in names)
    return path
