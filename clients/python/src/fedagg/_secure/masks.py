"""The key streams that hide a site's words."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from .._tensors import Array
from .transcript import u64

BLOCK = 1 << 15  # values at a time, which stay in the CPU's cache while every mask is added
_ZEROS = memoryview(bytes(8 * BLOCK))
_SPARE_BYTES = 16  # that `update_into` requires of its output


class Mask(NamedTuple):
    key: bytes
    is_added: bool


def apply_masks(masks: Sequence[Mask], stream: int, blocks: Iterable[Array]) -> Iterator[Array]:
    """Masks one tensor's unsigned words in place, in blocks of at most BLOCK."""
    mode = modes.CTR(u64(stream) + u64(0))
    ciphers = [Cipher(algorithms.AES(mask.key), mode).encryptor() for mask in masks]
    buffer = bytearray()
    for words in blocks:
        if len(buffer) < words.nbytes + _SPARE_BYTES:
            buffer = bytearray(words.nbytes + _SPARE_BYTES)
        zeros, key_stream = _ZEROS[: words.nbytes], np.frombuffer(buffer, words.dtype, len(words))
        for mask, cipher in zip(masks, ciphers, strict=True):
            cipher.update_into(zeros, buffer)
            (np.add if mask.is_added else np.subtract)(words, key_stream, out=words)
        yield words


def check_word(masks: Sequence[Mask]) -> int:
    (words,) = apply_masks(masks, 0, [np.ones(1, "<u8")])
    return int(words[0])
