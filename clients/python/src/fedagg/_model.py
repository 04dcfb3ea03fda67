"""One version of the model."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

from . import _loading, _names, _safetensors, _torch
from ._adapters.tree import TreeCopy
from ._errors import Error, warn
from ._huggingface import folder as hf_folder
from ._lora.fitting import Target
from ._roles import Roles
from ._sinks import copy_of
from ._tensors import Array, Spec, have_same_values

CONTROL_PREFIX = "fedagg.control."  # of the tensors that --aggregator scaffold adds
ROLES_KEY = "fedagg.roles"  # of the metadata in which a file carries the roles into another run

T = TypeVar("T", Array, Spec)
U = TypeVar("U")


@dataclass(frozen=True)
class Snapshot:
    """A version as it was downloaded. A tied tensor is one array under each of its names. An outline, or a
    version that went straight into the user's tensors, has `specs` but no `arrays`.

    A local tensor that the daemon was never given has no array. `initial` holds this site's own first
    values, which stand in for those, and for any whose shape is not this site's.
    """

    run_id: str
    version: int
    specs: dict[str, Spec]
    arrays: dict[str, Array]
    checksums: dict[str, int]  # by stored name
    metadata: dict[str, str]
    roles: Roles
    file_roles: str  # what the daemon has under ROLES_KEY
    withheld: dict[str, Spec]  # the local tensors that the daemon was never given
    offers_deltas: bool  # the run has --download-compression
    is_lora: bool  # the run has --aggregator lora
    initial: Mapping[str, Array] = field(default_factory=dict)
    tokenizer: Mapping[str, str] = field(default_factory=dict)  # the metadata that comes only on request
    is_partial: bool = False  # only some tensors were asked for

    def stored_arrays(self) -> dict[str, Array]:
        """Each array once, in the order of a download."""
        return {name: array for name, array in self.arrays.items() if self.roles.stored_as[name] == name}

    def users_tensors(self, among: Mapping[str, T]) -> dict[str, T | Array]:
        """All of `arrays` or of `specs` but the control variates."""
        found: dict[str, T | Array] = dict(among)
        for name, own in self.initial.items():
            if name not in found or found[name].shape != own.shape:
                found[name] = own
        return {
            name: found[name]
            for name in self.roles.stored_as
            if name in found and not name.startswith(CONTROL_PREFIX)
        }


class Model(Mapping[str, Array]):
    """A mapping from name to NumPy array. The arrays are the caller's own, to change or to keep.

    `frozen` names the tensors that never change, `local` those that each client keeps for itself, and
    `statistics` those that are only ever averaged. `tied` maps each further name of a tensor to its first.
    """

    def __init__(self, snapshot: Snapshot, *, shared: bool) -> None:
        roles = snapshot.roles
        self.run_id = snapshot.run_id
        self.version = snapshot.version
        self.metadata = dict(snapshot.metadata)
        self.frozen = roles.frozen
        self.local = roles.local
        self.statistics = frozenset(name for name in roles.statistics if not name.startswith(CONTROL_PREFIX))
        self.tied = {name: first for name, first in roles.tied.items() if not name.startswith(CONTROL_PREFIX)}
        self._snapshot = snapshot
        self._arrays = snapshot.users_tensors(snapshot.arrays)
        # An array that the client goes on using is copied when it is asked for, so that those who only call
        # `load_into` pay for no copy. Each name of a tied tensor gets a copy too: a loop that changes every
        # array in place would otherwise change that tensor twice.
        borrowed = {*self.tied, *self.tied.values(), *roles.local}
        self._own = {
            name: array for name, array in self._arrays.items() if not shared and name not in borrowed
        }

    def __getitem__(self, name: str) -> Array:
        if name in self.local and name not in self._arrays:
            raise KeyError(
                f"{name!r} is local, and the daemon has no values for it; take it from your own model, or "
                "pass that model to this client's init first"
            )
        if name not in self._own:
            self._own[name] = copy_of(self._arrays[name])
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
        """Copies all but the local tensors into `target`, which is anything that `push` takes."""
        arrays = {name: array for name, array in self._current().items() if name not in self.local}
        snapshot = self._snapshot
        _loading.load(arrays, Target(target, snapshot), snapshot.roles, self.metadata, strict=strict)

    def load_like(self, tree: U, strict: bool = True) -> U:
        """As `load_into`, but gives a new tree with the structure and the kinds of array that `tree` has."""
        copy = TreeCopy(tree)
        self.load_into(copy, strict)
        return cast(U, copy.result)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file, which records the run and the version as `fedagg pull` does."""
        if absent := sorted(self.local.difference(self)):
            message = f"the saved model lacks {_names.some(absent)}, since only the sites have local tensors"
            warn(message, UserWarning)
        if (suffix := Path(path).suffix.lower()) in (".npy", ".npz", ".pt", ".pth"):
            # An error here could lose the only copy of a trained model.
            warn(
                f"the model is saved as safetensors, not as {suffix}; rename it to end in .safetensors",
                UserWarning,
            )
        _safetensors.save(Path(path), self._current(), self._all_metadata() | self._origin())

    def save_pretrained(self, folder: str | os.PathLike[str], *, max_shard_size: int | str = "5GB") -> None:
        """Writes a Hugging Face folder, with the configuration and tokenizer files that the run keeps.

        The folder's earlier model is replaced only when the new one is whole. Its other files stay.
        """
        if self._snapshot.is_partial:
            raise Error("this model has only the tensors that were asked for; pull it without `tensors`")
        if absent := sorted(self.local.intersection(self._snapshot.withheld)):
            raise Error(
                f"{_names.some(absent)} is local, and only the sites have its values, so the folder would be "
                "incomplete; use load_into and then your own model's save_pretrained"
            )
        arrays = self._current()
        for name in hf_folder.tied_on_load(self.metadata).intersection(self.tied, arrays):
            if have_same_values(name, arrays[name], arrays[self.tied[name]]):
                del arrays[name]
        hf_folder.save(Path(folder), arrays, self._all_metadata() | self._origin(), max_shard_size)
        if self.local:
            message = f"the folder has the first values of the local {_names.some(sorted(self.local))}"
            warn(f"{message}, since only the sites have the trained ones", UserWarning)

    def _all_metadata(self) -> dict[str, str]:
        return {**self.metadata, **self._snapshot.tokenizer}

    def _origin(self) -> dict[str, str]:
        roles = {ROLES_KEY: self._snapshot.file_roles} if self._snapshot.file_roles else {}
        return {"fedagg.run": self.run_id, "fedagg.version": str(self.version), **roles}

    def _current(self) -> dict[str, Array]:
        return self._arrays | self._own
