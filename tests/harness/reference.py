"""What a round should publish, worked out from the bytes sent: floats in long double, the rest exactly."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from .tensors import DTYPES, is_float, pack, unpack_blocks


class Update(NamedTuple):
    tensors: dict[str, Any]
    weight: float = 1.0
    delta: bool = False


def _wide(array):
    return np.asarray(array).astype(np.float64).astype(np.longdouble)


def expand(tensor):
    """Every value of a Packed, with zeros for absent entries."""
    fields, payload = tensor.fields, tensor.payload
    layout, shape = fields.get("layout", "DENSE"), fields["shape"]
    if layout == "BLOCKS":
        scales, values = unpack_blocks(tensor)
        return (_wide(scales) * values).reshape(shape)
    size, dtype = math.prod(shape), DTYPES[fields["dtype"]]
    if layout == "DENSE":
        return _wide(np.frombuffer(payload, dtype)).reshape(shape)
    indices = np.frombuffer(payload, DTYPES[fields["index_dtype"]], fields["entries"])
    whole = np.zeros(shape if layout == "ROWS" else size, np.longdouble)
    whole[indices] = _wide(np.frombuffer(payload, dtype, offset=indices.nbytes)).reshape(whole[indices].shape)
    return whole.reshape(shape)


def float_mean(name, base, updates):
    """The weighted mean, and that of its terms' magnitudes, which bounds the error of summing them."""
    total, magnitude, weight = (
        np.zeros(base.shape, np.longdouble),
        np.zeros(base.shape, np.longdouble),
        0,
    )
    for update in updates:
        tensor = pack(update.tensors[name])
        is_delta = update.delta or tensor.fields.get("layout", "DENSE") != "DENSE"
        for term in [expand(tensor), _wide(base)] if is_delta else [expand(tensor)]:
            total += update.weight * term
            magnitude += update.weight * np.abs(term)
        weight += np.longdouble(update.weight)
    return total / weight, magnitude / weight


def integer_mean(name, base, updates):
    """Ties go to even, as round() sends them. For booleans that is the majority, with a tie false."""
    weights = [Fraction(update.weight) for update in updates]
    columns = zip(*(update.tensors[name].ravel().tolist() for update in updates), strict=True)
    means = [
        round(sum(w * x for w, x in zip(weights, column, strict=True)) / sum(weights)) for column in columns
    ]
    return np.array(means, base.dtype).reshape(base.shape)


def _ulp(values, dtype):
    info = ml_dtypes.finfo(dtype)
    _, exponents = np.frexp(np.maximum(np.abs(values), _wide(info.smallest_normal)))
    return np.ldexp(np.longdouble(1), exponents - 1 - info.nmant)


def ulp_distance(actual, exact):
    """How far each element of `actual` is from the exact value, in steps of its own type."""
    exact = np.asarray(exact, np.longdouble)
    return np.abs(_wide(actual) - exact) / _ulp(exact, actual.dtype)


def assert_same(actual, expected):
    """Two models have the same names, types, shapes and bits."""
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape), name
        same_bits = actual[name].tobytes() == array.tobytes()
        assert same_bits, f"{name}: {actual[name]} is not {array}"


def assert_mean(actual, base, updates, accumulate="f64"):
    """`actual` is what a round on the model `base` should make of a list of Update.

    A float may be off by its one rounding to the model's type, plus the textbook bound for a sum of that
    many terms in the accumulator's type. If `base` is a later version than 0, an f16 or bf16 value may also
    include a remainder of half an ulp from the round before. Everything else is exact.
    """
    assert actual.keys() == base.keys()
    for name, before in base.items():
        senders = [update for update in updates if name in update.tensors and update.weight > 0]
        if not senders:
            assert_same({name: actual[name]}, {name: before})
        elif not is_float(before.dtype):
            assert_same({name: actual[name]}, {name: integer_mean(name, before, senders)})
        else:
            assert (actual[name].dtype, actual[name].shape) == (
                before.dtype,
                before.shape,
            ), name
            mean, magnitude = float_mean(name, before, senders)
            summing_error = (len(senders) + 2) * np.finfo(DTYPES[accumulate.upper()]).eps * magnitude
            distance = ulp_distance(actual[name], mean)
            carried = 0.5 if before.itemsize == 2 and getattr(base, "version", 0) > 0 else 0
            within_bound = bool(np.all(distance <= 0.5 + carried + summing_error / _ulp(mean, before.dtype)))
            assert within_bound, f"{name} is off by up to {distance.max()} ulp"
