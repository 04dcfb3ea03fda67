"""The service's messages, and the framing of headers and chunks.

The messages come from a descriptor set, in a pool of their own: generated modules would tie the package to
one protobuf version, and clash with stubs that a user has generated from the same file.

Chunks are framed by hand, since protobuf would copy each of them twice more.
"""

from collections.abc import Iterable, Iterator
from importlib import resources
from types import SimpleNamespace
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message: TypeAlias = Any  # the classes exist only at run time
Buffer: TypeAlias = bytes | memoryview  # flat, and of single bytes

SERVICE = "fedagg.v1.Aggregator"
CHUNK_BYTES = 1 << 20
_HEADER_BYTES = 30_000  # up to 32 KiB, a message never waits for room in the daemon
_ROW_OVERHEAD = 12
_CHUNK_TAG = b"\x12"  # field 2, length-delimited: the same in every message that has a chunk


def _load_messages() -> SimpleNamespace:
    serialized = resources.files("fedagg").joinpath("service.binpb").read_bytes()
    (description,) = descriptor_pb2.FileDescriptorSet.FromString(serialized).file
    pool: Any = descriptor_pool.DescriptorPool()
    file = pool.AddSerializedFile(description.SerializeToString())
    classes = {name: message_factory.GetMessageClass(of) for name, of in file.message_types_by_name.items()}
    constants = {value.name: value.number for of in file.enum_types_by_name.values() for value in of.values}
    return SimpleNamespace(**classes, **constants)


pb = _load_messages()


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def frame_chunk(pieces: list[Buffer]) -> bytes:
    """The request whose chunk is these pieces, made with a single copy."""
    return b"".join([_CHUNK_TAG, _varint(sum(map(len, pieces))), *pieces])


def plain_chunk(message: bytes) -> memoryview | None:
    """The chunk in a response that holds nothing else, with no copy."""
    for start in (2, 3, 4):
        if len(message) >= start and message[:start] == _CHUNK_TAG + _varint(len(message) - start):
            return memoryview(message)[start:]
    return None


def gather(pieces: Iterable[Buffer], size: int = CHUNK_BYTES, skip: int = 0) -> Iterator[list[Buffer]]:
    """Regroups pieces of any size into groups of `size` bytes, less the first `skip` bytes."""
    group: list[Buffer] = []
    room = size
    for piece in pieces:
        rest = memoryview(piece)[skip:]
        skip = max(0, skip - len(piece))
        while len(rest) >= room:
            yield [*group, rest[:room]]
            group, rest, room = [], rest[room:], size
        if rest:
            group.append(rest)
            room -= len(rest)
    if group:
        yield group


def split_header(header: Message) -> Iterator[Message]:
    """Spreads a header's tensors and metadata over small messages. A row too large for one goes alone."""
    part = type(header)()
    part.CopyFrom(header)
    part.ClearField("tensors")
    metadata = getattr(header, "metadata", {})
    if metadata:
        part.ClearField("metadata")
    used = part.ByteSize()
    for row in [*metadata.items(), *header.tensors]:
        size = _ROW_OVERHEAD + (len("".join(row).encode()) if isinstance(row, tuple) else row.ByteSize())
        if used + size > _HEADER_BYTES:
            part.more = True
            yield part
            part, used = type(header)(), 0
        if isinstance(row, tuple):
            part.metadata[row[0]] = row[1]
        else:
            part.tensors.append(row)
        used += size
    yield part
