"""One version of the model."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _loading, _safetensors, _torch
from ._tensors import Array

CONTROL_PREFIX = "fedagg.control."  # of the tensors that --aggregator scaffold adds


@dataclass(frozen=True)
class Snapshot:
    """A version as it was downloaded."""

    run_id: str
    version: int
    arrays: dict[str, Array]
    metadata: dict[str, str]
    frozen: frozenset[str]
    local: frozenset[str]

    def model_arrays(self) -> dict[str, Array]:
        """The user's tensors: all but the control variates."""
        return {name: array for name, array in self.arrays.items() if not name.startswith(CONTROL_PREFIX)}


class Model(Mapping[str, Array]):
    """A mapping from name to NumPy array. The arrays are the caller's own, to change or to keep.

    `frozen` names the tensors that never change, and `local` those that each client keeps for itself.
    """

    def __init__(self, snapshot: Snapshot, *, shared: bool) -> None:
        self.run_id = snapshot.run_id
        self.version = snapshot.version
        self.metadata = dict(snapshot.metadata)
        self.frozen = snapshot.frozen
        self.local = snapshot.local
        self._snapshot = snapshot
        self._arrays = snapshot.model_arrays()
        # A snapshot that the client goes on using is copied from as each tensor is asked for, so that those
        # who only call `load_into` pay for no copy.
        self._own = {} if shared else self._arrays

    def __getitem__(self, name: str) -> Array:
        if name not in self._own:
            self._own[name] = self._arrays[name].copy()
        return self._own[name]

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        return f"<Model version {self.version} of run {self.run_id}, {len(self)} tensors>"

    def torch(self) -> dict[str, Any]:
        """A state dict, whose tensors share memory with this model's arrays."""
        return {name: _torch.from_numpy(array) for name, array in self.items()}

    def load_into(self, target: Any, strict: bool = True) -> None:
        """Copies all but the local tensors into a torch module, or into a dict of tensors or arrays."""
        arrays = {name: array for name, array in self._current().items() if name not in self.local}
        _loading.load(arrays, target, optional=self.local, strict=strict)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file, which records the run and the version as `fedagg pull` does."""
        origin = {"fedagg.run": self.run_id, "fedagg.version": str(self.version)}
        _safetensors.save(Path(path), self._current(), self.metadata | origin)

    def _current(self) -> dict[str, Array]:
        return self._arrays | self._own
