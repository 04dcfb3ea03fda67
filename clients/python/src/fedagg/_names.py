"""Matching a site's names for its tensors with the run's, and explaining those that do not match."""

import difflib
from collections.abc import Collection, Iterable, Sequence

_COMPILED = ("_orig_mod",)  # torch.compile puts this before the names within whatever it wraps
_WRAPPED = (*_COMPILED, "module", "_module")  # and DDP and Opacus put these, which a layer may be called too
_MOST_COMPARED = 1000


def _without(words: Collection[str], name: str) -> str:
    *layers, last = name.split(".")
    return ".".join([*(layer for layer in layers if layer not in words), last])


def _by_bare_name(names: Iterable[str]) -> dict[str, list[str]]:
    """Each list is in an order that one more wrapper around the whole module would not change."""
    groups: dict[str, list[str]] = {}
    for name in sorted(names, key=lambda name: (len(plain := _without(_COMPILED, name)), plain, name)):
        groups.setdefault(_without(_WRAPPED, name), []).append(name)
    return groups


def match(ours: Collection[str], theirs: Collection[str]) -> dict[str, str]:
    """For each of our names, the run's name for that tensor, or the same name if the run has none.

    A block is the same block whether or not a site has wrapped it. A state dict keeps its wrappers' words,
    and so does a run that began from one.
    """
    matched = {name: name for name in ours}
    if all(name in theirs for name in ours):
        return matched
    their_groups = _by_bare_name(theirs)
    for bare, group in _by_bare_name(ours).items():
        candidates = their_groups.get(bare, [])
        if len(candidates) == len(group):
            matched.update(zip(group, candidates, strict=True))
        else:  # only the word that no layer has can be trusted
            spare = {_without(_COMPILED, name): name for name in candidates if name not in group}
            unknown = (name for name in group if name not in candidates)
            matched.update((name, spare.pop(_without(_COMPILED, name), name)) for name in unknown)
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
