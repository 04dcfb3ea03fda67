"""Shamir sharing over GF(256). No branch and no memory address depends on a secret."""

from collections.abc import Callable

import numpy as np

from .._tensors import Array

_REDUCTION = np.uint8(0x1D)  # x^8 = x^4 + x^3 + x^2 + 1


def _multiply(left: Array, right: Array) -> Array:
    product = np.zeros_like(left)
    for bit in range(8):
        product ^= left * (right >> bit & 1)
        left = (left + left) ^ (left >> 7) * _REDUCTION
    return product


def split(secret: bytes, count: int, threshold: int, random: Callable[[int], bytes]) -> list[bytes]:
    """The shares at 1 to `count`. `random` gives the coefficients of x, then those of x^2, and so on."""
    coefficients = np.frombuffer(secret + random((threshold - 1) * len(secret)), np.uint8)
    points = np.arange(1, count + 1, dtype=np.uint8)[:, None]
    shares = np.zeros((count, len(secret)), np.uint8)
    for row in coefficients.reshape(threshold, -1)[::-1]:
        shares = _multiply(shares, points) ^ row
    return [share.tobytes() for share in shares]
