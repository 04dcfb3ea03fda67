"""The BLOCKS layout: an f32 scale for each block of a delta, and every value as a whole number of steps."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ._tensors import Array
from ._wire import pb

_STRETCH = 1 << 16  # values at a time, which stay in the CPU's cache through all the passes


@dataclass(frozen=True)
class Blocks:
    code: int  # the protocol's type of the steps
    block: int  # values for each scale
    largest: int  # step

    def take(self, delta: Array) -> tuple[Array, Array]:
        """The scales, and the bytes of the steps. What rounding leaves out stays in the flat array `delta`.

        A block's largest magnitude sets its scale, so no value is clipped. At most half a step is left over,
        and error feedback cannot build up.
        """
        scales = np.empty(math.ceil(delta.size / self.block), np.float32)
        packed = np.empty(step_bytes(self.code, delta.size), np.uint8)
        whole = delta.size - delta.size % self.block
        edges = sorted({*range(0, whole, _STRETCH), whole, delta.size})
        spare = np.empty(min(delta.size, _STRETCH), delta.dtype)
        for start, end in pairwise(edges):
            rows = delta[start:end].reshape(-1, min(self.block, end - start))
            first = start // self.block
            steps = self._round(rows, scales[first : first + len(rows)], spare[: rows.size])
            packed[step_bytes(self.code, start) : step_bytes(self.code, end)] = _pack(self.code, steps)
        return scales, packed

    def _round(self, rows: Array, scales: Array, spare: Array) -> Array:
        """Each row is a block. Fills in `scales`, takes the steps out of `rows`, and returns them."""
        work, scale = spare.reshape(rows.shape), scales[:, None]
        with np.errstate(all="ignore"):  # a value that is not finite shows in its scale, which is refused
            # Magnitudes have the same order as their bits, and NumPy compares integers faster.
            bits = np.abs(rows, out=work).view(f"i{work.itemsize}")
            scales[:] = bits.max(axis=1).view(work.dtype) / self.largest
            np.rint(np.divide(rows, np.where(scale > 0, scale, np.inf), out=work), out=work)
            np.clip(work, -self.largest, self.largest, out=work)  # a subnormal scale may be far too small
            steps = spare.astype(np.int8)
            rows -= np.multiply(work, scale, out=work)
        return steps


INT8 = Blocks(pb.I8, block=256, largest=127)
INT4 = Blocks(pb.I4, block=128, largest=7)


def step_bytes(code: int, count: int) -> int:
    return (count + 1) // 2 if code == pb.I4 else count


def _pack(code: int, steps: Array) -> Array:
    if code != pb.I4:
        return steps.view(np.uint8)
    pairs = (np.append(steps, np.int8(0)) if steps.size % 2 else steps).view("<u2")
    pairs &= 0x0F0F
    pairs |= pairs >> 4
    return pairs.astype(np.uint8)


def unpack(code: int, packed: Array, count: int) -> Array:
    """The first `count` steps in those bytes, as int8."""
    steps = packed.view(np.int8)
    if code == pb.I4:
        steps = np.stack([steps << 4, steps], axis=1).reshape(-1) >> 4
    return steps[:count]
