"""Telling whether two sites have loaded the same base model."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import xxhash

from ._adapters import adapt
from ._adapters.pytorch import TorchModule
from ._errors import BaseMismatch
from ._state_dict import named
from ._tensors import TYPE_NAMES, Tensors, dense, dtype_of, pieces_of

METADATA_KEY = "base_fingerprint"


def fingerprint(tensors: Tensors) -> str:
    """A digest of the names, types, shapes and values. Their order, library and device make no difference."""
    model: Any = tensors
    if isinstance(adapt(model), TorchModule):
        model = model.state_dict()  # all of it, although only a peft model's adapter travels
    hasher = xxhash.xxh3_128()
    for name, value in sorted(named(model).items()):
        tensor = dense(value)
        dtype = dtype_of(name, tensor)
        hasher.update(json.dumps([name, TYPE_NAMES[dtype], list(tensor.shape)]).encode())
        for piece in pieces_of(tensor, dtype):
            hasher.update(piece)
    return hasher.hexdigest()


def check_base(ours: str, metadata: Mapping[str, str]) -> None:
    theirs = metadata.get(METADATA_KEY)
    if theirs is None:
        message = f"the base model cannot be checked: the run's model has no {METADATA_KEY!r} in its metadata"
        warnings.warn(message, stacklevel=2)
    elif theirs != ours:
        raise BaseMismatch(
            f"this site's base model has the fingerprint {ours}, but the run was started with {theirs}; "
            "load the same checkpoint, at the same revision and in the same type, and pass it before you "
            "wrap it or add adapters"
        )
