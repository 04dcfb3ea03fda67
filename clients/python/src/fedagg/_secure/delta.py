"""A site's delta from the round's model. It is read twice, a block at a time: to check it, and to mask it."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import xxhash

from .._encoding import Part, Payload
from .._errors import Refused, Unsafe
from .._tensors import Array, bytes_of, describe, is_float, slabs
from .._wire import Message
from .context import Base
from .given import Given
from .masks import BLOCK, Mask, apply_masks
from .numbers import Format, subtract
from .transcript import digest, fields


class Delta:
    """Raises Refused if a value is not finite, or is beyond its tensor's range once it has been clipped."""

    def __init__(self, given: Mapping[str, Given], base: Base, terms: Message) -> None:
        model = base.snapshot
        self._given = given
        self._arrays = model.arrays
        self._rounds_toward_zero: bool = terms.is_private
        self._formats = {
            name: Format.of(model.specs[name].dtype, name in model.roles.statistics, magnitude, terms)
            for name, magnitude in base.sent.items()
        }
        self._checksums: dict[str, list[int]] = {name: [] for name in given}
        self._norm = 0.0
        peaks = {name: self._measure(name, needs_norm=terms.clip_norm > 0) for name in given}
        self._clipping = 1.0
        if self._norm > terms.clip_norm:  # rounded down, so that no value ends above the norm
            self._clipping = math.nextafter(terms.clip_norm / self._norm, 0)
        for name, peak in peaks.items():
            self._check_range(name, peak * self._scale_of(name), terms.range)

    def identity(self) -> bytes:
        """The same for the same tensors from the caller, whatever the round."""
        entries = []
        for name in sorted(self._given, key=str.encode):
            hasher = hashlib.sha256()
            for slab in self._given[name].slabs():
                hasher.update(bytes_of(slab))
            entries.append(fields(name, hasher.digest()))
        return digest("record update", *entries)

    def masked(self, share: float, masks: Sequence[Mask]) -> Payload:
        """`share` is the site's part of the sharers' weight."""

        def pieces(stream: int, name: str) -> Iterator[memoryview]:
            return map(bytes_of, apply_masks(masks, stream, self._words(name, share)))

        return Payload(
            [
                Part(
                    describe(name, word, self._arrays[name].shape),
                    word.itemsize,
                    partial(pieces, stream, name),
                )
                for stream, (name, (word, _, _)) in enumerate(self._formats.items(), 1)
            ]
        )

    def _blocks(self, name: str) -> Iterator[Array]:
        """New arrays, in f64."""
        given, model = self._given[name], self._arrays[name]
        for values, base in zip(given.slabs(), slabs(model, model.dtype), strict=True):
            for start in range(0, len(values), BLOCK):
                block = slice(start, start + BLOCK)
                with np.errstate(all="ignore"):
                    delta = (
                        values[block].astype(np.float64)
                        if given.is_delta
                        else subtract(values[block], base[block])
                    )
                yield delta

    def _measure(self, name: str, *, needs_norm: bool) -> float:
        """Returns the largest magnitude."""
        largest = 0.0
        for block in self._blocks(name):
            self._checksums[name].append(xxhash.xxh3_64_intdigest(block.data))
            peak = max(float(block.max()), -float(block.min()))
            if not math.isfinite(peak):
                raise Refused(f"tensor {name!r} has a change that is NaN or infinite", "non_finite", name)
            if needs_norm and peak and is_float(self._arrays[name].dtype):
                with np.errstate(under="ignore"):
                    self._norm = math.hypot(self._norm, peak * math.sqrt(np.square(block / peak).sum()))
            largest = max(largest, peak)
        return largest

    def _scale_of(self, name: str) -> float:
        return self._clipping if is_float(self._arrays[name].dtype) else 1.0

    def _check_range(self, name: str, peak: float, setting: float) -> None:
        if not peak <= (limit := self._formats[name].range):
            raise Refused(
                f"tensor {name!r} has changed by {peak:g}, and --secure-range {setting:g} allows it "
                f"{limit:g}, so nothing was sent; train in smaller steps, or ask for a larger --secure-range",
                "out_of_range",
                name,
            )

    def _words(self, name: str, share: float) -> Iterator[Array]:
        form, size, scale = self._formats[name], self._arrays[name].size, self._scale_of(name)
        if name not in self._given:
            yield from (np.zeros(min(BLOCK, size - start), form.word) for start in range(0, size, BLOCK))
            return
        for block, checksum in zip(self._blocks(name), self._checksums[name], strict=True):
            # Other values would be unchecked, and in a resent upload the same masks would show the change.
            if xxhash.xxh3_64_intdigest(block.data) != checksum:
                raise Unsafe(f"tensor {name!r} was changed while it was being pushed")
            with np.errstate(under="ignore"):
                words = form.words(
                    block if scale == 1 else block * scale, share, toward_zero=self._rounds_toward_zero
                )
            yield words
