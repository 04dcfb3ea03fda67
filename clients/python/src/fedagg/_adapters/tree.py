"""Dicts, lists, tuples, JAX pytrees and Flax models, nested in any way.

A tensor's name is the keys on its path, joined with dots. So a flat dict's keys are the names, and a nested
dict matches the same dict flattened.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from .. import _torch
from .._errors import warn
from . import leaves
from .interface import Adapter, Shapes
from .nodes import Node, Path, is_nnx, node_of

MOST_LEVELS = 100
# Classes of flax.nnx.
_STAYS_AT_SITE = "RngState", "Cache", "Intermediate", "Perturbation", "OptState", "Metric"


@dataclass(frozen=True)
class _Branch:
    node: Node
    below: dict[Path, "_Branch | str"]  # a leaf is given by its name


class Tree(Adapter):
    """Loads in place. A leaf or container that is immutable is replaced in the container that holds it."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._leaves: dict[str, Any] = {}
        self._untrained: set[str] = set()
        self._slots: dict[str, Any] = {}
        root = node_of(model)
        assert root is not None
        self._root = self._walk(root, (), (id(model),))

    @staticmethod
    def accepts(model: object) -> bool:
        return model is not None and not is_nnx(model, "Variable") and node_of(model) is not None

    def present(self) -> dict[str, Any]:
        """The leaves as they are, less those that are None."""
        return {name: leaf for name, leaf in self._leaves.items() if leaf is not None}

    def tensors(self) -> Mapping[str, Any]:
        found = self.present()
        for name, leaf in found.items():
            leaves.check_not_legacy_key(name, leaf)
        return found | leaves.untied({name: leaf for name, leaf in found.items() if _is_jax_array(leaf)})

    def statistics(self) -> Collection[str] | None:
        return (
            self._untrained.union(name for name in self._leaves if "batch_stats" in name.split(".")) or None
        )

    def slots(self, shapes: Shapes, metadata: Mapping[str, str]) -> Mapping[str, Any]:
        """An empty dict takes whatever there is, and so does a leaf that is None."""
        if isinstance(self.model, Mapping) and not self.model:
            self._leaves = dict.fromkeys(shapes)
            self._root.below.update({(name,): name for name in shapes})
        self._slots = {
            name: self._slot(leaf)
            for name, leaf in self._leaves.items()
            if (name in shapes if leaf is None else not _torch.is_opaque_extra_state(name, leaf))
        }
        if not self.can_replace([n for n in self._slots if not leaves.is_written_in_place(self._leaves[n])]):
            raise TypeError(
                f"a {type(self.model).__name__} is immutable, so load_into cannot change it; get a new one "
                "with load_like, as in params = task.load_like(params)"
            )
        return self._slots

    def load(self, arrays: Mapping[str, Any]) -> None:
        new = {name: self._leaf_for(name, array) for name, array in arrays.items()}
        for name, slot in self._slots.items():
            if isinstance(slot, leaves.Replacement) and slot.value is not None:
                new[name] = slot.value
        self.replace(new)

    def can_replace(self, names: Collection[str]) -> bool:
        """Whether `replace` can give those leaves new values."""
        return not _must_be_rebuilt(self._root, set(names))

    def replace(self, new: Mapping[str, Any]) -> None:
        _replace(self._root, new, in_place=True)

    def _slot(self, leaf: Any) -> Any:
        return leaves.Replacement(leaf) if leaves.is_jax(leaf) else leaf

    def _leaf_for(self, name: str, array: Any) -> Any:
        old = self._leaves[name]
        if _torch.is_tensor(old):  # extra state, whose shape has changed
            return _torch.from_numpy(array)
        if not (old is None or leaves.is_array(old) or isinstance(old, list) or leaves.is_numbers(old)):
            warn(
                f"load_into cannot write into a {type(old).__name__}, so it replaces the entry {name!r} "
                "with a NumPy array; copy that array into your model",
                UserWarning,
            )
        return array

    def _walk(self, node: Node, path: Path, above: tuple[int, ...], *, untrained: bool = False) -> _Branch:
        if len(above) > MOST_LEVELS:
            raise ValueError(f"{_name_of(path[:3])!r} is nested more than {MOST_LEVELS} levels deep")
        below: dict[Path, _Branch | str] = {}
        for keys, child in node.children.items():
            name = _name_of(path + keys)
            if id(child) in above:
                raise ValueError(f"{name!r} refers to a container that holds it; remove that entry")
            if (inner := _inner_node(name, child, is_top=not path)) is None:
                if not leaves.is_random_key(child):
                    below[keys] = self._add_leaf(name, child, untrained=untrained)
            elif not is_nnx(child, *_STAYS_AT_SITE):
                is_state = untrained or (is_nnx(child, "Variable") and not is_nnx(child, "Param"))
                below[keys] = self._walk(inner, path + keys, (*above, id(child)), untrained=is_state)
        return _Branch(node, below)

    def _add_leaf(self, name: str, leaf: Any, *, untrained: bool) -> str:
        if name in self._leaves:
            raise ValueError(
                f"two tensors would both be named {name!r}, because a name is the keys on its path joined "
                "with dots; change one of the keys"
            )
        self._leaves[name] = leaf
        if untrained:
            self._untrained.add(name)
        return name


class TreeCopy(Tree):
    """Leaves the tree as it is, and loads into a new one, `result`. The two share what is not loaded."""

    def __init__(self, model: Any) -> None:
        if not Tree.accepts(model):
            raise TypeError(
                f"expected a dict, list, tuple or pytree to copy, got {type(model).__name__}; to change a "
                "model in place, use load_into"
            )
        super().__init__(model)
        self.result: Any = None

    def tensors(self) -> Mapping[str, Any]:
        return super().tensors() if self.result is None else Tree(self.result).tensors()

    def can_replace(self, names: Collection[str]) -> bool:
        return True

    def replace(self, new: Mapping[str, Any]) -> None:
        self.result = self._root.node.rebuild(_changes(self._root, new, in_place=False))

    def _slot(self, leaf: Any) -> Any:
        return leaves.Replacement(leaf) if hasattr(leaf, "shape") and hasattr(leaf, "dtype") else leaf

    def _leaf_for(self, name: str, array: Any) -> Any:
        return leaves.like(self._leaves[name], array)


def _is_jax_array(leaf: object) -> bool:
    return leaves.is_jax(leaf) and hasattr(leaf, "__array__")


def _name_of(path: Path) -> str:
    for key in path:
        if not isinstance(key, str | Integral):
            raise TypeError(f"expected a key to be a str or an int, got {key!r}; convert it with str()")
    return ".".join(key if isinstance(key, str) else str(key) for key in path)


def _inner_node(name: str, value: Any, *, is_top: bool) -> Node | None:
    """None for a leaf. A list of numbers is one tensor, and so is an empty list in a flat dict."""
    if value is None or leaves.is_array(value) or leaves.is_numbers(value) or _torch.is_extra_state(name):
        return None
    return None if is_top and isinstance(value, list) and not value else node_of(value)


def _must_be_rebuilt(part: _Branch | str, replaced: Collection[str]) -> bool:
    if isinstance(part, str):
        return part in replaced
    return not part.node.update and any(_must_be_rebuilt(each, replaced) for each in part.below.values())


def _changes(branch: _Branch, new: Mapping[str, Any], *, in_place: bool) -> dict[Path, Any]:
    """The children that the branch's container must take."""
    found = {
        keys: new.get(part) if isinstance(part, str) else _replace(part, new, in_place=in_place)
        for keys, part in branch.below.items()
    }
    return {keys: child for keys, child in found.items() if child is not None}


def _replace(branch: _Branch, new: Mapping[str, Any], *, in_place: bool) -> Any:
    """Gives the container that takes this one's place, or None if this one stays."""
    changed = _changes(branch, new, in_place=in_place)
    if in_place and not changed:
        return None
    if in_place and branch.node.update:
        branch.node.update(changed)
        return None
    return branch.node.rebuild(changed)
