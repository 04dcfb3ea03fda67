"""What a site was shown for a round, as the hashes on which every signature and key depends."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._errors import Unsafe
from .._model import Snapshot
from .._opaque import header_shape
from .._roles import Roles
from .._tensors import Array, code_of, pieces_of, slabs
from .._wire import Message
from .transcript import digest, f64, fields, u64

_SETTINGS: dict[str, Callable[[Any], bytes]] = {
    "text": str.encode,
    "integer": u64,
    "number": f64,
    "flag": u64,
}


def hash_tensors(snapshot: Snapshot) -> dict[str, bytes]:
    """Each tensor's entry in the version's hash, as far as the snapshot has the tensor."""
    roles, entries = snapshot.roles, {}
    for name, stored in roles.stored_as.items():
        # The hash has no other role for a tied name, and such a role would keep the tensor out of an update.
        if any((name in role) != (stored in role) for role in (roles.local, roles.frozen)):
            raise Unsafe(f"the daemon ties {name!r} to {stored!r}, but gives them different roles")
        spec = snapshot.specs.get(name) or snapshot.withheld.get(stored)
        if spec is None:
            continue
        values: bytes | str
        if name != stored:
            role, values = "tied", stored
        elif name in snapshot.arrays:
            role, values = _role_of(name, roles), _sha256(snapshot.arrays[name])
        elif name in roles.local:
            role, values = "local", b""
        else:
            continue
        shape = b"".join(map(u64, header_shape(spec.dtype, spec.shape)))
        entries[name] = fields(name, u64(code_of(spec.dtype)), shape, role, values)
    return entries


def hash_version(entries: Mapping[str, bytes]) -> bytes:
    return digest("version", *(entries[name] for name in sorted(entries, key=str.encode)))


def _role_of(name: str, roles: Roles) -> str:
    members = {"local": roles.local, "frozen": roles.frozen, "statistic": roles.statistics}
    return next((role for role, names in members.items() if name in names), "parameter")


def _sha256(array: Array) -> bytes:
    hasher = hashlib.sha256()
    for piece in pieces_of(array, array.dtype):
        hasher.update(piece)
    return hasher.digest()


def _largest_magnitude(array: Array) -> float:
    dtype = array.dtype if array.dtype.itemsize > 2 else np.dtype(np.float32)
    ends = [float(end) for slab in slabs(array, dtype) if slab.size for end in (slab.min(), slab.max())]
    return float(np.abs(ends).max(initial=0))


class Base:
    """The round's model. User code must never have had the snapshot's arrays.

    `sent` has the largest magnitude in each tensor that a site sends, in the order of their streams.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        roles = snapshot.roles
        self.snapshot = snapshot
        self.entries = hash_tensors(snapshot)
        if missing := roles.stored_as.keys() - self.entries.keys():
            raise Unsafe(f"the daemon's model has no values for {min(missing)!r}")
        names = sorted(self.entries, key=str.encode)
        self.version = hash_version(self.entries)
        unsent = {*roles.tied, *roles.local, *roles.frozen}
        self.sent = {name: _largest_magnitude(snapshot.arrays[name]) for name in names if name not in unsent}


def hash_config(task: Message) -> bytes:
    settings = []
    for key in sorted(task.config, key=str.encode):
        kind = task.config[key].WhichOneof("value")
        if kind is None:
            raise Unsafe(f"the task's setting {key!r} has no value")
        settings.append(fields(key, kind, _SETTINGS[kind](getattr(task.config[key], kind))))
    return digest("config", *settings)


def hash_round(task: Message, version: bytes) -> bytes:
    terms = task.secure
    place = u64(task.round), u64(task.rounds)
    limits = map(f64, (terms.range, terms.clip_norm, terms.max_weight))
    return digest("round", task.run_id, *place, version, hash_config(task), *limits, u64(terms.is_private))


def hash_attempt(round_context: bytes, group: Message) -> bytes:
    return digest("context", round_context, u64(group.number), u64(group.attempt))
