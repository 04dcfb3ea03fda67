"""A run's first model, with the roles that only its owner can see: which names are tied, and which tensors
are running statistics."""

import json
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from . import _names, _safetensors, _torch
from ._adapters import adapt
from ._adapters.interface import KEPT_PREFIX
from ._adapters.pytorch import TorchModule
from ._encoding import Payload, exact_part
from ._errors import ModelMismatch
from ._huggingface import files as hf_files
from ._lora import scales
from ._memory import sharing
from ._model import ROLES_KEY, Model
from ._roles import Roles
from ._state_dict import named
from ._tensors import Spec, Tensors, dtype_of, have_same_values, identity, is_float
from ._wire import Buffer, Message, pb


def _first_match(patterns: Iterable[str], name: str) -> str | None:
    return next((pattern for pattern in patterns if pattern == name or fnmatchcase(name, pattern)), None)


@dataclass(frozen=True)
class InitialModel:
    values: dict[str, Any]
    statistics: Collection[str] | None  # None if its owner cannot tell
    metadata: dict[str, str]
    state_keys: dict[str, str]  # as TorchModule.state_keys

    @classmethod
    def read(cls, tensors: Tensors, metadata: Mapping[str, str] | None = None) -> "InitialModel":
        adapter = adapt(tensors)
        values, statistics = named(adapter), adapter.statistics()
        # transformers and accelerate refuse a safetensors file that does not say which library it is for.
        implied = {"format": "pt"} if any(map(_torch.is_tensor, values.values())) else {}
        if isinstance(tensors, Model):
            for name, stored in tensors.tied.items():
                if name in values and have_same_values(name, values[name], values[stored]):
                    values[name] = values[stored]
            statistics = None if tensors._snapshot.roles.statistics_unknown else tensors.statistics
            implied = {
                key: value
                for key, value in tensors._all_metadata().items()
                if key == "format" or key.startswith((KEPT_PREFIX, hf_files.PREFIX))
            }
        if statistics is not None:
            statistics = {
                name for name in statistics if name in values and is_float(dtype_of(name, values[name]))
            }
        implied |= scales.metadata_of(adapter.lora_scales())
        state_keys = adapter.state_keys() if isinstance(adapter, TorchModule) else {}
        return cls(values, statistics, {**implied, **adapter.metadata(), **(metadata or {})}, state_keys)

    def check_patterns(self, options: Mapping[str, Any]) -> None:
        """Refuses a pattern that was written for a state dict's keys. `options` are as for Server.

        '*.bn.*' matches 'module.bn.bias', but not 'bn.bias'. If it matches a deeper layer too, the daemon
        accepts it, and the first layer would be shared.
        """
        for role in ("local", "freeze"):
            given = options.get(role) or ()
            patterns = [given] if isinstance(given, str) else given
            for name, key in self.state_keys.items():
                if (pattern := _first_match(patterns, key)) and not _first_match(patterns, name):
                    raise ModelMismatch(
                        f"--{role} {pattern!r} matches {key!r}, but the run would call that tensor {name!r}, "
                        "so nothing was sent; write a pattern that matches this name, or start the run from "
                        "the module's state_dict(), which keeps its names"
                    )

    def renamed(self, roles: Roles) -> "InitialModel":
        """The same model under the names that a run has, to be checked against that run's."""
        return replace(self, values=roles.rename(self.values), statistics=None)

    def with_stand_ins(self, specs: Mapping[str, Spec]) -> "InitialModel":
        """Adds zeros for those of the tensors that it lacks, to be checked against a run that has them."""
        zeros = {name: np.broadcast_to(np.zeros((), spec.dtype), spec.shape) for name, spec in specs.items()}
        return replace(self, values=zeros | self.values)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(value.shape) for name, value in self.values.items()}

    def ties(self) -> dict[str, str]:
        """For each further name of a tensor, its first name."""
        first: dict[Hashable, str] = {}
        found = {name: first.setdefault(identity(value), name) for name, value in self.values.items()}
        return {name: stored for name, stored in found.items() if name != stored}

    def encode(self) -> "InitialPayload":
        return InitialPayload(self)

    def save(self, path: Path) -> None:
        """Writes a file from which `serve --model` takes the roles too."""
        roles: dict[str, object] = {"tied": self.ties()}
        if self.statistics is not None:
            roles["statistics"] = sorted(self.statistics)
        _safetensors.save(path, self.values, self.metadata | {ROLES_KEY: json.dumps(roles)})


class InitialPayload:
    """The header that describes a first model, and the bytes that follow it."""

    def __init__(self, model: InitialModel) -> None:
        self._values = model.values
        self._payload = Payload([exact_part(name, value) for name, value in model.values.items()])
        self.header: Message = pb.InitHeader(
            tensors=self._payload.descriptions,
            metadata=model.metadata,
            marks_statistics=model.statistics is not None,
        )
        ties = model.ties()
        for row in self.header.tensors:
            row.tied_to = ties.get(row.name, "")
            row.statistic = row.name in (model.statistics or ())

    def pieces(self, withheld: Collection[int]) -> Iterator[Buffer]:
        """`withheld` holds the places in the header of the tensors that the run keeps local."""
        rows = self.header.tensors
        tied = {place for place, row in enumerate(rows) if row.tied_to}
        stored = {row.name: self._values[row.name] for row in rows if not row.tied_to}
        if views := sorted(sharing(stored, {rows[place].name for place in withheld})):
            raise ModelMismatch(
                f"the run would publish {_names.some(views)}, which shares memory with a local tensor, so "
                "nothing was sent; start the run with --local for both, or give each its own copy"
            )
        return self._payload.pieces(tied.union(withheld))
