"""How a peer's server hands its round to the group that started it."""

import json
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict

import numpy as np

from ..processes import Usage
from ..updates import Array, Updates


class Logbook:
    def __init__(self, updates: Updates) -> None:
        self._updates = updates
        self._marks = updates.folder / "marks.jsonl"
        self._result = updates.folder / "result.npy"

    def hand_over(
        self, version: int, usage: Usage, decode: Callable[[], Mapping[str, Array] | Iterable[Array]]
    ) -> None:
        """For the server to call with each version, and with its use so far.

        With version 1 it does not return: the group stops the server once it has the result.
        """
        with self._marks.open("a") as file:
            print(json.dumps(asdict(usage)), file=file)
        if version > 0:
            draft = self._result.with_stem("draft")
            np.save(draft, self._updates.join(decode()))
            draft.replace(self._result)
            threading.Event().wait()

    def marks(self) -> list[Usage]:
        """The start of the round and its end, as far as it has come."""
        lines = self._marks.read_text().splitlines() if self._marks.exists() else []
        return [Usage(**json.loads(line)) for line in lines]

    def complete(self) -> bool:
        return self._result.exists()

    def result(self) -> Array:
        return np.asarray(np.load(self._result))

    def clear(self) -> None:
        self._marks.unlink()
        self._result.unlink()
