"""The containers of which a tree is made: how to list each one's children, and how to replace them."""

import copy
import sys
from collections.abc import Callable, Hashable, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from .._sparse import Sparse

Path: TypeAlias = tuple[Hashable, ...]
Children: TypeAlias = dict[Path, Any]  # a child's path usually has one key

_OPTIMISER = ("step",), ("opt_state",)  # the fields of a Flax TrainState that stay at the site


@dataclass(frozen=True)
class Node:
    children: Children
    rebuild: Callable[[Children], Any]  # gives a new container, with those children replaced
    update: Callable[[Children], None] | None = None  # replaces them in place; None if it is immutable


def node_of(value: Any) -> Node | None:
    """None for a leaf."""
    if isinstance(value, Sparse):
        return None
    if isinstance(value, Mapping):
        return _mapping(value)
    if is_nnx(value, "Module"):
        return _nnx_module(value)
    if isinstance(value, list | tuple):
        return _sequence(value)
    return _pytree(value) if "jax" in sys.modules else None


def is_nnx(value: object, *classes: str) -> bool:
    """Whether it is an instance of one of these classes of flax.nnx."""
    nnx = sys.modules.get("flax.nnx")
    return any(isinstance(value, getattr(nnx, name, ())) for name in classes)


def _set_items(container: Any, changed: Children) -> Any:
    for (key,), child in changed.items():
        container[key] = child
    return container


def _mapping(mapping: Any) -> Node:
    def rebuild(changed: Children) -> Any:
        if isinstance(mapping, dict):  # a subclass, such as defaultdict, may have another constructor
            return _set_items(copy.copy(mapping), changed)
        return type(mapping)(_set_items(dict(mapping), changed))

    children: Children = {(key,): child for key, child in mapping.items()}
    if isinstance(mapping, MutableMapping):
        return Node(children, rebuild, lambda changed: _set_items(mapping, changed))
    return Node(children, rebuild)


def _sequence(sequence: Any) -> Node:
    fields = getattr(sequence, "_fields", None)  # of a named tuple
    children: Children = {(key,): child for key, child in zip(fields or range(len(sequence)), sequence)}  # noqa: B905

    def rebuild(changed: Children) -> Any:
        make = type(sequence) if fields is None else sequence._make
        return make((children | changed).values())

    if isinstance(sequence, list):
        return Node(children, rebuild, lambda changed: _set_items(sequence, changed))
    return Node(children, rebuild)


def _nnx_module(module: Any) -> Node:
    """A module is a graph, in which a variable may have several paths. Its state lists each one once."""
    nnx = sys.modules["flax.nnx"]

    def update(target: Any, changed: Children) -> Any:
        nnx.update(target, nnx.from_flat_state(changed))
        return target

    return Node(
        dict(nnx.to_flat_state(nnx.state(module))),
        lambda changed: update(nnx.clone(module), changed),
        lambda changed: update(module, changed),
    )


def _pytree(value: Any) -> Node | None:
    """A class that is registered with JAX."""
    trees = sys.modules["jax"].tree_util
    if trees.all_leaves([value]):
        return None
    is_child = iter([False])  # JAX asks about the value itself first
    pairs, structure = trees.tree_flatten_with_path(value, is_leaf=lambda _: next(is_child, True))
    if is_nnx(value, "Variable"):  # only a box around one value, which needs no name of its own
        children: Children = {(): pairs[0][1]}
    else:
        children = {(_plain_key(key),): child for (key,), child in pairs}
    is_train_state = isinstance(
        value, getattr(sys.modules.get("flax.training.train_state"), "TrainState", ())
    )
    shared = {keys: child for keys, child in children.items() if not (is_train_state and keys in _OPTIMISER)}
    return Node(shared, lambda changed: structure.unflatten((children | changed).values()))


def _plain_key(key: Any) -> Any:
    return next((getattr(key, field) for field in ("name", "key", "idx") if hasattr(key, field)), str(key))
