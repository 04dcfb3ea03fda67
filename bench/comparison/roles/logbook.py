"""What a Flower server leaves behind for the group that started it."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict

import numpy as np

from ..processes import Usage
from ..updates import Array, Updates


class Logbook:
    def __init__(self, updates: Updates) -> None:
        self._updates = updates
        self._marks = updates.folder / "marks.jsonl"
        self._result = updates.folder / "result.npy"

    def mark(self, server: int) -> None:
        """Notes the use of the process `server` and its descendants, as a version appears."""
        with self._marks.open("a") as file:
            print(json.dumps(asdict(Usage.of(server))), file=file)

    def marks(self) -> list[Usage]:
        lines = self._marks.read_text().splitlines() if self._marks.exists() else []
        return [Usage(**json.loads(line)) for line in lines]

    def finish(self, model: Mapping[str, Array] | Iterable[Array]) -> None:
        draft = self._result.with_stem("draft")
        np.save(draft, self._updates.join(model))
        draft.replace(self._result)

    def finished(self) -> bool:
        return self._result.exists()

    def result(self) -> Array:
        return np.asarray(np.load(self._result))
