"""Finding LoRA's factors by their names, as the daemon does."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_A = re.compile(r"(?<![A-Za-z])(lora_(?:embedding_)?)A(?![A-Za-z])")


class Pair(NamedTuple):
    """The names of one layer's factors. `a` is [rank, in, ...], and `b` is [out, rank, ...]."""

    a: str
    b: str

    @property
    def axes(self) -> dict[str, int]:
        """For each factor, the axis whose length is the rank."""
        return {self.a: 0, self.b: 1}

    @property
    def is_embedding(self) -> bool:
        return "lora_embedding_A" in self.a

    @property
    def zero_at_first(self) -> str:
        """The factor that peft starts at zero. It carries the singular values, and any change of scale."""
        return self.a if self.is_embedding else self.b

    @property
    def bias(self) -> str:
        """The name that B's bias has, if there is one. It is scaled with the product."""
        return self.b.removesuffix("weight") + "bias"

    @property
    def layer(self) -> str:
        return _A.split(self.a)[0].removesuffix(".")


def find_pairs(shapes: Mapping[str, tuple[int, ...]]) -> dict[Pair, int]:
    """Each pair, with its rank. Factors that make no pair are left for the daemon to refuse."""
    found = {}
    for a, shape in shapes.items():
        b = _A.sub(r"\1B", a, count=1)
        if b != a and len(shape) > 1 and shape[0] and shapes.get(b, ())[1:2] == shape[:1]:
            found[Pair(a, b)] = shape[0]
    return found


def with_rank(shape: tuple[int, ...], axis: int, rank: int) -> tuple[int, ...]:
    return (*shape[:axis], rank, *shape[axis + 1 :])


def leading(axis: int, rank: int) -> tuple[slice, ...]:
    """The index of a factor's first `rank` directions."""
    return (*[slice(None)] * axis, slice(rank))
