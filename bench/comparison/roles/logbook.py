"""How a Flower server hands each round to the group that started it.

The server stands still between rounds while the group checks the result, so that the check is in no figure,
and the rounds so far are on record if a later one runs out of time or memory.
"""

import json
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict

import numpy as np

from ..processes import Usage
from ..updates import Array, Updates

Model = Mapping[str, Array] | Iterable[Array]


class Logbook:
    def __init__(self, updates: Updates) -> None:
        self._updates = updates
        self._marks = updates.folder / "marks.jsonl"
        self._result = updates.folder / "result.npy"

    def hand_over(self, version: int, server: int, decode: Callable[[], Model]) -> None:
        """For the server to call with each version. The process `server` and its descendants are measured."""
        if version > 0:
            self._mark(server)
            draft = self._result.with_stem("draft")
            np.save(draft, self._updates.join(decode()))
            draft.replace(self._result)
            while self._result.exists():
                time.sleep(0.05)
        self._mark(server)

    def _mark(self, server: int) -> None:
        with self._marks.open("a") as file:
            print(json.dumps(asdict(Usage.of(server))), file=file)

    def marks(self) -> list[Usage]:
        """The start of the first round, its end, the start of the second, and so on."""
        lines = self._marks.read_text().splitlines() if self._marks.exists() else []
        return [Usage(**json.loads(line)) for line in lines]

    def result(self) -> Array | None:
        return np.asarray(np.load(self._result)) if self._result.exists() else None

    def release(self) -> None:
        self._result.unlink()
