"""Matching a site's names for its tensors with the run's, and explaining those that do not match."""

import difflib
from collections.abc import Collection, Sequence

_COMPILED = "_orig_mod"  # torch.compile puts this before the names within whatever it wraps
_PARALLEL = "module."  # and DataParallel and DistributedDataParallel put this
_MOST_COMPARED = 1000


def _uncompiled(name: str) -> str:
    return ".".join(part for part in name.split(".") if part != _COMPILED)


def match(ours: Collection[str], theirs: Collection[str]) -> dict[str, str]:
    """For each of our names, the run's name for that tensor, or the same name if the run has none.

    A block is the same block whether or not a site has compiled it.
    """
    matched = {name: name for name in ours}
    if unknown := [name for name in ours if name not in theirs]:
        spare = {_uncompiled(name): name for name in theirs if name not in ours}
        matched.update((name, spare.pop(_uncompiled(name), name)) for name in unknown)
    return matched


def some(names: Sequence[str]) -> str:
    shown = ", ".join(map(repr, names[:3]))
    return shown if len(names) <= 3 else f"{shown} and {len(names) - 3} more"


def explain_wrapper(only_ours: Sequence[str], only_theirs: Sequence[str], whose: str) -> str | None:
    """The remedy, if the names differ because one side has wrapped a module. `whose` names our side."""
    if not only_ours or not only_theirs:
        return None
    theirs = only_theirs[0]
    for ours in only_ours:
        if ours.endswith("." + theirs):
            return f"{whose} names have the extra prefix {ours.removesuffix(theirs)!r}: pass the inner module"
        if theirs.endswith("." + ours):
            prefix = theirs.removesuffix(ours)
            return (
                f"the model's names have the extra prefix {prefix!r}: wrap the module as the first site did"
            )
        if ours.replace(_PARALLEL, "") == theirs.replace(_PARALLEL, ""):
            return f"{ours!r} is {theirs!r} in the model: use DataParallel on the same blocks at every site"
    return None


def explain(only_ours: Sequence[str], only_theirs: Sequence[str], whose: str) -> str:
    """The remedy for names that only one side has."""
    if not only_ours or not only_theirs:
        return "pass strict=False to load only the tensors that both have"
    if remedy := explain_wrapper(only_ours, only_theirs, whose):
        return remedy
    for ours in difflib.get_close_matches(only_theirs[0], only_ours[:_MOST_COMPARED], n=1, cutoff=0.8):
        return f"is {ours!r} meant to be {only_theirs[0]!r}?"
    # These may be the same tensors under other names, which strict=False would leave unloaded.
    return "build the target with the same layers and parametrisations as the run's model, or rename them"
