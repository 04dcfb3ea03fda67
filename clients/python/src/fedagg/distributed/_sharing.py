"""Sending tensors from rank 0 to the other ranks, in pieces, so that a module needs no second copy."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from .. import _loading
from .._lora.fitting import metadata_to_check
from .._model import Model, Snapshot
from .._sinks import Direct, Several, Sink
from .._tensors import Spec, dense, dtype_of, identity, pieces_of
from ._ranks import Ranks


def _describe(values: Mapping[str, Any]) -> dict[str, Spec]:
    """Tied tensors share a Spec, which has the first of their names."""
    first: dict[Hashable, Spec] = {}
    return {
        name: first.setdefault(identity(value), Spec(name, dtype_of(name, value), tuple(value.shape)))
        for name, value in values.items()
    }


def _send(ranks: Ranks, specs: Mapping[str, Spec], values: Mapping[str, Any]) -> None:
    for spec in dict.fromkeys(specs.values()):
        for piece in filter(None, pieces_of(dense(values[spec.name]), spec.dtype)):
            ranks.broadcast(torch.tensor(len(piece), device="cpu"))
            ranks.broadcast(torch.from_numpy(np.array(piece)))  # a copy, since the piece may be read-only


def _pieces(ranks: Ranks, left: int) -> Iterator[memoryview]:
    while left:
        size = torch.tensor(0, device="cpu")
        ranks.broadcast(size)
        piece = np.empty(int(size), np.uint8)
        ranks.broadcast(torch.from_numpy(piece))
        left -= len(piece)
        yield piece.data


def _receive(ranks: Ranks, specs: Mapping[str, Spec], open: Callable[[str], Sink]) -> None:
    for spec in dict.fromkeys(specs.values()):
        sink = open(spec.name)
        for piece in _pieces(ranks, spec.nbytes):
            sink.write(piece)
        sink.close()


def share_model(ranks: Ranks, step: str, fetch: Callable[[], Model]) -> Model:
    """Gives every rank the model that `fetch` gives rank 0."""
    fetched: list[Model] = []

    def describe() -> tuple[Snapshot, dict[str, Spec]]:
        fetched.append(model := fetch())
        return dataclasses.replace(model._snapshot, arrays={}, initial={}), _describe(model._arrays)

    outline, specs = ranks.first(step, describe)
    with ranks.leaving_on_error():
        if ranks.rank == 0:
            if ranks.count > 1:
                _send(ranks, specs, fetched[0]._arrays)
            return fetched[0]
        stored = {spec.name: spec.allocate() for spec in set(specs.values())}
        _receive(ranks, specs, lambda name: Direct(stored[name]))
    arrays = {name: stored[spec.name] for name, spec in specs.items()}
    return Model(dataclasses.replace(outline, arrays=arrays), shared=False)


def share_target(ranks: Ranks, target: Any, load: Callable[[], Snapshot], *, strict: bool) -> int:
    """`load` fills rank 0's target, and gives the version's outline. The other targets then get its values.

    Those include the site's local tensors, which only rank 0 can restore. Gives the version's number.
    """
    values: dict[str, Any] = {}

    def describe() -> tuple[Snapshot, dict[str, Spec]]:
        outline = dataclasses.replace(load(), arrays={}, initial={})
        if ranks.count > 1:
            values.update(_loading.values_in(target, outline.roles, outline.roles.stored_as))
        return outline, _describe(values)

    outline, specs = ranks.first("load_into", describe)
    is_received = False

    def receive(open: Callable[[str], Sink]) -> Snapshot:
        nonlocal is_received
        is_received = True
        with ranks.leaving_on_error():
            _receive(ranks, specs, open)
        return outline

    def transfer() -> None:
        if ranks.rank == 0:
            with ranks.leaving_on_error():
                _send(ranks, specs, values)
            return
        try:
            metadata = metadata_to_check(outline)  # the values have this site's ranks and scales already
            _loading.load(specs, target, outline.roles, metadata, strict=strict, stream=receive)
        finally:
            if not is_received:  # the target was refused, and rank 0 hears of that once it has sent all
                receive(lambda _: Several(()))

    ranks.each("load_into", transfer)
    return outline.version
