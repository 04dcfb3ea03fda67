"""A simulation's progress bar."""

import sys
import threading

from tqdm import tqdm

from .._records import Status

_METRICS_SHOWN = 3


class _Tqdm(tqdm):  # type: ignore[type-arg]  # it is generic only in the stubs
    # From Python 3.14, tqdm's own lock starts a resource tracker, a process that outlives the simulation.
    _lock = threading.RLock()


class Bar:
    """It counts updates, so that it moves during a long round too."""

    def __init__(self, status: Status, enabled: bool) -> None:
        updates, total, title, _ = self._shown = _describe(status)
        self._bar = _Tqdm(desc=title, total=total, initial=updates, unit=" updates", disable=not enabled)

    def close(self) -> None:
        self._bar.close()

    def show(self, status: Status) -> None:
        if (shown := _describe(status)) != self._shown and not self._bar.disable:
            self._bar.n, self._bar.total, title, metrics = self._shown = shown
            self._bar.set_description_str(title, refresh=False)
            self._bar.set_postfix_str(metrics)

    def print(self, text: str) -> None:
        self._bar.write(text, file=sys.stdout, end="")


def _describe(status: Status) -> tuple[int, int | None, str, str]:
    """The updates so far and in all, the title, and the newest metrics."""
    is_finished = status.state == "finished"
    rounds = status.version if is_finished else status.rounds
    updates = status.version * status.clients_per_round + (0 if is_finished else status.accepted)
    title = f"Round {status.version + (not is_finished)}" + (f"/{rounds}" if rounds else "")
    trained = status.history[-1].metrics if status.history else {}
    metrics = status.evaluations[-1].metrics if status.evaluations else trained
    shown = ", ".join(f"{name}={value:.4g}" for name, value in list(metrics.items())[:_METRICS_SHOWN])
    return updates, rounds * status.clients_per_round or None, title, shown
