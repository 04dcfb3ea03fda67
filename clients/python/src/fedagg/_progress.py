"""One line on a terminal, for whatever is taking a while."""

import shutil
import sys
import time

from ._wire import Message

_DELAY = 0.5  # seconds; what ends sooner shows nothing
_INTERVAL = 0.1


class Progress:
    """Use it in a `with`, whose end wipes the line. With `enabled` None, it shows only on a terminal."""

    def __init__(self, label: str, enabled: bool | None) -> None:
        self._label = label
        self._enabled = bool(sys.stderr and sys.stderr.isatty()) if enabled is None else enabled
        self._began = time.monotonic()
        self._due = self._began + _DELAY
        self._width = 0

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._width:
            print("\r" + " " * self._width + "\r", end="", file=sys.stderr, flush=True)

    def transferred(self, done: int, total: int) -> None:
        now = time.monotonic()
        if self._enabled and total and now >= self._due:
            self._due = now + _INTERVAL
            rate = done / (now - self._began)
            self._show(f"{100 * done // total}% of {total / 1e6:.1f} MB, {rate / 1e6:.1f} MB/s")

    def waiting(self, heartbeat: Message) -> None:
        if self._enabled and heartbeat.open_round:
            updates = f"{heartbeat.accepted} of {heartbeat.clients_per_round} updates"
            self._show(f"round {heartbeat.open_round} has {updates}")
        elif self._enabled and not heartbeat.accepted:
            self._show("the daemon has no model yet; a client must call init()")

    def _show(self, text: str) -> None:
        line = f"fedagg: {self._label}: {text}"[: shutil.get_terminal_size().columns - 1]
        self._width = max(self._width, len(line))
        print("\r" + line.ljust(self._width), end="", file=sys.stderr, flush=True)
