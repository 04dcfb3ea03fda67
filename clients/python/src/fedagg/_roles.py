"""The roles of a run's tensors, and what they mean for a push. The daemon's header is their only source."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _names, _torch
from ._errors import ModelMismatch, Refused, warn
from ._memory import sharing
from ._sparse import Sparse
from ._tensors import aliases, have_same_values
from ._wire import Message


@dataclass(frozen=True)
class Roles:
    # Every name, in the header's order, with the name under which its tensor is stored and sent.
    stored_as: dict[str, str]
    frozen: frozenset[str]
    local: frozenset[str]
    statistics: frozenset[str]
    statistics_unknown: bool

    @classmethod
    def read(cls, header: Message, earlier: "Roles | None" = None) -> "Roles":
        """A header that lists only the tensors that have changed adds to the `earlier` roles."""
        rows, earlier = header.tensors, earlier or cls({}, frozenset(), frozenset(), frozenset(), False)
        return cls(
            earlier.stored_as | {row.name: row.tied_to or row.name for row in rows},
            earlier.frozen.union(row.name for row in rows if row.frozen),
            earlier.local.union(row.name for row in rows if row.local),
            earlier.statistics.union(row.name for row in rows if row.statistic),
            header.statistics_unknown,
        )

    @property
    def tied(self) -> dict[str, str]:
        return {name: stored for name, stored in self.stored_as.items() if name != stored}

    def rename(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The values under the run's names, less the second names of tied tensors that the run lacks."""
        names = _names.match(values, self.stored_as)
        renamed = {names[name]: value for name, value in values.items()}
        for name in aliases(renamed, self.stored_as):
            del renamed[name]
        return renamed

    def select(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Each of a site's tensors once, under the name by which the run stores it."""
        values = self.rename(values)
        withheld = self.tied_at_site(values, self.local) | self.tied_at_site(values, self.frozen)
        selected: dict[str, Any] = {}
        for name, value in values.items():
            stored = self.stored_as.get(name, name)
            if name in withheld:
                continue
            if stored not in selected:
                selected[stored] = value
            elif stored not in self.local and not _is_equal(name, selected[stored], value):
                other = next(other for other in values if self.stored_as.get(other) == stored)
                raise ModelMismatch(
                    f"{other!r} and {name!r} are one tensor in this run, since they shared memory in its "
                    "first model, but their values here differ; tie them here too, or start the run from a "
                    "model in which each has its own copy"
                )
        return selected

    def tied_at_site(self, values: Mapping[str, Any], kept: Collection[str]) -> set[str]:
        """The names that the run averages, but that at this site share memory with one of the `kept` tensors.

        Either the run began from a file with a copy under each name, or one is a view of the other.
        """
        names = sharing(values, kept) - self.frozen - self.local
        for name in sorted(names.intersection(self.stored_as)):
            role = "local" if kept is self.local else "frozen"
            warn(
                f"{name!r} shares its memory with a {role} tensor, so this site treats it as {role} too",
                UserWarning,
            )
        return names

    def check_statistics_known(self) -> None:
        if self.statistics_unknown:
            raise Refused(
                "compression could make a running variance negative, and this run's tensors have only "
                "numbers for names; start the daemon with --statistics and the numbers of the running "
                "statistics, or with --statistics none, or push without compression",
                "invalid",
            )

    def add_remedy(self, refused: Refused, sent: Collection[str]) -> None:
        """Extends the daemon's refusal of these names, if a module around the model explains it."""
        unknown = [name for name in sent if name not in self.stored_as]
        optional = {*sent, *self.tied, *self.frozen, *self.local}
        missing = [name for name in self.stored_as if name not in optional]
        if remedy := _names.explain_wrapper(unknown, missing, "this site's"):
            refused.args = (f"{refused}; {remedy}",)


def _is_equal(name: str, first: Any, second: Any) -> bool:
    if first is second:
        return True
    first, second = (
        Sparse(*_torch.sparse_entries(value), value.shape) if _torch.is_sparse(value) else value
        for value in (first, second)
    )
    if isinstance(first, Sparse) and isinstance(second, Sparse):
        return np.array_equal(first.indices, second.indices) and np.array_equal(first.values, second.values)
    if isinstance(first, Sparse) or isinstance(second, Sparse):
        return False
    return have_same_values(name, first, second)
