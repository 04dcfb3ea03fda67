"""Taking local tensors out of an update that is already encoded.

A `state_dir` from an earlier release may hold an interrupted `client.push` with local tensors in it.
"""

import math
import os
from collections.abc import Collection, Iterator

from ._tensors import dtype_from_code
from ._upload import Update
from ._wire import Buffer, Message, pb


def _size_of(row: Message) -> int:
    """In bytes. Such an update is not compressed, so it has no BLOCKS."""
    width = dtype_from_code(row.dtype).itemsize
    if row.layout == pb.DENSE:
        return int(math.prod(row.shape) * width)
    values = math.prod(row.shape[1:]) if row.layout == pb.ROWS else 1
    return int(row.entries * (dtype_from_code(row.index_dtype).itemsize + values * width))


def without(local: Collection[str], update: Update) -> Update:
    rows = update.header.tensors
    if not any(row.name in local for row in rows):
        return update
    header = pb.PushHeader()
    header.CopyFrom(update.header)
    header.upload_id, header.digest = os.urandom(16), b""
    header.ClearField("tensors")
    header.tensors.extend(row for row in rows if row.name not in local)

    def pieces() -> Iterator[Buffer]:
        source, rest = iter(update.pieces()), memoryview(b"")
        for row in rows:
            left = _size_of(row)
            while left:
                rest = rest or memoryview(next(source))
                piece, rest = rest[:left], rest[left:]
                left -= len(piece)
                if row.name not in local:
                    yield piece

    return Update(header, pieces)
