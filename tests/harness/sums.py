"""Partial sums as docs/reference/protocol.md describes them, made without any of the daemon's code."""

import math
import struct
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from .reference import expand
from .stubs import pb
from .tensors import Packed, is_float, pack, unpack_blocks

TOUCHED = 1 << 63


def exact(number):
    return int(Fraction(number) * 2**84).to_bytes(32, "little", signed=True)


def binned(terms):
    """Adds up the rows of an array of f64, and gives three words for each column."""
    rest = np.array(terms, np.float64).reshape(len(terms), -1)
    touched = np.any((rest != 0) | ~np.signbit(rest), axis=0)
    largest = np.abs(rest).max(axis=0)
    level = np.where(largest > 0, np.maximum((np.frexp(largest)[1] + 1013) // 32, 0), 0)
    words = np.empty((rest.shape[1], 3), np.int64)
    for place in range(3):
        unit = np.maximum(32 * (level - place) - 1013, -1074)
        slices = np.rint(np.ldexp(rest, -unit))
        rest -= np.ldexp(slices, unit)
        words[:, place] = slices.astype(np.int64).sum(axis=0)
    words = words.view(np.uint64)
    words[:, 2] = words[:, 2] % 2**57 | level.astype(np.uint64) << 57 | touched * np.uint64(TOUCHED)
    return words.tobytes()


@dataclass
class Sum:
    """One tensor of a partial sum. Nothing is checked here, so that a test can make a wrong one."""

    dtype: str
    shape: tuple[int, ...]
    weight: float
    delta_weight: float
    count: int
    exact_weight: bytes
    binned_weights: bytes
    sums: bytes

    def but(self, **changes):
        return replace(self, **changes)

    def packed(self):
        entries = math.prod(self.shape) if self.sums else 0
        totals = struct.pack("<ddQ", self.weight, self.delta_weight, self.count)
        fields = {"layout": "SUM", "dtype": self.dtype, "shape": self.shape, "entries": entries}
        return Packed(fields, totals + self.exact_weight + self.binned_weights + self.sums)


def _terms(name, update):
    """What an update adds to each element. An absent entry adds -0, which is to say nothing."""
    tensor = pack(update.tensors[name])
    fields = tensor.fields
    if fields.get("layout") == "BLOCKS":
        scales, values = unpack_blocks(tensor)
        return update.weight * scales.astype(np.float64) * values
    terms = update.weight * expand(tensor).astype(np.float64).ravel()
    return np.where(terms == 0, -0.0, terms) if "entries" in fields else terms


def _sums(name, base, senders, kind):
    if all(pack(update.tensors[name]).fields.get("entries") == 0 for update in senders) or base.size == 0:
        return b""
    if kind == "EXACT":
        columns = zip(*(update.tensors[name].ravel().tolist() for update in senders), strict=True)
        weights = [Fraction(update.weight) for update in senders]
        return b"".join(exact(sum(w * x for w, x in zip(weights, xs, strict=True))) for xs in columns)
    terms = [_terms(name, update) for update in senders]
    if kind == "BINNED":
        return binned(terms)
    return np.sum(terms, axis=0).astype(np.float32 if kind == "F32" else np.float64).tobytes()


def sum_of(name, base, updates, reproducible=False, accumulate="f64"):
    """The Sum of one tensor of the model, over a list of Update that all have it."""
    floats = is_float(base.dtype)
    kind = "BINNED" if reproducible else accumulate.upper() if floats else "F64"
    kind = "EXACT" if not floats and base.itemsize == 8 else kind
    weights = [update.weight for update in updates]
    deltas = [
        update.weight * (floats and (update.delta or "layout" in pack(update.tensors[name]).fields))
        for update in updates
    ]
    return Sum(
        kind,
        base.shape,
        sum(weights),
        sum(deltas),
        len(updates),
        exact(sum(map(Fraction, weights))),
        binned(weights) + binned(deltas) if reproducible else bytes(48),
        _sums(name, base, updates, kind),
    )


def partial_sum(model, updates, **options):
    """The keywords of Client.push() for a relay whose clients sent these. The options are sum_of()'s."""
    tensors = {}
    for name, base in model.items():
        if senders := [update for update in updates if name in update.tensors and update.weight > 0]:
            tensors[name] = sum_of(name, base, senders, **options).packed()
    weight = sum(update.weight for update in updates)
    return {"tensors": tensors, "weight": weight, "partial_sum": pb.PartialSum(clients=len(updates))}
